// Patterns with far more runs of pages than the 65,530 mappings that the host gives a space.
// libc: musl
#include "memory.h"

static void free_odd_pages(char *start, long len) {
    for (long at = PAGE; at < len; at += 2 * PAGE)
        OK(madvise(start + at, PAGE, MADV_DONTNEED));
}

TEST(every_other_page_of_a_gibibyte_is_freed) {
    char *start = map(GIB);
    stamp(start, GIB, 1);
    free_odd_pages(start, GIB);
    STAMPED_EVERY(start, GIB, 2 * PAGE, 1);
    for (long at = PAGE; at < GIB; at += 2 * PAGE)
        CHECK_EQ(*(long *)(start + at), 0);
    stamp_every(start + PAGE, GIB - PAGE, 64 * PAGE, 2);
    STAMPED_EVERY(start + PAGE, GIB - PAGE, 64 * PAGE, 2);
    STAMPED_EVERY(start, GIB, 2 * PAGE, 1);
}

TEST(every_other_page_of_a_gibibyte_is_touched) {
    char *start = map(GIB);
    stamp_every(start, GIB, 2 * PAGE, 1);
    IN_CHILD(STAMPED_EVERY(start, GIB, 2 * PAGE, 1));
    STAMPED_EVERY(start, GIB, 2 * PAGE, 1);
}

TEST(every_other_page_of_a_forked_heap_is_written) {
    long len = 640 * MIB;
    char *start = map(len);
    stamp(start, len, 1);
    IN_CHILD({
        stamp_every(start, len, 2 * PAGE, 2);
        for (long at = 0; at < len; at += PAGE)
            CHECK_EQ(*(long *)(start + at), stamp_of(at, at / PAGE % 2 ? 1 : 2));
    });
    STAMPED(start, len, 1);
}

TEST(writes_to_holes_survive_a_fork_and_a_move) {
    long len = 16 * MIB;
    char *start = map(len), *to = free_range(len + PAGE) + PAGE;
    stamp(start, len, 1);
    free_odd_pages(start, len);
    stamp(start, len, 2);
    IN_CHILD({
        STAMPED(start, len, 2);
        free_odd_pages(start, len);
        stamp(start, len, 3);
    });
    STAMPED(start, len, 2);
    free_odd_pages(start, len);
    stamp(start, len, 4);
    CHECK_EQ(mremap(start, len, len, MREMAP_MAYMOVE | MREMAP_FIXED, to), to);
    STAMPED(to, len, 4);
}

TEST(every_other_page_is_unmapped) {
    long len = 128 * MIB;
    char *start = map(len);
    stamp(start, len, 1);
    for (long at = PAGE; at < len; at += 2 * PAGE)
        OK(munmap(start + at, PAGE));
    STAMPED_EVERY(start, len, 2 * PAGE, 1);
    for (long at = PAGE; at < len; at += 62 * PAGE)
        UNMAPPED(start + at);
}

// Linux stops at 65,530 mappings by default. Either way, what was granted has to work.
TEST(alternating_permissions_work_or_are_refused) {
    long len = 320 * MIB, done = 0;
    char *start = map(len);
    stamp(start, len, 1);
    while (done < len && mprotect(start + done, PAGE, PROT_READ) == 0)
        done += 2 * PAGE;
    CHECK(done == len || (errno == ENOMEM && done / PAGE > 60000));
    STAMPED(start, len, 1);
    stamp_every(start + PAGE, done - PAGE, 2 * PAGE, 2);
    STAMPED_EVERY(start + PAGE, done - PAGE, 2 * PAGE, 2);
    READ_ONLY(start);
    READ_ONLY(start + done - 2 * PAGE);
}

TEST(untouched_memory_reads_as_zeros) {
    char *start = map(GIB);
    for (long at = 0; at < GIB; at += PAGE)
        CHECK_EQ(peek(start + at), 0);
    stamp_every(start, GIB, MIB, 1);
    for (long at = 0; at < GIB; at += PAGE)
        CHECK_EQ(*(long *)(start + at), at % MIB ? 0 : stamp_of(at, 1));
}

TEST(a_tebibyte_is_reserved_and_used_in_pieces) {
    const long whole = 1024 * GIB, step = 8 * GIB, piece = 64 * KIB;
    char *start = map_file(whole, PROT_NONE, ANON | MAP_NORESERVE, -1, 0);
    for (long at = 0; at < whole; at += step) {
        OK(mprotect(start + at, piece, RW));
        stamp(start + at, piece, at / step);
    }
    IN_CHILD(for (long at = 0; at < whole; at += step) STAMPED(start + at, piece, at / step));
    FORBIDDEN(start + whole - PAGE, PROT_READ);
    OK(munmap(start, whole));
}
