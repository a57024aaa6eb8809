// Open TCP connections. These cases also run over the link, where nothing happens at once.
// libc: glibc

#include "inet.h"

#include <sys/sendfile.h>

#define ENDED (POLLIN | POLLOUT | POLLRDHUP | POLLHUP)

static unsigned char byte_at(size_t offset) { return offset % 251 ^ offset >> 16; }

static void send_pattern(int fd, size_t total, uint64_t seed) {
    unsigned char *bytes = malloc(MIB);
    for (size_t done = 0; done < total;) {
        size_t len = 1 + next_random(&seed) % (1 << next_random(&seed) % 21);
        len = len < total - done ? len : total - done;
        for (size_t i = 0; i < len; i++)
            bytes[i] = byte_at(done + i);
        CHECK_EQ(write(fd, bytes, len), len);
        done += len;
    }
}

static void expect_pattern(int fd, size_t total, uint64_t seed) {
    unsigned char *bytes = malloc(MIB);
    size_t done = 0;
    for (long got; (got = OK(read(fd, bytes, 1 + next_random(&seed) % (1 << next_random(&seed) % 21)))); done += got)
        for (long i = 0; i < got; i++)
            CHECK_EQ(bytes[i], byte_at(done + i));
    CHECK_EQ(done, total);
}

// What an epoll with one socket reports within this many milliseconds.
static int reported(int epoll, int timeout) {
    struct epoll_event event = {};
    OK(epoll_wait(epoll, &event, 1, timeout));
    return event.events;
}

static int watching(int fd, int events) {
    int epoll = OK(epoll_create1(0));
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){events}));
    return epoll;
}

TEST(bytes_arrive_whole_in_both_directions_at_once) {
    CONNECTION(a, b);
    pid_t children[] = {
        CHILD(send_pattern(a, 12 * MIB, 1), OK(shutdown(a, SHUT_WR))),
        CHILD(send_pattern(b, 9 * MIB, 2), OK(shutdown(b, SHUT_WR))),
        CHILD(expect_pattern(a, 9 * MIB, 3)),
    };
    expect_pattern(b, 12 * MIB, 4);
    for (size_t i = 0; i < COUNT(children); i++)
        EXITS(children[i], 0);
}

TEST(what_was_written_outlasts_a_close) {
    CONNECTION(a, b);
    long sent = fill(a, 64 * KIB), received = 0;
    OK(close(a));
    static char bytes[64 * KIB];
    for (long got; (got = OK(read(b, bytes, sizeof bytes)));)
        received += got;
    CHECK_EQ(received, sent);
}

TEST(a_half_closed_connection_still_carries_replies) {
    CONNECTION(a, b);
    CHECK_EQ(events(a), POLLOUT);
    PUT(a, "question");
    OK(shutdown(a, SHUT_WR));
    FAILS(send(a, "x", 1, MSG_NOSIGNAL), EPIPE);
    await(b, POLLRDHUP);
    CHECK_EQ(events(b), POLLIN | POLLOUT | POLLRDHUP);
    GET(b, "question");
    GET(b, "");
    PUT(b, "answer");
    OK(shutdown(b, SHUT_WR));
    await(a, ENDED);
    CHECK_EQ(events(a), ENDED);
    CHECK_EQ(events(b), ENDED);
    GET(a, "answer");
    GET(a, "");
    CHECK_EQ(option(a, SO_ERROR), 0);
    FAILS(shutdown(a, SHUT_RDWR), ENOTCONN);
    FAILS(getpeername(a, &(struct sockaddr){}, &(socklen_t){16}), ENOTCONN);
}

TEST(shutting_down_reading_ends_reads_but_not_arrivals) {
    CONNECTION(a, b);
    OK(shutdown(a, SHUT_RD));
    GET(a, "");
    CHECK_EQ(events(a), POLLIN | POLLOUT | POLLRDHUP);
    PUT(b, "late");
    while (queued(a, FIONREAD) < 4)
        sleep_ms(1);
    GET(a, "late");
}

TEST(closing_with_unread_bytes_resets) {
    CONNECTION(a, b);
    PUT(a, "unread");
    await(b, POLLIN);
    OK(close(b));
    await(a, POLLERR);
    CHECK_EQ(events(a), ENDED | POLLERR);
    FAILS(read(a, &(char){0}, 1), ECONNRESET);
    GET(a, "");
    CHECK_EQ(events(a), ENDED);
    FAILS(send(a, "x", 1, MSG_NOSIGNAL), EPIPE);
}

TEST(a_linger_of_zero_resets_after_what_has_arrived) {
    CONNECTION(a, b);
    PUT(b, "last words");
    await(a, POLLIN);
    abort_connection(b);
    await(a, POLLERR);
    GET(a, "last words");
    FAILS(write(a, "x", 1), ECONNRESET);
    DIES(SIGPIPE, CHECK(write(a, "x", 1)));
}

TEST(a_lingering_close_delivers) {
    CONNECTION(a, b);
    OK(setsockopt(a, SOL_SOCKET, SO_LINGER, &(struct linger){1, 50}, sizeof(struct linger)));
    pid_t reader = CHILD(OK(close(a)), expect_pattern(b, 3 * MIB, 1));
    send_pattern(a, 3 * MIB, 2);
    OK(close(a));
    EXITS(reader, 0);
}

TEST(writing_to_a_closed_peer_breaks_the_pipe) {
    CONNECTION(a, b);
    OK(close(b));
    GET(a, "");
    CHECK_EQ(events(a), POLLIN | POLLOUT | POLLRDHUP);
    PUT(a, "anyone?");
    await(a, POLLERR);
    GET(a, "");
    CHECK_EQ(option(a, SO_ERROR), EPIPE);
    FAILS(send(a, "x", 1, MSG_NOSIGNAL), EPIPE);
}

TEST(a_reset_wakes_a_blocked_writer) {
    CONNECTION(a, b);
    pid_t writer = CHILD({
        static char bytes[MIB];
        OK(close(b));
        while (send(a, bytes, sizeof bytes, MSG_NOSIGNAL) > 0) {}
        CHECK_EQ(errno, ECONNRESET);
    });
    await(b, POLLIN);
    while (events(a) & POLLOUT)
        sleep_ms(1);
    OK(close(b));
    EXITS(writer, 0);
}

TEST(flags_of_reads) {
    CONNECTION(a, b);
    char text[16] = {};
    FAILS(recv(b, text, 1, MSG_DONTWAIT), EAGAIN);
    FAILS(recv(b, text, 1, MSG_OOB), EINVAL);
    pid_t writer = CHILD(PUT(a, "abc"), sleep_ms(20), PUT(a, "defghi"));
    CHECK_EQ(recv(b, text, 6, MSG_PEEK | MSG_WAITALL), 6);
    CHECK_STR(text, "abcdef");
    CHECK_EQ(recv(b, NULL, 2, MSG_TRUNC), 2);
    CHECK_EQ(recv(b, text, 7, MSG_WAITALL), 7);
    CHECK_STR(text, "cdefghi");
    EXITS(writer, 0);

    PUT(a, "j");
    await(b, POLLIN);
    FAILS(syscall(SYS_read, b, BAD_ADDRESS, 1), EFAULT);
    socklen_t len = sizeof(union address);
    CHECK_EQ(recvfrom(b, text, 5, 0, &(union address){}.any, &len), 1);
    CHECK_EQ(len, 0);
    FAILS(syscall(SYS_write, a, BAD_ADDRESS, 1), EFAULT);
}

TEST(the_low_water_mark_and_the_timeout_hold_a_read) {
    CONNECTION(a, b);
    set_option(b, SO_RCVLOWAT, 4);
    PUT(a, "ab");
    while (queued(b, FIONREAD) < 2)
        sleep_ms(1);
    CHECK_EQ(events(b), POLLOUT);
    OK(setsockopt(b, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 20000}, sizeof(struct timeval)));
    GET(b, "ab");
    FAILS(read(b, &(char){0}, 1), EAGAIN);
    PUT(a, "cdef");
    await(b, POLLIN);
}

TEST(each_arrival_is_one_edge) {
    CONNECTION(a, b);
    int epoll = watching(b, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET);
    CHECK_EQ(reported(epoll, 0), EPOLLOUT);
    for (int i = 0; i < 2; i++) {
        CHECK_EQ(reported(epoll, 0), 0);
        PUT(a, "x");
        CHECK_EQ(reported(epoll, -1), EPOLLIN | EPOLLOUT);
    }
    GET(b, "xx");
    // Neither writing nor the peer's reading is news to a socket that never lacked room.
    PUT(b, "y");
    GET(a, "y");
    CHECK_EQ(reported(epoll, 60), 0);
    OK(close(a));
    CHECK_EQ(reported(epoll, -1), EPOLLIN | EPOLLOUT | EPOLLRDHUP);
    CHECK_EQ(reported(epoll, 0), 0);
}

TEST(room_is_an_edge_after_a_write_has_found_none) {
    CONNECTION(a, b);
    int epoll = watching(a, EPOLLOUT | EPOLLET);
    pid_t reader = CHILD({
        static char bytes[64 * KIB];
        OK(close(a));
        while (OK(read(b, bytes, sizeof bytes))) {}
    });
    for (long sent = 0; sent < 32 * MIB;) {
        static char bytes[MIB];
        long len = send(a, bytes, sizeof bytes, MSG_DONTWAIT);
        if (len == -1)
            CHECK(errno == EAGAIN && reported(epoll, -1) == EPOLLOUT);
        sent += len > 0 ? len : 0;
    }
    OK(close(a));
    EXITS(reader, 0);
}

TEST(files_and_batches_can_be_sent) {
    CONNECTION(a, b);
    int file = memory_file();
    send_pattern(file, 3 * MIB, 1);
    pid_t reader = CHILD({
        char text[5] = {};
        CHECK(recv(b, text, 4, MSG_WAITALL) == 4 && !strcmp(text, "abcd"));
        expect_pattern(b, 3 * MIB, 2);
    });
    struct mmsghdr messages[] = {
        {{.msg_iov = &(struct iovec){"ab", 2}, .msg_iovlen = 1}},
        {{.msg_iov = &(struct iovec){"cd", 2}, .msg_iovlen = 1}},
    };
    CHECK_EQ(sendmmsg(a, messages, 2, MSG_MORE), 2);
    for (off_t offset = 0; offset < 3 * MIB;)
        OK(sendfile(a, file, &offset, 4 * MIB));
    OK(shutdown(a, SHUT_WR));
    EXITS(reader, 0);
}

TEST(a_signal_interrupts_a_read) {
    CONNECTION(a, b);
    keep_interrupting(0);
    FAILS(read(a, &(char){0}, 1), EINTR);
}
