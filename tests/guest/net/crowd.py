"""`COUNT PORT` holds so many connections and echoes on each; `COUNT PORT HOST` makes them."""

import resource
import select
import socket
import sys

count, port = map(int, sys.argv[1:3])
_, most = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (count + 64, most))

if len(sys.argv) == 3:
    listener = socket.create_server(("", port), backlog=4096)
    print("ready", flush=True)
    peers = {peer.fileno(): peer for peer, _ in (listener.accept() for _ in range(count))}
    waiting = select.epoll()
    for number in peers:
        waiting.register(number, select.EPOLLIN | select.EPOLLET)
    answered = 0
    while answered < count:
        for number, _ in waiting.poll():
            answered += peers[number].send(peers[number].recv(16)) > 0
    print(len(peers), "held")
else:
    peers = [socket.create_connection((sys.argv[3], port)) for _ in range(count)]
    for index, peer in enumerate(peers):
        peer.send(b"%d" % index)
    print(sum(peer.recv(16) == b"%d" % index for index, peer in enumerate(peers)), "answered")
