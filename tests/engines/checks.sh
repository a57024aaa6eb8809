# shellcheck shell=sh disable=SC2016,SC2154
# What Docker and podman have in common. `$engine` is the command, and `$flags` goes to each `run`.
# `$lacks` has "cgroups" or "ports" if the engine has none here.

# shellcheck disable=SC2086
run() { $engine run $flags -v /opt/volume:/v "$@"; }
state() { $engine inspect -f "$2" "$1"; }
typed() { echo typed | "$@"; }
status() { "$@" >/dev/null 2>&1; }
can() {
    case " $lacks " in *" $1 "*) skip "$2" "this engine has no $1 here" && return 1 ;; esac
}

$engine load -q -i /opt/image.tar >/dev/null
check "the runtime" "$kernel" run --rm "$image" sh -c "$which_kernel"
check "an exit code" "1 status 7" run --rm "$image" sh -c 'echo $$; exit 7'
check "a missing program" "status 127" status run --rm "$image" nothing
check "  by its path" "status 127" status run --rm "$image" /nothing
check "what is no program" "status 126" status run --rm "$image" /etc/passwd
check "settings" "b /tmp box 5 6 77" run --rm -e A=b -w /tmp -h box -u 5:6 \
    --ulimit nofile=77 --ulimit nproc=99 "$image" sh -c 'echo $A $PWD; hostname; id -u; id -g; ulimit -n'
check "-i" "typed" typed run --rm -i "$image" cat
check "-it" "hi /dev/pts/ status 5" on_terminal hi "$engine run --rm -it $flags -v /opt/volume:/v $image sh /v/talk.sh"
check "--init" "status 143" run --rm --init "$image" sh -c 'kill $$; sleep 9'
check "--cap-drop" "chown: /bin: Operation not permitted status 1" run --rm --cap-drop chown "$image" chown 1 /bin
check "--read-only" "touch: /x: Read-only file system status 1" run --rm --read-only --tmpfs /t "$image" touch /t/x /x
check "a volume" "" run --rm "$image" sh -c 'echo written >/v/file'
check "  on the host" "written" cat /opt/volume/file
check "a named volume" "" run --rm -v kept:/k "$image" sh -c 'echo kept >/k/file'
check "  read-only" "kept rm: can't remove '/k/file': Read-only file system status 1" \
    run --rm -v kept:/k:ro "$image" sh -c 'cat /k/file; rm -f /k/file 2>&1'
if can cgroups "memory limits"; then
    hog='dd if=/dev/zero of=/dev/null count=1 bs'
    check "under a memory limit" "" run --rm -m 64m "$image" sh -c "$hog=30M 2>&-"
    check "over it" "status 137" run --name hog -m 64m "$image" sh -c "sleep 1; exec $hog=200M"
    # podman 4.3 doesn't tell, whichever the runtime.
    [ "$engine" != docker ] || check "  shows" "true" state hog '{{.State.OOMKilled}}'
fi

check "-d" "" quietly run -d --name job "$image" sh -c "$counter"
logs() { "$engine" logs job 2>&1 | sort; }
eventually has err logs
check "logs" "err out" logs
check "exec" "sh b /tmp 5 status 3" "$engine" exec -e A=b -w /tmp -u 5 job sh -c 'cat /proc/1/comm; echo $A $PWD; id -u; exit 3'
check "exec -i" "typed" typed "$engine" exec -i job cat
check "exec -it" "hi /dev/pts/ status 5" on_terminal hi "$engine exec -it job sh /v/talk.sh"
check "exec of a missing program" "" has 'not found' sh -c "$engine exec job nothing 2>&1"
echo copied >given
check "cp in" "" "$engine" cp given job:/root/given
check "  is seen" "copied" "$engine" exec job sh -c 'tr a-z A-Z </root/given >/made; rm /bin/vi; cat /root/given'
check "cp out" "" "$engine" cp job:/made taken
check "  is whole" "COPIED" cat taken
check "commit" "" status "$engine" commit job localhost/saved
check "  has the changes" "COPIED status 1" run --rm localhost/saved sh -c 'cat /made; [ -L /bin/vi ]'
if can cgroups "pause, update and stats"; then
    check "pause" "" quietly "$engine" pause job
    check "  shows" "paused" state job '{{.State.Status}}'
    check "  stops it" "status 1" counts
    check "unpause" "" quietly "$engine" unpause job
    check "  lets it go on" "" eventually counts
    check "update" "" quietly "$engine" update --memory 64m --memory-swap 128m job
    check "  holds" "status 137" "$engine" exec job sh -c "exec $hog=200M"
    check "stats" "" has 'job .*[0-9]\(MiB\|MB\|kB\|KiB\)' "$engine" stats --no-stream
fi
check "stop" "" quietly "$engine" stop job
check "  its status" "4" state job '{{.State.ExitCode}}'
check "  its logs" "bye err out" logs
check "start again" "" quietly "$engine" start job
check "  keeps its files" "COPIED" "$engine" exec job cat /made
check "kill" "" quietly "$engine" kill job
check "  its status" "137" "$engine" wait job
check "stop, of what ignores it" "" quietly run -d --name deaf "$image"
status "$engine" stop -t 1 deaf
check "  kills it" "137" "$engine" wait deaf

if can ports "published ports"; then
    check "-p" "" quietly run -d --name web -p 127.0.0.1:8080:80 "$image" \
        sh -c 'echo served >/tmp/index.html; httpd -f -h /tmp'
    check "  serves" "served" eventually curl -sS --noproxy '*' http://127.0.0.1:8080
    check "  shares localhost" "served" run --rm --network container:web "$image" wget -qO- http://localhost
    status "$engine" kill web
fi
for name in $($engine ps -aq); do "$engine" rm -f "$name" >/dev/null; done
finish
