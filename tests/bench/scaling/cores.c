/* What one operation costs a worker alone, and beside another whose work has nothing to do with its own. */

#include "scaling.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { PAGE = 4096, WARM_UP = 20000000, SAMPLE = 80000000 };

struct worker {
    _Alignas(PAGE) char bytes[PAGE];
    char folder[8], file[16], other[16];
    int fd, pipe[2], sockets[2];
    void (*operate)(struct worker *);
    /* How many have yet to start, and how many have yet to warm up. */
    atomic_int *awaited;
    double time;
};

static void ask_parent(struct worker *own)
{
    CHECK(getppid() >= 0);
}

static void bounce(struct worker *own, int *ends)
{
    CHECK(write(ends[1], own->bytes, 1) == 1 && read(ends[0], own->bytes, 1) == 1);
}

static void use_pipe(struct worker *own)
{
    bounce(own, own->pipe);
}

static void use_socket(struct worker *own)
{
    bounce(own, own->sockets);
}

static void wake_nobody(struct worker *own)
{
    CHECK(syscall(SYS_futex, own->bytes, FUTEX_WAKE_PRIVATE, 1) == 0);
}

static void ignore(int signal)
{
}

static void signal_self(struct worker *own)
{
    CHECK(raise(SIGUSR1) == 0);
}

static void stat_file(struct worker *own)
{
    CHECK(stat(own->file, (struct stat *)own->bytes) == 0);
}

static void open_file(struct worker *own)
{
    CHECK(close(open(own->file, O_RDONLY)) == 0);
}

static void write_file(struct worker *own)
{
    CHECK(pwrite(own->fd, own->bytes, PAGE, 0) == PAGE);
}

static void replace_file(struct worker *own)
{
    int fd = open(own->other, O_WRONLY | O_CREAT, 0600);
    CHECK(write(fd, own->bytes, 100) == 100 && close(fd) == 0 && unlink(own->other) == 0);
}

static void touch(size_t len)
{
    char *pages = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    for (size_t at = 0; at < len; at += PAGE)
        pages[at] = 1;
    CHECK(munmap(pages, len) == 0);
}

static void touch_little(struct worker *own)
{
    touch(128 << 10);
}

static void touch_much(struct worker *own)
{
    touch(16 << 20);
}

static const struct row {
    const char *title;
    void (*operate)(struct worker *);
} rows[] = {
    {"getppid", ask_parent},
    {"pipe write and read", use_pipe},
    {"Unix socket write and read", use_socket},
    {"futex wake", wake_nobody},
    {"signal to self", signal_self},
    {"stat", stat_file},
    {"open and close", open_file},
    {"pwrite of 4 KiB", write_file},
    {"create, write and unlink", replace_file},
    {"map and touch 128 KiB", touch_little},
    {"map and touch 16 MiB", touch_much},
};

static double repeat_for(struct worker *own, long nanoseconds)
{
    long start = now(), turns = 0;
    for (; now() - start < nanoseconds; turns += turns / 64 + 1)
        for (long left = turns / 64 + 1; left--;)
            own->operate(own);
    return (double)(now() - start) / turns;
}

static void meet(atomic_int *awaited)
{
    for (--*awaited; *awaited;) {
    }
}

static void *work(void *worker)
{
    struct worker *own = worker;
    CHECK(mkdir(own->folder, 0700) == 0 && (own->fd = open(own->file, O_RDWR | O_CREAT, 0600)) >= 0);
    CHECK(pipe(own->pipe) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, own->sockets) == 0);
    meet(&own->awaited[0]);
    repeat_for(own, WARM_UP);
    meet(&own->awaited[1]);
    own->time = repeat_for(own, SAMPLE);
    CHECK(unlink(own->file) == 0 && rmdir(own->folder) == 0);
    return NULL;
}

/* The mean time of an operation, to each of so many workers. */
static double time_workers(const struct row *row, int count, bool as_threads)
{
    struct {
        struct worker workers[2];
        atomic_int awaited[2];
    } *all = mmap(NULL, sizeof *all, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(all != MAP_FAILED);
    all->awaited[0] = all->awaited[1] = count;
    for (int index = 0; index < count; index++) {
        struct worker *own = &all->workers[index];
        *own = (struct worker){.operate = row->operate, .awaited = all->awaited};
        sprintf(own->folder, "%c", 'a' + index);
        sprintf(own->file, "%c/file", 'a' + index);
        sprintf(own->other, "%c/other", 'a' + index);
    }
    for (int index = 0; index < (as_threads ? 1 : count); index++) {
        pthread_t thread;
        if (fork() != 0)
            continue;
        CHECK(!as_threads || pthread_create(&thread, NULL, work, &all->workers[count - 1]) == 0);
        if (!as_threads || count > 1)
            work(&all->workers[index]);
        _exit(as_threads && pthread_join(thread, NULL));
    }
    for (int status; wait(&status) > 0;)
        CHECK(status == 0);
    double time = (all->workers[0].time + all->workers[count - 1].time) / 2;
    CHECK(time > 0 && munmap(all, sizeof *all) == 0);
    return time;
}

void measure_cores(const char *prefix)
{
    signal(SIGUSR1, ignore);
    for (int as_threads = 0; as_threads < 2; as_threads++)
        for (const struct row *row = rows; row < rows + COUNT(rows); row++) {
            if (strncmp(row->title, prefix, strlen(prefix)))
                continue;
            double alone = time_workers(row, 1, as_threads), beside = time_workers(row, 2, as_threads);
            printf("%s: %s\t%.1f\t%.1f\n", as_threads ? "threads" : "processes", row->title, alone, beside);
        }
}
