/* Failing, reaping and pausing, which every row may do. */

#include "bench.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

void fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "bench: %s:%d: failed: %s (last error: %s)\n", file, line, condition, strerror(errno));
    exit(1);
}

void reap(pid_t child, int status)
{
    int seen;
    CHECK(waitpid(child, &seen, 0) == child);
    CHECK(WIFEXITED(seen) && WEXITSTATUS(seen) == status);
}

void pause_at(long operations)
{
    printf("paused %ld\n", operations);
    CHECK(fflush(stdout) == 0);
    for (int byte = 0; byte != '\n';)
        CHECK((byte = getchar()) != EOF);
}
