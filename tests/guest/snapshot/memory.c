// Changes memory and files of every kind at random, and checks them against a model.
//
// Each line of input is a seed. For each it makes some changes, checks every page, and prints a digest
// of the model. So a copy must print what an uninterrupted run does. Meanwhile a thread keeps writing, and
// keeps a value in a vector register, so that a snapshot finds it in mid-flight.

#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096L
#define WORDS (PAGE / 8)
#define MOST 1400
#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

static void fail(const char *what, int line)
{
    fprintf(stderr, "line %d: %s: %m\n", line, what);
    _exit(1);
}

// A page's words all follow from its value, and a value of 0 means zeros.
struct region {
    long pages;
    // A file is also mapped: privately and read-only, or shared and writable.
    int is_file, sharing, fd;
    char *base;
    uint64_t values[MOST];
};

static struct region regions[] = {
    {MOST, 0, MAP_PRIVATE}, {MOST, 0, MAP_PRIVATE}, {24, 0, MAP_PRIVATE}, {600, 0, MAP_SHARED},
    {700, 1, MAP_PRIVATE},  {600, 1, MAP_SHARED},   {5, 1, MAP_PRIVATE},  {3, 1, MAP_SHARED},
};
#define REGIONS (sizeof regions / sizeof *regions)

static uint64_t state;

static uint64_t draw(void)
{
    state = state * 6364136223846793005 + 1442695040888963407;
    return state >> 24;
}

static void fill(uint64_t *words, uint64_t value)
{
    for (int index = 0; index < WORDS; index++)
        words[index] = value * (index + 1);
}

static void check_page(const void *page, uint64_t value)
{
    uint64_t expected[WORDS];
    fill(expected, value);
    CHECK(memcmp(page, expected, PAGE) == 0);
}

static void check(struct region *region)
{
    uint64_t copy[WORDS];
    for (long page = 0; page < region->pages; page++) {
        check_page(region->base + page * PAGE, region->values[page]);
        if (region->is_file) {
            CHECK(pread(region->fd, copy, PAGE, page * PAGE) == PAGE);
            check_page(copy, region->values[page]);
        }
    }
}

static void set(struct region *region, long page)
{
    uint64_t words[WORDS];
    char *place = region->base + page * PAGE;
    fill(words, region->values[page] = draw() | 1);
    if (region->is_file && (region->sharing == MAP_PRIVATE || draw() % 2)) {
        CHECK(pwrite(region->fd, words, PAGE, page * PAGE) == PAGE);
    } else if (draw() % 4) {
        memcpy(place, words, PAGE);
    } else {
        // The kernel writes it.
        int ends[2];
        CHECK(pipe(ends) == 0 && write(ends[1], words, PAGE) == PAGE);
        CHECK(read(ends[0], place, PAGE) == PAGE && close(ends[0]) == 0 && close(ends[1]) == 0);
    }
}

static void clear(struct region *region, long first, long count)
{
    if (!region->is_file) {
        int advice = region->sharing == MAP_SHARED ? MADV_REMOVE : MADV_DONTNEED;
        CHECK(madvise(region->base + first * PAGE, count * PAGE, advice) == 0);
    } else if (first + count == region->pages) {
        CHECK(ftruncate(region->fd, first * PAGE) == 0);
        CHECK(ftruncate(region->fd, region->pages * PAGE) == 0);
    } else {
        int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
        CHECK(fallocate(region->fd, mode, first * PAGE, count * PAGE) == 0);
    }
    memset(&region->values[first], 0, count * sizeof(uint64_t));
}

static void move(struct region *region)
{
    long len = region->pages * PAGE;
    char *room = mmap(NULL, len + 8 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(room != MAP_FAILED);
    char *target = room + draw() % 8 * PAGE;
    region->base = mremap(region->base, len, len, MREMAP_MAYMOVE | MREMAP_FIXED, target);
    CHECK(region->base == target);
}

// A child sees it all, and what it writes to private memory stays its own.
static void fork_and_scribble(struct region *region)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        check(region);
        if (!region->is_file && region->sharing == MAP_PRIVATE)
            memset(region->base, 1, region->pages / 2 * PAGE);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void change(void)
{
    struct region *region = &regions[draw() % REGIONS];
    long first = draw() % region->pages, count = 1 + draw() % (draw() % 8 ? 3 : 200);
    count = first + count > region->pages ? region->pages - first : count;
    switch (draw() % 16) {
    case 0:
        return clear(region, first, count);
    case 1:
        return move(region);
    case 2:
        return fork_and_scribble(region);
    case 3 ... 6:
        return check_page(region->base + first * PAGE, region->values[first]);
    default:
        while (count--)
            set(region, first++);
    }
}

static void make(struct region *region, int number)
{
    int prot = region->is_file && region->sharing == MAP_PRIVATE ? PROT_READ : PROT_READ | PROT_WRITE;
    char name[] = "/dev/shm/regionXXXXXX";
    region->fd = region->is_file ? mkstemp(name) : -1;
    CHECK(!region->is_file || (unlink(name) == 0 && ftruncate(region->fd, region->pages * PAGE) == 0));
    // Those of a small file are then made one by one.
    for (long page = 0; region->is_file && page < 3; page++)
        CHECK(pwrite(region->fd, "", 1, page * PAGE) == 1);
    int flags = region->sharing | (region->is_file ? 0 : MAP_ANONYMOUS);
    region->base = mmap(NULL, region->pages * PAGE, prot, flags, region->fd, 0);
    CHECK(region->base != MAP_FAILED);
    // One is sparse.
    for (long page = 0; page < region->pages; page += number == 1 ? 1 + draw() % 9 : 1)
        set(region, page);
}

static void *churn(void *unused)
{
    static volatile uint64_t words[64 * WORDS];
    int has_avx = __builtin_cpu_supports("avx");
    uint64_t pattern[4] = {1, 2, 3, 4}, seen[4];
    if (has_avx)
        __asm__ volatile("vmovdqu %0, %%ymm15" : : "m"(pattern));
    for (uint64_t round = 0;; round++) {
        for (int index = 0; index < 64 * WORDS; index += 64)
            CHECK(words[index]++ == round);
        if (has_avx) {
            __asm__ volatile("vmovdqu %%ymm15, %0" : "=m"(seen));
            CHECK(memcmp(seen, pattern, sizeof seen) == 0);
        }
        if (round % 64 == 0)
            usleep(500);
    }
    return unused;
}

// A process that shares the first two regions with its parent as they were at the start.
static int start_witness(void)
{
    int ends[2];
    char byte;
    CHECK(pipe(ends) == 0);
    if (fork() == 0) {
        close(ends[1]);
        CHECK(read(ends[0], &byte, 1) == 0);
        check(&regions[0]);
        check(&regions[1]);
        _exit(0);
    }
    return ends[1];
}

int main(void)
{
    for (unsigned index = 0; index < REGIONS; index++)
        make(&regions[index], index);
    // mov eax, 42; ret
    int (*code)(void) = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, "\xb8\x2a\0\0\0\xc3", 6);
    CHECK(mprotect(code, PAGE, PROT_READ | PROT_EXEC) == 0);
    int witness = start_witness(), status;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, churn, NULL) == 0);

    char line[32];
    while (fgets(line, sizeof line, stdin)) {
        uint64_t digest = code();
        state = atoi(line);
        // With an even seed, the changes find every page mapped.
        for (unsigned index = 0; index < REGIONS && atoi(line) % 2 == 0; index++)
            check(&regions[index]);
        for (int count = 0; count < 120; count++)
            change();
        for (unsigned index = 0; index < REGIONS; index++) {
            check(&regions[index]);
            for (long page = 0; page < regions[index].pages; page++)
                digest = digest * 31 + regions[index].values[page];
        }
        printf("%016lx\n", digest);
        fflush(stdout);
    }
    CHECK(close(witness) == 0 && wait(&status) > 0 && status == 0);
}
