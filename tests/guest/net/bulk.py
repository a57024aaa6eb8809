"""`MIB` waits for a peer, and `MIB HOST` connects. Each sends that much, the second first."""

import random
import socket
import sys

MIB = 1 << 20
count = int(sys.argv[1])
noise = random.Random(1).randbytes(2 * MIB)
blocks = [memoryview(noise)[index * 1009 % MIB :][:MIB] for index in range(count)]


def send(peer):
    for block in blocks:
        peer.sendall(block)
    peer.shutdown(socket.SHUT_WR)


def receive(peer):
    intact = sum(peer.recv(MIB, socket.MSG_WAITALL) == bytes(block) for block in blocks)
    assert peer.recv(1) == b""
    print(intact, "MiB arrived intact")


if len(sys.argv) == 2:
    listener = socket.create_server(("", 7))
    print("ready", flush=True)
    peer, _ = listener.accept()
    receive(peer)
    send(peer)
else:
    peer = socket.create_connection((sys.argv[2], 7))
    send(peer)
    receive(peer)
