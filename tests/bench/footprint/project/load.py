"""Loads a table of some 2 GiB, as rows of JSON and a column of vectors, and sums it.

It pauses after each of the two, as the agent does after a tool.
"""

import array
import json

ROWS = 200_000
WIDTH = 1152

rows = [json.loads(f'{{"id": {n}, "name": "row {n}", "tags": [1, 2]}}') for n in range(ROWS)]
input("paused 0\n")
vectors = [array.array("d", [row["id"]]) * WIDTH for row in rows]
assert sum(vector[-1] for vector in vectors) == ROWS * (ROWS - 1) // 2
input("paused 0\n")
