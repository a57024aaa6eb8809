# shellcheck shell=dash
# Subshells, background jobs, traps and exit statuses.
set -u
umask 022

(cd / && umask 077 && pwd && umask && exit 3)
echo "the subshell ended with $?, and the mask is still $(umask)"
seq "$(seq "$(seq 2 2)" 2)" 3

for job in 1 2 3 4 5 6 7 8; do
    (seq "$job" 8 4000 | sort -rn >"part$job") &
done
wait
sort -n part* | md5sum

(exit 7) &
wait $!
echo "a job ended with $?"

sleep 100 &
kill -KILL $!
wait $! 2>/dev/null
echo "a killed job ended with $?"

mkfifo ready go
(echo >ready; read -r _ <go; echo "the stopped job went on") &
read -r _ <ready
# Open it now: a SIGCHLD for the stop or the continue would interrupt the open.
exec 3>go
kill -STOP $!
echo "the job is stopped"
kill -CONT $!
echo >&3
exec 3>&-
wait $!

trap 'echo "caught USR1"' USR1
kill -USR1 $$
(trap 'echo "caught TERM"; exit 9' TERM; echo >ready; while :; do sleep 0.01; done) &
read -r _ <ready
kill $!
wait $!
echo "the trapping job ended with $?"
(trap 'echo "the exit trap ran"' EXIT; true)

# An orphan outlives the subshell that started it.
( (read -r _ <go; echo "from an orphan" >ready) & )
echo >go
cat ready

sh -c 'exec sh -c "exit 5"'
echo "an exec kept the status $?"
missing-command 2>/dev/null
echo "a missing command gave $?"
./part1 2>/dev/null
echo "a plain file gave $?"

echo '#!/missing' >script
chmod +x script
./script 2>/dev/null
echo "a missing interpreter gave $?"
