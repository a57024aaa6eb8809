# shellcheck shell=dash
# find and the everyday file commands.
set -eu
umask 022

for outer in 1 2 3; do
    for inner in a b c; do
        mkdir -p "top/$outer/$inner"
        seq 1 $((outer * 500)) >"top/$outer/$inner/data.txt"
        : >"top/$outer/$inner/with space.log"
    done
done
ln -s ../2 top/1/sideways
ln -s nowhere top/dangling

find top -name '*.txt' -size +8 | sort
find top -type l -exec readlink {} \; | sort
find top -maxdepth 2 -type d | wc -l
find -L top/1 -name data.txt | sort
find top -name '*.log' -print0 | xargs -0 rm
grep -rl "^1234$" top/3 | sort

touch -d @1000 top/1/a/data.txt
touch -d @2000 marker
find top -type f ! -newer marker
chmod 600 top/2/b/data.txt
find top -type f -perm 600

mv top/3 top/1/a/moved
(cd top/1/sideways/b && pwd -P | sed 's|.*/top|top|')
rmdir top/1 2>/dev/null || echo "top/1 is not empty"
mv top top/1/inside 2>/dev/null || echo "top can't hold itself"

truncate -s 10000000 sparse
printf end | dd of=sparse bs=1 seek=9999997 conv=notrunc 2>/dev/null
stat -c %s sparse
tail -c 3 sparse | od -An -c

exec 3<>unlinked
rm unlinked
echo "still there" >&3
cat /proc/self/fd/3

find top ! -type d -exec rm {} +
find top -depth -exec rmdir {} \;
ls
