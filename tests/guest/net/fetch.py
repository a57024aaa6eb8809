"""Fetches /numbers from `PORT` on eight connections at once, and checks each copy."""

import http.client
import sys
from concurrent.futures import ThreadPoolExecutor

EXPECTED = "".join(f"{number}\n" for number in range(1, 500001)).encode()


def fetch(_):
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    right = 0
    for _ in range(8):
        connection.request("GET", "/numbers")
        right += connection.getresponse().read() == EXPECTED
    return right


print(sum(ThreadPoolExecutor(8).map(fetch, range(8))), "copies of", len(EXPECTED), "bytes")
