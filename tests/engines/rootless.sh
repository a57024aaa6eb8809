#!/bin/sh
# podman, as an ordinary user. Without systemd to give it a cgroup, it has none.
# shellcheck source=tests/engines/common.sh
. tests/engines/common.sh

echo 'tester:x:4000:4000::/var/lib/tester:/bin/sh' >>/etc/passwd
echo 'tester:100000:65536' | tee /etc/subuid >/etc/subgid
install -d -o 4000 -g 4000 -m 700 /var/lib/tester /run/tester
mkdir -p /etc/containers
cat >/etc/containers/containers.conf <<END
[engine]
runtime = "$runtime"
cgroup_manager = "cgroupfs"
events_logger = "file"
END
cat >/opt/podman <<END
#!/bin/sh
export HOME=/var/lib/tester XDG_RUNTIME_DIR=/run/tester
exec setpriv --reuid 4000 --regid 4000 --clear-groups podman "\$@"
END
chmod 755 /opt/podman

engine=/opt/podman flags='' lacks=cgroups
# slirp4netns needs a tun device that the user can open.
if ! { mount -t tmpfs tmpfs /dev/net && mknod -m 666 /dev/net/tun c 10 200; }; then
    flags=--network=none lacks="cgroups ports"
fi
# shellcheck source=tests/engines/checks.sh
. "$here/checks.sh"
