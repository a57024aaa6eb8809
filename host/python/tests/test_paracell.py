"""The installed package, with real programs."""

import concurrent.futures
import errno
import os
import pathlib
import signal
import socket
import subprocess
import sys
import tempfile
import unittest

import paracell
from paracell import Command, Snapshot, Volume

CALLEE = """
import os, time
seen = []
seen.append(open("/dev/call", "rb").read())
if seen[0] == b"crash":
    os.abort()
if seen[0] == b"hang":
    time.sleep(1000)
if seen[0].startswith(b"host "):
    with open("/dev/hostcall", "r+b", buffering=0) as host:
        host.write(seen[0][5:])
        try:
            seen = [host.read()]
        except OSError as error:
            seen = [b"errno %d" % error.errno]
with open("/dev/call", "wb") as call:
    call.write(b"".join(seen))
    assert seen != [b"raise"]
"""


def shell(script, **options):
    return Command(["sh", "-c", script], **options)


class Test(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = pathlib.Path(folder.name)

    def test_run_has_input_output_and_an_end(self):
        data = os.urandom(1 << 20)
        script = 'cat; echo "$A" $PWD $(id -u) ${HOME_OF_CALLER:-} >&2; exit 3'
        output = shell(script, env={"A": "\xe9\udcff"}, cwd="/tmp", user="7").run(data)
        self.assertEqual(output.stdout, data)
        self.assertEqual(output.stderr, b"\xc3\xa9\xff /tmp 7\n")
        self.assertEqual((output.end.reason, output.end.status), ("exited", 3))
        self.assertEqual(shell("kill -9 $$").run(data).end.signal, signal.SIGKILL)

    def test_mistakes_are_named(self):
        self.assertRaises(paracell.NotFound, Command(["no-such-program"]).run)
        self.assertRaises(paracell.NotExecutable, Command(["/etc/passwd"]).run)
        self.assertRaisesRegex(TypeError, "args must be a list", Command("ls -l").run)
        for options, cause in [
            ({"memory": "lots"}, "invalid memory 'lots'"),
            ({"allow": ["a b"]}, "invalid allow 'a b'"),
            ({"volumes": [Volume("/missing")]}, "cannot share /missing"),
        ]:
            self.assertRaisesRegex(paracell.Error, cause, shell("true", **options).run)
        self.assertRaisesRegex(paracell.Error, "not a snapshot", Snapshot.open, "/etc/passwd")

    def test_files_and_the_network_are_denied_until_granted(self):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
            script = (
                f"echo > /v/f && echo written; echo > /dev/tcp/127.0.0.1/{port} && echo reached"
            )
            args = ["bash", "-c", script]
            self.assertEqual(Command(args).run().stdout, b"")
            self.assertEqual(
                Command(args, volumes=[Volume(self.folder, "/v", True)]).run().stdout, b""
            )
            granted = Command(
                args, volumes=[Volume(self.folder, "/v")], allow=[f"127.0.0.1:{port}"]
            )
            self.assertEqual(granted.run().stdout, b"written\nreached\n")

    def test_limits_end_a_program(self):
        self.assertEqual(shell("sleep 1000", timeout=0.1).run().end.reason, "timed_out")
        greedy = Command(["tail", "/dev/zero"], memory=32 << 20)
        self.assertEqual(greedy.run().end.reason, "out_of_memory")
        self.assertRaisesRegex(paracell.Error, "output limit", shell("yes", output_limit=9).run)

    def test_a_live_cell_has_processes_files_and_copies(self):
        with Command(["sleep", "infinity"]).spawn() as cell:
            cell.write_file("/tmp/in", b"b\na\n")
            self.assertEqual(cell.exec(["sort", "in"], cwd="/tmp").run().stdout, b"a\nb\n")
            with self.assertRaises(paracell.Error) as caught:
                cell.read_file("/missing")
            self.assertEqual(caught.exception.errno, errno.ENOENT)
            cell.snapshot().save(self.folder / "s")
            self.assertIsNone(cell.poll())
            cell.signal(signal.SIGTERM)
            self.assertEqual(cell.wait().signal, signal.SIGTERM)
        self.assertRaisesRegex(paracell.Error, "closed", cell.wait)
        restore = Command(restore=Snapshot.open(self.folder / "s"))
        with restore.spawn() as one, restore.spawn() as other:
            one.write_file("/tmp/in", b"changed")
            self.assertEqual(other.read_file("/tmp/in"), b"b\na\n")

    def test_pipes_and_ports(self):
        script = (
            "import socket; s = socket.create_server(('', 80)); print('up\\nand', flush=True)\n"
        )
        command = Command(
            ["python3", "-c", script + "print(s.accept()[0].recv(5))"], publish=["0:80"]
        )
        with command.spawn(stdout=paracell.PIPE, stderr=paracell.DEVNULL) as child:
            self.assertEqual(child.stdout.readline(), b"up\n")
            with socket.create_connection(child.ports[80]) as client:
                client.sendall(b"hello")
                self.assertEqual(child.communicate().stdout, b"and\nb'hello'\n")

    def test_calls_from_threads_each_start_afresh(self):
        functions = {"upper": bytes.upper, "fails": lambda _: 1 / 0}
        with Command(["python3", "-c", CALLEE], functions=functions).pool(2) as pool:
            requests = [b"%d" % number for number in range(12)]
            with concurrent.futures.ThreadPoolExecutor(4) as threads:
                self.assertEqual(list(threads.map(pool.call, requests)), requests)
            self.assertEqual(pool.call(b"host upper\nabc"), b"ABC")
            self.assertEqual(pool.call(b"host other\n"), b"errno %d" % errno.ENOSYS)
            with self.assertLogs("paracell"):
                self.assertEqual(pool.call(b"host fails\n"), b"errno %d" % errno.EIO)
            with self.assertRaises(paracell.Crashed) as caught:
                pool.call(b"crash")
            self.assertEqual(caught.exception.end.signal, signal.SIGABRT)
            self.assertRaises(paracell.TimedOut, pool.call, b"hang", timeout=0.2)
            pool.wait_ready()
            self.assertRaises(ChildProcessError, os.waitpid, -1, os.WNOHANG)
        snapshot = Command(["python3", "-c", CALLEE]).snapshot()
        with Command(restore=snapshot).pool(1) as pool:
            self.assertEqual(pool.call(b"again"), b"again")

    def test_an_exception_after_some_of_the_reply_is_a_crash(self):
        with Command(["python3", "-c", CALLEE]).pool(1, stderr=paracell.DEVNULL) as pool:
            self.assertRaises(paracell.Crashed, pool.call, b"raise")

    def test_an_interrupted_call_frees_its_cell(self):
        self.addCleanup(signal.signal, signal.SIGALRM, signal.SIG_DFL)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with Command(["python3", "-c", CALLEE]).pool(1) as pool:
            with self.assertRaises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.3)
                pool.call(b"hang")
            self.assertEqual(pool.call(b"next", timeout=60), b"next")

    def test_text_is_no_input(self):
        self.assertRaises(TypeError, Command(["cat"]).run, "text")

    def test_cells_end_with_their_embedder(self):
        script = """
import os, paracell
cell = paracell.Command(["sleep", "infinity"]).spawn()
pool = paracell.Command(["cat", "/dev/call"]).pool(2)
print("started", flush=True)
os.kill(os.getpid(), 9)
"""
        # They have the pipe, so it ends only when they do.
        run = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, timeout=120)
        self.assertEqual(run.stdout, b"started\n")
