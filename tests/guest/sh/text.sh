# shellcheck shell=dash
# awk, sort and sed, on enough data to grow their heaps.
set -eu

awk 'BEGIN {
    for (line = 0; line < 40000; line++) {
        state = (state * 75 + 74) % 65537
        printf "key%d %d %.3f\n", state % 997, state, state / 7
    }
}' >table
md5sum <table

sort -k2,2n table | tail -n 2
sort -k1,1 -k3,3gr table | md5sum
cut -d' ' -f1 table | sort | uniq -c | sort -k1,1nr -k2 | head -n 3
awk '{ sum[$1] += $2 } END { for (key in sum) print key, sum[key] }' table | sort | sha256sum

awk '{ print >("bucket" $2 % 10) }' table
wc -l bucket*

cp table edited
sed -i '100s/key/KEY/; 20000d' edited
diff table edited | grep '^[-+][kK]'
