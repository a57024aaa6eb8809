#!/bin/bash
# What syz-manager takes for gVisor's runsc. Each `exec` gets a cell of its own, so `run` only keeps
# that cell's volumes stocked. `cargo xtask fuzz` passes -work, the folder with all else.
set -euo pipefail

while true; do
    case $1 in
    -root) shift ;;
    # The manager takes the end of this for the end of the machine.
    --panic-log) exec 5>"$2" && shift ;;
    -work=*) work=${1#*=} ;;
    -*) ;;
    *) break ;;
    esac
    shift
done

# Replaces a folder with a fresh one. The cell may leave links in it, so it is only ever renamed.
stock() {
    local fresh=$scratch/fresh
    mkdir -p "$fresh/file0/file0" "$fresh/file3"
    seq 20000 >"$fresh/file1"
    echo text >"$fresh/file0/file1"
    ln -s file1 "$fresh/file2"
    cp "$work/init" "$fresh/file4"
    mkfifo "$fresh/file5"
    mv -T "$1" "$scratch/stale" 2>/dev/null || true
    mv -T "$fresh" "$1" || true
    rm -rf "$fresh" "$scratch/stale"
}

case $1 in
run)
    scratch=$work/scratch/$4
    rm -rf "$scratch"
    mkdir -p "$scratch"/{volume,fixed} "$3/../image/layer"
    ln -s "$3/../image" "$scratch/image"
    cp "$work/init" "$scratch/image/init"
    stock "$scratch/fixed/file0"
    cp -a "$scratch/fixed/file0" "$scratch/image/layer"
    echo 'SYZKALLER INIT STARTED' >&2
    # Nothing that is left behind may hold the manager's pipe.
    while stock "$scratch/volume/file0" || true; do sleep 3 &>/dev/null 5>&-; done
    ;;
exec)
    shift 2
    while [[ $1 == -cap ]]; do shift 2; done
    scratch=$work/scratch/$1
    echo $$ >"$scratch/pid"
    exec 3> >(tee -a "$work/cells.log" >&2)
    # The executor can reach the volumes through its link ./binderfs. What it sends to syzkaller's
    # addresses "remote" and "private1" comes back over the link. Standard input is a socket.
    ports=20000-20002:20000-20002
    exec "$work/paracell" run --kernel "$work/kernel" --platform process --memory 2g \
        --cap-add ALL --rootfs "$scratch/image/" -v "$work/blocks:/out" \
        -v "$scratch/volume:/dev/binderfs/file0" -v "$scratch/fixed:/dev/binderfs/file1:ro" \
        --allow '172.20.20.187,[fc01::]' -p "172.20.20.187:$ports" -p "172.20.20.187:$ports/udp" \
        -p "[fc01::]:$ports" -p "[fc01::]:$ports/udp" \
        /init "${@:2}" 4>&1 >&0 2>&3
    ;;
kill) kill -TERM "$(<"$work/scratch/$2/pid")" ;;
debug | delete) ;;
*)
    echo "FATAL ERROR: no such command: $1" >&2
    exit 1
    ;;
esac
