// The memory limit counts what is in use. A process that passes it is killed, and the cell lives.
#include "memory.h"

static void use(long len) { stamp(map(len), len, 1); }

CELL_TEST(most_of_the_limit_can_be_used_again_and_again, "--memory 64m") {
    for (int round = 0; round < 5; round++) {
        char *start = map(52 * MIB);
        stamp(start, 52 * MIB, round);
        STAMPED(start, 52 * MIB, round);
        OK(munmap(start, 52 * MIB));
    }
}

CELL_TEST(a_hog_is_killed_and_its_memory_is_freed, "--memory 64m") {
    char *own = map(MIB);
    stamp(own, MIB, 7);
    for (int round = 0; round < 3; round++) {
        DIES(SIGKILL, use(256 * MIB));
        IN_CHILD(use(48 * MIB));
    }
    STAMPED(own, MIB, 7);
}

CELL_TEST(the_largest_process_is_killed, "--memory 64m") {
    struct baton full = new_baton();
    pid_t largest = CHILD(use(48 * MIB), pass(full), pause());
    take(full);
    IN_CHILD(use(24 * MIB));
    KILLED(largest, SIGKILL);
}

CELL_TEST(reading_and_scattered_writes_cost_only_their_pages, "--memory 64m") {
    char *start = map(GIB);
    for (long at = 0; at < GIB; at += PAGE)
        CHECK_EQ(peek(start + at), 0);
    stamp_every(start, GIB, 256 * KIB, 1);
    STAMPED_EVERY(start, GIB, 256 * KIB, 1);
}

CELL_TEST(reading_between_scattered_writes_does_not_count, "--memory 64m") {
    char *start = map(GIB);
    stamp_every(start, GIB, 256 * KIB, 1);
    for (long at = 0; at < GIB; at += PAGE)
        CHECK_EQ(*(long *)(start + at), at % (256 * KIB) ? 0 : stamp_of(at, 1));
    use(32 * MIB);
}

CELL_TEST(freed_pages_do_not_count, "--memory 64m") {
    for (int round = 0; round < 8; round++) {
        char *start = map(16 * MIB);
        stamp(start, 16 * MIB, 1);
        for (long at = 0; at < 16 * MIB; at += 8 * PAGE)
            OK(madvise(start + at + PAGE, 7 * PAGE, MADV_DONTNEED));
        STAMPED_EVERY(start, 16 * MIB, 8 * PAGE, 1);
    }
}

CELL_TEST(sparse_writes_count, "--memory 64m") {
    DIES(SIGKILL, stamp_every(map(GIB), GIB, 2 * PAGE, 1));
    DIES(SIGKILL, stamp_every(map(GIB), GIB, 9 * PAGE, 1));
}

CELL_TEST(a_fork_shares_until_it_writes, "--memory 64m") {
    char *start = map(40 * MIB);
    stamp(start, 40 * MIB, 1);
    IN_CHILD(IN_CHILD(STAMPED(start, 40 * MIB, 1)));
}

CELL_TEST(copies_count, "--memory 64m") {
    DIES(SIGKILL, {
        char *start = map(40 * MIB);
        stamp(start, 40 * MIB, 1);
        pid_t copier = CHILD(stamp(start, 40 * MIB, 2));
        // Either of the two may be chosen.
        KILLED(copier, SIGKILL);
        raise(SIGKILL);
    });
}

CELL_TEST(shared_memory_counts, "--memory 64m") {
    int status;
    OK(waitpid(CHILD(stamp(map_shared(256 * MIB), 256 * MIB, 1)), &status, 0));
    CHECK(WIFSIGNALED(status) && (WTERMSIG(status) == SIGKILL || WTERMSIG(status) == SIGBUS));
    IN_CHILD(use(48 * MIB));
}

CELL_TEST(a_file_fills_the_cell_until_it_is_removed, "--memory 64m") {
    static char chunk[64 * KIB];
    int fd = numbered_file(0);
    long total = 0;
    for (long written; (written = write(fd, chunk, sizeof chunk)) > 0; total += written)
        CHECK(total < 64 * MIB);
    CHECK_EQ(errno, ENOSPC);
    CHECK(total >= 24 * MIB);
    OK(close(fd));
    use(48 * MIB);
}

CELL_TEST(the_kernels_own_memory_counts, "--memory 64m") {
    // Each touched page is alone in its block, so that the kernel's tables outweigh the pages.
    DIES(SIGKILL, {
        long len = 1024 * GIB;
        stamp_every(map_file(len, RW, ANON | MAP_NORESERVE, -1, 0), len, 2 * BLOCK, 1);
    });
    IN_CHILD(use(48 * MIB));
}

// Fills a file until there is no room left.
static void fill_memory(void) {
    static char block[64 * KIB];
    int fd = OK(open("filler", O_WRONLY | O_CREAT, 0600));
    while (write(fd, block, sizeof block) > 0)
        ;
    CHECK_EQ(errno, ENOSPC);
}

CELL_TEST(many_mappings_change_and_go_when_memory_is_full, "--memory 64m") {
    long len = 20000 * PAGE;
    char *start = map(len);
    for (long at = 0; at < len; at += 2 * PAGE)
        OK(mprotect(start + at, PAGE, PROT_READ));
    fill_memory();
    OK(munlockall());
    OK(munmap(start, len));
}

CELL_TEST(a_move_that_must_copy_shared_pages_obeys_the_limit, "--memory 64m") {
    long len = 48 * MIB;
    char *start = map(len), *target = map(len + PAGE) + PAGE;
    stamp(start, len, 3);
    IN_CHILD({
        FAILS(mremap(start, len, len, MREMAP_MAYMOVE | MREMAP_FIXED, target), ENOMEM);
        STAMPED(start, len, 3);
    });
}

// Each takes two page tables, and no frame.
CELL_TEST(page_tables_cannot_end_the_cell, "--memory 16m") {
    int status;
    pid_t child = CHILD({
        char *start = map_file(3000 * GIB, PROT_NONE, ANON | MAP_NORESERVE, -1, 0);
        for (long i = 0; i < 3000; i++)
            OK(mprotect(start + i * GIB, PAGE, PROT_READ));
        for (long i = 0; i < 3000; i++)
            CHECK_EQ(peek(start + i * GIB), 0);
    });
    OK(waitpid(child, &status, 0));
    CHECK(status == 0 || status == SIGKILL);
}
