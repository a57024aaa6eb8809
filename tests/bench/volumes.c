/* A folder of the host's, which is the working directory under every runner. Each row runs once,
 * on inputs that were prepared outside the sandbox and are in the host's page cache. */

#include "bench.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAGE_WORDS 512
#define BLOCK_PAGES 256
#define WRITTEN_BLOCKS 1024
#define READ_BLOCKS 64
#define READS (1L << 18)
#define FOLDERS 400
#define FILES_IN_EACH 50

/* Each page starts and ends with its number in the file. */
static _Alignas(4096) uint64_t block[BLOCK_PAGES][PAGE_WORDS];
static char *repository;

static bool is_page(const uint64_t *page, uint64_t number)
{
    return page[0] == number && page[PAGE_WORDS - 1] == number;
}

static void touch_block(void)
{
    memset(block, 0x5a, sizeof block);
}

static void write_blocks(const char *name, long count)
{
    int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    CHECK(fd >= 0);
    for (long number = 0; number < count * BLOCK_PAGES;) {
        for (int page = 0; page < BLOCK_PAGES; page++)
            block[page][0] = block[page][PAGE_WORDS - 1] = number++;
        CHECK(write(fd, block, sizeof block) == sizeof block);
    }
    CHECK(close(fd) == 0);
}

static void write_gibibyte(long turns)
{
    write_blocks("written", WRITTEN_BLOCKS);
}

static void check_written(void)
{
    int fd = open("written", O_RDONLY);
    CHECK(fd >= 0 && unlink("written") == 0);
    for (long number = 0; number < WRITTEN_BLOCKS * BLOCK_PAGES;) {
        CHECK(read(fd, block, sizeof block) == sizeof block);
        for (int page = 0; page < BLOCK_PAGES; page++)
            CHECK(is_page(block[page], number++));
    }
    CHECK(read(fd, block, 1) == 0);
}

static void prepare_pages(void)
{
    write_blocks("pages", READ_BLOCKS);
}

static void read_pages(long turns)
{
    int fd = open("pages", O_RDONLY);
    CHECK(fd >= 0);
    uint64_t state = 1;
    for (long i = 0; i < READS; i++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        uint64_t number = (state >> 33) % (READ_BLOCKS * BLOCK_PAGES);
        CHECK(pread(fd, *block, sizeof *block, number * sizeof *block) == sizeof *block);
        CHECK(is_page(*block, number));
    }
    CHECK(close(fd) == 0);
}

static void prepare_repository(void)
{
    /* git reads a file again if it is as new as the index. */
    const struct timespec long_ago[2] = {{.tv_sec = 1000000000}, {.tv_sec = 1000000000}};
    CHECK(mkdir("repository", 0755) == 0 && chdir("repository") == 0);
    for (int folder = 0; folder < FOLDERS; folder++) {
        char name[32];
        sprintf(name, "part%d", folder / 20);
        CHECK(folder % 20 || mkdir(name, 0755) == 0);
        sprintf(name, "part%d/unit%d", folder / 20, folder % 20);
        CHECK(mkdir(name, 0755) == 0);
        for (int i = 0; i < FILES_IN_EACH; i++) {
            FILE *file = new_file("%s/file%d.c", name, i);
            fprintf(file, "int value = %d;\n", folder * FILES_IN_EACH + i);
            CHECK(fflush(file) == 0 && futimens(fileno(file), long_ago) == 0 && fclose(file) == 0);
        }
    }
    RUN("/usr/bin/git", "-c", "init.defaultBranch=main", "init", "-q");
    RUN("/usr/bin/git", "-c", "core.bigFileThreshold=1", "add", ".");
    RUN("/usr/bin/git", "-c", "gc.auto=0", "-c", "user.name=bench", "-c", "user.email=bench@localhost", "commit",
        "-qm", "Start");
    CHECK(truncate("part7/unit3/file5.c", 1) == 0 && unlink("part9/unit0/file0.c") == 0);
    CHECK(fclose(new_file("part19/unit19/new.c")) == 0);
}

static void find_repository(void)
{
    CHECK((repository = realpath("repository", NULL)));
    enter_tmpfs();
}

/* It leaves the index alone, so that every runner finds the one that the host wrote. */
static void git_status(long turns)
{
    RUN("/usr/bin/git", "-C", repository, "--no-optional-locks", "status", "--porcelain");
}

static void check_status(void)
{
    expect_output(" M part7/unit3/file5.c\n D part9/unit0/file0.c\n?? part19/unit19/new.c\n");
    leave_tmpfs();
}

const struct row volume_rows[] = {
    {.name = "volume-write", .setup = touch_block, .run = write_gibibyte, .finish = check_written, .once = true},
    {.name = "volume-read", .prepare = prepare_pages, .run = read_pages, .pages = READS, .once = true},
    {.name = "git-status", .prepare = prepare_repository, .setup = find_repository, .run = git_status,
     .finish = check_status, .once = true},
    {0},
};
