# shellcheck shell=sh
# Starts PostgreSQL, or with `client PORT` runs pgbench on it and checks that the books balance.
set -eu
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -1):$PATH
if [ $# = 0 ]; then
    initdb --auth=trust --no-sync --no-locale --username=test data >&2
    echo 'host all all all trust' >>data/pg_hba.conf
    pg_ctl start --wait --pgdata=data --options="-p 8000 -h '*' -k /tmp" >&2
    exit
fi
export PGHOST=127.0.0.1 PGPORT="$2" PGUSER=test PGDATABASE=postgres
pgbench --initialize --quiet >&2
pgbench --client=4 --jobs=2 --transactions=100 | grep 'actually processed'
psql -XAtc 'select count(*), sum(delta) = (select sum(abalance) from pgbench_accounts) from pgbench_history'
