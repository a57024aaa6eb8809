// The program break. These cases make the raw call, and leave malloc alone.
#include "memory.h"

static char *set_break(void *address) { return (char *)syscall(SYS_brk, address); }

// Moves the break up to a page boundary, above all that libc has.
static char *fresh_break(void) {
    char *start = (char *)(((uintptr_t)set_break(0) + PAGE - 1) & -PAGE);
    CHECK_EQ(set_break(start), start);
    return start;
}

TEST(grows_by_bytes_and_maps_by_pages) {
    char *start = fresh_break();
    CHECK_EQ(set_break(start + 1), start + 1);
    CHECK_EQ(set_break(0), start + 1);
    FILLED(start, PAGE, 0);
    start[PAGE - 1] = 1;
    UNMAPPED(start + PAGE);
}

TEST(shrinking_discards) {
    char *start = fresh_break();
    CHECK_EQ(set_break(start + 8 * MIB), start + 8 * MIB);
    memset(start, 7, 8 * MIB);
    CHECK_EQ(set_break(start + PAGE + 1), start + PAGE + 1);
    UNMAPPED(start + 2 * PAGE);
    CHECK_EQ(set_break(start + 8 * MIB), start + 8 * MIB);
    FILLED(start, 2 * PAGE, 7);
    FILLED(start + 2 * PAGE, 8 * MIB - 2 * PAGE, 0);
}

TEST(many_small_steps_keep_their_contents) {
    char *start = fresh_break();
    for (long i = 0; i < 5000; i++) {
        CHECK_EQ(set_break(start + (i + 1) * 1000), start + (i + 1) * 1000);
        FILLED(start + i * 1000, 1000, 0);
        memset(start + i * 1000, i, 1000);
    }
    for (long i = 0; i < 5000; i++)
        FILLED(start + i * 1000, 1000, i);
}

TEST(a_bad_break_gives_the_old_one) {
    char *start = fresh_break();
    CHECK_EQ(set_break((void *)PAGE), start);
    CHECK_EQ(set_break((void *)-1), start);
    CHECK_EQ(set_break((void *)-PAGE), start);
    CHECK_EQ(set_break((void *)(1L << 47)), start);
}

TEST(stops_a_page_short_of_a_mapping) {
    char *start = fresh_break();
    *map_at(start + 16 * PAGE, PAGE, RW) = 9;
    CHECK_EQ(set_break(start + 32 * PAGE), start);
    CHECK_EQ(set_break(start + 16 * PAGE), start);
    CHECK_EQ(set_break(start + 15 * PAGE), start + 15 * PAGE);
    CHECK_EQ(start[16 * PAGE], 9);
}

TEST(obeys_the_data_limit) {
    char *start = fresh_break();
    set_limit(RLIMIT_DATA, 16 * MIB);
    CHECK_EQ(set_break(start + 32 * MIB), start);
    CHECK_EQ(set_break(start + 4 * MIB), start + 4 * MIB);
}

TEST(a_child_has_its_own) {
    char *start = fresh_break();
    CHECK_EQ(set_break(start + PAGE), start + PAGE);
    *start = 1;
    IN_CHILD({
        CHECK_EQ(set_break(0), start + PAGE);
        CHECK_EQ(set_break(start + MIB), start + MIB);
        CHECK_EQ(*start, 1);
        memset(start, 2, MIB);
    });
    CHECK_EQ(set_break(0), start + PAGE);
    CHECK_EQ(*start, 1);
}
