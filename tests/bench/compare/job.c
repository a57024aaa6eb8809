/* The bursty job of `../footprint/agent.py` at about a thirtieth of its size, with no Python or compiler.
 *
 * An agent keeps a conversation in memory. In each round its tools, which are child processes, unpack
 * files, compile, test and load data. Each pauses at its peak, and the agent once more when all is
 * cleared away. A pause reports how many bytes of data the job has. */

#include "compare.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MIB (1L << 20)
#define ROUNDS 3
#define FILES 100
#define FILE_SIZE 12000
#define COMPILERS 2

/* Records of one size from malloc, each full of its number's low byte. */
struct record {
    struct record *next;
    unsigned char text[];
};

struct heap {
    struct record *last;
    long size, count;
};

/* The bytes in this process's heaps, in those of its ancestors, and in files. */
static long data;

static struct heap grow(long bytes, long size)
{
    struct heap heap = {.size = size};
    for (; heap.count < bytes / size; heap.count++) {
        struct record *record = malloc(size);
        CHECK(record);
        record->next = heap.last;
        memset(record->text, heap.count, size - sizeof *record);
        heap.last = record;
    }
    data += heap.count * size;
    return heap;
}

static void check(struct heap heap)
{
    for (struct record *record = heap.last; record; record = record->next) {
        unsigned char byte = --heap.count;
        CHECK(record->text[0] == byte && record->text[heap.size - sizeof *record - 1] == byte);
    }
    CHECK(heap.count == 0);
}

static void run_tool(void (*tool)(void))
{
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0)
        tool(), _exit(0);
    reap(child, 0);
}

static const char *name_of(int file)
{
    static char name[32];
    sprintf(name, "work/%d.h", file);
    return name;
}

static void unpack(void)
{
    char text[FILE_SIZE];
    CHECK(mkdir("work", 0700) == 0);
    for (int file = 0; file < FILES; file++) {
        int fd = creat(name_of(file), 0600);
        memset(text, file, sizeof text);
        CHECK(fd >= 0 && write(fd, text, sizeof text) == sizeof text && close(fd) == 0);
    }
    pause_at(data);
}

static void read_files(void)
{
    unsigned char text[FILE_SIZE + 1];
    for (int file = 0; file < FILES; file++) {
        int fd = open(name_of(file), O_RDONLY);
        CHECK(fd >= 0 && read(fd, text, sizeof text) == FILE_SIZE && close(fd) == 0);
        CHECK(text[0] == file && text[FILE_SIZE - 1] == file);
    }
}

/* Each starts the next, so that all are at their peaks together. */
static void compile(void)
{
    static int running;
    read_files();
    struct heap tree = grow(4 * MIB, 256);
    if (++running < COMPILERS)
        run_tool(compile);
    else
        pause_at(data);
    check(tree);
}

static void test(void)
{
    struct heap objects = grow(1 * MIB, 128);
    pause_at(data);
    check(objects);
}

static void load(void)
{
    struct heap rows = grow(3 * MIB, 512);
    pause_at(data);
    struct heap vectors = grow(64 * MIB, 9216);
    pause_at(data);
    check(rows);
    check(vectors);
}

static void agent(void)
{
    enter_tmpfs();
    struct heap history = grow(6 * MIB, 896);
    pause_at(data);
    for (int round = 0; round < ROUNDS; round++) {
        data += FILES * FILE_SIZE;
        run_tool(unpack);
        run_tool(compile);
        run_tool(test);
        run_tool(load);
        for (int file = 0; file < FILES; file++)
            CHECK(unlink(name_of(file)) == 0);
        CHECK(rmdir("work") == 0);
        data -= FILES * FILE_SIZE;
        pause_at(data);
    }
    check(history);
    leave_tmpfs();
}

const struct row job_rows[] = {
    {.name = "job", .serve = agent},
    {0},
};
