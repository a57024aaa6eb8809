"""Tries the echo server at each tcp|udp/HOST/PORT, and prints how that went."""

import errno
import socket
import sys

KINDS = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}


def probe(kind, host, port):
    family, kind, _, _, address = socket.getaddrinfo(host, port, type=KINDS[kind])[0]
    with socket.socket(family, kind) as peer:
        peer.settimeout(60)
        peer.connect(address)
        peer.send(b"hello")
        return "ok" if peer.recv(16) == b"hello" else "wrong"


for target in sys.argv[1:]:
    try:
        print(probe(*target.split("/")))
    except socket.gaierror as error:
        print("no-name" if error.errno == socket.EAI_NONAME else "no-answer")
    except OSError as error:
        print(errno.errorcode.get(error.errno, error))
