/* The one program of every guest of `cargo xtask compare`, with the benchmark's rows and its own.
 *
 * It pauses, reads a line such as `fork 100`, runs that many turns of the row in a new process, and
 * pauses again, until the line is empty. A row warms up with a tenth of its turns, and pauses before
 * and after the rest, so that the host can read its counters. With `--init` it is Linux's first process. */

#include "compare.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

static void do_nothing(long turns)
{
}

/* Makes no syscall and no fault, so all that the host counts is due to the time that passes. */
static void spin(long turns)
{
    for (volatile long left = turns; left > 0;)
        left--;
}

static const struct row background_rows[] = {
    {.name = "nothing", .run = do_nothing},
    {.name = "spin", .run = spin},
    {0},
};

static const struct row *find(const char *name)
{
    const struct row *families[] = {background_rows, syscall_rows, memory_rows, process_rows, sqlite_rows, job_rows};
    for (size_t i = 0; i < sizeof families / sizeof *families; i++)
        for (const struct row *row = families[i]; row->name; row++)
            if (strcmp(row->name, name) == 0)
                return row;
    fprintf(stderr, "compare: there is no row named %s\n", name);
    exit(2);
}

static void count(const struct row *row, long turns)
{
    if (row->setup)
        row->setup();
    if (!row->once)
        row->run((turns + 9) / 10);
    /* The first pause of a process faults in its code and its buffers. */
    pause_at(0);
    pause_at(0);
    row->run(turns);
    pause_at(turns * (row->pages ? row->pages : 1));
    if (row->finish)
        row->finish();
}

static void take_orders(char *self)
{
    for (;;) {
        char line[64], name[sizeof line], turns[sizeof line];
        CHECK(puts("paused 0") >= 0 && fflush(stdout) == 0 && fgets(line, sizeof line, stdin));
        if (sscanf(line, "%s %s", name, turns) != 2)
            return;
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0)
            CHECK(execve(self, (char *[]){self, name, turns, NULL}, (char *[]){NULL}) == 0);
        reap(child, 0);
    }
}

/* Gives Linux what a cell starts with. */
static void set_up_linux(void)
{
    struct termios console;
    CHECK(mkdir("/dev/shm", 01777) == 0 && mount("shm", "/dev/shm", "tmpfs", 0, NULL) == 0);
    CHECK(tcgetattr(STDIN_FILENO, &console) == 0);
    console.c_lflag &= ~ECHO;
    CHECK(tcsetattr(STDIN_FILENO, TCSANOW, &console) == 0);
}

int main(int argc, char **argv)
{
    bool is_init = argc == 2 && strcmp(argv[1], "--init") == 0 && getpid() == 1;
    if (argc == 3) {
        const struct row *row = find(argv[1]);
        if (row->run)
            count(row, atol(argv[2]));
        else
            row->serve();
    } else if (is_init) {
        set_up_linux();
        take_orders(argv[0]);
        CHECK(reboot(RB_AUTOBOOT) == 0);
    } else if (argc == 1) {
        take_orders(argv[0]);
    } else if (argc != 2 || strcmp(argv[1], "true") != 0) {
        fputs("usage: compare [--init | ROW TURNS | true]\n", stderr);
        return 2;
    }
    return 0;
}
