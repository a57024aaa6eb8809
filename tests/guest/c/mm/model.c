// Random operations on an arena of a few blocks, checked against a model that has one entry a page.
// A failure names its seed and step. `model --helper run SEED STEPS` runs any other seed.
#include "memory.h"

#define PAGES 2048
#define LEN (PAGES * PAGE)

struct page {
    enum { HOLE, ANONYMOUS, SHARED_FILE, PRIVATE_FILE } kind;
    int prot;
    int index;   // Its page of the file.
    bool copied; // Whether a private page of the file has been written.
    long value;
};

static struct page pages[PAGES];
static long *file_values; // Shared with the children, as the file is.
static char *arena;
static int file;
static uint64_t state;
static long seed, step;

#define EXPECT(ok) ((ok) ? (void)0 : FAIL("seed %ld, step %ld: %s (errno %d)", seed, step, #ok, errno))

static long below(long limit) { return next_random(&state) % limit; }
static volatile long *word(int page) { return (long *)(arena + page * PAGE); }

static long *value(int page) {
    struct page *entry = &pages[page];
    bool of_file = entry->kind == SHARED_FILE || (entry->kind == PRIVATE_FILE && !entry->copied);
    return of_file ? &file_values[entry->index] : &entry->value;
}

static int any_prot(void) { return (int[]){RW, RW, RW, RW, PROT_READ, PROT_NONE}[below(6)]; }

static void check(int first, int count) {
    for (int page = first; page < first + count; page++)
        if (pages[page].prot && *word(page) != *value(page))
            FAIL("seed %ld, step %ld: page %d, of kind %d, has %#lx, not %#lx", seed, step, page,
                 pages[page].kind, *word(page), *value(page));
}

static void check_access(int page) {
    int refusal = FAULT(SIGSEGV, pages[page].kind == HOLE ? SEGV_MAPERR : SEGV_ACCERR);
    EXPECT(probe((void *)word(page), PROT_READ) == (pages[page].prot ? 0 : refusal));
    if (pages[page].prot != RW)
        EXPECT(probe((void *)word(page), PROT_WRITE) == refusal);
}

static void do_map(int first, int count) {
    int kind = (int[]){ANONYMOUS, ANONYMOUS, ANONYMOUS, SHARED_FILE, PRIVATE_FILE}[below(5)];
    int flags = kind == ANONYMOUS ? ANON : kind == SHARED_FILE ? MAP_SHARED : MAP_PRIVATE;
    int prot = any_prot(), index = below(PAGES - count + 1);
    void *start = (void *)word(first);
    EXPECT(mmap(start, count * PAGE, prot, flags | MAP_FIXED, file, index * PAGE) == start);
    for (int i = 0; i < count; i++)
        pages[first + i] = (struct page){kind, prot, index + i};
}

static void do_unmap(int first, int count) {
    EXPECT(munmap((void *)word(first), count * PAGE) == 0);
    memset(&pages[first], 0, count * sizeof *pages);
}

// How many of these pages come before the first hole.
static int mapped(int first, int count) {
    int run = 0;
    while (run < count && pages[first + run].kind != HOLE)
        run++;
    return run;
}

static void do_protect(int first, int count) {
    int prot = any_prot();
    count = mapped(first, count);
    EXPECT(mprotect((void *)word(first), count * PAGE, prot) == 0);
    for (int i = 0; i < count; i++)
        pages[first + i].prot = prot;
}

static void do_discard(int first, int count) {
    count = mapped(first, count);
    for (int stride = 1 + below(2), run = stride == 1 ? count : 1, i = 0; i < count;
         i += run * stride) {
        EXPECT(madvise((void *)word(first + i), run * PAGE, MADV_DONTNEED) == 0);
        for (int page = first + i; page < first + i + run; page++)
            pages[page].copied = false, pages[page].value = 0;
    }
}

// Which neighbours a kernel merges into one mapping is its own affair, so this takes pages that
// are alike, and halves the range for as long as it is told that they are several mappings.
static void do_move(int first, int count) {
    struct page *from = &pages[first];
    int alike = 0, to = below(PAGES - count + 1);
    while (alike < count && from[alike].kind == from->kind && from[alike].prot == from->prot)
        alike++;
    if (from->kind == HOLE || abs(to - first) < alike)
        return;
    do_unmap(to, alike);
    while (raw_mremap(word(first), alike * PAGE, alike * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED,
                      word(to)) == MAP_FAILED)
        EXPECT(errno == EFAULT && (alike /= 2));
    memcpy(&pages[to], from, alike * sizeof *pages);
    memset(from, 0, alike * sizeof *pages);
}

static void do_write(int first, int count) {
    int stride = (int[]){1, 1, 2, 7}[below(4)], backwards = below(4) == 0;
    for (int i = 0; i < count; i += stride) {
        int page = backwards ? first + count - 1 - i : first + i;
        if (pages[page].prot != RW)
            continue;
        pages[page].copied = true;
        *word(page) = *value(page) = next_random(&state);
    }
}

// The kernel copies a word from the file to a page, and another from this stack to the file.
static void do_transfer(int page, int count) {
    long index = below(PAGES), copied = pread(file, (void *)word(page), 8, index * PAGE);
    EXPECT(copied == (pages[page].prot == RW ? 8 : -1));
    if (copied == 8) {
        pages[page].copied = true;
        *value(page) = file_values[index];
    }
    file_values[index] = next_random(&state);
    EXPECT(pwrite(file, &file_values[index], 8, index * PAGE) == 8);
}

static void run(long steps, int depth);

// The child runs on while the parent waits, or takes its turn after the parent has written.
static void do_fork(int first, int count, int depth) {
    struct baton turn = new_baton();
    uint64_t child_state = next_random(&state);
    pid_t child = CHILD({
        take(turn);
        state = child_state;
        run(25, depth + 1);
    });
    if (below(2))
        do_write(first, count);
    pass(turn);
    EXITS(child, 0);
    OK(close(turn.fds[0]) | close(turn.fds[1]));
}

static void run(long steps, int depth) {
    static void (*const operations[])(int, int) = {
        do_map,  do_map,   do_map,   do_unmap, do_protect, do_discard, do_move,
        do_move, do_write, do_write, do_write, do_write,   check,      do_transfer,
    };
    for (; steps; steps--, step++) {
        int count = 1 + below((int[]){4, 64, 600, PAGES}[below(4)]);
        int first = below(PAGES - count + 1);
        if (below(4) == 0)
            first &= -(BLOCK / PAGE);
        if (depth < 3 && below(60) == 0)
            do_fork(first, count, depth);
        else
            operations[below(COUNT(operations))](first, count);
        check_access(below(2) ? first : below(PAGES));
    }
    check(0, PAGES);
}

static void run_seed(long number, long steps) {
    state = seed = number;
    file_values = (long *)map_shared(PAGES * sizeof *file_values);
    file = numbered_file(0);
    OK(ftruncate(file, LEN));
    arena = free_range(LEN);
    run(steps, 0);
}

TEST(seed_1) { run_seed(1, 600); }
TEST(seed_2) { run_seed(2, 600); }
TEST(seed_3) { run_seed(3, 600); }
TEST(seed_4) { run_seed(4, 600); }

HELPER(run) {
    CHECK_EQ(argc, 3);
    check_enter_directory();
    run_seed(atol(argv[1]), atol(argv[2]));
    return 0;
}
