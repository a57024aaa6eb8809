# shellcheck shell=sh
# Starts Redis, or with `client PORT` loads it, has it save in the background, and checks the file.
set -eu
if [ $# = 0 ]; then
    redis-server --port 8000 --protected-mode no --save '' --daemonize yes >&2
    until redis-cli -p 8000 ping >&2; do sleep 0.05; done
    exit
fi
port=$2
ask() { redis-cli -p "$port" "$@"; }
ask flushall >&2
redis-benchmark -p "$port" -t set,get,lpush -n 10000 --csv | sed 1d | cut -d'"' -f2
ask bgsave >&2
until ask info persistence | grep -q rdb_bgsave_in_progress:0; do sleep 0.05; done
ask info persistence | grep -o 'rdb_last_bgsave_status:[a-z]*'
[ ! -e dump.rdb ] || redis-check-rdb dump.rdb >&2
ask llen mylist
