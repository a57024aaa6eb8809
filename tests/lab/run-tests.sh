#!/bin/sh
# Runs the guest tests that match each argument. A filter that matches nothing is a failure.
status=0
for filter; do
    if guest-tests --list -- "$filter" | grep ": test" >/dev/null; then
        guest-tests --color never -- "$filter" || status=1
    else
        echo "lab: no guest test matches $filter"
        status=1
    fi
done
exit $status
