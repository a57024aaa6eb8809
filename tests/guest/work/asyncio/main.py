"""Drives each kind of event through one loop."""

import asyncio
import os
import signal
from asyncio.subprocess import PIPE
from pathlib import Path


async def shout(reader, writer):
    writer.write((await reader.read()).upper())
    await writer.drain()
    writer.close()


async def ask(size):
    reader, writer = await asyncio.open_unix_connection("socket")
    writer.write(b"x" * size)
    writer.write_eof()
    answer = await reader.read()
    writer.close()
    return answer.count(b"X")


async def main():
    async with await asyncio.start_unix_server(shout, "socket"):
        print(await asyncio.gather(*(ask(10**power) for power in range(7))))

    child = await asyncio.create_subprocess_exec("sort", "-r", stdin=PIPE, stdout=PIPE)
    output, _ = await child.communicate(b"a\nc\nb\n")
    print(output.decode().split(), child.returncode)

    child = await asyncio.create_subprocess_exec("sleep", "1000")
    try:
        await asyncio.wait_for(child.wait(), 0.01)
    except asyncio.TimeoutError:
        child.terminate()
    print(await child.wait())

    caught = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, caught.set)
    os.kill(os.getpid(), signal.SIGUSR1)
    print(await caught.wait())

    await asyncio.to_thread(Path("note").write_text, "from a thread")
    print(await asyncio.to_thread(Path("note").read_text))


asyncio.run(main())
