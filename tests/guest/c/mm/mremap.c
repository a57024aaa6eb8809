// mremap: growing, shrinking and moving keep a mapping's contents, permissions and sharing.
#include "memory.h"

#define MOVE_TO (MREMAP_MAYMOVE | MREMAP_FIXED)
#define DONTUNMAP 4

TEST(grows_and_shrinks_in_place) {
    char *start = map_at(free_range(5 * MIB), MIB, RW);
    stamp(start, MIB, 1);
    CHECK_EQ(mremap(start, MIB, 5 * MIB, 0), start);
    FILLED(start + MIB, 4 * MIB, 0);
    memset(start + MIB, 2, 4 * MIB);
    CHECK_EQ(mremap(start, 5 * MIB, MIB - 1, 0), start);
    UNMAPPED(start + MIB);
    CHECK_EQ(mremap(start, MIB, 2 * MIB, 0), start);
    STAMPED(start, MIB, 1);
    FILLED(start + MIB, MIB, 0);
}

TEST(moves_when_blocked_if_it_may) {
    char *start = map_alone(3 * PAGE);
    stamp(start, 3 * PAGE, 1);
    FAILS(mremap(start, 2 * PAGE, 4 * PAGE, 0), ENOMEM);
    char *moved = POINTER(mremap(start, 2 * PAGE, 4 * PAGE, MREMAP_MAYMOVE));
    STAMPED(moved, 2 * PAGE, 1);
    FILLED(moved + 2 * PAGE, 2 * PAGE, 0);
    UNMAPPED(start);
    CHECK_EQ(*(long *)(start + 2 * PAGE), stamp_of(2 * PAGE, 1));
}

TEST(moves_to_any_offset_in_a_block) {
    long len = 7 * MIB, offsets[] = {0, PAGE, BLOCK - PAGE, MIB, 0};
    char *start = map_alone(len);
    stamp(start, len, 0);
    for (size_t i = 0; i < COUNT(offsets); i++) {
        char *to = free_range(len + BLOCK) + offsets[i];
        CHECK_EQ(mremap(start, len, len, MOVE_TO, to), to);
        UNMAPPED(start + len / 2);
        STAMPED(to, len, i);
        stamp(to, len, i + 1);
        start = to;
    }
}

TEST(the_old_place_is_fresh_when_mapped_again) {
    char *start = map_alone(MIB);
    stamp(start, MIB, 1);
    char *moved = POINTER(mremap(start, MIB, MIB, MOVE_TO, free_range(MIB)));
    FILLED(map_at(start, MIB, RW), MIB, 0);
    stamp(start, MIB, 2);
    STAMPED(moved, MIB, 1);
}

TEST(fixed_replaces_its_target_and_keeps_permissions) {
    char *from = map(2 * PAGE), *to = map(4 * PAGE);
    memset(from, 1, PAGE);
    memset(to, 2, 4 * PAGE);
    OK(mprotect(from, 2 * PAGE, PROT_READ));
    CHECK_EQ(mremap(from, 2 * PAGE, 2 * PAGE, MOVE_TO, to + PAGE), to + PAGE);
    FILLED(to, PAGE, 2);
    FILLED(to + PAGE, PAGE, 1);
    FILLED(to + 2 * PAGE, PAGE, 0);
    FILLED(to + 3 * PAGE, PAGE, 2);
    READ_ONLY(to + PAGE);
}

TEST(dontunmap_leaves_an_empty_mapping) {
    char *start = map(MIB);
    stamp(start, MIB, 1);
    FAILS(raw_mremap(start, MIB, MIB, DONTUNMAP, 0), EINVAL);
    FAILS(raw_mremap(start, MIB, 2 * MIB, MREMAP_MAYMOVE | DONTUNMAP, 0), EINVAL);
    char *moved = POINTER(raw_mremap(start, MIB, MIB, MREMAP_MAYMOVE | DONTUNMAP, 0));
    FILLED(start, MIB, 0);
    stamp(start, MIB, 2);
    STAMPED(moved, MIB, 1);
}

TEST(an_old_length_of_zero_aliases_shared_memory) {
    char *start = map_shared(2 * PAGE);
    char *alias = POINTER(raw_mremap(start, 0, 2 * PAGE, MREMAP_MAYMOVE, 0));
    CHECK(alias != start);
    poke(alias + PAGE, 1);
    CHECK_EQ(peek(start + PAGE), 1);
    FAILS(raw_mremap(map(PAGE), 0, PAGE, MREMAP_MAYMOVE, 0), EINVAL);
}

TEST(a_file_mapping_keeps_its_offset_and_its_private_pages) {
    int fd = numbered_file(8 * PAGE);
    char *start = map_file(3 * PAGE, RW, MAP_PRIVATE, fd, PAGE), *to = free_range(4 * PAGE);
    memset(start + 2 * PAGE, 99, PAGE);
    CHECK_EQ(mremap(start + PAGE, 2 * PAGE, 4 * PAGE, MOVE_TO, to), to);
    FILLED(to, PAGE, 3);
    FILLED(to + PAGE, PAGE, 99);
    FILLED(to + 3 * PAGE, PAGE, 6);
}

TEST(a_moved_page_is_still_copied_on_write) {
    char *start = map(3 * MIB);
    stamp(start, 3 * MIB, 1);
    IN_CHILD({
        char *to = free_range(4 * MIB) + PAGE;
        CHECK_EQ(mremap(start, 3 * MIB, 3 * MIB, MOVE_TO, to), to);
        STAMPED(to, 3 * MIB, 1);
        stamp(to, 3 * MIB, 2);
    });
    STAMPED(start, 3 * MIB, 1);
}

TEST(neighbours_that_are_alike_move_as_one) {
    char *start = free_range(3 * PAGE);
    for (int page = 0; page < 3; page++)
        map_at(start + page * PAGE, PAGE, RW);
    stamp(start, 3 * PAGE, 1);
    OK(mprotect(start + PAGE, PAGE, PROT_READ));
    FAILS(mremap(start, 3 * PAGE, 4 * PAGE, MREMAP_MAYMOVE), EFAULT);
    OK(mprotect(start + PAGE, PAGE, RW));
    char *moved = POINTER(mremap(start, 3 * PAGE, 64 * MIB, MREMAP_MAYMOVE));
    STAMPED(moved, 3 * PAGE, 1);
}

TEST(realloc_grows_a_large_buffer) {
    char *buffer = NULL;
    for (long len = 0, more = PAGE; len < 24 * MIB; len += more, more += 16 * PAGE) {
        CHECK(buffer = realloc(buffer, len + more));
        STAMPED(buffer, len, 1);
        stamp(buffer, len + more, 1);
    }
}

TEST(bad_arguments) {
    char *start = map_alone(4 * PAGE);
    FAILS(raw_mremap(start + 1, PAGE, PAGE, 0, 0), EINVAL);
    FAILS(raw_mremap(start, PAGE, 0, 0, 0), EINVAL);
    FAILS(raw_mremap(start, PAGE, PAGE, 0x80, 0), EINVAL);
    FAILS(raw_mremap(start, PAGE, PAGE, MREMAP_FIXED, start + 2 * PAGE), EINVAL);
    FAILS(raw_mremap(start, PAGE, PAGE, MOVE_TO, start + 2 * PAGE + 1), EINVAL);
    FAILS(raw_mremap(start, 2 * PAGE, 2 * PAGE, MOVE_TO, start + PAGE), EINVAL);
    FAILS(raw_mremap(start, PAGE, PAGE, MOVE_TO, KERNEL_HALF), EINVAL);
    FAILS(raw_mremap(start - PAGE, PAGE, 2 * PAGE, MREMAP_MAYMOVE, 0), EFAULT);
    FAILS(raw_mremap(start, 5 * PAGE, 6 * PAGE, MREMAP_MAYMOVE, 0), EFAULT);
    set_limit(RLIMIT_AS, 256 * MIB);
    FAILS(raw_mremap(start, 4 * PAGE, 256 * MIB, MREMAP_MAYMOVE, 0), ENOMEM);
    WRITABLE(start);
}
