"""Requests to `paracell bridge`. Each has a socket to itself, so threads share nothing."""

from __future__ import annotations

import array
import json
import logging
import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any, Callable, NamedTuple

from ._errors import Error, decode

Functions = Mapping[str, Callable[[bytes], bytes]]
_INT = array.array("i").itemsize


class Message(NamedTuple):
    head: dict[str, Any]
    body: bytes
    files: list[int]


def name(text: str | bytes | os.PathLike[str]) -> str:
    """A path or an argument, with a character for each of its bytes."""
    return os.fsencode(text).decode("latin-1")


class Line:
    """A socket to the bridge. If its request makes a cell or a pool, closing it ends that."""

    def __init__(self, about: Line | None = None) -> None:
        """One for a request about an object, or else to a new bridge."""
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        theirs.setblocking(True)
        self._owner = os.getpid()
        with theirs:
            if about:
                about._send(b"", [theirs.fileno()])
            else:
                _start(theirs)

    def close(self) -> None:
        # A fork has the socket too, but not the say over it.
        if self._owner == os.getpid() and self._socket.fileno() >= 0:
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def __del__(self) -> None:
        if hasattr(self, "_owner"):
            self.close()

    def request(
        self,
        head: dict[str, Any],
        body: bytes = b"",
        files: Sequence[int] = (),
        functions: Functions | None = None,
    ) -> Message:
        """Sends one, and runs the functions that are invoked until it is answered."""
        try:
            self._send(json.dumps(head, allow_nan=False).encode() + b"\n" + body, files)
            while "invoke" in (message := self._receive()).head:
                self._send(_invoke(functions or {}, message))
            if "error" in message.head:
                raise decode(message.head["error"])
        except BaseException:
            self.close()
            raise
        return message

    def _send(self, frame: bytes, files: Sequence[int] = ()) -> None:
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", files))] if files else []
        try:
            self._socket.sendmsg([len(frame).to_bytes(4, "little")], rights, socket.MSG_NOSIGNAL)
            if frame:
                self._socket.sendall(frame, socket.MSG_NOSIGNAL)
        except OSError as error:
            if self._socket.fileno() < 0:
                raise Error("it has been closed") from None
            raise Error(f"cannot reach paracell: {error.strerror}") from error

    def _receive(self) -> Message:
        room = socket.CMSG_SPACE(_INT)
        first, control, _, _ = self._socket.recvmsg(4, room, socket.MSG_CMSG_CLOEXEC)
        files = [fd for _, _, data in control for fd in array.array("i", data)]
        frame = self._read(int.from_bytes(first + self._read(4 - len(first)), "little"))
        head, _, body = frame.partition(b"\n")
        return Message(json.loads(head), body, files)

    def _read(self, count: int) -> bytes:
        parts = []
        while count:
            parts.append(self._socket.recv(count, socket.MSG_WAITALL))
            if not parts[-1]:
                raise Error("paracell has ended without an answer")
            count -= len(parts[-1])
        return b"".join(parts)


def ask(
    about: Line | None,
    head: dict[str, Any],
    body: bytes = b"",
    files: Sequence[int] = (),
    functions: Functions | None = None,
) -> Message:
    """Makes a request that leaves no object."""
    line = Line(about)
    message = line.request(head, body, files, functions)
    line.close()
    return message


def _start(theirs: socket.socket) -> None:
    """The command exits at once, and leaves a child of its own to serve."""
    own = os.path.join(os.path.dirname(__file__), "bin", "paracell")
    program = os.environ.get("PARACELL_PROGRAM") or own
    nowhere = subprocess.DEVNULL
    try:
        words = [program, "bridge"]
        subprocess.run(
            words, stdin=theirs.fileno(), stdout=nowhere, stderr=nowhere, start_new_session=True
        )
    except OSError as error:
        raise Error(f"cannot run {program}: {error.strerror}") from error


def _invoke(functions: Functions, message: Message) -> bytes:
    try:
        return b'{"ok": true}\n' + functions[message.head["invoke"]](message.body)
    except Exception:
        logging.getLogger("paracell").exception("the function %r failed", message.head["invoke"])
        return b'{"ok": false}\n'
