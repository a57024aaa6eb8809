#!/bin/sh
# containerd, through ctr, which has no ports, cp or commit.
# shellcheck source=tests/engines/common.sh disable=SC2016
. tests/engines/common.sh

grep -qw overlay /proc/filesystems || export CONTAINERD_SNAPSHOTTER=native
echo 'disabled_plugins = ["io.containerd.grpc.v1.cri"]' | start_containerd
ctr images import /opt/image.tar >/dev/null
flags="--runc-binary $runtime --mount type=bind,src=/opt/volume,dst=/v,options=rbind:rw"
# shellcheck disable=SC2086
run() { ctr run $flags "$@"; }
inside() { ctr tasks exec --exec-id "$(mktemp -u eXXXXXX)" "$@"; }

check "the runtime" "$kernel" run --rm $image c sh -c "$which_kernel"
check "an exit code" "1 status 7" run --rm $image c sh -c 'echo $$; exit 7'
check "settings" "b /tmp" run --rm --env A=b --cwd /tmp $image c sh -c 'echo $A $PWD'
check "a missing program" "" has 'not found' sh -c "ctr run --rm $flags $image missing nothing 2>&1"
check "-t" "hi /dev/pts/ status 5" on_terminal hi "ctr run --rm -t $flags $image c sh /v/talk.sh"
check "a volume" "" run --rm $image c sh -c 'echo written >/v/file'
check "  on the host" "written" cat /opt/volume/file
check "a read-only root" "touch: /x: Read-only file system status 1" run --rm --read-only $image c touch /x
check "seccomp" "Seccomp:	2" run --rm --seccomp $image c grep Seccomp: /proc/self/status
hog='dd if=/dev/zero of=/dev/null count=1 bs'
check "under a memory limit" "" run --rm --memory-limit 67108864 $image c sh -c "$hog=30M 2>&-"
check "over it" "status 137" run --rm --memory-limit 67108864 $image c sh -c "exec $hog=200M"

check "-d" "" run -d --log-uri file:///run/work/log $image d sh -c "$counter"
check "logs" "" eventually has err cat log
check "exec" "1 sh status 3" inside d sh -c 'cut -d" " -f1 /proc/1/stat; cat /proc/1/comm; exit 3'
check "exec as a user" "5" inside --user 5:5 d id -u
check "exec -t" "hi /dev/pts/ status 5" on_terminal hi "ctr tasks exec --exec-id t -t d sh /v/talk.sh"
check "metrics" "" has 'memory.usage\(_in_bytes\)\?' ctr tasks metrics d
check "ps" "" has "$(ctr tasks ls | awk '$1 == "d" { print $2 }')" ctr tasks ps d
check "pause" "" ctr tasks pause d
check "  shows" "" has PAUSED ctr tasks ls
check "  stops it" "status 1" counts
check "resume" "" ctr tasks resume d
check "  lets it go on" "" eventually counts
check "stop" "" ctr tasks kill d
check "  shows" "" eventually has STOPPED ctr tasks ls
check "  was handled" "bye err out" sort log
check "  its status" "" has 'code 4' sh -c 'ctr tasks delete d 2>&1'
ctr containers delete d
finish
