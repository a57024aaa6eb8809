// Stream sockets, their options and their readiness.
#include "sockets.h"

TEST(bytes_arrive_in_order) {
    PAIR(a, b, SOCK_STREAM);
    char bytes[16] = "";
    PUT(a, "one");
    PUT(a, "two");
    CHECK_EQ(write(a, "", 0), 0);
    CHECK_EQ(queued(b, FIONREAD), 6);
    CHECK(queued(a, TIOCOUTQ) >= 6);
    CHECK_EQ(recv(b, bytes, sizeof bytes, MSG_PEEK), 6);
    CHECK_STR(bytes, "onetwo");
    CHECK_EQ(recv(b, bytes, 2, MSG_TRUNC), 2);
    FAILS(syscall(SYS_read, b, BAD_ADDRESS, 1), EFAULT);
    FAILS(syscall(SYS_write, a, BAD_ADDRESS, 1), EFAULT);
    GET(b, "etwo");
    CHECK_EQ(queued(a, TIOCOUTQ), 0);
    CHECK_EQ(read(b, bytes, 0), 0);
    FAILS(recv(b, bytes, 1, MSG_DONTWAIT), EAGAIN);
    FAILS(sendto(a, "x", 1, 0, AT("s")), EISCONN);
}

TEST(much_arrives_intact_in_pieces_of_any_size) {
    static unsigned char sent[4 * MIB], got[4 * MIB];
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = next_random(&seed);
    PAIR(a, b, SOCK_STREAM);
    pid_t child = CHILD(for (size_t at = 0, len; at < sizeof sent; at += len) {
        len = next_random(&seed) % (1 << next_random(&seed) % 20);
        len = len < sizeof sent - at ? len : sizeof sent - at;
        CHECK_EQ(write(a, sent + at, len), len);
    });
    for (size_t at = 0; at < 3 * MIB;) {
        int flags = next_random(&seed) % 4 ? 0 : MSG_PEEK;
        long len = OK(recv(b, got + at, 1 + next_random(&seed) % 20000, flags));
        CHECK_MEM(got + at, sent + at, len);
        at += flags ? 0 : len;
        if (at >= 3 * MIB)
            CHECK_EQ(recv(b, got + at, sizeof got - at, MSG_WAITALL), sizeof got - at);
    }
    CHECK_MEM(got, sent, sizeof sent);
    EXITS(child, 0);
}

TEST(a_read_can_wait_for_more) {
    PAIR(a, b, SOCK_STREAM);
    char bytes[16];
    set_option(b, SO_RCVLOWAT, 4);
    PUT(a, "12");
    pid_t child = CHILD(sleep_ms(10); PUT(a, "34"));
    GET(b, "1234");
    EXITS(child, 0);
    PUT(a, "56");
    CHECK_EQ(recv(b, bytes, 8, MSG_WAITALL | MSG_DONTWAIT), 2);
    PUT(a, "789");
    OK(close(a));
    CHECK_EQ(recv(b, bytes, 8, MSG_WAITALL), 3);
}

TEST(each_direction_closes_by_itself) {
    PAIR(a, b, SOCK_STREAM);
    catch(SIGPIPE, 0);
    PUT(a, "last");
    OK(shutdown(a, SHUT_WR));
    CHECK_EQ(events(a), POLLOUT);
    CHECK_EQ(events(b), POLLIN | POLLOUT | POLLRDHUP);
    GET(b, "last");
    GET(b, "");
    FAILS(send(a, "x", 1, MSG_NOSIGNAL), EPIPE);
    CHECK_EQ(signals_seen, 0);
    FAILS(write(a, "x", 1), EPIPE);
    CHECK_EQ(signals_seen, 1);
    PUT(b, "reply");
    OK(shutdown(a, SHUT_RD));
    FAILS(write(b, "x", 1), EPIPE);
    CHECK_EQ(events(b), POLLIN | POLLOUT | POLLRDHUP | POLLHUP);
    GET(a, "reply");
    GET(a, "");
}

TEST(closing_with_bytes_unread_is_a_reset) {
    PAIR(a, b, SOCK_STREAM);
    PUT(a, "lost");
    PUT(b, "kept");
    OK(close(b));
    CHECK_EQ(events(a), POLLIN | POLLOUT | POLLRDHUP | POLLHUP | POLLERR);
    CHECK_EQ(queued(a, TIOCOUTQ), 0);
    GET(a, "kept");
    FAILS(read(a, &(char){0}, 1), ECONNRESET);
    GET(a, "");
    OK(getpeername(a, &(struct sockaddr){}, &(socklen_t){16}));

    PAIR(c, d, SOCK_STREAM);
    PUT(c, "lost");
    OK(close(d));
    CHECK_EQ(option(c, SO_ERROR), ECONNRESET);
    CHECK_EQ(option(c, SO_ERROR), 0);
}

TEST(a_close_wakes_a_writer) {
    PAIR(a, b, SOCK_STREAM);
    fill(a, PAGE);
    pid_t child = CHILD(close(b); CHECK_EQ(send(a, "x", 1, MSG_NOSIGNAL), -1);
                        CHECK(errno == EPIPE || errno == ECONNRESET));
    sleep_ms(10);
    OK(close(b));
    EXITS(child, 0);
}

TEST(the_send_buffer_bounds_what_waits) {
    EACH_TYPE(type) {
        PAIR(a, b, type);
        set_option(a, SO_SNDBUF, 1);
        CHECK_EQ(option(a, SO_SNDBUF), 4608);
        set_option(a, SO_RCVBUF, 1);
        CHECK_EQ(option(a, SO_RCVBUF), 2304);
        set_option(a, SO_SNDBUF, 32 * KIB);
        CHECK_EQ(option(a, SO_SNDBUF), 64 * KIB);
        long taken = fill(a, 8 * KIB);
        CHECK(taken >= 32 * KIB && taken <= 72 * KIB);
        CHECK_EQ(events(a), 0);
        CHECK_EQ(drain(b), taken);
        CHECK_EQ(events(a), POLLOUT);
    }
}

static int edges(int epoll) {
    struct epoll_event event = {};
    OK(epoll_wait(epoll, &event, 1, 0));
    return event.events;
}

TEST(epoll_sees_each_edge_once) {
    EACH_TYPE(type) {
        PAIR(a, b, type);
        int epoll = OK(epoll_create1(0));
        struct epoll_event wanted = {EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET};
        OK(epoll_ctl(epoll, EPOLL_CTL_ADD, a, &wanted));
        CHECK_EQ(edges(epoll), EPOLLOUT);
        CHECK_EQ(edges(epoll), 0);
        for (int i = 0; i < 2; i++) {
            PUT(b, "x");
            CHECK_EQ(edges(epoll), EPOLLIN | EPOLLOUT);
            CHECK_EQ(edges(epoll), 0);
        }
        drain(a);
        PUT(a, "x");
        CHECK_EQ(edges(epoll), 0);
        GET(b, "x");
        CHECK_EQ(edges(epoll), EPOLLOUT);
        fill(a, PAGE);
        CHECK_EQ(edges(epoll), 0);
        drain(b);
        CHECK_EQ(edges(epoll), EPOLLOUT);
        OK(close(b));
        CHECK_EQ(edges(epoll), type == SOCK_DGRAM ? 0 : EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLHUP);
        CHECK_EQ(edges(epoll), 0);
    }
}

static void set_timeout(int fd, int name, long microseconds) {
    struct timeval time = {microseconds / 1000000, microseconds % 1000000}, kept;
    OK(setsockopt(fd, SOL_SOCKET, name, &time, sizeof time));
    OK(getsockopt(fd, SOL_SOCKET, name, &kept, &(socklen_t){sizeof kept}));
    CHECK_MEM(&kept, &time, sizeof time);
}

TEST(waits_can_time_out) {
    PAIR(a, b, SOCK_STREAM);
    int server = listening(SOCK_STREAM, "s", 0), late = new_socket(SOCK_STREAM);
    FAILS(setsockopt(a, SOL_SOCKET, SO_RCVTIMEO, (&(struct timeval){0, 1000000}), 16), EDOM);
    set_timeout(a, SO_RCVTIMEO, 20000);
    set_timeout(a, SO_SNDTIMEO, 20000);
    set_timeout(server, SO_RCVTIMEO, 20000);
    set_timeout(late, SO_SNDTIMEO, 20000);
    fill(a, PAGE);
    int64_t start = now_ns();
    FAILS(read(a, &(char){0}, 1), EAGAIN);
    FAILS(write(a, "x", 1), EAGAIN);
    FAILS(accept(server, NULL, NULL), EAGAIN);
    connected(SOCK_STREAM, "s");
    FAILS(connect(late, AT("s")), EAGAIN);
    CHECK(now_ns() - start >= 4 * 10000000);
}

TEST(a_wait_with_a_timeout_is_not_restarted) {
    PAIR(a, b, SOCK_STREAM);
    pid_t child = CHILD(sleep_ms(50); PUT(b, "x"));
    keep_interrupting(SA_RESTART);
    GET(a, "x");
    EXITS(child, 0);
    set_timeout(a, SO_RCVTIMEO, 100000000);
    FAILS(read(a, &(char){0}, 1), EINTR);
}

TEST(options_are_kept_and_checked) {
    PAIR(a, b, SOCK_STREAM);
    int switches[] = {SO_REUSEADDR, SO_KEEPALIVE, SO_BROADCAST, SO_PASSCRED};
    for (size_t i = 0; i < COUNT(switches); i++) {
        CHECK_EQ(option(a, switches[i]), 0);
        set_option(a, switches[i], 7);
        CHECK_EQ(option(a, switches[i]), 1);
    }
    struct linger linger = {1, 5}, kept;
    OK(setsockopt(a, SOL_SOCKET, SO_LINGER, &linger, sizeof linger));
    OK(getsockopt(a, SOL_SOCKET, SO_LINGER, &kept, &(socklen_t){sizeof kept}));
    CHECK_MEM(&kept, &linger, sizeof linger);
    socklen_t len = 1;
    OK(getsockopt(a, SOL_SOCKET, SO_TYPE, &kept, &len));
    CHECK_EQ(len, 1);
    FAILS(getsockopt(a, SOL_SOCKET, SO_TYPE, &kept, &(socklen_t){-1}), EINVAL);
    FAILS(getsockopt(a, SOL_SOCKET, 999, &kept, &len), ENOPROTOOPT);
    FAILS(setsockopt(a, SOL_SOCKET, SO_KEEPALIVE, &kept, 1), EINVAL);
    FAILS(setsockopt(a, SOL_SOCKET, SO_KEEPALIVE, BAD_ADDRESS, 4), EFAULT);
    FAILS(setsockopt(a, SOL_SOCKET, SO_TYPE, &kept, 4), ENOPROTOOPT);
    FAILS(setsockopt(a, 6, 1, &kept, 4), EOPNOTSUPP);
}

CELL_TEST(full_sockets_give_their_memory_back, "--memory 32m") {
    for (int i = 0; i < 400; i++) {
        PAIR(a, b, SOCK_STREAM);
        fill(a, 64 * KIB);
        OK(close(i % 2 ? a : b));
        OK(close(i % 2 ? b : a));
    }
}
