#!/bin/sh
# Linux's own results for LTP's `syscalls` list, to compare a cell's with:
#   cargo xtask lab --share DIR --timeout 9000 -- sh tests/lab/ltp.sh
# It prints each test's name and status. These tests change the machine, so it runs nowhere else.
[ -e /job.sh ] || { echo "this runs only in the lab" >&2 && exit 1; }
export LTPROOT=/share KCONFIG_PATH=/boot/config LTP_RUNTIME_MUL=0.2 PATH="/share/testcases/bin:$PATH"
mkdir -p /etc
printf '%s::/:/bin/false\n' root:x:0:0 daemon:x:1:1 bin:x:2:2 sys:x:3:3 nobody:x:65534:65534 >/etc/passwd
printf '%s:\n' root:x:0 daemon:x:1 bin:x:2 sys:x:3 users:x:100 nogroup:x:65534 >/etc/group
mkdir -p /dev/pts && mount -t devpts devpts /dev/pts
cd /tmp || exit
passed=0
while read -r name command; do
    case $name in '' | '#'*) continue ;; esac
    setsid timeout -s KILL 200 sh -c "$command" >/dev/null 2>&1 </dev/null
    status=$?
    echo "$name $status"
    [ $status != 0 ] || passed=$((passed + 1))
done </share/runtest/syscalls
echo "$passed passed"
