#!/bin/sh
# The lab's first process. It makes the initramfs an ordinary machine, runs /job.sh in the tree,
# reports the job's status on the second serial port, and turns the machine off.
export PATH=/bin:/usr/bin HOME=/tmp

if [ "$1" != mounted ]; then
    # An initramfs has no parent mount, which pivot_root needs. A bind mount of it has one.
    mkdir /mnt
    mount --bind / /mnt
    cd /mnt || exit
    mount --move . /
    exec chroot . /init mounted
fi

mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
ln -s /proc/self/fd /dev/fd
ln -s fd/1 /dev/stdout
mkdir /dev/shm /dev/pts
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /tmp

# As under systemd, the job has a cgroup of its own, whose parent hands out the controllers.
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo '+cpu +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/job
echo $$ >/sys/fs/cgroup/job/cgroup.procs

ip link set lo up
# Each module ignores the parameter that isn't its own, which comes from the kernel's command line.
for module in /modules/*; do
    [ ! -e "$module" ] || insmod "$module" "npt=${npt:-1}" 2>/dev/null
done

export PARACELL=/bin/paracell PARACELL_TREE=/tree PARACELL_TEST_PATIENCE=5
echo "lab: Linux $(uname -r), $(nproc) CPUs, $(grep -qw ospke /proc/cpuinfo && echo with || echo without) keys"
(cd /tree && sh /job.sh)
echo $? >/dev/ttyS1
poweroff -f
