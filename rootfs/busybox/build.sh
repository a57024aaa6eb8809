#!/bin/sh
# Usage: build.sh OUT.tar
# Makes the image localhost/busybox:latest, in the format of `docker save`, from the static busybox
# on PATH and from ../skeleton. Its command sleeps, so it can also be a pod's first container.
set -eu
output=${1:?usage: build.sh OUT.tar}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

umask 022
cp -R "$(dirname "$0")/../skeleton" "$work/root"
mkdir "$work/root/bin" "$work/root/root"
mkdir -m 1777 "$work/root/tmp"
cp "$(which busybox)" "$work/root/bin/busybox"
for applet in $(busybox --list); do
    [ "$applet" = busybox ] || ln -s busybox "$work/root/bin/$applet"
done
tar -cf "$work/layer.tar" -C "$work/root" .

digest=$(sha256sum <"$work/layer.tar")
cat >"$work/config.json" <<END
{"architecture": "amd64", "os": "linux",
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "2147483647"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:${digest%% *}"]}}
END
echo '[{"Config": "config.json", "RepoTags": ["localhost/busybox:latest"], "Layers": ["layer.tar"]}]' \
    >"$work/manifest.json"
tar -cf "$output" -C "$work" manifest.json config.json layer.tar
