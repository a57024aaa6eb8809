// A syscall that is given a bad pointer fails with EFAULT, or stops short, and raises no signal.
#include "memory.h"
#include "pointer_calls.h"

TEST(null) { refuses_reads(NULL + 8), refuses_writes(NULL + 8); }

TEST(unmapped) {
    char *hole = free_range(PAGE);
    refuses_reads(hole), refuses_writes(hole);
}

TEST(inaccessible) {
    char *page = map(PAGE);
    poke(page, 1);
    OK(mprotect(page, PAGE, PROT_NONE));
    refuses_reads(page), refuses_writes(page);
}

TEST(read_only) {
    char *page = map_file(PAGE, PROT_READ, ANON, -1, 0);
    refuses_writes(page);
    FILLED(page, PAGE, 0);
    refuses_writes(page);
    refuses_writes((char *)((uintptr_t)test_null & -PAGE));
}

TEST(past_the_end_of_a_file) {
    char *page = map_file(PAGE, RW, MAP_SHARED, numbered_file(0), 0);
    refuses_reads(page), refuses_writes(page);
}

TEST(outside_the_user_range) {
    char *addresses[] = {KERNEL_HALF, (char *)(1L << 62), (char *)-PAGE, (char *)-8};
    for (size_t i = 0; i < COUNT(addresses); i++)
        refuses_reads(addresses[i]), refuses_writes(addresses[i]);
}

TEST(a_length_that_wraps_around) {
    int fd = numbered_file(PAGE);
    FAILS(syscall(SYS_write, fd, map(PAGE), -PAGE), EFAULT);
    FAILS(syscall(SYS_pread64, fd, map(PAGE), 1L << 62, 0L), EFAULT);
}

TEST(a_transfer_stops_at_the_bad_page) {
    char *start = map_alone(2 * PAGE);
    int fd = numbered_file(4 * PAGE);
    CHECK_EQ(syscall(SYS_pread64, fd, start, 4 * PAGE, 0L), 2 * PAGE);
    FILLED(start + PAGE, PAGE, 2);
    CHECK_EQ(syscall(SYS_write, fd, start, 4 * PAGE), 2 * PAGE);
    CHECK_EQ(lseek(fd, 0, SEEK_END), 6 * PAGE);
    struct iovec parts[] = {{start, PAGE}, {start + 2 * PAGE, PAGE}};
    CHECK_EQ(preadv(fd, parts, 2, 0), PAGE);
}

TEST(a_string_may_end_at_the_edge_and_not_beyond) {
    char *end = map_alone(PAGE) + PAGE;
    strcpy(end - 2, ".");
    OK(access(end - 2, F_OK));
    end[-1] = '.';
    FAILS(access(end - 2, F_OK), EFAULT);
}

TEST(a_struct_may_end_at_the_edge_and_not_beyond) {
    char *end = map_alone(PAGE) + PAGE;
    OK(syscall(SYS_stat, ".", end - sizeof(struct stat)));
    FAILS(syscall(SYS_stat, ".", end - sizeof(struct stat) + 1), EFAULT);
}

TEST(a_failed_read_leaves_the_data_in_the_pipe) {
    struct baton baton = new_baton();
    pass(baton);
    FAILS(syscall(SYS_read, baton.fds[0], free_range(PAGE), 1L), EFAULT);
    take(baton);
}
