#!/bin/sh
# Docker.
# shellcheck source=tests/engines/common.sh
. tests/engines/common.sh

# The daemon would raise limits of the whole machine. Those of the network are this namespace's own.
for folder in fs kernel vm; do
    mount --bind /proc/sys/$folder /proc/sys/$folder
    mount -o remount,bind,ro /proc/sys/$folder
done
mkdir -p /etc/docker
echo "{\"runtimes\": {\"paracell\": {\"path\": \"$runtime\"}}, \"oom-score-adjust\": 0}" >/etc/docker/daemon.json
iptables -t nat -L >/dev/null 2>&1 || plain=--iptables=false
dockerd ${plain:+"$plain"} >/var/log/docker.log 2>&1 &
eventually docker version >/dev/null || { cat /var/log/docker.log && exit 1; }

engine=docker flags=--runtime=paracell lacks=''

docker load -q -i /opt/image.tar >/dev/null
docker network create named >/dev/null
docker run -d $flags --network named --name peer $image sh -c 'echo found >/tmp/index.html; httpd -f -h /tmp' >/dev/null
check "the engine's DNS" "found" eventually docker run --rm $flags --network named $image wget -qO- http://peer
# shellcheck source=tests/engines/checks.sh
. "$here/checks.sh"
