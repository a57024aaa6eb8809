// Moving bytes between files, pipes and sockets.
#include "../socket/sockets.h"

#include <sys/sendfile.h>

#define PIPE(reader, writer)                                                                       \
    int reader##_ends[2];                                                                          \
    OK(pipe(reader##_ends));                                                                       \
    __attribute__((unused)) int reader = reader##_ends[0], writer = reader##_ends[1]

static unsigned char pattern[MIB + 123], got[sizeof pattern];

static int patterned_file(void) {
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = next_random(&seed);
    int fd = file_with("pattern", "");
    CHECK_EQ(pwrite(fd, pattern, sizeof pattern, 0), sizeof pattern);
    return fd;
}

TEST(a_file_passes_through_a_pipe) {
    PIPE(reader, writer);
    int from = file_with("from", "abcdef"), to = file_with("to", "");
    off_t offset = 4;
    CHECK_EQ(splice(from, NULL, writer, NULL, 2, 0), 2);
    CHECK_EQ(splice(from, &offset, writer, NULL, 100, SPLICE_F_MOVE), 2);
    CHECK_EQ(splice(from, &offset, writer, NULL, 100, 0), 0);
    CHECK(offset == 6 && lseek(from, 0, SEEK_CUR) == 2);
    CHECK_EQ(splice(reader, NULL, to, NULL, 3, 0), 3);
    offset = 1;
    CHECK_EQ(splice(reader, NULL, to, &offset, 100, 0), 1);
    CHECK(offset == 2 && lseek(to, 0, SEEK_CUR) == 3);
    CHECK_STR(read_file("to"), "afe");
    FAILS(splice(reader, NULL, to, NULL, 1, SPLICE_F_NONBLOCK), EAGAIN);
    OK(close(writer));
    CHECK_EQ(splice(reader, NULL, to, NULL, 1, 0), 0);
}

TEST(bad_splices_are_refused) {
    PIPE(reader, writer);
    int file = file_with("file", "abc");
    PUT(writer, "x");
    FAILS(splice(file, NULL, file, NULL, 1, 0), EINVAL);
    FAILS(splice(reader, NULL, writer, NULL, 1, 0), EINVAL);
    FAILS(splice(reader, &(off_t){0}, file, NULL, 1, 0), ESPIPE);
    FAILS(splice(writer, NULL, file, NULL, 1, 0), EBADF);
    FAILS(splice(file, &(off_t){-1}, writer, NULL, 1, 0), EINVAL);
    FAILS(splice(file, NULL, writer, NULL, 1, 16), EINVAL);
    FAILS(splice(reader, NULL, OK(open("file", O_WRONLY | O_APPEND)), NULL, 1, 0), EINVAL);
    FAILS(tee(reader, file, 1, 0), EINVAL);
    FAILS(vmsplice(file, (&(struct iovec){"x", 1}), 1, 0), EBADF);
    FAILS(sendfile(file, reader, NULL, 1), EINVAL);
    GET(reader, "x");
    OK(close(reader));
    catch(SIGPIPE, 0);
    FAILS(splice(file, NULL, writer, NULL, 1, 0), EPIPE);
    CHECK_EQ(signals_seen, 1);
}

TEST(an_epoll_or_an_eventfd_cannot_be_spliced) {
    int ends[2];
    OK(pipe(ends));
    OK(write(ends[1], "12345678", 8));
    int others[] = {OK(syscall(SYS_epoll_create1, 0)), OK(syscall(SYS_eventfd2, 0, 0))};
    for (size_t i = 0; i < COUNT(others); i++) {
        FAILS(splice(others[i], NULL, ends[1], NULL, 8, 0), EINVAL);
        FAILS(splice(ends[0], NULL, others[i], NULL, 8, 0), EINVAL);
    }
}

TEST(tee_leaves_the_bytes_and_splice_takes_them) {
    PIPE(first, into_first);
    PIPE(second, into_second);
    FAILS(tee(first, into_second, 9, SPLICE_F_NONBLOCK), EAGAIN);
    CHECK_EQ(vmsplice(into_first, (struct iovec[]){{"ab", 2}, {"cd", 2}}, 2, 0), 4);
    CHECK_EQ(tee(first, into_second, 3, 0), 3);
    CHECK_EQ(splice(first, NULL, into_second, NULL, 1, 0), 1);
    GET(second, "abca");
    CHECK_EQ(vmsplice(first, &(struct iovec){got, 9}, 1, 0), 3);
    CHECK_STR((char *)got, "bcd");
}

TEST(a_full_pipe_takes_nothing) {
    PIPE(first, into_first);
    PIPE(second, into_second);
    int file = patterned_file();
    long taken = OK(sendfile(into_second, file, NULL, MIB));
    CHECK_EQ(taken, fcntl(second, F_GETPIPE_SZ));
    FAILS(splice(file, NULL, into_second, NULL, 1, SPLICE_F_NONBLOCK), EAGAIN);
    CHECK_EQ(lseek(file, 0, SEEK_CUR), taken);
    PUT(into_first, "late");
    FAILS(splice(first, NULL, into_second, NULL, 9, SPLICE_F_NONBLOCK), EAGAIN);
    pid_t child = CHILD(CHECK_EQ(splice(first, NULL, into_second, NULL, 9, 0), 4));
    CHECK_EQ(read(second, got, taken), taken);
    CHECK_MEM(got, pattern, taken);
    GET(second, "late");
    EXITS(child, 0);
}

TEST(what_a_socket_declines_is_not_lost) {
    PIPE(reader, writer);
    PAIR(a, b, SOCK_STREAM | SOCK_NONBLOCK);
    set_option(a, SO_SNDBUF, 8 * KIB);
    int file = patterned_file();
    for (size_t at = 0; at < sizeof pattern; at += OK(read(b, got + at, sizeof got - at))) {
        splice(file, NULL, writer, NULL, MIB, SPLICE_F_NONBLOCK);
        splice(reader, NULL, a, NULL, MIB, SPLICE_F_NONBLOCK);
    }
    CHECK_MEM(got, pattern, sizeof pattern);

    off_t offset = 0;
    memset(got, 0, sizeof got);
    for (size_t at = 0; at < sizeof pattern; at += OK(read(b, got + at, sizeof got - at)))
        sendfile(a, file, &offset, MIB);
    CHECK_MEM(got, pattern, sizeof pattern);
    CHECK_EQ(offset, sizeof pattern);
}

TEST(a_socket_is_spliced_into_a_file) {
    PIPE(reader, writer);
    PAIR(a, b, SOCK_STREAM);
    int from = patterned_file(), to = file_with("to", "");
    FAILS(splice(b, NULL, writer, NULL, MIB, SPLICE_F_NONBLOCK), EAGAIN);
    FAILS(sendfile(to, b, NULL, 1), EINVAL);
    pid_t child = CHILD(CHECK_EQ(sendfile(a, from, NULL, GIB), sizeof pattern));
    OK(close(a));
    for (long len; (len = OK(splice(b, NULL, writer, NULL, MIB, 0)));)
        CHECK_EQ(splice(reader, NULL, to, NULL, len, 0), len);
    EXITS(child, 0);
    CHECK_MEM(read_file("to"), pattern, sizeof pattern);
}

CELL_TEST(a_range_is_copied_from_a_host_file, "") {
    int from = OK(open(self_path, O_RDONLY)), to = file_with("to", "head");
    off_t source = 5, target = 3, len = FSTAT(from).st_size - 5;
    CHECK_EQ(copy_file_range(from, &source, to, &target, GIB, 0), len);
    CHECK(source == len + 5 && target == len + 3 && FSTAT(to).st_size == target);
    CHECK_MEM(read_file("to"), "hea", 3);
    CHECK_MEM(read_file("to") + 3, read_file(self_path) + 5, len);
    FAILS(copy_file_range(OK(open("/proc/self/stat", O_RDONLY)), NULL, to, NULL, 9, 0), EXDEV);
}
