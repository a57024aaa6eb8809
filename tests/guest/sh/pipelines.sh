# shellcheck shell=dash
# Pipelines, redirections and here-documents.
set -eu

seq 1 20000 | grep 7 | sed 's/7/seven/g' | sort -r | head -n 3
seq 1 200000 | cat | cat | cat | tee copy | md5sum
wc <copy

# The reader leaves first, and the writer gets SIGPIPE.
{ yes || echo "yes ended with $?" >status; } | head -n 2
cat status

false | true && echo "a pipeline has the status of its last command"
true | false || echo "status $?"

cat <<END | tr '[:lower:]' '[:upper:]'
a here-document with $(seq 1 1) substitution and $((6 * 7))
END

exec 3>log
echo first >&3
{ echo second >&2; } 2>&3
exec 3>&-
echo third >>log
while read -r line; do echo "<$line>"; done <log

mkfifo fifo
seq 1 5000 >fifo &
tail -n 1 <fifo
wait

head -c 3000000 /dev/zero | tr '\0' x | dd bs=777 2>/dev/null | sha256sum
head -c 1000 /dev/urandom | wc -c
echo full 2>/dev/null >/dev/full || echo "/dev/full is full"
