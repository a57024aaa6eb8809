// Pipes, with and without names.
#include "files.h"

static int ends[2];
static char bytes[256 * KIB];

TEST(bytes_arrive_in_order) {
    int waiting;
    OK(pipe(ends));
    CHECK(S_ISFIFO(FSTAT(ends[0]).st_mode));
    CHECK(ready(ends[0]) == 0 && ready(ends[1]) == POLLOUT);
    CHECK_EQ(read(ends[0], bytes, 0), 0);
    PUT(ends[1], "one ");
    PUT(ends[1], "two");
    OK(ioctl(ends[0], FIONREAD, &waiting));
    CHECK_EQ(waiting, 7);
    FAILS(syscall(SYS_read, ends[0], BAD_ADDRESS, 1), EFAULT);
    FAILS(syscall(SYS_write, ends[1], BAD_ADDRESS, 1), EFAULT);
    FAILS(lseek(ends[0], 0, SEEK_SET), ESPIPE);
    FAILS(pread(ends[0], bytes, 1, 0), ESPIPE);
    FAILS(write(ends[0], "x", 1), EBADF);
    OK(close(ends[1]));
    CHECK_EQ(ready(ends[0]), POLLIN | POLLHUP);
    GET(ends[0], "one two");
    GET(ends[0], "");
    FAILS(syscall(SYS_pipe2, BAD_ADDRESS, 0), EFAULT);
    FAILS(pipe2(ends, O_APPEND), EINVAL);
}

TEST(no_reader_means_sigpipe) {
    OK(pipe(ends));
    OK(close(ends[0]));
    CHECK_EQ(ready(ends[1]), POLLOUT | POLLERR);
    catch(SIGPIPE, 0);
    CHECK_EQ(write(ends[1], "", 0), 0);
    FAILS(write(ends[1], "x", 1), EPIPE);
    CHECK_EQ(signals_seen, 1);
}

TEST(a_reader_that_leaves_cuts_a_write_short) {
    OK(pipe(ends));
    catch(SIGPIPE, 0);
    pid_t child = CHILD(OK(read(ends[0], bytes, 1)));
    OK(close(ends[0]));
    CHECK_EQ(write(ends[1], bytes, sizeof bytes), 64 * KIB);
    CHECK_EQ(signals_seen, 1);
    EXITS(child, 0);
}

TEST(capacity) {
    OK(pipe2(ends, O_NONBLOCK));
    FAILS(read(ends[0], bytes, 1), EAGAIN);
    CHECK_EQ(fcntl(ends[0], F_GETPIPE_SZ), 64 * KIB);
    CHECK_EQ(write(ends[1], bytes, sizeof bytes), 64 * KIB);
    FAILS(write(ends[1], bytes, 1), EAGAIN);
    CHECK_EQ(read(ends[0], bytes, PAGE - 1), PAGE - 1);
    CHECK_EQ(ready(ends[1]), 0);
    FAILS(fcntl(ends[0], F_SETPIPE_SZ, PAGE), EBUSY);
    CHECK_EQ(fcntl(ends[0], F_SETPIPE_SZ, 100000), 128 * KIB);
    CHECK_EQ(write(ends[1], bytes, sizeof bytes), 64 * KIB);
    OK(read(ends[0], bytes, sizeof bytes));
    CHECK_EQ(fcntl(ends[0], F_SETPIPE_SZ, 0), PAGE);
    CHECK_EQ(write(ends[1], bytes, 4000), 4000);
    FAILS(write(ends[1], bytes, 97), EAGAIN);
    CHECK_EQ(write(ends[1], bytes, 96), 96);
    FAILS(fcntl(file_with("f", ""), F_GETPIPE_SZ), EBADF);
}

TEST(packets) {
    OK(pipe2(ends, O_DIRECT));
    PUT(ends[1], "one");
    PUT(ends[1], "two");
    PUT(ends[1], "three");
    GET(ends[0], "one");
    CHECK_EQ(read(ends[0], bytes, 1), 1);
    GET(ends[0], "three");
}

TEST(a_long_stream_is_intact) {
    enum { TOTAL = 4 * MIB };
    uint64_t seed = 7;
    OK(pipe(ends));
    pid_t child = CHILD(for (long sent = 0, len; sent < TOTAL; sent += len) {
        len = 1 + next_random(&seed) % 100000;
        len = len < TOTAL - sent ? len : TOTAL - sent;
        for (long i = 0; i < len; i++)
            bytes[i] = (sent + i) % 127;
        CHECK_EQ(write(ends[1], bytes, len), len);
    });
    OK(close(ends[1]));
    long got = 0;
    for (long len; (len = OK(read(ends[0], bytes, 1 + next_random(&seed) % 9000))); got += len)
        for (long i = 0; i < len; i++)
            CHECK_EQ(bytes[i], (got + i) % 127);
    CHECK_EQ(got, TOTAL);
    EXITS(child, 0);
}

TEST(short_writes_are_atomic) {
    enum { RECORD = 3000, EACH = 300 };
    OK(pipe(ends));
    for (int i = 0; i < 3; i++)
        CHILD(for (int turn = 0; turn < EACH; turn++)
                  CHECK_EQ(write(ends[1], memset(bytes, i, RECORD), RECORD), RECORD));
    OK(close(ends[1]));
    for (int record = 0; record < 3 * EACH; record++) {
        CHECK_EQ(read(ends[0], bytes, RECORD), RECORD);
        CHECK(!memcmp(bytes, bytes + 1, RECORD - 1));
    }
    GET(ends[0], "");
}

TEST(a_signal_interrupts) {
    OK(pipe(ends));
    keep_interrupting(0);
    FAILS(read(ends[0], bytes, 1), EINTR);
    CHECK_EQ(write(ends[1], bytes, sizeof bytes), 64 * KIB);
    FAILS(write(ends[1], bytes, 1), EINTR);
    OK(mkfifo("fifo", 0600));
    FAILS(open("fifo", O_RDONLY), EINTR);
    FAILS(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
}

TEST(a_read_restarts) {
    OK(pipe(ends));
    keep_interrupting(SA_RESTART);
    CHILD(sleep_ms(50), PUT(ends[1], "late"));
    GET(ends[0], "late");
}

TEST(opening_a_fifo_waits_for_the_other_end) {
    OK(mkfifo("fifo", 0600));
    for (int pause = 0; pause < 2; pause++) {
        pid_t child = CHILD(sleep_ms(pause * 20), write_file("fifo", "text"));
        sleep_ms(10);
        int fd = OK(open("fifo", O_RDONLY));
        GET(fd, "text");
        GET(fd, "");
        OK(close(fd));
        EXITS(child, 0);
    }
}

TEST(a_fifo_hangs_up_only_after_a_writer) {
    OK(mkfifo("fifo", 0600));
    int fd = OK(open("fifo", O_RDONLY | O_NONBLOCK));
    CHECK_EQ(ready(fd), 0);
    write_file("fifo", "unread");
    CHECK_EQ(ready(fd), POLLIN | POLLHUP);
    OK(close(fd));
    CHECK_EQ(ready(OK(open("fifo", O_RDWR))), POLLOUT);
}

TEST(a_pipe_can_be_opened_by_its_descriptor) {
    char want[32];
    OK(pipe(ends));
    snprintf(want, sizeof want, "pipe:[%lu]", (unsigned long)FSTAT(ends[0]).st_ino);
    CHECK_STR(link_text(fd_path(ends[1])), want);
    IN_CHILD({
        OK(dup2(ends[1], 1));
        write_file("/dev/stdout", "text");
    });
    OK(close(ends[1]));
    OK(dup2(ends[0], 0));
    CHECK_STR(read_file("/dev/stdin"), "text");
}
