/* The benchmark program: `bench ROW [MILLISECONDS]` prints the wall time of one operation.
 *
 * A row warms up for a tenth of the time, and then runs in batches until the time is up, so a slow
 * sandbox takes no longer than a fast one. With `--paced`, the program stops before and after the
 * timed part until it reads a line. That lets `cargo xtask bench` time just that part by the host's
 * clocks, without trusting the sandbox's. `bench true` exits at once, and `bench idle` pauses once.
 * `bench --prepare ROW` makes the inputs that a row finds in its working directory. */

#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MILLISECOND 1000000L
#define DEFAULT_MILLISECONDS 200
#define MAX_MILLISECONDS 3600000

static const struct row *const families[] = {syscall_rows, memory_rows, process_rows, program_rows, volume_rows,
                                              network_rows, footprint_rows, NULL};

static long now(void)
{
    struct timespec time;
    CHECK(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
    return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

/* Runs at least one turn, and returns how many. Batches grow until reading the clock is free. */
static long run_for(const struct row *row, long nanoseconds)
{
    long start = now(), before = start, turns = 0, batch = 1;
    for (;;) {
        row->run(batch);
        turns += batch;
        long after = now();
        if (row->once || after - start >= nanoseconds)
            return turns;
        if (after - before < 5 * MILLISECOND)
            batch *= 2;
        before = after;
    }
}

static void measure(const struct row *row, long nanoseconds, bool paced)
{
    if (row->setup)
        row->setup();
    if (!row->once)
        run_for(row, nanoseconds / 10);

    if (paced)
        pause_at(0);
    long start = now();
    long operations = run_for(row, nanoseconds) * (row->pages ? row->pages : 1);
    long elapsed = now() - start;
    if (paced)
        pause_at(operations);

    if (row->finish)
        row->finish();
    printf("%s %.1f ns per %s, %ld times\n", row->name, (double)elapsed / operations,
           row->pages ? "page" : "operation", operations);
}

static int usage(void)
{
    fputs("usage: bench [--server ADDRESS PORT] [--paced | --serve] ROW [MILLISECONDS]\n"
          "       bench --prepare ROW\n       bench --exec PROGRAM [ARGS...]\n       bench true | idle\nrows:", stderr);
    for (const struct row *const *family = families; *family; family++)
        for (const struct row *row = *family; row->name; row++)
            fprintf(stderr, " %s", row->name);
    fputs("\n", stderr);
    return 2;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "true") == 0)
        return 0;
    if (argc == 2 && strcmp(argv[1], "idle") == 0) {
        pause_at(0);
        return 0;
    }

    if (argc > 2 && strcmp(argv[1], "--exec") == 0)
        CHECK(execv(argv[2], argv + 2) == 0);

    if (argc > 3 && strcmp(argv[1], "--server") == 0) {
        server_address = argv[2];
        server_port = argv[3];
        argc -= 3;
        argv += 3;
    }
    bool serves = argc > 1 && strcmp(argv[1], "--serve") == 0;
    bool paced = argc > 1 && strcmp(argv[1], "--paced") == 0;
    bool prepares = argc > 1 && strcmp(argv[1], "--prepare") == 0;
    argc -= paced || prepares || serves;
    argv += paced || prepares || serves;
    if (argc < 2 || argc > 3)
        return usage();

    long milliseconds = DEFAULT_MILLISECONDS;
    if (argc == 3) {
        char *end;
        milliseconds = strtol(argv[2], &end, 10);
        if (*end || milliseconds < 1 || milliseconds > MAX_MILLISECONDS) {
            fprintf(stderr, "bench: MILLISECONDS must be a number from 1 to %d\n", MAX_MILLISECONDS);
            return 2;
        }
    }

    for (const struct row *const *family = families; *family; family++)
        for (const struct row *row = *family; row->name; row++)
            if (strcmp(row->name, argv[1]) == 0) {
                if (row->serve && (serves || !row->run))
                    row->serve();
                else if (!prepares)
                    measure(row, milliseconds * MILLISECOND, paced);
                else if (row->prepare)
                    row->prepare();
                return 0;
            }
    fprintf(stderr, "bench: there is no row named %s\n", argv[1]);
    return usage();
}
