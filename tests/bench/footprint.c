/* The programs of `cargo xtask footprint`. Each pauses at its start and after each stage, so that the
 * host can time the stage and count what it holds. */

#include "bench.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096L
#define MIB (1L << 20)
#define GIB (1L << 30)
#define PROCESSES 2000
#define THREADS 10000

static void stage(void)
{
    pause_at(0);
}

static char *reserve(long len, int prot)
{
    char *area = mmap(NULL, len, prot, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(area != MAP_FAILED);
    return area;
}

static char *map(long len)
{
    return reserve(len, PROT_READ | PROT_WRITE);
}

static volatile long *word(char *area, long at)
{
    return (long *)(area + at);
}

static char *fill(char *area, long len)
{
    for (long at = 0; at < len; at += PAGE)
        *word(area, at) = at + 1;
    return area;
}

static void check(char *area, long len, long step)
{
    for (long at = 0; at < len; at += step)
        CHECK(*word(area, at) == at + 1);
}

static void touch_and_free(long len)
{
    stage();
    char *area = fill(map(len), len);
    check(area, len, PAGE);
    stage();
    CHECK(munmap(area, len) == 0);
    stage();
}

static void gibibyte(void)
{
    touch_and_free(GIB);
}

static void eight_gibibytes(void)
{
    touch_and_free(8 * GIB);
}

static void read_unwritten(void)
{
    stage();
    char *area = map(GIB);
    for (long at = 0; at < GIB; at += PAGE)
        CHECK(*word(area, at) == 0);
    stage();
}

static void free_half(void)
{
    char *area = fill(map(GIB), GIB);
    stage();
    for (long at = PAGE; at < GIB; at += 2 * PAGE)
        CHECK(madvise(area + at, PAGE, MADV_DONTNEED) == 0);
    stage();
    check(area, GIB, 2 * PAGE);
    stage();
}

/* A bijection on the numbers below 2^20 that leaves no pattern to predict. */
static long scramble(long index)
{
    for (int round = 0; round < 3; round++) {
        index = (index * 741457 + 12345) & 0xfffff;
        index ^= index >> 9;
    }
    return index;
}

static void touch_at_random(void)
{
    char *area = map(4 * GIB);
    stage();
    for (long index = 0; index < 4 * GIB / PAGE;) {
        long at = scramble(index) * PAGE;
        *word(area, at) = at + 1;
        if (++index % (GIB / PAGE) == 0)
            stage();
    }
    check(area, 4 * GIB, PAGE);
    CHECK(munmap(area, 4 * GIB) == 0);
    stage();
}

/* As a runtime does, it reserves addresses and then commits pieces of them. */
static void use_a_reservation(void)
{
    const long whole = 1024 * GIB, piece = 256 << 10;
    stage();
    char *area = reserve(whole, PROT_NONE);
    for (long at = 0; at < whole; at += GIB) {
        CHECK(mprotect(area + at, piece, PROT_READ | PROT_WRITE) == 0);
        fill(area + at, piece);
    }
    stage();
    pid_t child = fork();
    for (long at = 0; at < whole; at += GIB)
        check(area + at, piece, PAGE);
    if (child == 0)
        _exit(0);
    reap(child, 0);
    CHECK(munmap(area, whole) == 0);
    stage();
}

static int ready[2], release[2];

static void *await_release(void *unused)
{
    char byte = 0;
    CHECK(write(ready[1], &byte, 1) == 1 && read(release[0], &byte, 1) == 0);
    return NULL;
}

static void release_crowd(int count)
{
    for (char byte; count--;)
        CHECK(read(ready[0], &byte, 1) == 1);
    stage();
    CHECK(close(release[1]) == 0);
}

static void many_processes(void)
{
    CHECK(pipe(ready) == 0 && pipe(release) == 0);
    stage();
    for (int i = 0; i < PROCESSES; i++) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0)
            close(release[1]), await_release(NULL), _exit(7);
    }
    release_crowd(PROCESSES);
    for (int i = 0, status; i < PROCESSES; i++)
        CHECK(wait(&status) > 0 && status == 7 << 8);
    stage();
}

static void many_threads(void)
{
    static pthread_t threads[THREADS];
    CHECK(pipe(ready) == 0 && pipe(release) == 0);
    stage();
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, await_release, NULL) == 0);
    release_crowd(THREADS);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    stage();
}

/* Reads all of the file `data`, and then has a child take memory until it is killed. */
static void read_and_hog(void)
{
    static char buffer[MIB];
    int file = open("data", O_RDONLY), status;
    CHECK(file >= 0);
    for (ssize_t got; (got = read(file, buffer, MIB));)
        CHECK(got > 0 && buffer[0] == 'x');
    stage();
    pid_t child = fork();
    if (child == 0)
        fill(map(2 * GIB), 2 * GIB), _exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == SIGKILL);
    stage();
}

const struct row footprint_rows[] = {
    {.name = "gibibyte", .serve = gibibyte},
    {.name = "unwritten", .serve = read_unwritten},
    {.name = "return", .serve = eight_gibibytes},
    {.name = "half", .serve = free_half},
    {.name = "random", .serve = touch_at_random},
    {.name = "reservation", .serve = use_a_reservation},
    {.name = "many-processes", .serve = many_processes},
    {.name = "many-threads", .serve = many_threads},
    {.name = "sharing", .serve = read_and_hog},
    {0},
};
