# shellcheck shell=sh disable=SC2034
# What each engine's script starts with. Its argument is the runtime's path, and `enclose.sh` runs it.
[ -n "${PARACELL_TEST_CGROUP:-}" ] || { echo "run this with cargo xtask engines" >&2 && exit 2; }
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run/home
unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY DOCKER_HOST CONTAINER_HOST

image=localhost/busybox:latest
runtime=/opt/${1##*/}
failures=0
cp "$1" "$runtime"
mkdir "$HOME" /run/work /opt/volume
chmod 777 /run/work /opt/volume
sh rootfs/busybox/build.sh /opt/image.tar
chmod a+rX "$runtime" /opt/image.tar
here=$PWD/tests/engines
cd /run/work || exit

# check WHAT EXPECTED COMMAND...: EXPECTED is its output and errors, then its status unless that is 0.
check() {
    what=$1 expected=$2
    shift 2
    got=$({ "$@" 2>&1 || echo "status $?"; } | tr -d '\r' | tr '\n' ' ')
    if [ "${got% }" = "$expected" ]; then
        echo "ok      $what"
    else
        printf 'FAILED  %s\n    expected: %s\n         got: %s\n' "$what" "$expected" "$got"
        failures=$((failures + 1))
    fi
}

skip() {
    echo "SKIPPED $1: $2"
}

quietly() {
    "$@" >/dev/null
}

# Tries a command until it succeeds, and prints what its last try did.
eventually() {
    for _ in $(seq $((${PARACELL_TEST_PATIENCE:-1} * 200))); do
        "$@" >last 2>&1 && cat last && return
        sleep 0.1
    done
    cat last
    return 1
}

# has WORD COMMAND...: whether its output has that word.
has() {
    word=$1
    shift
    "$@" | grep -qw -- "$word"
}

# on_terminal TYPED LINE: runs LINE on a terminal of 31 by 97, types when it prints "ready", and prints
# what follows "said".
on_terminal() {
    rm -f screen
    # shellcheck disable=SC2094
    {
        eventually has ready cat screen >/dev/null
        echo "$1"
        eventually has said cat screen >/dev/null
    } | script -qefc "stty rows 31 cols 97; $2" /dev/null >screen
    ended=$?
    sed -n 's/.*said //p' screen
    return $ended
}

# What runs on that terminal. The engine sets its size a little after the start.
# shellcheck disable=SC2016
echo 'until [ "$(stty size 2>&-)" = "31 97" ]; do sleep 0.1; done
      echo ready; read -r line; echo said $line $(tty | tr -d 0-9); exit 5' >/opt/volume/talk.sh

# Whether a count that a container keeps in the volume goes up.
# shellcheck disable=SC2016
counter='trap "echo bye; exit 4" TERM; echo out; echo err >&2; while :; do echo >>/v/count; sleep 0.05; done'
counts() {
    before=$(wc -c </opt/volume/count)
    sleep 0.5
    [ "$(wc -c </opt/volume/count)" != "$before" ]
}

# Whether it is a cell shows in the kernel's name.
case $runtime in
*/runc) kernel=0 ;;
*) kernel=1 ;;
esac
which_kernel='uname -a | grep -ci paracell; true'

# Starts containerd, with more of its configuration from standard input.
start_containerd() {
    { echo 'version = 2' && cat; } >/run/containerd.toml
    containerd --config /run/containerd.toml >/var/log/containerd.log 2>&1 &
    eventually ctr version >/dev/null || { cat /var/log/containerd.log && exit 1; }
}

finish() {
    check "no state is left" "" eventually has_no_state
    [ $failures = 0 ]
}

has_no_state() {
    ! find /run -name state.json | grep . && ! pgrep -af "^$runtime"
}
