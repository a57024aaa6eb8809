// Mappings of files: coherence with read and write, private copies, and the end of the file.
#include "memory.h"

static char byte_at(int fd, long offset) {
    char byte;
    CHECK_EQ(pread(fd, &byte, 1, offset), 1);
    return byte;
}

TEST(shared_is_coherent_with_read_and_write) {
    int fd = numbered_file(4 * PAGE);
    char *all = map_file(4 * PAGE, RW, MAP_SHARED, fd, 0);
    char *third = map_file(PAGE, PROT_READ, MAP_SHARED, fd, 2 * PAGE);
    FILLED(third, PAGE, 3);
    poke(all + 2 * PAGE, 50);
    CHECK_EQ(peek(third), 50);
    CHECK_EQ(byte_at(fd, 2 * PAGE), 50);
    CHECK_EQ(pwrite(fd, "x", 1, 2 * PAGE + 1), 1);
    CHECK_EQ(peek(third + 1), 'x');
    READ_ONLY(third);
}

TEST(private_follows_the_file_until_a_page_is_written) {
    int fd = numbered_file(2 * PAGE);
    char *start = map_file(2 * PAGE, RW, MAP_PRIVATE, fd, 0);
    FILLED(start + PAGE, PAGE, 2);
    poke(start, 50);
    CHECK_EQ(byte_at(fd, 0), 1);
    CHECK_EQ(pwrite(fd, "x", 1, 1), 1);
    CHECK_EQ(pwrite(fd, "y", 1, PAGE), 1);
    FILLED(start + 1, PAGE - 1, 1);
    CHECK_EQ(peek(start + PAGE), 'y');
}

TEST(a_hole_that_was_read_shows_a_later_write) {
    int fd = numbered_file(0);
    OK(ftruncate(fd, 4 * MIB));
    char *shared = map_file(4 * MIB, PROT_READ, MAP_SHARED, fd, 0);
    char *private = map_file(4 * MIB, PROT_READ, MAP_PRIVATE, fd, 0);
    CHECK_EQ(peek(shared + MIB) + peek(private + MIB) + peek(shared + 3 * MIB), 0);
    CHECK_EQ(pwrite(fd, "x", 1, MIB), 1);
    IN_CHILD(poke(map_file(PAGE, RW, MAP_SHARED, fd, 3 * MIB), 'y'));
    CHECK_EQ(peek(shared + MIB), 'x');
    CHECK_EQ(peek(private + MIB), 'x');
    CHECK_EQ(peek(shared + 3 * MIB), 'y');
}

TEST(outlives_its_descriptor_and_its_name) {
    int fd = numbered_file(5 * MIB);
    char *start = map_file(5 * MIB, RW, MAP_SHARED, fd, 0);
    OK(close(fd));
    memset(map(5 * MIB), 0xee, 5 * MIB);
    for (long page = 0; page < 5 * MIB / PAGE; page++)
        CHECK_EQ(peek(start + page * PAGE + page), (page + 1) & 255);
}

TEST(the_last_page_ends_in_zeros_and_the_next_is_sigbus) {
    int fd = numbered_file(PAGE + 10), kinds[] = {MAP_SHARED, MAP_PRIVATE};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        char *start = map_file(3 * PAGE, RW, kinds[i], fd, 0);
        FILLED(start + PAGE, 10, 2);
        FILLED(start + PAGE + 10, PAGE - 10, 0);
        PAST_END(start + 2 * PAGE, PROT_READ);
        PAST_END(start + 2 * PAGE + 5, PROT_WRITE);
        DIES(SIGBUS, peek(start + 2 * PAGE));
    }
    CHECK_EQ(lseek(fd, 0, SEEK_END), PAGE + 10);
}

TEST(growing_the_file_ends_the_sigbus) {
    int fd = numbered_file(0);
    char *start = map_file(2 * PAGE, RW, MAP_SHARED, fd, 0);
    PAST_END(start, PROT_READ);
    CHECK_EQ(write(fd, "x", 1), 1);
    CHECK_EQ(peek(start), 'x');
    OK(ftruncate(fd, 2 * PAGE));
    WRITABLE(start + PAGE);
}

TEST(truncation_takes_pages_from_every_mapping) {
    int fd = numbered_file(4 * PAGE);
    char *shared = map_file(4 * PAGE, RW, MAP_SHARED, fd, 0);
    char *private = map_file(4 * PAGE, RW, MAP_PRIVATE, fd, 0);
    memset(shared, 7, 4 * PAGE);
    memset(private + 2 * PAGE, 8, 2 * PAGE);
    IN_CHILD(OK(ftruncate(fd, PAGE + 10)));
    FILLED(shared, PAGE + 10, 7);
    FILLED(shared + PAGE + 10, PAGE - 10, 0);
    PAST_END(shared + 2 * PAGE, PROT_READ);
    PAST_END(private + 2 * PAGE, PROT_READ);
    OK(ftruncate(fd, 4 * PAGE));
    FILLED(shared + 2 * PAGE, 2 * PAGE, 0);
    FILLED(private + 2 * PAGE, 2 * PAGE, 0);
}

TEST(truncation_reaches_a_process_that_is_running) {
    int fd = numbered_file(PAGE);
    char *start = map_file(PAGE, RW, MAP_SHARED, fd, 0);
    struct baton started = new_baton();
    pid_t child = CHILD({
        poke(start, 1);
        pass(started);
        for (;;)
            poke(start, 1);
    });
    take(started);
    OK(ftruncate(fd, 0));
    KILLED(child, SIGBUS);
}

TEST(a_punched_hole_reads_as_zeros) {
    int fd = numbered_file(3 * PAGE);
    char *shared = map_file(3 * PAGE, RW, MAP_SHARED, fd, 0);
    char *private = map_file(3 * PAGE, RW, MAP_PRIVATE, fd, 0);
    FILLED(shared + PAGE, PAGE, 2);
    poke(private + PAGE, 2);
    OK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, PAGE - 10, PAGE + 20));
    FILLED(shared, PAGE - 10, 1);
    FILLED(shared + PAGE - 10, PAGE + 20, 0);
    FILLED(shared + 2 * PAGE + 10, PAGE - 10, 3);
    FILLED(private + PAGE, PAGE, 2);
}

TEST(a_file_can_be_read_and_written_through_its_own_mapping) {
    int fd = numbered_file(4 * PAGE);
    CHECK_EQ(pread(fd, map_file(PAGE, RW, MAP_SHARED, fd, PAGE), PAGE, 0), PAGE);
    CHECK_EQ(byte_at(fd, PAGE), 1);
    CHECK_EQ(pwrite(fd, map_file(PAGE, RW, MAP_SHARED, fd, 2 * PAGE), PAGE, 4 * PAGE), PAGE);
    CHECK_EQ(byte_at(fd, 4 * PAGE), 3);
    char *private = map_file(PAGE, RW, MAP_PRIVATE, fd, 0);
    CHECK_EQ(pread(fd, private, 10, 3 * PAGE), 10);
    FILLED(private, 10, 4);
    CHECK_EQ(byte_at(fd, 0), 1);
}

TEST(the_descriptor_limits_the_mapping) {
    write_file("file", "text");
    int reader = OK(open("file", O_RDONLY)), writer = OK(open("file", O_WRONLY));
    FAILS(mmap(0, PAGE, PROT_READ, MAP_PRIVATE, writer, 0), EACCES);
    FAILS(mmap(0, PAGE, RW, MAP_SHARED, reader, 0), EACCES);
    FAILS(mprotect(map_file(PAGE, PROT_READ, MAP_SHARED, reader, 0), PAGE, RW), EACCES);
    WRITABLE(map_file(PAGE, RW, MAP_PRIVATE, reader, 0));
    FAILS(mmap(0, PAGE, PROT_READ, MAP_PRIVATE, OK(open("file", O_PATH)), 0), EBADF);
    FAILS(mmap(0, PAGE, PROT_READ, MAP_PRIVATE, OK(open(".", O_RDONLY)), 0), ENODEV);
    FAILS(mmap(0, PAGE, PROT_READ, MAP_PRIVATE, new_baton().fds[0], 0), ENODEV);
    FAILS(raw_mmap(0, 2 * PAGE, PROT_READ, MAP_PRIVATE, reader, LONG_MAX & -PAGE), EOVERFLOW);
    FAILS(raw_mmap(0, PAGE, PROT_READ, MAP_SHARED_VALIDATE | 0x200, reader, 0), EOPNOTSUPP);
}

TEST(the_program_itself_maps_privately) {
    int fd = OK(open(self_path, O_RDONLY));
    long len = OK(lseek(fd, 0, SEEK_END)), rounded = (len + PAGE - 1) & -PAGE;
    char *start = map_file(rounded + PAGE, RW, MAP_PRIVATE, fd, 0), *copy = map(rounded);
    CHECK_EQ(pread(fd, copy, len, 0), len);
    CHECK_MEM(start, copy, rounded);
    PAST_END(start + rounded, PROT_READ);
    poke(start + 1, 'X');
    CHECK_MEM(start, "\177XLF", 4);
    CHECK_EQ(byte_at(fd, 1), 'E');
    OK(madvise(start, PAGE, MADV_DONTNEED));
    CHECK_EQ(peek(start + 1), 'E');
}

TEST(a_far_offset_in_a_sparse_file) {
    int fd = numbered_file(0);
    OK(ftruncate(fd, 4096 * GIB));
    poke(map_file(PAGE, RW, MAP_SHARED, fd, 4096 * GIB - PAGE) + PAGE - 1, 5);
    CHECK_EQ(byte_at(fd, 4096 * GIB - 1), 5);
}
