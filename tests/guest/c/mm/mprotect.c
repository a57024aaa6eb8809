// mprotect: each permission is enforced at once, on touched and untouched pages and in all threads.
#include "memory.h"

#define RET 0xc3

TEST(each_permission_is_enforced) {
    char *page = map(PAGE);
    *page = RET;
    FORBIDDEN(page, PROT_EXEC);
    OK(mprotect(page, PAGE, PROT_READ));
    READ_ONLY(page);
    OK(mprotect(page, PAGE, PROT_NONE));
    FORBIDDEN(page, PROT_READ);
    OK(mprotect(page, PAGE, PROT_READ | PROT_EXEC));
    CHECK_EQ(probe(page, PROT_EXEC), 0);
    READ_ONLY(page);
    OK(mprotect(page, PAGE, PROT_WRITE));
    WRITABLE(page);
    FORBIDDEN(page, PROT_EXEC);
    CHECK_EQ(peek(page), RET);
}

TEST(applies_to_untouched_pages) {
    char *start = map(3 * PAGE);
    OK(mprotect(start + PAGE, 1, PROT_NONE));
    WRITABLE(start);
    WRITABLE(start + 2 * PAGE);
    FORBIDDEN(start + PAGE, PROT_READ);
}

TEST(a_page_that_was_only_read_becomes_its_own_when_written) {
    char *start = map_file(4 * MIB, PROT_READ, ANON, -1, 0);
    FILLED(start, 4 * MIB, 0);
    OK(mprotect(start, 4 * MIB, RW));
    poke(start + MIB, 1);
    FILLED(start, MIB, 0);
    FILLED(start + MIB + 1, 3 * MIB - 1, 0);
    FILLED(map(PAGE), PAGE, 0);
}

TEST(one_page_of_a_dense_run) {
    char *start = map_alone(16 * MIB), *page = start + 13 * MIB;
    stamp(start, 16 * MIB, 1);
    OK(mprotect(page, PAGE, PROT_READ));
    READ_ONLY(page);
    WRITABLE(page - 1);
    WRITABLE(page + PAGE);
    STAMPED(start, 16 * MIB, 1);
}

TEST(a_dense_run_stops_at_a_guard_page) {
    char *start = map_alone(16 * MIB);
    OK(mprotect(start + 13 * MIB, PAGE, PROT_NONE));
    stamp(start, 13 * MIB, 1);
    FORBIDDEN(start + 13 * MIB, PROT_READ);
}

TEST(does_not_undo_copy_on_write) {
    char *start = map(MIB);
    stamp(start, MIB, 1);
    OK(mprotect(start, MIB, PROT_READ));
    IN_CHILD({
        STAMPED(start, MIB, 1);
        OK(mprotect(start, MIB, RW));
        stamp(start, MIB, 2);
    });
    STAMPED(start, MIB, 1);
}

TEST(bad_arguments) {
    char *start = map_alone(3 * PAGE);
    FAILS(raw_mprotect(start + 1, PAGE, RW), EINVAL);
    FAILS(raw_mprotect(start, PAGE, 0x100), EINVAL);
    FAILS(raw_mprotect(start, PAGE, RW | PROT_GROWSDOWN), EINVAL);
    FAILS(raw_mprotect(start, -PAGE, RW), ENOMEM);
    FAILS(raw_mprotect(KERNEL_HALF, PAGE, RW), ENOMEM);
    OK(raw_mprotect(start - PAGE, 0, RW));
    FAILS(raw_mprotect(start - PAGE, 2 * PAGE, PROT_NONE), ENOMEM);
    WRITABLE(start);
    OK(munmap(start + PAGE, PAGE));
    FAILS(raw_mprotect(start, 3 * PAGE, PROT_NONE), ENOMEM);
    WRITABLE(start + 2 * PAGE);
}

static volatile long barrier_faults;

static void open_page(int signal, siginfo_t *info, void *context) {
    barrier_faults++;
    OK(mprotect((void *)((uintptr_t)info->si_addr & -PAGE), PAGE, RW));
}

// This is how a garbage collector finds dirty pages.
TEST(a_handler_can_open_the_page_and_resume) {
    struct sigaction action = {.sa_sigaction = open_page, .sa_flags = SA_SIGINFO};
    OK(sigaction(SIGSEGV, &action, NULL));
    char *start = map(3 * MIB);
    for (long round = 1; round <= 3; round++) {
        OK(mprotect(start, 3 * MIB, PROT_READ));
        stamp(start, 3 * MIB, round);
        STAMPED(start, 3 * MIB, round);
        CHECK_EQ(barrier_faults, round * 3 * MIB / PAGE);
    }
}

static void *count_forever(void *counter) {
    for (;;)
        ++*(volatile long *)counter;
    return NULL;
}

static void wait_a_little(int signal) { sched_yield(); }

TEST(stops_another_thread_before_it_returns) {
    signal(SIGSEGV, wait_a_little);
    volatile long *counter = (long *)map(PAGE);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, count_forever, (void *)counter), 0);
    for (int round = 0; round < 20; round++) {
        for (long seen = *counter; *counter == seen;)
            sleep_ms(1);
        OK(mprotect((void *)counter, PAGE, PROT_READ));
        long frozen = *counter;
        sleep_ms(1);
        CHECK_EQ(*counter, frozen);
        OK(mprotect((void *)counter, PAGE, RW));
    }
}
