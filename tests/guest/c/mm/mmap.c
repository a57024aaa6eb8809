// mmap and munmap of anonymous memory: placement, replacement, limits and bad arguments.
#include "memory.h"

TEST(is_zeroed_and_rounded_up_to_pages) {
    char *start = map_alone(PAGE + 1);
    FILLED(start, 2 * PAGE, 0);
    WRITABLE(start + 2 * PAGE - 1);
    UNMAPPED(start + 2 * PAGE);
    UNMAPPED(start - 1);
}

TEST(reused_memory_is_zeroed) {
    for (long len = PAGE; len <= 8 * MIB; len *= 2) {
        for (int round = 0; round < 2; round++) {
            char *start = map(len);
            for (long at = 0; at < len; at += PAGE)
                start[at] = 0; // A write fault, so that this is a frame and not the zero page.
            for (long at = 0; at < len; at += 8)
                CHECK_EQ(*(volatile long *)(start + at), 0);
            memset(start, 0xff, len);
            OK(munmap(start, len));
        }
    }
}

TEST(keeps_pages_in_any_order_of_touch) {
    long len = 9 * MIB, pages = len / PAGE;
    long strides[] = {1, pages - 1, 5, 511, 1025}; // Each is coprime to the number of pages.
    for (size_t i = 0; i < COUNT(strides); i++) {
        char *start = map(len);
        for (long step = 0, page = 0; step < pages; step++, page = (page + strides[i]) % pages)
            stamp(start + page * PAGE, PAGE, page);
        for (long page = 0; page < pages; page++)
            STAMPED(start + page * PAGE, PAGE, page);
        OK(munmap(start, len));
    }
}

TEST(a_dense_run_stops_at_the_end_of_its_mapping) {
    char *start = map_alone(7 * MIB + PAGE);
    map_at(start + 7 * MIB + 2 * PAGE, PAGE, PROT_READ);
    stamp(start, 7 * MIB + PAGE, 1);
    UNMAPPED(start + 7 * MIB + PAGE);
    READ_ONLY(start + 7 * MIB + 2 * PAGE);
}

TEST(takes_a_free_hint_and_leaves_a_busy_one) {
    char *hint = free_range(4 * PAGE);
    CHECK_EQ(mmap(hint, PAGE, RW, ANON, -1, 0), hint);
    *hint = 1;
    CHECK(POINTER(mmap(hint, PAGE, RW, ANON, -1, 0)) != hint);
    CHECK_EQ(*hint, 1);
    CHECK_EQ(raw_mmap(hint + 2 * PAGE + 5, PAGE, RW, ANON, -1, 0), hint + 2 * PAGE);
    WRITABLE(POINTER(mmap(KERNEL_HALF, PAGE, RW, ANON, -1, 0)));
}

TEST(fixed_replaces_only_its_range) {
    char *start = map_alone(6 * MIB);
    memset(start, 1, 6 * MIB);
    map_at(start + MIB, 2 * MIB + PAGE, PROT_READ);
    FILLED(start, MIB, 1);
    FILLED(start + MIB, 2 * MIB + PAGE, 0);
    READ_ONLY(start + 3 * MIB);
    FILLED(start + 3 * MIB + PAGE, 3 * MIB - PAGE, 1);
}

TEST(fixed_noreplace_refuses_any_overlap) {
    char *start = free_range(4 * PAGE);
    *map_at(start + 2 * PAGE, PAGE, RW) = 1;
    FAILS(mmap(start, 3 * PAGE, RW, ANON | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
    UNMAPPED(start);
    CHECK_EQ(mmap(start, 2 * PAGE, RW, ANON | MAP_FIXED_NOREPLACE, -1, 0), start);
    CHECK_EQ(start[2 * PAGE], 1);
}

TEST(map_32bit_is_in_the_low_two_gibibytes) {
    char *start = map_file(MIB, RW, ANON | MAP_32BIT, -1, 0);
    CHECK((uintptr_t)start + MIB <= 2 * GIB);
    stamp(start, MIB, 1);
    STAMPED(start, MIB, 1);
}

TEST(advisory_flags_are_accepted) {
    int flags[] = {MAP_POPULATE, MAP_NORESERVE, MAP_STACK, MAP_DENYWRITE, MAP_LOCKED, MAP_NONBLOCK};
    for (size_t i = 0; i < COUNT(flags); i++) {
        char *start = map_file(4 * PAGE, RW, ANON | flags[i], -1, 0);
        FILLED(start, 4 * PAGE, 0);
        WRITABLE(start);
    }
    FORBIDDEN(map_file(PAGE, PROT_NONE, ANON | MAP_POPULATE, -1, 0), PROT_READ);
}

TEST(bad_arguments) {
    char *unused = free_range(PAGE);
    FAILS(raw_mmap(0, 0, RW, ANON, -1, 0), EINVAL);
    FAILS(raw_mmap(0, PAGE, RW, MAP_ANONYMOUS, -1, 0), EINVAL);
    FAILS(raw_mmap(0, PAGE, RW, ANON, -1, 1), EINVAL);
    FAILS(raw_mmap(unused + 1, PAGE, RW, ANON | MAP_FIXED, -1, 0), EINVAL);
    FAILS(raw_mmap(0, -1, RW, ANON, -1, 0), ENOMEM);
    FAILS(raw_mmap(0, -PAGE, RW, ANON, -1, 0), ENOMEM);
    FAILS(raw_mmap(0, 1L << 60, PROT_NONE, ANON, -1, 0), ENOMEM);
    FAILS(raw_mmap(KERNEL_HALF, PAGE, RW, ANON | MAP_FIXED, -1, 0), ENOMEM);
    FAILS(raw_mmap(-PAGE, 2 * PAGE, RW, ANON | MAP_FIXED, -1, 0), ENOMEM);
    FAILS(raw_mmap(0, PAGE, RW, MAP_PRIVATE, -1, 0), EBADF);
    FAILS(munmap(unused + 1, PAGE), EINVAL);
    FAILS(munmap(unused, 0), EINVAL);
    FAILS(munmap(unused, -PAGE), EINVAL);
    FAILS(munmap(KERNEL_HALF, PAGE), EINVAL);
}

TEST(munmap_splits_and_spans_holes) {
    char *start = map_alone(8 * PAGE);
    memset(start, 1, 8 * PAGE);
    OK(munmap(start + 2 * PAGE, 1));
    UNMAPPED(start + 2 * PAGE);
    FILLED(start, 2 * PAGE, 1);
    FILLED(start + 3 * PAGE, 5 * PAGE, 1);
    OK(munmap(start + 2 * PAGE, PAGE));
    OK(munmap(start + PAGE, 6 * PAGE));
    for (int page = 1; page < 7; page++)
        UNMAPPED(start + page * PAGE);
    FILLED(start, PAGE, 1);
    FILLED(start + 7 * PAGE, PAGE, 1);
}

TEST(a_tebibyte_can_be_reserved_and_used_in_places) {
    long len = 1024 * GIB;
    char *start = map_file(len, PROT_NONE, ANON | MAP_NORESERVE, -1, 0);
    for (long at = 0; at < len; at += 16 * GIB)
        OK(mprotect(start + at, PAGE, RW));
    stamp_every(start, len, 16 * GIB, 1);
    IN_CHILD(STAMPED_EVERY(start, len, 16 * GIB, 1));
    OK(munmap(start, len));
    UNMAPPED(start);
}

TEST(thousands_of_mappings) {
    static char *pages[10000];
    for (size_t i = 0; i < COUNT(pages); i++) {
        pages[i] = map(2 * PAGE);
        OK(mprotect(pages[i] + PAGE, PAGE, PROT_NONE));
        stamp(pages[i], PAGE, i);
    }
    for (size_t i = 0; i < COUNT(pages); i++) {
        STAMPED(pages[i], PAGE, i);
        OK(munmap(pages[i], 2 * PAGE));
    }
}

TEST(obeys_the_limits) {
    set_limit(RLIMIT_AS, 256 * MIB);
    FAILS(mmap(0, 256 * MIB, PROT_NONE, ANON, -1, 0), ENOMEM);
    for (int i = 0; i < 10; i++)
        OK(munmap(map(128 * MIB), 128 * MIB));
    set_limit(RLIMIT_DATA, 16 * MIB);
    FAILS(mmap(0, 32 * MIB, RW, ANON, -1, 0), ENOMEM);
    map_shared(32 * MIB);
    FAILS(mprotect(map_file(32 * MIB, PROT_READ, ANON, -1, 0), 32 * MIB, RW), ENOMEM);
}

TEST(shared_memory_is_shared_with_children) {
    char *start = map_shared(5 * MIB);
    stamp(start, MIB, 1);
    FILLED(start + MIB, MIB, 0);
    IN_CHILD({
        STAMPED(start, MIB, 1);
        stamp(start, 5 * MIB, 2);
        OK(munmap(start, 5 * MIB));
    });
    STAMPED(start, 5 * MIB, 2);
}

TEST(dev_zero_maps_as_anonymous_memory) {
    int fd = OK(open("/dev/zero", O_RDWR));
    char *private = map_file(PAGE, RW, MAP_PRIVATE, fd, 0);
    char *shared = map_file(PAGE, RW, MAP_SHARED, fd, 0);
    IN_CHILD(*private = *shared = 1);
    CHECK_EQ(*private, 0);
    CHECK_EQ(*shared, 1);
    CHECK_EQ(*map_file(PAGE, RW, MAP_SHARED, fd, 0), 0);
}

TEST(the_null_page_and_the_kernel_half_fault) {
    UNMAPPED(NULL);
    UNMAPPED(KERNEL_HALF);
    DIES(SIGSEGV, poke((void *)(1L << 62), 1));
}
