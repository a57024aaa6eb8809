# shellcheck shell=sh
# Two processes write to one SQLite database in WAL mode, while a third holds a snapshot of it.
set -eu
python3 "$SOURCE/main.py" create
python3 "$SOURCE/main.py" race
python3 "$SOURCE/main.py" check
