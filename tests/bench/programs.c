/* Real programs from the host's root. Each row runs once, and no setup starts a program or reads
 * the root, so whatever a sandbox caches is cold. */

#include "bench.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PIPELINES 300
#define MODULES 16
#define TRANSACTIONS 20000
/* The headers of Linux, of the C library and of the C++ library. */
#define TREE "linux", "x86_64-linux-gnu", "c++"

static void start_python(long turns)
{
    RUN("/usr/bin/python3", "-c",
        "import argparse, asyncio, dataclasses, json, logging, pathlib, re, subprocess, typing\n"
        "print(json.dumps(re.findall('[0-9]+', str(pathlib.Path('a1', 'b22')))))");
}

static void check_python(void)
{
    expect_output("[\"1\", \"22\"]\n");
    leave_tmpfs();
}

static void fill_dict(long turns)
{
    RUN("/usr/bin/python3", "-c",
        "table = {key: str(key) for key in range(2_000_000)}\n"
        "print(len(table), sum(len(table[key]) for key in range(2_000_000)))");
}

static void check_dict(void)
{
    expect_output("2000000 12888890\n");
    leave_tmpfs();
}

static void run_pipelines(long turns)
{
    RUN("/bin/sh", "-ec",
        "i=0; while [ $i -lt " TEXT(PIPELINES) " ]; do echo \"line $i\" | tr a-z A-Z; i=$((i + 1)); done");
}

static void check_pipelines(void)
{
    char expected[PIPELINES * 16], *end = expected;
    for (int i = 0; i < PIPELINES; i++)
        end += sprintf(end, "LINE %d\n", i);
    expect_output(expected);
    leave_tmpfs();
}

/* Runs what was built from a copy in memory, since `/dev/shm` may be mounted `noexec`. */
static void check_built(const char *expected)
{
    char bytes[4096], path[32];
    int from = open("program", O_RDONLY), to = memfd_create("program", 0);
    CHECK(from >= 0 && to >= 0);
    for (ssize_t got; (got = read(from, bytes, sizeof bytes));)
        CHECK(got > 0 && write(to, bytes, got) == got);
    sprintf(path, "/proc/self/fd/%d", to);
    RUN(path);
    expect_output(expected);
    leave_tmpfs();
}

/* The body of a function that counts the primes below `limit`. */
#define SIEVE                                                                                                \
    "{\n"                                                                                                    \
    "    char *crossed = calloc(limit, 1);\n"                                                                \
    "    int count = 0;\n"                                                                                   \
    "    for (int n = 2; n < limit; n++) {\n"                                                                \
    "        count += !crossed[n];\n"                                                                        \
    "        for (int multiple = 2 * n; multiple < limit; multiple += n)\n"                                  \
    "            crossed[multiple] = 1;\n"                                                                   \
    "    }\n"                                                                                                \
    "    free(crossed);\n"                                                                                   \
    "    return count;\n"                                                                                    \
    "}\n"
#define INCLUDES "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n"

static void write_small_file(void)
{
    enter_tmpfs();
    FILE *file = new_file("main.c");
    fputs(INCLUDES "static int primes(int limit)\n" SIEVE "int main(void) { printf(\"%d\\n\", primes(1000)); }\n", file);
    CHECK(fclose(file) == 0);
}

static void compile(long turns)
{
    RUN("/usr/bin/gcc", "-O2", "-o", "program", "main.c");
}

static void check_compiled(void)
{
    check_built("168\n");
}

static void write_project(void)
{
    enter_tmpfs();
    FILE *makefile = new_file("Makefile"), *header = new_file("project.h"), *main = new_file("main.c");
    fputs("CC = gcc\nCFLAGS = -O2 -Wall -MMD\n"
          "program: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^\n",
          makefile);
    fputs(INCLUDES, header);
    fputs("#include \"project.h\"\nint main(void) {\n    int sum = 0;\n", main);
    for (int i = 0; i < MODULES; i++) {
        FILE *module = new_file("module%d.c", i);
        fprintf(module, "#include \"project.h\"\nint primes%d(int limit)\n" SIEVE, i);
        fprintf(header, "int primes%d(int limit);\n", i);
        fprintf(main, "    sum += primes%d(1000);\n", i);
        CHECK(fclose(module) == 0);
    }
    fputs("    printf(\"%d\\n\", sum);\n}\n", main);
    CHECK(fclose(makefile) == 0 && fclose(header) == 0 && fclose(main) == 0);
}

static void make(long turns)
{
    RUN("/usr/bin/make", "-s", "-j2");
}

static void check_made(void)
{
    char expected[16];
    sprintf(expected, "%d\n", MODULES * 168);
    check_built(expected);
}

static void copy_search_remove(long turns)
{
    int here = open(".", O_PATH | O_CLOEXEC);
    char *target = getcwd(NULL, 0);
    CHECK(here >= 0 && target && chdir("/usr/include") == 0);
    RUN("/bin/cp", "-r", TREE, target);
    CHECK(fchdir(here) == 0);
    RUN("/bin/grep", "-rc", "struct", TREE);
    RUN("/bin/rm", "-r", TREE);
}

/* The sum of a hash of each line, since filesystems list their names in different orders. */
static uint64_t hash_lines(const char *text)
{
    uint64_t sum = 0;
    for (uint64_t hash = 0; *text; text++) {
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
        if (*text == '\n')
            sum += hash, hash = 0;
    }
    return sum;
}

static void check_searched(void)
{
    const char *copy = take_output(), *tree[] = {TREE};
    for (size_t i = 0; i < sizeof tree / sizeof *tree; i++)
        CHECK(access(tree[i], F_OK) == -1);
    CHECK(chdir("/usr/include") == 0);
    RUN("/bin/grep", "-rc", "struct", TREE);
    CHECK(*copy && hash_lines(copy) == hash_lines(take_output()));
    leave_tmpfs();
}

static void write_transactions(void)
{
    enter_tmpfs();
    FILE *script = new_file("script.sql");
    fputs("CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT);\n", script);
    for (int i = 1; i <= TRANSACTIONS; i++)
        fprintf(script, "INSERT INTO items VALUES (%d, 'item %d');\n", i, i);
    CHECK(fclose(script) == 0);
}

/* Each statement is a transaction, with the default rollback journal. */
static void transact(long turns)
{
    RUN("/usr/bin/sqlite3", "-bail", "-init", "/dev/null", "data.db", ".read script.sql");
}

static void check_database(void)
{
    char expected[64];
    sprintf(expected, "ok\n%d|%d\n", TRANSACTIONS, TRANSACTIONS * (TRANSACTIONS + 1) / 2);
    RUN("/usr/bin/sqlite3", "-init", "/dev/null", "data.db",
        "PRAGMA integrity_check; SELECT count(*), sum(id) FROM items WHERE name = 'item ' || id");
    expect_output(expected);
    leave_tmpfs();
}

const struct row program_rows[] = {
    {.name = "python", .setup = enter_tmpfs, .run = start_python, .finish = check_python, .once = true},
    {.name = "pipelines", .setup = enter_tmpfs, .run = run_pipelines, .finish = check_pipelines, .once = true},
    {.name = "gcc", .setup = write_small_file, .run = compile, .finish = check_compiled, .once = true},
    {.name = "tree", .setup = enter_tmpfs, .run = copy_search_remove, .finish = check_searched, .once = true},
    {.name = "make", .setup = write_project, .run = make, .finish = check_made, .once = true},
    {.name = "sqlite", .setup = write_transactions, .run = transact, .finish = check_database, .once = true},
    {.name = "dict", .setup = enter_tmpfs, .run = fill_dict, .finish = check_dict, .once = true},
    {0},
};
