"""Each transaction reads a counter and adds one, so a lock that fails loses an update."""

import sqlite3
import subprocess
import sys

database = sqlite3.connect("data.db", timeout=60, isolation_level=None)


def one(query):
    return database.execute(query).fetchone()[0]


def create():
    print(one("PRAGMA journal_mode = WAL"))
    database.execute("CREATE TABLE log (number INTEGER UNIQUE, filler BLOB)")


def write():
    database.execute("PRAGMA synchronous = NORMAL")
    for _ in range(300):
        database.execute("BEGIN IMMEDIATE")
        number = one("SELECT count(*) FROM log") + 1
        database.execute("INSERT INTO log VALUES (?, randomblob(2000))", (number,))
        database.execute("COMMIT")


def race():
    database.execute("BEGIN")
    before = one("SELECT count(*) FROM log")
    writers = [subprocess.Popen([sys.executable, __file__, "write"]) for _ in range(2)]
    print([writer.wait() for writer in writers])
    print(before, one("SELECT count(*) FROM log"))
    database.execute("COMMIT")


def check():
    print(one("SELECT count(*) FROM log"), one("SELECT sum(number) FROM log"))
    print(one("PRAGMA integrity_check"))


{"create": create, "write": write, "race": race, "check": check}[sys.argv[1]]()
database.close()
