/* Making processes and threads, and switching between them. Nothing is pinned to a CPU. */

#include "bench.h"

#include <pthread.h>
#include <sys/auxv.h>
#include <unistd.h>

static int there[2], back[2];
static pid_t partner;

static void fork_and_wait(long turns)
{
    while (turns--) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0)
            _exit(turns % 100);
        reap(child, turns % 100);
    }
}

/* The static program is this one, as it is the only one that every runner can see. */
static void exec_and_wait(long turns)
{
    char *self = (char *)getauxval(AT_EXECFN);
    CHECK(self != NULL);
    while (turns--) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0)
            CHECK(execve(self, (char *[]){self, "true", NULL}, (char *[]){NULL}) == 0);
        reap(child, 0);
    }
}

static void *increment(void *number)
{
    return (void *)((long)number + 1);
}

static void create_and_join(long turns)
{
    while (turns--) {
        pthread_t thread;
        void *result;
        CHECK(pthread_create(&thread, NULL, increment, (void *)turns) == 0);
        CHECK(pthread_join(thread, &result) == 0 && (long)result == turns + 1);
    }
}

static void start_partner(void)
{
    CHECK(pipe(there) == 0 && pipe(back) == 0);
    CHECK((partner = fork()) >= 0);
    if (partner == 0) {
        unsigned char byte;
        CHECK(close(there[1]) == 0 && close(back[0]) == 0);
        while (read(there[0], &byte, 1) == 1) {
            byte = ~byte;
            CHECK(write(back[1], &byte, 1) == 1);
        }
        _exit(0);
    }
    CHECK(close(there[0]) == 0 && close(back[1]) == 0);
}

static void round_trip(long turns)
{
    while (turns--) {
        unsigned char sent = turns, received = sent;
        CHECK(write(there[1], &sent, 1) == 1);
        CHECK(read(back[0], &received, 1) == 1 && (sent ^ received) == 0xff);
    }
}

static void stop_partner(void)
{
    CHECK(close(there[1]) == 0);
    reap(partner, 0);
}

const struct row process_rows[] = {
    {.name = "fork", .run = fork_and_wait},
    {.name = "exec", .run = exec_and_wait},
    {.name = "thread", .run = create_and_join},
    {.name = "round-trip", .setup = start_partner, .run = round_trip, .finish = stop_partner},
    {0},
};
