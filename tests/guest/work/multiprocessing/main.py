"""Shares work, a counter, memory and a descriptor among processes."""

import multiprocessing
import os
from multiprocessing import reduction, shared_memory


def square(number):
    return number * number


def count(counter, name, index, results):
    for _ in range(500):
        with counter.get_lock():
            counter.value += 1
    memory = shared_memory.SharedMemory(name)
    memory.buf[index] = ord("a") + index
    memory.close()
    results.put(index)


def write_to_passed(connection):
    os.write(reduction.recv_handle(connection), b"passed")


def exercise(method):
    context = multiprocessing.get_context(method)
    with context.Pool(2) as pool:
        total = sum(pool.map(square, range(1000)))

    counter, results = context.Value("i", 0), context.Queue()
    memory = shared_memory.SharedMemory(create=True, size=2)
    workers = [
        context.Process(target=count, args=(counter, memory.name, index, results))
        for index in range(2)
    ]
    for worker in workers:
        worker.start()
    finished = sorted(results.get() for _ in workers)
    for worker in workers:
        worker.join()
    print(method, total, counter.value, bytes(memory.buf[:2]).decode(), finished)
    memory.close()
    memory.unlink()


def main():
    for method in ("fork", "spawn", "forkserver"):
        exercise(method)

    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=write_to_passed, args=(theirs,))
    child.start()
    reader, writer = os.pipe()
    reduction.send_handle(ours, writer, child.pid)
    child.join()
    print(os.read(reader, 16).decode(), child.exitcode)

    with context.Manager() as manager:
        table = manager.dict(a=1)
        child = context.Process(target=table.update, args=({"b": 2},))
        child.start()
        child.join()
        print(sorted(table.items()))


if __name__ == "__main__":
    main()
