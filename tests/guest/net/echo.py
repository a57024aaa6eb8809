"""Echoes TCP and UDP on some ports, over both versions of IP, until its input ends."""

import socket
import sys
import threading


def background(work, *args):
    threading.Thread(target=work, args=args, daemon=True).start()


def echo_stream(peer):
    buffer = memoryview(bytearray(65536))
    with peer:
        while length := peer.recv_into(buffer):
            peer.sendall(buffer[:length])


def accept(listener):
    while True:
        peer, address = listener.accept()
        if "--name-peers" in sys.argv:
            print(address[0], flush=True)
        background(echo_stream, peer)


def echo_datagrams(server):
    while True:
        data, controls, _, client = server.recvmsg(65536, 64)
        server.sendmsg([data], controls, 0, client)


for port in map(int, filter(str.isdigit, sys.argv)):
    listener = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    background(accept, listener)
    server = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    # A reply then comes from the address that was asked.
    server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
    server.bind(("::", port))
    background(echo_datagrams, server)
print("ready", flush=True)
sys.stdin.read()
