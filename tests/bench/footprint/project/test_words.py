"""Checks the program that was built against Python, on the headers beside it."""

import collections
import pathlib
import re
import subprocess
import unittest


class Words(unittest.TestCase):
    def test_headers(self):
        paths = sorted(pathlib.Path("../linux").glob("*.h"))[:200]
        self.assertTrue(paths)
        for path in paths:
            text = path.read_bytes()
            counts = collections.Counter(re.findall(b"[a-z]+", text))
            expected = b"".join(b"%s %d\n" % pair for pair in sorted(counts.items()))
            self.assertEqual(subprocess.check_output("./words", input=text), expected)
