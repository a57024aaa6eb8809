// The bytes of regular files: reading, writing, holes, seals, copying and mapping.
#include "files.h"

#include <sys/sendfile.h>

static char bytes[64 * KIB];

TEST(positions_and_offsets) {
    int fd = file_with("f", "abcdef");
    CHECK_EQ(pwrite(fd, "XY", 2, 1), 2);
    CHECK_EQ(lseek(fd, 0, SEEK_CUR), 0);
    CHECK_EQ(lseek(fd, -4, SEEK_END), 2);
    int left;
    OK(ioctl(fd, FIONREAD, &left));
    CHECK_EQ(left, 4);
    GET(fd, "Ydef");
    GET(fd, "");
    CHECK_EQ(lseek(fd, 2, SEEK_CUR), 8);
    CHECK_EQ(write(fd, "", 0), 0);
    CHECK_EQ(FSTAT(fd).st_size, 6);
    PUT(fd, "z");
    CHECK_EQ(pread(fd, bytes, sizeof bytes, 5), 4);
    CHECK_MEM(bytes, "f\0\0z", 4);
    FAILS(lseek(fd, -1, SEEK_SET), EINVAL);
    FAILS(lseek(fd, 0, 9), EINVAL);
    FAILS(pread(fd, bytes, 1, -1), EINVAL);
    FAILS(pwrite(fd, bytes, 2, INT64_MAX), EINVAL);
    FAILS(write(OK(open("f", O_RDONLY)), "x", 1), EBADF);
    FAILS(read(OK(open("f", O_WRONLY)), bytes, 1), EBADF);
    FAILS(syscall(SYS_pread64, fd, BAD_ADDRESS, 1, 0), EFAULT);
}

TEST(vectors) {
    char first[3] = "", second[8] = "";
    int fd = file_with("f", "");
    struct iovec out[] = {{"ab", 2}, {NULL, 0}, {"cde", 3}}, in[] = {{first, 2}, {second, 7}};
    CHECK_EQ(writev(fd, out, 3), 5);
    CHECK_EQ(preadv(fd, in, 2, 1), 4);
    CHECK_STR(first, "bc");
    CHECK_STR(second, "de");
    static struct iovec many[IOV_MAX + 1];
    for (int i = 0; i < IOV_MAX; i++)
        many[i] = (struct iovec){"x", 1};
    CHECK_EQ(writev(fd, many, IOV_MAX), IOV_MAX);
    FAILS(syscall(SYS_writev, fd, many, IOV_MAX + 1), EINVAL);
    FAILS(writev(fd, (struct iovec[]){{"x", 1}, {"x", -1}}, 2), EINVAL);
    CHECK_EQ(syscall(SYS_pwritev2, fd, out, 1, 0, 0, 0x10 /* RWF_APPEND */), 2);
    CHECK_EQ(FSTAT(fd).st_size, IOV_MAX + 7);
}

TEST(a_fault_cuts_a_transfer_short) {
    char *page =
        (char *)OK(mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0));
    OK(mprotect(page + PAGE, PAGE, PROT_NONE));
    int fd = memory_file();
    CHECK_EQ(write(fd, page, 2 * PAGE), PAGE);
    FAILS(write(fd, page + PAGE, 1), EFAULT);
    CHECK_EQ(FSTAT(fd).st_size, PAGE);
    OK(ftruncate(fd, 2 * PAGE));
    CHECK_EQ(pread(fd, page, 2 * PAGE, 0), PAGE);
}

TEST(a_buffer_may_start_anywhere_in_its_page) {
    static char bytes[3 * PAGE];
    char *pages =
        (char *)OK(mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0));
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = next_random(&seed);
    int fd = memory_file();
    CHECK_EQ(write(fd, bytes, sizeof bytes), sizeof bytes);
    for (int start = 0; start < 40; start++) {
        size_t len = 2 * PAGE + 3 * start;
        OK(madvise(pages, 4 * PAGE, MADV_DONTNEED));
        CHECK_EQ(pread(fd, pages + start, len, 0), len);
        CHECK_MEM(pages + start, bytes, len);
        CHECK(pages[start + len] == 0 && (start == 0 || pages[start - 1] == 0));
    }
}

TEST(concurrent_writes_do_not_overwrite_each_other) {
    int shared = file_with("shared", "");
    write_file("appended", "");
    pid_t children[2];
    for (int i = 0; i < 2; i++)
        children[i] = CHILD({
            int own = OK(open("appended", O_WRONLY | O_APPEND));
            for (int turn = 0; turn < 3000; turn++) {
                PUT(own, "0123456");
                PUT(shared, "0123456");
            }
        });
    for (int i = 0; i < 2; i++)
        EXITS(children[i], 0);
    CHECK_EQ(STAT("appended").st_size, 42000);
    CHECK_EQ(STAT("shared").st_size, 42000);
}

TEST(random_changes_match_a_model) {
    static char model[sizeof bytes];
    uint64_t seed = 1;
    long size = 0;
    int fd = memory_file();
    for (int turn = 0; turn < 500; turn++) {
        long at = next_random(&seed) % (48 * KIB), len = 1 + next_random(&seed) % (12 * KIB);
        switch (next_random(&seed) % 4) {
        case 0:
            OK(ftruncate(fd, size = at));
            memset(model + at, 0, sizeof model - at);
            break;
        case 1:
            OK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at, len));
            memset(model + at, 0, len);
            break;
        default:
            CHECK_EQ(pwrite(fd, memset(model + at, turn | 1, len), len, at), len);
            size = at + len > size ? at + len : size;
        }
        CHECK_EQ(pread(fd, bytes, sizeof bytes, 0), size);
        CHECK(!memcmp(bytes, model, size));
    }
}

TEST(holes) {
    int fd = memory_file();
    CHECK_EQ(pwrite(fd, "x", 1, 1000 * GIB), 1);
    CHECK_EQ(FSTAT(fd).st_blocks, 8);
    CHECK_EQ(lseek(fd, 5, SEEK_HOLE), 5);
    CHECK_EQ(lseek(fd, 5, SEEK_DATA), 1000 * GIB);
    CHECK_EQ(lseek(fd, 1000 * GIB, SEEK_HOLE), 1000 * GIB + 1);
    FAILS(lseek(fd, 1000 * GIB + 1, SEEK_HOLE), ENXIO);
    OK(ftruncate(fd, GIB));
    FAILS(lseek(fd, 0, SEEK_DATA), ENXIO);
    CHECK_EQ(pread(fd, bytes, PAGE, 0), PAGE);
    CHECK_EQ(FSTAT(fd).st_blocks, 0);
}

TEST(allocating) {
    int fd = memory_file();
    OK(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, 2 * PAGE));
    CHECK(FSTAT(fd).st_size == 0 && FSTAT(fd).st_blocks == 16);
    OK(fallocate(fd, 0, PAGE, 2 * PAGE));
    CHECK(FSTAT(fd).st_size == 3 * PAGE && FSTAT(fd).st_blocks == 24);
    FAILS(fallocate(fd, FALLOC_FL_PUNCH_HOLE, 0, 1), EOPNOTSUPP);
    FAILS(fallocate(fd, 0, 0, 0), EINVAL);
    FAILS(fallocate(fd, 0, INT64_MAX, 1), EFBIG);
    FAILS(ftruncate(fd, -1), EINVAL);
    FAILS(ftruncate(OK(open(fd_path(fd), O_RDONLY)), 0), EINVAL);
    FAILS(truncate(".", 0), EISDIR);
}

CELL_TEST(a_full_cell_has_no_space, "-m 32m") {
    int fd = file_with("f", "");
    FAILS(fallocate(fd, 0, 0, GIB), ENOSPC);
    OK(ftruncate(fd, 0));
    while (write(fd, bytes, sizeof bytes) > 0) {}
    CHECK_EQ(errno, ENOSPC);
    CHECK(FSTAT(fd).st_size > 16 * MIB && FSTAT(fd).st_size < 32 * MIB);
    OK(close(fd));
    OK(unlink("f"));
    OK(fallocate(file_with("g", ""), 0, 0, 16 * MIB));
}

TEST(the_limit_on_size) {
    int fd = file_with("f", "");
    catch(SIGXFSZ, 0);
    OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, 1000}));
    CHECK_EQ(write(fd, bytes, 2000), 1000);
    CHECK_EQ(signals_seen, 0);
    FAILS(write(fd, bytes, 1), EFBIG);
    FAILS(ftruncate(fd, 1001), EFBIG);
    CHECK_EQ(signals_seen, 2);
}

TEST(seals) {
    int fd = memory_file();
    CHECK_STR(link_text(fd_path(fd)), "/memfd:test (deleted)");
    PUT(fd, "text");
    OK(fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK));
    FAILS(write(fd, "x", 1), EPERM);
    FAILS(ftruncate(fd, 3), EPERM);
    CHECK_EQ(pwrite(fd, "n", 1, 0), 1);
    void *mapped = (void *)OK(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, fd, 0));
    FAILS(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE), EBUSY);
    OK(munmap(mapped, PAGE));
    OK(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SEAL));
    FAILS(pwrite(fd, "t", 1, 0), EPERM);
    FAILS(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, fd, 0), EPERM);
    FAILS(fcntl(fd, F_ADD_SEALS, 0), EPERM);
    CHECK_EQ(fcntl(fd, F_GET_SEALS), 15);
    CHECK_EQ(fcntl(OK(memfd_create("", 0)), F_GET_SEALS) & 15, F_SEAL_SEAL);
}

TEST(mapping_needs_the_access_mode) {
    write_file("f", "text");
    int ends[2], reading = OK(open("f", O_RDONLY)), writing = OK(open("f", O_WRONLY));
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, writing, 0), EACCES);
    FAILS(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, reading, 0), EACCES);
    char *private = (char *)OK(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, reading, 0));
    OK(mprotect(private, PAGE, PROT_READ | PROT_WRITE));
    char *shared = (char *)OK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, reading, 0));
    FAILS(mprotect(shared, PAGE, PROT_WRITE), EACCES);
    PUT(writing, "n");
    CHECK_STR(shared, "next");
    OK(pipe(ends));
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, ends[0], 0), ENODEV);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, OK(open(".", O_RDONLY)), 0), ENODEV);
}

TEST(sending_a_file) {
    int ends[2], from = file_with("from", "abcdef"), to = file_with("to", "");
    off_t offset = 4;
    CHECK_EQ(sendfile(to, from, &offset, 100), 2);
    CHECK_EQ(offset, 6);
    CHECK_EQ(sendfile(to, from, NULL, 3), 3);
    CHECK_STR(read_file("to"), "efabc");
    OK(pipe(ends));
    CHECK_EQ(sendfile(ends[1], from, NULL, 100), 3);
    GET(ends[0], "def");
    CHECK_EQ(sendfile(ends[1], from, NULL, 100), 0);
    FAILS(sendfile(to, ends[0], NULL, 1), EINVAL);
    FAILS(sendfile(OK(open("to", O_WRONLY | O_APPEND)), from, NULL, 1), EINVAL);

    OK(fallocate(from, 0, 0, MIB));
    offset = 0;
    CHECK_EQ(sendfile(ends[1], from, &offset, MIB), 64 * KIB);
}

TEST(copying_a_range) {
    int from = file_with("from", "abcdef"), to = file_with("to", "");
    off_t source = 1, target = 2;
    CHECK_EQ(copy_file_range(from, NULL, to, NULL, 4, 0), 4);
    CHECK_EQ(copy_file_range(from, &source, to, &target, 100, 0), 5);
    CHECK(source == 6 && target == 7 && lseek(to, 0, SEEK_CUR) == 4);
    CHECK_STR(read_file("to"), "abbcdef");
    GET(from, "ef");
    FAILS(copy_file_range(to, &(off_t){0}, to, &(off_t){2}, 3, 0), EINVAL);
    FAILS(copy_file_range(from, NULL, to, NULL, 1, 1), EINVAL);
    CHECK_EQ(pwrite(from, "end", 3, MIB), 3);
    CHECK_EQ(copy_file_range(from, &(off_t){0}, to, &(off_t){0}, GIB, 0), MIB + 3);
    CHECK_STR(read_file("to") + MIB, "end");
}

TEST(devices) {
    int null = OK(open("/dev/null", O_RDWR | O_TRUNC)), zero = OK(open("/dev/zero", O_RDWR));
    PUT(null, "gone");
    GET(null, "");
    CHECK_EQ(lseek(null, 5, SEEK_SET), 0);
    CHECK_EQ(FSTAT(null).st_rdev, 0x103);
    FAILS(fsync(null), EINVAL);
    CHECK_EQ(read(zero, memset(bytes, 1, 3), 2), 2);
    CHECK_MEM(bytes, "\0\0\1", 3);
    FAILS(write(OK(open("/dev/full", O_WRONLY)), "x", 1), ENOSPC);
    CHECK_EQ(read(OK(open("/dev/urandom", O_RDONLY)), bytes, 3000), 3000);
    CHECK_EQ(read(OK(open("/dev/random", O_RDONLY)), bytes + PAGE, 16), 16);
    CHECK(memcmp(bytes, bytes + PAGE, 16) && memcmp(bytes + 2984, bytes + 2 * PAGE, 16));
    char *shared = (char *)OK(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, zero, 0));
    IN_CHILD(*shared = 7);
    CHECK_EQ(*shared, 7);
    IN_CHILD({
        OK(setsid());
        FAILS(open("/dev/tty", O_RDWR), ENXIO);
    });
}

CELL_TEST(a_call_that_has_not_come_cannot_return, "") {
    FAILS(fsync(OK(open("/dev/call", O_RDWR))), EINVAL);
}
