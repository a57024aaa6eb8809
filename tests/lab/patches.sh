#!/bin/sh
# For the lab's `debug` kernel, with npt=0: the selftests of host/patches/kvm, then cells that use the
# hypercalls on two vCPUs. It fails if the host has warned of anything.
set -e
grep -q '^CONFIG_KASAN=y' /boot/config && grep -q '^CONFIG_PROVE_LOCKING=y' /boot/config ||
    echo "SKIPPED in part: this kernel lacks KASAN or lockdep"
for test in shadow_pkeys_test pager_test; do
    # It opens itself by this name.
    /bin/$test
    echo "ok $test"
done
export PARACELL_TEST_NO_SKIP=1 PARACELL_TEST_ON=rewrite,glibc PARACELL_TEST_PATIENCE=20
paracell doctor | grep "KVM's Pager"
kvm-tests --color never -- pager single_pages isolation
PARACELL_PLATFORM=kvm PARACELL_ISOLATION=mpk run-tests c/mm/kernel_memory::

# Lockdep turns itself off at its first complaint.
if dmesg | grep -E 'WARNING|BUG|Call Trace' || grep -q 'debug_locks: *0' /proc/lockdep_stats; then
    dmesg
    exit 1
fi
echo "ok the host has given no warning"
