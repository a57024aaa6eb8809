"""Stands for a coding agent: it keeps a conversation in memory, and runs tools in rounds.

It pauses after each tool, and then once more for as long as a model would take to answer.
"""

import shutil
import subprocess
import sys
import time

ROUNDS = 3
THINKING_SECONDS = 6
TOOLS = [
    "mkdir /tmp/work && tar -xzf project.tgz -C /tmp/work",
    "make -s -j2 -C /tmp/work/project",
    "cd /tmp/work/project && python3 -m unittest -q test_words 2>report",
]


def pause() -> None:
    print("paused 0", flush=True)
    sys.stdin.readline()


def main() -> None:
    environment = {"PATH": "/usr/bin:/bin"}
    history = [
        {"turn": turn, "text": f"line {turn} of a tool's output " * 20} for turn in range(200_000)
    ]
    pause()
    for _ in range(ROUNDS):
        for tool in TOOLS:
            output = subprocess.check_output(tool, shell=True, env=environment)
            history.append({"turn": len(history), "text": output.decode()})
            pause()
        subprocess.check_call(["python3", "/tmp/work/project/load.py"], env=environment)
        pause()
        shutil.rmtree("/tmp/work")
        time.sleep(THINKING_SECONDS)
        pause()


main()
