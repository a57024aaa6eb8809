# shellcheck shell=sh
# Python's event loop: a Unix server, subprocesses, signals, threads and timeouts.
set -eu
python3 "$SOURCE/main.py"
