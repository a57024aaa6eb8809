#!/bin/sh
# podman, as root.
# shellcheck source=tests/engines/common.sh
. tests/engines/common.sh

mkdir -p /etc/containers
cat >/etc/containers/containers.conf <<END
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "$runtime"
cgroup_manager = "cgroupfs"
events_logger = "file"
END
grep -qw overlay /proc/filesystems || cat >/etc/containers/storage.conf <<END
[storage]
driver = "vfs"
runroot = "/run/containers/storage"
graphroot = "/var/lib/containers/storage"
END
engine=podman flags='' lacks=''
ip link add probe type veth 2>/dev/null || flags=--network=none lacks=ports
# shellcheck source=tests/engines/checks.sh
. "$here/checks.sh"
