// Copy-on-write: after a fork, no process sees another's writes, whoever writes or leaves first.
#include "memory.h"

#define LEN (9 * MIB) // Long enough for huge binds, and not a whole number of blocks.

TEST(neither_side_sees_the_other) {
    char *start = map(LEN);
    stamp(start, LEN, 1);
    struct baton written = new_baton();
    pid_t child = CHILD({
        take(written);
        STAMPED(start, LEN, 1);
        stamp(start, LEN, 3);
    });
    stamp(start, LEN / 3, 2);
    pass(written);
    EXITS(child, 0);
    STAMPED(start, LEN / 3, 2);
    for (long at = LEN / 3; at < LEN; at += PAGE)
        CHECK_EQ(*(long *)(start + at), stamp_of(at, 1));
}

TEST(a_copy_keeps_the_rest_of_the_page) {
    char *start = map(LEN);
    memset(start, 7, LEN);
    IN_CHILD({
        for (long at = 0; at < LEN; at += 3 * PAGE)
            poke(start + at + 100, 7);
        FILLED(start, LEN, 7);
    });
}

TEST(pages_that_were_untouched_or_only_read_are_private_too) {
    char *start = map(LEN);
    FILLED(start, MIB, 0);
    poke(start + 5 * MIB, 0);
    IN_CHILD(memset(start, 1, LEN));
    FILLED(start, LEN, 0);
}

TEST(the_stack_and_the_data_are_private) {
    static char data[64 * KIB] = {1}, bss[64 * KIB];
    char stack[64 * KIB];
    memset(stack, 1, sizeof stack);
    for (int round = 0; round < 5; round++) {
        IN_CHILD(poke(data, 2), poke(bss + PAGE, 2), poke(stack, 2));
        CHECK_EQ(peek(data) + peek(bss + PAGE) + peek(stack), 2);
    }
}

TEST(a_write_by_the_kernel_copies_too) {
    char *start = map(LEN);
    stamp(start, LEN, 1);
    IN_CHILD({
        STAMPED(start, LEN, 1);
        CHECK_EQ(read(OK(open("/dev/zero", O_RDONLY)), start, LEN), LEN);
        FILLED(start, LEN, 0);
    });
    STAMPED(start, LEN, 1);
}

// Generation n writes every nth page, so the last writer of a page is its largest divisor so far.
static void check_generations(char *start, long last) {
    for (long page = 0; page < LEN / PAGE; page++) {
        long writer = last;
        while (page % writer)
            writer--;
        CHECK_EQ(*(long *)(start + page * PAGE), stamp_of(page * PAGE, writer));
    }
}

static void descend(char *start, long generation) {
    stamp_every(start, LEN, generation * PAGE, generation);
    if (generation < 12)
        IN_CHILD(descend(start, generation + 1));
    check_generations(start, generation);
}

TEST(a_chain_of_forks) { descend(map(LEN), 1); }

TEST(a_chain_whose_ancestors_leave_first) {
    struct baton done = new_baton();
    IN_CHILD({
        char *start = map(LEN);
        for (long generation = 1; generation <= 12; generation++) {
            stamp_every(start, LEN, generation * PAGE, generation);
            if (OK(fork()))
                _exit(0);
        }
        check_generations(start, 12);
        pass(done);
    });
    OK(close(done.fds[1]));
    take(done);
}

TEST(each_child_keeps_its_own_moment) {
    char *start = map(LEN);
    struct baton go = new_baton();
    pid_t children[10];
    for (long i = 1; i <= 10; i++) {
        stamp_every(start, LEN, i * PAGE, i);
        children[i - 1] = CHILD(take(go), check_generations(start, i));
    }
    OK(munmap(start, LEN));
    memset(map(LEN), 0xff, LEN);
    for (int i = 0; i < 10; i++)
        pass(go);
    for (int i = 0; i < 10; i++)
        EXITS(children[i], 0);
}

static char *sweep_start;
static atomic_bool sweep_stop;
#define SWEPT(page) (*(volatile long *)(sweep_start + (page) * PAGE))

static void *sweep(void *unused) {
    for (long round = 1; !sweep_stop; round++)
        for (long page = 0; page < 64; page++) {
            CHECK_EQ(SWEPT(page), round - 1);
            SWEPT(page) = round;
        }
    return NULL;
}

// The writer loses no write, and the child's copy stands still.
TEST(while_another_thread_writes) {
    sweep_start = map(64 * PAGE);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, sweep, NULL), 0);
    for (int round = 0; round < 20; round++)
        IN_CHILD({
            long seen[64];
            for (long page = 0; page < 64; page++)
                seen[page] = SWEPT(page);
            sleep_ms(1);
            for (long page = 0; page < 64; page++)
                CHECK_EQ(SWEPT(page), seen[page]);
        });
    sweep_stop = true;
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

static pthread_barrier_t together;

static void *count_pages(void *start) {
    pthread_barrier_wait(&together);
    for (long at = 0; at < LEN; at += PAGE)
        atomic_fetch_add((atomic_long *)((char *)start + at), 1);
    return NULL;
}

static void count_in_four_threads(char *start, long expected) {
    pthread_t threads[4];
    CHECK_EQ(pthread_barrier_init(&together, NULL, 4), 0);
    for (int i = 0; i < 4; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, count_pages, start), 0);
    for (int i = 0; i < 4; i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
    for (long at = 0; at < LEN; at += PAGE)
        CHECK_EQ(*(long *)(start + at), expected);
}

TEST(threads_that_fault_on_one_page_get_one_copy) {
    char *start = map(LEN);
    count_in_four_threads(start, 4);
    IN_CHILD(count_in_four_threads(start, 8));
    count_in_four_threads(start, 8);
}
