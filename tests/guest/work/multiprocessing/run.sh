# shellcheck shell=sh
# Python's process pools, locks, shared memory and managers, with each way of starting a process.
set -eu
python3 "$SOURCE/main.py"
