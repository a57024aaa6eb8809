#!/bin/sh
# Usage: enclose.sh COMMAND...
# Runs COMMAND as if on a machine of its own: with its own processes, a network that leads nowhere,
# cgroups beneath the caller's, and an /etc, /run, /opt, /var/lib and /var/log that end with it.
set -eu

# The mount point and the type of each cgroup hierarchy, with its controllers.
hierarchies() {
    awk '$3 ~ /^cgroup2?$/ { print $2, $3, $4 }' /proc/self/mounts
}

# The cgroup that this run's is made in, given the fields above.
parent() {
    if [ "$2" = cgroup ]; then
        own=$(grep -E "[:,]${3##*,}[:,]" /proc/self/cgroup)
    else
        own=$(grep '^0::' /proc/self/cgroup)
        # A cgroup that has processes can't hand out controllers.
        [ "$1" != /sys/fs/cgroup ] || own=${own%/*}
    fi
    echo "$1${own#*:*:}"
}

furnish() {
    all=$(hierarchies)
    umount -l /sys/fs/cgroup
    mount -t sysfs sysfs /sys
    [ "${all%% *}" = /sys/fs/cgroup ] || mount -t tmpfs tmpfs /sys/fs/cgroup
    echo "$all" | while read -r point type options; do
        mkdir -p "$point"
        mount -t "$type" -o "$options" "$type" "$point"
    done
    if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
        mkdir /sys/fs/cgroup/job
        while read -r pid; do echo "$pid" >/sys/fs/cgroup/job/cgroup.procs || true; done \
            </sys/fs/cgroup/cgroup.procs 2>/dev/null
        sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
    fi
    for folder in /run /opt /var/lib /var/log /var/tmp /dev/shm; do
        mkdir -p $folder
        mount -t tmpfs tmpfs $folder
    done
    chmod 755 /run /opt /var/lib /var/log
    mkdir -p /etc
    cp -a /etc /run/etc
    mount --bind /run/etc /etc
    mount --make-rshared /
    ip link set lo up
}

if [ $$ = 1 ]; then
    furnish
    export PARACELL_TEST_CGROUP=/tests
    # The shell stays, to reap what the engines orphan.
    "$@"
    exit
fi

made=$(hierarchies | while read -r line; do
    # shellcheck disable=SC2086
    cgroup=$(parent $line)/paracell-engines-$$
    mkdir "$cgroup"
    for file in cpuset.cpus cpuset.mems; do
        [ ! -e "$cgroup/$file" ] || cat "$cgroup/../$file" >"$cgroup/$file" 2>/dev/null || true
    done
    echo "$cgroup"
done)
# shellcheck disable=SC2086
trap 'find $made -depth -type d -exec rmdir {} +' EXIT
trap 'exit 130' INT TERM
(
    for cgroup in $made; do echo 0 >"$cgroup/cgroup.procs"; done
    exec unshare --mount --net --ipc --uts --cgroup --pid --fork --kill-child --mount-proc sh "$0" "$@"
)
