/* Syscalls that don't block, called through libc as any program would. Files are in /dev/shm,
 * which is a tmpfs in every runner, and are named by their absolute path. */

#include "bench.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define FILE_SIZE 4096

static pid_t self, parent;
static int ends[2];
static char path[] = "/dev/shm/bench-XXXXXX";
static int file;
static _Alignas(64) uint64_t block[FILE_SIZE / sizeof(uint64_t)];
static volatile sig_atomic_t handled;

static void note_parent(void)
{
    parent = getppid();
    CHECK(parent >= 0 && parent != getpid());
}

static void ask_parent(long turns)
{
    while (turns--)
        CHECK(getppid() == parent);
}

static void make_pipe(void)
{
    CHECK(pipe(ends) == 0);
}

static void write_and_read(long turns)
{
    while (turns--) {
        unsigned char sent = turns, received = ~sent;
        CHECK(write(ends[1], &sent, 1) == 1);
        CHECK(read(ends[0], &received, 1) == 1 && received == sent);
    }
}

static void remove_file(void)
{
    unlink(path);
}

static void make_file(void)
{
    struct statfs filesystem;
    CHECK((file = mkstemp(path)) >= 0);
    CHECK(atexit(remove_file) == 0);
    CHECK(fstatfs(file, &filesystem) == 0 && filesystem.f_type == TMPFS_MAGIC);
    memset(block, 0x5a, FILE_SIZE);
    CHECK(write(file, block, FILE_SIZE) == FILE_SIZE);
}

static void stat_file(long turns)
{
    struct stat status;
    while (turns--) {
        status.st_size = 0;
        CHECK(stat(path, &status) == 0 && status.st_size == FILE_SIZE);
    }
}

static void open_and_close(long turns)
{
    while (turns--) {
        int fd = open(path, O_RDONLY);
        CHECK(fd >= 0 && close(fd) == 0);
    }
}

static void overwrite(long turns)
{
    while (turns--) {
        block[0]++;
        CHECK(pwrite(file, block, FILE_SIZE, 0) == FILE_SIZE);
    }
}

static void read_back(void)
{
    char contents[FILE_SIZE + 1];
    CHECK(pread(file, contents, sizeof contents, 0) == FILE_SIZE);
    CHECK(memcmp(contents, block, FILE_SIZE) == 0);
}

static void handle(int signal)
{
    handled = signal;
}

static void install_handler(void)
{
    self = getpid();
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle}, NULL) == 0);
}

static void signal_self(long turns)
{
    while (turns--) {
        handled = 0;
        CHECK(kill(self, SIGUSR1) == 0 && handled == SIGUSR1);
    }
}

const struct row syscall_rows[] = {
    {.name = "getppid", .setup = note_parent, .run = ask_parent},
    {.name = "pipe", .setup = make_pipe, .run = write_and_read},
    {.name = "stat", .setup = make_file, .run = stat_file},
    {.name = "open", .setup = make_file, .run = open_and_close},
    {.name = "pwrite", .setup = make_file, .run = overwrite, .finish = read_back},
    {.name = "signal", .setup = install_handler, .run = signal_self},
    {0},
};
