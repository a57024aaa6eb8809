"""Runs each line of its input, and prints the value or the name of the errno.

One runs in a cell and another on the host, in the same folder. A line sees the names of `os` and
`fcntl`, but for `open`, and what is defined here.
"""

import ctypes
import errno
import fcntl
import os
import select
import signal
import struct
import sys

LIBC = ctypes.CDLL(None, use_errno=True)
EVENTS = (
    "ACCESS MODIFY ATTRIB CLOSE_WRITE CLOSE_NOWRITE OPEN MOVED_FROM MOVED_TO CREATE DELETE "
    "DELETE_SELF MOVE_SELF - UNMOUNT OVERFLOW IGNORED"
).split()
CHANGES = 0xFCE
FLOCK = "hhqqi4x"


def call(name, *args):
    result = getattr(LIBC, name)(*args)
    if result == -1:
        raise OSError(ctypes.get_errno(), name)
    return result


def get(path):
    with open(path) as file:
        return file.read()


def put(path, text="", mode="w"):
    with open(path, mode) as file:
        file.write(text)


def rw(path, flags=0):
    return os.open(path, os.O_RDWR | os.O_CREAT | flags, 0o644)


def ls(path="."):
    return sorted(os.listdir(path))


def size(file):
    return os.stat(file).st_size


def record(fd, command, kind, start=0, length=0):
    """Runs a command on a range's lock, and returns the kind, start and length."""
    request = struct.pack(FLOCK, kind, 0, start, length, 0)
    kind, _, start, length, _ = struct.unpack(FLOCK, fcntl.fcntl(fd, command, request))
    return ("read", "write", "none")[kind], start, length


def interrupted(action):
    """Runs an action that blocks, while a timer's signals arrive."""

    def fail(*_):
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise OSError(errno.EINTR, "interrupted")

    signal.signal(signal.SIGALRM, fail)
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    action()


def watch(path):
    fd = call("inotify_init1", 0)
    call("inotify_add_watch", fd, os.fsencode(path), CHANGES)
    return fd


def events(fd, last):
    """Waits for events, up to the one that is `last`, and numbers their cookies from 1."""
    seen, cookies = [], {}
    while last not in seen:
        select.select([fd], [], [])
        data = os.read(fd, 1 << 16)
        while data:
            _, mask, cookie, length = struct.unpack_from("iIII", data)
            words = [name for bit, name in enumerate(EVENTS) if mask >> bit & 1]
            words += [data[16 : 16 + length].rstrip(b"\0").decode()] if length else []
            words += [str(cookies.setdefault(cookie, len(cookies) + 1))] if cookie else []
            seen.append(" ".join(words))
            data = data[16 + length :]
    return ", ".join(seen)


def main():
    os.chdir(sys.argv[1])
    os.umask(0o022)
    names = {**vars(os), **vars(fcntl), **globals(), "open": open}
    for line in sys.stdin:
        try:
            code = compile(line, "line", "eval")
        except SyntaxError:
            code = compile(line, "line", "exec")
        try:
            print(eval(code, names), flush=True)
        except OSError as error:
            print(errno.errorcode[error.errno], flush=True)


main()
