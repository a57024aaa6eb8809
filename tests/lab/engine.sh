#!/bin/sh
# Usage: engine.sh COMMAND...
# Gives the lab what a container engine expects of a machine, and runs COMMAND.
set -e
mkdir -p /etc /opt /run /var/lib /var/log /var/tmp
for folder in /run /var/lib; do mount -t tmpfs -o mode=755 tmpfs $folder; done
echo 'root:x:0:0::/root:/bin/sh' >/etc/passwd
echo 'root:x:0:' >/etc/group
touch /etc/hosts /etc/resolv.conf
sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
export PARACELL_TEST_CGROUP=/tests
exec "$@"
