/* Running the host's own programs, in a folder on tmpfs and with an environment that is the same
 * under every runner. What a command prints goes to a file there, to be checked after the timing. */

#include "bench.h"

#include <fcntl.h>
#include <ftw.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[] = "/dev/shm/bench-XXXXXX", tmpdir[sizeof "TMPDIR=" + sizeof folder];
static FILE *output;

void enter_tmpfs(void)
{
    CHECK(mkdtemp(folder) && chdir(folder) == 0);
    sprintf(tmpdir, "TMPDIR=%s", folder);
    CHECK((output = fopen("output", "a+e")));
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    return remove(path);
}

void leave_tmpfs(void)
{
    CHECK(nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

FILE *new_file(const char *format, ...)
{
    char name[64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    FILE *file = fopen(name, "wxe");
    CHECK(file);
    return file;
}

char *take_output(void)
{
    char *text = NULL;
    size_t room = 0;
    rewind(output);
    if (getdelim(&text, &room, 0, output) == -1)
        text = "";
    CHECK(!ferror(output) && ftruncate(fileno(output), 0) == 0);
    return text;
}

void expect_output(const char *expected)
{
    const char *text = take_output();
    if (strcmp(text, expected) != 0) {
        fprintf(stderr, "bench: wrong output: \"%.200s\", not \"%.200s\"\n", text, expected);
        exit(1);
    }
}

static pid_t spawn(const char *const *words)
{
    char *environment[] = {"PATH=/usr/bin:/bin", "HOME=/nonexistent", "GIT_CONFIG_NOSYSTEM=1", tmpdir, NULL};
    posix_spawn_file_actions_t actions;
    CHECK(posix_spawn_file_actions_init(&actions) == 0);
    CHECK(posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0) == 0);
    for (int fd = 1; fd <= 2 && output; fd++)
        CHECK(posix_spawn_file_actions_adddup2(&actions, fileno(output), fd) == 0);

    pid_t child;
    int error = posix_spawn(&child, words[0], &actions, NULL, (char **)words, environment);
    if (error) {
        fprintf(stderr, "bench: cannot run %s: %s\n", words[0], strerror(error));
        exit(1);
    }
    posix_spawn_file_actions_destroy(&actions);
    return child;
}

pid_t start_command(const char *text, const char *const *words)
{
    pid_t child = spawn(words);
    char printed[4096] = {0};
    while (pread(fileno(output), printed, sizeof printed - 1, 0) >= 0 && !strstr(printed, text)) {
        CHECK(waitpid(child, NULL, WNOHANG) == 0);
        usleep(1000);
    }
    take_output();
    return child;
}

void run_command(const char *const *words)
{
    int status;
    CHECK(waitpid(spawn(words), &status, 0) > 0);
    if (status != 0) {
        fprintf(stderr, "%.2000sbench: %s failed, with wait status %#x\n", output ? take_output() : "", words[0],
                status);
        exit(1);
    }
}
