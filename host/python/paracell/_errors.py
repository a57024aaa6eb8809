"""How a program ends, and what can go wrong."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class End:
    """How a program ended."""

    reason: Literal["exited", "killed", "out_of_memory", "timed_out", "killed_by_host"]
    status: int
    """What `paracell run` would exit with: the program's own, 128 + a signal, or 124."""
    signal: int | None
    message: str

    @property
    def success(self) -> bool:
        """Whether it exited with 0."""
        return self.status == 0


class Error(Exception):
    """A request couldn't be carried out."""

    errno: int | None = None
    """The host's or the cell's own reason, if it gave one."""


class NotFound(Error):
    """The program doesn't exist."""


class NotExecutable(Error):
    """It exists, but a cell can't execute it."""


class Crashed(Error):
    """A called program failed, or was killed, before it replied."""

    end: End


class TimedOut(Error):
    """A call took too long, and has been killed."""


def decode(facts: dict[str, Any]) -> Error:
    kinds = {
        "not_found": NotFound,
        "not_executable": NotExecutable,
        "crashed": Crashed,
        "timed_out": TimedOut,
    }
    error = kinds.get(facts["kind"], Error)(facts["message"])
    error.errno = facts["errno"]
    if isinstance(error, Crashed):
        error.end = End(**facts["end"])
    return error
