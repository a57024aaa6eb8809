// madvise, mincore, msync and mlock: the calls that discard, fill or ask about a range's pages.
#include "memory.h"

#define POPULATE_READ 22
#define POPULATE_WRITE 23

static long resident(char *start, long len) {
    static unsigned char pages[1024];
    CHECK(len / PAGE <= (long)sizeof pages);
    OK(mincore(start, len, pages));
    long count = 0;
    for (long i = 0; i < len / PAGE; i++)
        count += pages[i] & 1;
    return count;
}

TEST(dontneed_zeroes_private_memory) {
    char *start = map_alone(12 * MIB);
    memset(start, 1, 12 * MIB);
    OK(madvise(start + 5 * MIB, 4 * MIB + 1, MADV_DONTNEED));
    FILLED(start, 5 * MIB, 1);
    FILLED(start + 5 * MIB, 4 * MIB + PAGE, 0);
    FILLED(start + 9 * MIB + PAGE, 3 * MIB - PAGE, 1);
    stamp(start, 12 * MIB, 2);
    STAMPED(start, 12 * MIB, 2);
}

TEST(dontneed_keeps_shared_memory_and_reverts_a_private_file) {
    char *shared = map_shared(PAGE);
    char *file = map_file(PAGE, RW, MAP_PRIVATE, numbered_file(PAGE), 0);
    *shared = *file = 9;
    OK(madvise(shared, PAGE, MADV_DONTNEED));
    OK(madvise(file, PAGE, MADV_DONTNEED));
    CHECK_EQ(peek(shared), 9);
    CHECK_EQ(peek(file), 1);
}

TEST(dontneed_in_a_child_leaves_the_parent_alone) {
    char *start = map(3 * MIB);
    stamp(start, 3 * MIB, 1);
    IN_CHILD({
        OK(madvise(start, 3 * MIB, MADV_DONTNEED));
        FILLED(start, 3 * MIB, 0);
    });
    STAMPED(start, 3 * MIB, 1);
}

TEST(dontneed_reports_a_hole_and_does_the_rest) {
    char *start = map_alone(3 * PAGE);
    memset(start, 1, 3 * PAGE);
    OK(munmap(start + PAGE, PAGE));
    FAILS(madvise(start, 3 * PAGE, MADV_DONTNEED), ENOMEM);
    FILLED(start, PAGE, 0);
    FILLED(start + 2 * PAGE, PAGE, 0);
}

TEST(free_gives_old_pages_or_zeros_and_keeps_later_writes) {
    char *start = map(MIB);
    memset(start, 1, MIB);
    OK(madvise(start, MIB, MADV_FREE));
    for (long at = 0; at < MIB; at += PAGE)
        CHECK(peek(start + at) <= 1);
    stamp(start, MIB, 2);
    STAMPED(start, MIB, 2);
    FAILS(madvise(map_shared(PAGE), PAGE, MADV_FREE), EINVAL);
}

TEST(remove_punches_shared_memory) {
    char *start = map_shared(3 * PAGE);
    memset(start, 1, 3 * PAGE);
    IN_CHILD(OK(madvise(start + PAGE, PAGE, MADV_REMOVE)));
    FILLED(start, PAGE, 1);
    FILLED(start + PAGE, PAGE, 0);
    FILLED(start + 2 * PAGE, PAGE, 1);
    FAILS(madvise(map(PAGE), PAGE, MADV_REMOVE), EINVAL);
}

TEST(dontfork_and_wipeonfork) {
    char *start = map(3 * PAGE);
    memset(start, 1, 3 * PAGE);
    OK(madvise(start, PAGE, MADV_DONTFORK));
    OK(madvise(start + PAGE, PAGE, MADV_WIPEONFORK));
    IN_CHILD({
        UNMAPPED(start);
        FILLED(start + PAGE, PAGE, 0);
        FILLED(start + 2 * PAGE, PAGE, 1);
        poke(start + PAGE, 2);
        IN_CHILD(FILLED(start + PAGE, PAGE, 0));
    });
    OK(madvise(start, PAGE, MADV_DOFORK));
    OK(madvise(start + PAGE, PAGE, MADV_KEEPONFORK));
    IN_CHILD(FILLED(start, 3 * PAGE, 1));
    FAILS(madvise(map_shared(PAGE), PAGE, MADV_WIPEONFORK), EINVAL);
}

TEST(hints_change_no_contents) {
    int hints[] = {MADV_RANDOM,   MADV_SEQUENTIAL, MADV_NORMAL, MADV_WILLNEED,
                   MADV_DONTDUMP, MADV_DODUMP,     MADV_COLD,   MADV_PAGEOUT};
    char *start = map(MIB);
    stamp(start, MIB, 1);
    for (size_t i = 0; i < COUNT(hints); i++) {
        OK(madvise(start, MIB, hints[i]));
        STAMPED(start, MIB, 1);
    }
}

TEST(populate_makes_pages_resident) {
    char *start = map(MIB);
    OK(madvise(start, MIB, POPULATE_WRITE));
    CHECK_EQ(resident(start, MIB), MIB / PAGE);
    FILLED(start, MIB, 0);
    OK(mprotect(start, MIB, PROT_READ));
    OK(madvise(start, MIB, POPULATE_READ));
    FAILS(madvise(start, MIB, POPULATE_WRITE), EINVAL);
    CHECK_EQ(resident(map_file(MIB, RW, ANON | MAP_POPULATE, -1, 0), MIB), MIB / PAGE);
}

TEST(madvise_bad_arguments) {
    char *start = map_alone(PAGE);
    FAILS(madvise(start + 1, PAGE, MADV_NORMAL), EINVAL);
    FAILS(madvise(start, PAGE, 12345), EINVAL);
    FAILS(madvise(start, -PAGE, MADV_DONTNEED), EINVAL);
    FAILS(madvise(start, 2 * PAGE, MADV_NORMAL), ENOMEM);
    FAILS(madvise(KERNEL_HALF, PAGE, MADV_DONTNEED), ENOMEM);
    OK(madvise(start + PAGE, 0, MADV_DONTNEED));
}

// A kernel may map ahead, so a page that was never touched may be resident once another was.
TEST(mincore_follows_touch_and_discard) {
    char *start = map_alone(MIB);
    CHECK_EQ(resident(start, MIB), 0);
    poke(start + 7 * PAGE, 1);
    CHECK_EQ(resident(start + 7 * PAGE, PAGE), 1);
    stamp(start, MIB, 1);
    CHECK_EQ(resident(start, MIB), MIB / PAGE);
    OK(madvise(start + PAGE, 3 * PAGE, MADV_DONTNEED));
    CHECK_EQ(resident(start + PAGE, 3 * PAGE), 0);
    CHECK_EQ(resident(start, MIB), MIB / PAGE - 3);
}

TEST(mincore_sees_the_pages_of_a_file) {
    int fd = numbered_file(4 * PAGE);
    OK(ftruncate(fd, 8 * PAGE));
    char *start = map_file(8 * PAGE, RW, MAP_SHARED, fd, 0);
    CHECK_EQ(resident(start, 4 * PAGE), 4);
}

TEST(mincore_bad_arguments) {
    char *start = map_alone(PAGE);
    unsigned char pages[2] = {9, 9};
    FAILS(mincore(start + 1, PAGE, pages), EINVAL);
    FAILS(mincore(KERNEL_HALF, PAGE, pages), ENOMEM);
    FAILS(mincore(start, PAGE, (void *)(start + PAGE)), EFAULT);
    OK(mincore(start, 1, pages));
    CHECK_EQ(pages[1], 9);
    FAILS(mincore(start, 2 * PAGE, pages), ENOMEM);
}

TEST(msync_checks_its_arguments) {
    char *start = free_range(2 * PAGE);
    OK(mmap(start, PAGE, RW, MAP_SHARED | MAP_FIXED, numbered_file(PAGE), 0));
    *start = 9;
    OK(msync(start, PAGE, MS_SYNC));
    OK(msync(start, 1, MS_ASYNC | MS_INVALIDATE));
    CHECK_EQ(peek(start), 9);
    FAILS(msync(start + 1, PAGE, MS_SYNC), EINVAL);
    FAILS(msync(start, PAGE, MS_SYNC | MS_ASYNC), EINVAL);
    FAILS(msync(start, PAGE, 0x100), EINVAL);
    FAILS(msync(start, 2 * PAGE, MS_SYNC), ENOMEM);
}

TEST(mlock_makes_pages_resident) {
    char *start = map_alone(4 * PAGE);
    OK(mlock(start + 1, 3 * PAGE));
    CHECK_EQ(resident(start, 4 * PAGE), 4);
    OK(munlock(start, 4 * PAGE));
    FAILS(mlock(start, 5 * PAGE), ENOMEM);
}
