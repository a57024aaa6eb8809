# shellcheck shell=sh
# Builds a static and a shared library and a program in parallel, and then only what has changed.
set -eu
cp "$SOURCE/Makefile" "$SOURCE/main.c" .
for number in 1 2 3 4 5 6; do
    echo "int part$number(void) { return $number * $number; }" >"part$number.c"
done
make --silent -j4
./main
make --question
echo 'int part6(void) { return 1000; }' >part6.c
touch --date='1 hour ago' part6.o
make -j4 | grep -c -e ' -c '
./main
