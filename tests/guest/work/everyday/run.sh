# shellcheck shell=sh
# The GNU tools and Perl, which make calls that busybox doesn't.
set -eu
umask 022
mkdir -p tree/deep/er
seq 50000 >tree/deep/er/numbers
install -m 750 /usr/bin/env tree/program
truncate -s 3M tree/sparse
ln tree/deep/er/numbers tree/hard
ln -s deep/er tree/link
mkfifo tree/fifo
printf odd >"$(printf 'tree/a b\n\377')"
touch -h -d @1000000000 tree/* tree/deep/er

describe() {
    (cd "$1" && find . -mindepth 1 -printf '%p %y %m %l %Ts\n' | sort)
}
describe tree >before
cp -a tree copy
tar --sparse -czf tree.tgz tree
mkdir unpacked
tar -xpzf tree.tgz -C unpacked
mv unpacked/tree moved
for other in copy moved; do
    describe "$other" | cmp before -
    diff -r -x fifo tree "$other"
    stat -c '%h %s %Y' "$other/hard"
done

sed -i 's/0$/x/' copy/hard
grep -rc 'x$' copy/hard copy/deep
sort -rn -S 100K tree/hard | head -n 1
echo through >tree/fifo &
cat tree/fifo
wait
flock before flock -n before true || echo locked
timeout 0.01 sleep 1000 || echo "timeout $?"
bash -c 'comm -12 <(seq 3) <(seq 3 5); cat <<<here'
perl -MFile::Find -e 'find(sub { $count++ if -f }, "tree"); print "$count files\n"'
find copy moved -type f -print0 | xargs -0 -P 4 -n 2 rm
rm -r copy moved tree unpacked
ls
