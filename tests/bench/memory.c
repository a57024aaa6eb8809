/* Private anonymous memory, as malloc asks for it: no advice and no MAP_POPULATE. A page is touched
 * by writing one word, so that its first fault is a write fault, as it is in most programs. */

#include "bench.h"

#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096L
#define SMALL_PAGES ((128L << 10) / PAGE)
#define MEDIUM_PAGES ((64L << 20) / PAGE)
#define LARGE_PAGES ((256L << 20) / PAGE)
#define GIB_PAGES ((1L << 30) / PAGE)
#define SCATTERED_PAGES 4096L

struct page {
    volatile long first, second;
    char rest[PAGE - 2 * sizeof(long)];
};

/* The pages of the area, in an order that is random but the same in every run. */
static uint32_t shuffled[GIB_PAGES];
static long area_pages = GIB_PAGES;
static struct page *heap;
static pid_t child;
static int release[2];
static long rewritten;

static struct page *map(long pages)
{
    void *area = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(area != MAP_FAILED);
    return area;
}

static void unmap(struct page *area, long pages)
{
    CHECK(munmap(area, pages * PAGE) == 0);
}

/* Leaves both words dirty, so that a page which is reused without being cleared is caught. */
static void touch_fresh(struct page *page, long index)
{
    page->first = index + 1;
    CHECK(page->second == 0);
    page->second = 1;
}

static void shuffle(void)
{
    uint64_t state = 1;
    for (long i = 0; i < area_pages; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        long other = (state >> 33) % (i + 1);
        shuffled[i] = shuffled[other];
        shuffled[other] = i;
    }
}

static void touch_in_order(long turns, long pages)
{
    while (turns--) {
        struct page *area = map(pages);
        for (long i = 0; i < pages; i++)
            touch_fresh(&area[i], i);
        CHECK(area[0].first == 1 && area[pages - 1].first == pages);
        unmap(area, pages);
    }
}

static void touch_large(long turns)
{
    touch_in_order(turns, LARGE_PAGES);
}

static void touch_medium(long turns)
{
    touch_in_order(turns, MEDIUM_PAGES);
}

static void touch_small(long turns)
{
    touch_in_order(turns, SMALL_PAGES);
}

/* Each turn takes the next pages of the shuffle, so no turn repeats the one before. */
static void touch_scattered(long turns)
{
    static long next;
    while (turns--) {
        const uint32_t *chosen = &shuffled[next];
        next = (next + SCATTERED_PAGES) % GIB_PAGES;
        struct page *area = map(GIB_PAGES);
        for (long i = 0; i < SCATTERED_PAGES; i++)
            touch_fresh(&area[chosen[i]], i);
        CHECK(area[chosen[0]].first == 1);
        unmap(area, GIB_PAGES);
    }
}

static void fill_heap(void)
{
    shuffle();
    heap = map(area_pages);
    for (long i = 0; i < area_pages; i++)
        touch_fresh(&heap[i], i);
    CHECK(pipe(release) == 0);
}

static void fill_medium_heap(void)
{
    area_pages = MEDIUM_PAGES;
    fill_heap();
}

/* The child holds the old contents while the parent writes, as in a database's snapshot. Later it
 * checks every 61st page, which is several in each 2 MiB. */
static void fork_and_write(long pages)
{
    CHECK((child = fork()) >= 0);
    if (child == 0) {
        char byte;
        CHECK(close(release[1]) == 0 && read(release[0], &byte, 1) == 0);
        for (long i = 0; i < area_pages; i += 61)
            CHECK(heap[i].first == i + 1 && heap[i].second == 1);
        _exit(0);
    }
    for (rewritten = 0; rewritten < pages; rewritten++)
        heap[shuffled[rewritten]].second = 2;
}

static void fork_and_write_all(long turns)
{
    CHECK(turns == 1);
    fork_and_write(area_pages);
}

static void fork_and_write_few(long turns)
{
    CHECK(turns == 1);
    fork_and_write(SCATTERED_PAGES);
}

static void check_both_heaps(void)
{
    CHECK(close(release[1]) == 0);
    reap(child, 0);
    for (long i = 0; i < area_pages; i += 61) {
        const struct page *page = &heap[shuffled[i]];
        CHECK(page->first == shuffled[i] + 1 && page->second == (i < rewritten ? 2 : 1));
    }
}

const struct row memory_rows[] = {
    {.name = "touch-256m", .run = touch_large, .pages = LARGE_PAGES},
    {.name = "touch-64m", .run = touch_medium, .pages = MEDIUM_PAGES},
    {.name = "touch-128k", .run = touch_small, .pages = SMALL_PAGES},
    {.name = "scatter", .setup = shuffle, .run = touch_scattered, .pages = SCATTERED_PAGES},
    {.name = "cow", .setup = fill_heap, .run = fork_and_write_all, .finish = check_both_heaps,
     .pages = GIB_PAGES, .once = true},
    {.name = "cow-64m", .setup = fill_medium_heap, .run = fork_and_write_all, .finish = check_both_heaps,
     .pages = MEDIUM_PAGES, .once = true},
    {.name = "cow-sparse", .setup = fill_heap, .run = fork_and_write_few, .finish = check_both_heaps,
     .pages = SCATTERED_PAGES, .once = true},
    {0},
};
