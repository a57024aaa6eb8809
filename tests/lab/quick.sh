#!/bin/sh
# The lab's part of `cargo xtask test`: a little of the guest suite on `kvm`, in both modes. With the
# argument `keys`, also the cases that take another path on `process` where there are protection keys.
set -e
export PARACELL_TEST_NO_SKIP=1 PARACELL_TEST_ON=rewrite,glibc
kvm-tests --color never -- wrpkru
for mode in mpk address-space; do
    PARACELL_PLATFORM=kvm PARACELL_ISOLATION=$mode run-tests \
        c/mm/kernel_memory::every_way_back c/thread/life::cancellation
    [ "$(paracell run -q --platform kvm --isolation $mode busybox sh -c 'echo a | busybox tr a b')" = b ]
done
PARACELL_PLATFORM=kvm PARACELL_ISOLATION=address-space run-tests c/mm/keys::a_handler
paracell run -qd --name vm --platform kvm busybox sleep 600
paracell snapshot vm -o /tmp/snapshot 2>&1 | grep 'need --platform process'
paracell kill vm
[ "${1:-}" = keys ] || exit 0
PARACELL_TEST_ON=glibc run-tests c/mm/kernel_memory c/gate/
paracell run -d --name original busybox sh -c 'echo kept > /tmp/state; busybox sleep 600'
paracell exec original busybox sh -c 'until [ -s /tmp/state ]; do :; done'
paracell snapshot original -o /tmp/snapshot
paracell restore -d --name copy /tmp/snapshot
[ "$(paracell exec copy busybox cat /tmp/state)" = kept ]
paracell kill original copy
