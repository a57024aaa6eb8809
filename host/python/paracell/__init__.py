"""Runs untrusted Linux programs in cells: sandboxes that each have a kernel of their own.

    import paracell

    output = paracell.Command(["python3", "-c", "print(6 * 7)"], memory="256m").run()
    assert output.stdout == b"42\\n"

It is the Rust library of the same name, served by the `paracell` command that comes with it.
Any thread may use it. It installs no signal handler, and leaves no child to wait for.
"""

from ._cells import DEVNULL, PIPE, Child, Command, Output, Pool, Snapshot, Volume
from ._errors import Crashed, End, Error, NotExecutable, NotFound, TimedOut

__all__ = [
    "DEVNULL",
    "PIPE",
    "Child",
    "Command",
    "Crashed",
    "End",
    "Error",
    "NotExecutable",
    "NotFound",
    "Output",
    "Pool",
    "Snapshot",
    "TimedOut",
    "Volume",
]
