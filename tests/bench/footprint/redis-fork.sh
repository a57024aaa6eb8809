# shellcheck shell=sh
# Fills Redis with 2 GiB, and writes to random keys: alone, and then while a fork saves them.
set -eu
export PATH=/usr/bin:/bin
stage() { echo paused 0 && read -r _; }
ask() { redis-cli -s socket "$@"; }
write() {
    redis-benchmark -s socket -q -P 16 -n 200000 -r 2000000 \
        eval "redis.call('setrange', 'key:' .. tonumber(ARGV[1]), 500, 'x')" 0 __rand_int__ >/dev/null
}

cd "$(mktemp -d -p /dev/shm)"
redis-server --port 0 --unixsocket socket --save '' --enable-debug-command yes --logfile log &
trap 'kill -KILL $!; rm -r "$PWD"' EXIT
until ask ping >/dev/null 2>&1; do sleep 0.05; done
stage
ask debug populate 2000000 key 1000 >/dev/null
stage
write
stage

# The child is held still, so that it has the old pages for as long as the writes last.
ask bgsave >/dev/null
child=$(sed -n 's/.*Background saving started by pid //p' log)
kill -STOP "$child"
write
stage

kill -CONT "$child"
write
until ask info persistence | grep -q rdb_bgsave_in_progress:0; do sleep 0.05; done
stage
redis-check-rdb dump.rdb | grep -q '2000000 keys read'
