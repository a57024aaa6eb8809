/* `scaling growth|cores [PREFIX]` measures one table, in a new folder on tmpfs. */

#include "scaling.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

int main(int argc, char **argv)
{
    if (argc < 2 || (strcmp(argv[1], "growth") && strcmp(argv[1], "cores"))) {
        fputs("usage: scaling growth|cores [PREFIX]\n", stderr);
        return 2;
    }
    struct rlimit files;
    CHECK(getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = files.rlim_max;
    CHECK(setrlimit(RLIMIT_NOFILE, &files) == 0);
    char folder[] = "/dev/shm/scaling-XXXXXX";
    CHECK(mkdtemp(folder) && chdir(folder) == 0);
    setlinebuf(stdout);
    (strcmp(argv[1], "growth") ? measure_cores : measure_growth)(argc > 2 ? argv[2] : "");
    CHECK(rmdir(folder) == 0);
}
