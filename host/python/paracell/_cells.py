"""Commands, and the cells, snapshots and pools that they make."""

from __future__ import annotations

import math
import os
import selectors
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any, NamedTuple, Union

from ._bridge import Functions, Line, ask, name
from ._errors import End, Error

PIPE = subprocess.PIPE
DEVNULL = subprocess.DEVNULL

Path = Union[str, bytes, "os.PathLike[str]"]
Stream = Union[int, IO[Any], None]
"""`PIPE`, `DEVNULL`, a descriptor, an open file, or `None` for the caller's own."""


class Volume(NamedTuple):
    """A directory or file of the host's to share. Without `guest`, it has the same path there."""

    host: Path
    guest: Path | None = None
    read_only: bool = False


@dataclass(frozen=True)
class Output:
    """How a program ended, and what it wrote to its pipes."""

    end: End
    stdout: bytes
    stderr: bytes


@dataclass(frozen=True)
class Command:
    """A program to run in a cell, or with `restore` a copy of a snapshot.

    Whatever isn't granted is denied. The cell sees the host's system software and nothing else of
    its files, has no network, gets none of the caller's environment, and has no input. The options
    are those of `paracell run`, and a copy must be granted what `paracell restore` says.
    """

    args: Sequence[Path] = ()
    restore: Snapshot | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    user: str | None = None
    name: str | None = None
    rootfs: Path | None = None
    image: Path | None = None
    read_only: bool = False
    volumes: Sequence[Volume] = ()
    allow: Sequence[str] = ()
    """What it may reach, such as `"example.com:443"`."""
    publish: Sequence[str] = ()
    """Its ports that the host may reach, such as `"0:80"`. See `Child.ports`."""
    memory: int | str | None = None
    """In bytes, or such as `"512m"`."""
    cpus: float | None = None
    pids_limit: int | None = None
    timeout: float | None = None
    """In seconds. In a pool, it holds for each call."""
    output_limit: int = 256 << 20
    """How many bytes `run` collects, and `Child.read_file` reads. More is an error."""
    ignore_cpu: bool = False
    functions: Functions = field(default_factory=dict)
    """What it may call through `/dev/hostcall`. One that raises is logged, and gives `EIO`."""
    _cell: Child | None = field(default=None, repr=False)

    def spawn(self, stdin: Stream = DEVNULL, stdout: Stream = None, stderr: Stream = None) -> Child:
        """Starts it, and returns once its program has started."""
        line = Line(self._cell._line if self._cell else None)
        with ExitStack() as theirs, ExitStack() as ours:
            files, pipes = _open([stdin, stdout, stderr], theirs, ours)
            facts = line.request(*self._request("spawn", files)).head
            ours.pop_all()
        return Child(self, line, facts, pipes)

    def run(self, input: bytes | None = None) -> Output:
        """Runs it to its end, and collects what it writes."""
        with self.spawn(DEVNULL if input is None else PIPE, PIPE, PIPE) as child:
            return child.communicate(input)

    def snapshot(self, stdout: Stream = None, stderr: Stream = None) -> Snapshot:
        """Runs it until a program in it first reads `/dev/call`, and takes a snapshot there."""
        with ExitStack() as stack:
            request = self._request("prepare", self._unpiped(stdout, stderr, stack))
            return Snapshot(ask(None, *request, self.functions).files[0])

    def pool(self, size: int, stdout: Stream = None, stderr: Stream = None) -> Pool:
        """Starts copies that wait for calls. Without `restore`, it takes a `snapshot` first."""
        with ExitStack() as stack:
            head, body, files = self._request("pool", self._unpiped(stdout, stderr, stack))
            line = Line()
            line.request({**head, "size": size}, body, files, self.functions)
        return Pool(line, self.functions)

    def _unpiped(self, stdout: Stream, stderr: Stream, stack: ExitStack) -> list[int]:
        if self._cell or PIPE in (stdout, stderr):
            raise ValueError("a snapshot or a pool takes a whole cell, and no PIPE")
        return _open([DEVNULL, stdout, stderr], stack, stack)[0]

    def _request(self, op: str, files: list[int]) -> tuple[dict[str, Any], bytes, list[int]]:
        for option in "args", "allow", "publish":
            if isinstance(getattr(self, option), (str, bytes)):
                raise TypeError(f"{option} must be a list, and not one string")
        spec = {
            "args": [name(it) for it in self.args],
            "env": [(name(key), name(value)) for key, value in self.env.items()],
            "volumes": [(name(host), _maybe(guest), mode) for host, guest, mode in self.volumes],
            "memory": None if self.memory is None else str(self.memory),
            "timeout": _seconds(self.timeout),
        }
        spec.update({it: _maybe(getattr(self, it)) for it in ("cwd", "rootfs", "image")})
        spec.update({it: list(getattr(self, it)) for it in ("allow", "publish", "functions")})
        plain = "user", "name", "read_only", "cpus", "pids_limit", "output_limit", "ignore_cpu"
        spec.update({it: getattr(self, it) for it in plain})
        saved = [self.restore.fileno()] if self.restore else []
        return {"op": op, "spec": spec}, b"", files + saved


class Child:
    """A running cell, or a process in one. It is killed when this is closed or collected."""

    def __init__(
        self, command: Command, line: Line, facts: dict[str, Any], pipes: list[IO[bytes] | None]
    ) -> None:
        self._command, self._line = command, line
        self.stdin, self.stdout, self.stderr = pipes
        self.name: str = facts["name"]
        """What `paracell ps` and the other commands call its cell."""
        self.ports: dict[int, tuple[str, int]] = {it[0]: (it[1], it[2]) for it in facts["ports"]}
        """For each port that was published on port 0, the host's address and port."""

    def wait(self) -> End:
        """Waits for its end."""
        return End(**ask(self._line, {"op": "wait"}).head["end"])

    def poll(self, timeout: float = 0) -> End | None:
        """Its end, if that comes within so many seconds."""
        end = ask(self._line, {"op": "wait", "timeout": _seconds(timeout)}).head["end"]
        return End(**end) if end else None

    def communicate(self, input: bytes | None = None) -> Output:
        """Sends its input and ends that, collects what it writes, and waits for its end."""
        if self.stdin:
            data = memoryview(input or b"")
            threading.Thread(target=_feed, args=(self.stdin, data), daemon=True).start()
            self.stdin = None
        stdout, stderr = bytearray(), bytearray()
        with selectors.DefaultSelector() as selector:
            for pipe, collected in (self.stdout, stdout), (self.stderr, stderr):
                if pipe:
                    # What it has buffered comes first, and may be all there is.
                    os.set_blocking(pipe.fileno(), False)
                    collected += pipe.read(1 << 16) or b""
                    selector.register(pipe, selectors.EVENT_READ, collected)
            while len(stdout) + len(stderr) <= self._command.output_limit and selector.get_map():
                for key, _ in selector.select():
                    key.data.extend(part := os.read(key.fd, 1 << 16))
                    if not part:
                        selector.unregister(key.fileobj)
        if len(stdout) + len(stderr) > (most := self._command.output_limit):
            self.kill()
            raise Error(f"the program wrote more than its output limit of {most} bytes")
        return Output(self.wait(), bytes(stdout), bytes(stderr))

    def kill(self) -> None:
        """Kills it, unless it has ended."""
        ask(self._line, {"op": "kill"})

    def signal(self, number: int) -> None:
        """Sends its program a signal."""
        ask(self._line, {"op": "signal", "number": number})

    def exec(
        self,
        args: Sequence[Path],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        user: str | None = None,
        timeout: float | None = None,
    ) -> Command:
        """Describes another process in its cell. What this leaves open is as for the first."""
        command = Command(args, env=env or {}, cwd=cwd, user=user, timeout=timeout)
        return replace(command, output_limit=self._command.output_limit, _cell=self)

    def read_file(self, path: Path) -> bytes:
        """The bytes of a regular file in its cell."""
        return ask(self._line, {"op": "read", "path": name(path)}).body

    def write_file(self, path: Path, contents: bytes) -> None:
        """Makes or overwrites a regular file in its cell."""
        ask(self._line, {"op": "write", "path": name(path)}, contents)

    def snapshot(self) -> Snapshot:
        """Takes a snapshot of its cell, which goes on."""
        return Snapshot(ask(self._line, {"op": "snapshot"}).files[0])

    def close(self) -> None:
        """Kills it, and closes its pipes."""
        self._line.close()
        for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
            with suppress(BrokenPipeError):
                pipe.close()

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Snapshot:
    """A saved cell. Give it to `Command` as `restore`."""

    def __init__(self, fd: int) -> None:
        self._fd = fd

    @classmethod
    def open(cls, path: Path) -> Snapshot:
        """Opens one, and verifies its checksums."""
        return cls(ask(None, {"op": "open", "path": name(path)}).files[0])

    def save(self, path: Path) -> None:
        """Writes it to a file. Whatever was there stays until the new one is whole."""
        ask(None, {"op": "save", "path": name(path)}, files=[self._fd])

    def fileno(self) -> int:
        """Its file, which can only be read."""
        return self._fd

    def __reduce__(self) -> str:
        raise TypeError("a Snapshot can't be pickled or copied: save it, and open the file")

    def __del__(self, close: Any = os.close) -> None:
        close(self._fd)


class Pool:
    """Copies of a snapshot, each of which takes one call, and is then replaced."""

    def __init__(self, line: Line, functions: Functions) -> None:
        self._line, self._functions = line, functions

    def call(self, request: bytes, timeout: float | None = None) -> bytes:
        """Gives bytes to a fresh cell's `/dev/call`, and returns what it writes there.

        It raises `Crashed` or `TimedOut` if there is no reply, and the pool is no worse for that.
        """
        head = {"op": "call", "timeout": _seconds(timeout)}
        return ask(self._line, head, request, functions=self._functions).body

    def wait_ready(self) -> None:
        """Waits until all of its cells have been replaced."""
        ask(self._line, {"op": "ready"}, functions=self._functions)

    def close(self) -> None:
        """Ends its cells. A call that is in progress raises `Error`."""
        self._line.close()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _maybe(path: Path | None) -> str | None:
    return None if path is None else name(path)


def _seconds(time: float | None) -> float | None:
    """JSON has no infinity."""
    return 1e18 if time == math.inf else time


def _open(
    streams: list[Stream], theirs: ExitStack, ours: ExitStack
) -> tuple[list[int], list[IO[bytes] | None]]:
    """The cell's ends of the three streams, and the caller's of those that are pipes."""
    files: list[int] = []
    pipes: list[IO[bytes] | None] = [None] * 3
    for number, stream in enumerate(streams):
        if stream == PIPE:
            reader, writer = os.pipe()
            fd, own, mode = (writer, reader, "rb") if number else (reader, writer, "wb")
            pipes[number] = ours.enter_context(open(own, mode))
        elif stream == DEVNULL:
            fd = os.open(os.devnull, os.O_RDWR)
        elif stream == subprocess.STDOUT and number == 2:
            fd = os.dup(files[1])
        elif stream is None or isinstance(stream, int):
            fd = os.dup(number if stream is None else stream)
        else:
            fd = os.dup(stream.fileno())
        theirs.callback(os.close, fd)
        files.append(fd)
    return files, pipes


def _feed(pipe: IO[bytes], data: memoryview) -> None:
    with suppress(BrokenPipeError), pipe:
        pipe.write(data)
