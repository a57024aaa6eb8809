# shellcheck shell=dash
# tar, gzip and their kin keep a tree's contents, modes, times and links.
set -eu
umask 022

# tar looks for gzip on the path.
mkdir bin
ln -s "$(readlink /proc/self/exe)" bin/gzip
PATH=$PWD/bin

describe() {
    (cd "$1" && find . ! -type d ! -type l | sort | xargs stat -c '%n %F %a %s %h %Y')
    (cd "$1" && find . -type f | sort | xargs cat | sha1sum && readlink link)
}

mkdir -p tree/a/b/c tree/empty
seq 1 100000 >tree/numbers
for name in $(seq 1 20); do seq "$name" 999 >"tree/a/b/c/$name"; done
: >tree/a/nothing
head -c 1000000 /dev/zero >tree/a/zeros
ln tree/numbers tree/a/again
ln -s a/b/c/7 tree/link
mkfifo tree/fifo
chmod 750 tree/a/zeros
find tree ! -type l -exec touch -d @1000000000 {} +
describe tree | tee expected

tar czf tree.tar.gz tree
tar tzf tree.tar.gz | sort
mkdir from-file from-pipe
tar xzf tree.tar.gz -C from-file
describe from-file/tree | cmp - expected
tar c tree | bzip2 | bunzip2 | tar x -C from-pipe
describe from-pipe/tree | cmp - expected
cp -a tree copy
describe copy | cmp - expected

gzip -9 <tree/numbers | tee numbers.gz | md5sum
gzip -t numbers.gz
gunzip numbers.gz
cmp numbers tree/numbers
gzip <numbers | head -c 5000 | gunzip >/dev/null 2>&1 || echo "a truncated archive is refused"

rm -r tree copy from-file from-pipe
find . | sort
