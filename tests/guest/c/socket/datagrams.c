// Sockets that keep the bounds of messages.
#include "sockets.h"

TEST(messages_keep_their_bounds) {
    for (int type = SOCK_DGRAM; type <= SOCK_SEQPACKET; type += SOCK_SEQPACKET - SOCK_DGRAM) {
        PAIR(a, b, type);
        char bytes[8];
        PUT(a, "first");
        PUT(a, "");
        PUT(a, "third");
        PUT(a, "fourth");
        FAILS(syscall(SYS_write, a, BAD_ADDRESS, 1), EFAULT);
        CHECK_EQ(queued(b, FIONREAD), type == SOCK_DGRAM ? 5 : 16);
        CHECK_EQ(recv(b, NULL, 0, MSG_PEEK | MSG_TRUNC), 5);
        GET(b, "first");
        CHECK_EQ(events(b), POLLIN | POLLOUT);
        GET(b, "");
        struct msghdr message = {.msg_iov = &(struct iovec){bytes, 2}, .msg_iovlen = 1};
        CHECK_EQ(recvmsg(b, &message, MSG_WAITALL), 2);
        CHECK_EQ(message.msg_flags, MSG_TRUNC);
        CHECK_EQ(recv(b, bytes, 1, MSG_TRUNC), 6);
        CHECK_EQ(events(b), POLLOUT);
    }
}

TEST(a_message_must_fit_the_send_buffer) {
    static char sent[128 * KIB], got[sizeof sent];
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = i % 251;
    PAIR(a, b, SOCK_DGRAM);
    set_option(a, SO_SNDBUF, sizeof sent / 2);
    FAILS(write(a, sent, sizeof sent - 31), EMSGSIZE);
    CHECK_EQ(write(a, sent, sizeof sent - 32), sizeof sent - 32);
    CHECK_EQ(read(b, got, sizeof got), sizeof sent - 32);
    CHECK_MEM(got, sent, sizeof sent - 32);
    CHECK_EQ(fill(a, 0), 0);
}

TEST(a_datagram_names_its_sender) {
    int server = bound(SOCK_DGRAM, "server");
    struct sockaddr_un from;
    socklen_t len = sizeof from;
    OK(sendto(bound(SOCK_DGRAM, "client"), "x", 1, 0, AT("server")));
    OK(recvfrom(server, NULL, 0, 0, (struct sockaddr *)&from, &len));
    CHECK_EQ(len, 2 + sizeof "client");
    CHECK_STR(from.sun_path, "client");
    OK(sendto(new_socket(SOCK_DGRAM), "x", 1, 0, AT("server")));
    OK(recvfrom(server, NULL, 0, 0, (struct sockaddr *)&from, &len));
    CHECK_EQ(len, 0);
    OK(sendto(server, "self", 4, 0, AT("server")));
    GET(server, "self");
}

TEST(a_connected_socket_hears_only_its_peer) {
    int a = bound(SOCK_DGRAM, "a"), b = bound(SOCK_DGRAM, "b"), c = new_socket(SOCK_DGRAM);
    OK(connect(a, AT("b")));
    FAILS(sendto(c, "x", 1, 0, AT("a")), EPERM);
    FAILS(connect(c, AT("a")), EPERM);
    OK(sendto(b, "dropped", 7, 0, AT("a")));
    OK(connect(a, &(struct sockaddr){AF_UNSPEC}, 2));
    OK(sendto(c, "heard", 5, 0, AT("a")));
    GET(a, "heard");

    OK(connect(c, AT("b")));
    OK(close(b));
    FAILS(write(c, "x", 1), ECONNREFUSED);
    FAILS(write(c, "x", 1), ENOTCONN);
    FAILS(sendto(c, "x", 1, 0, AT("b")), ECONNREFUSED);
}

TEST(a_full_queue_holds_other_senders_back) {
    int server = bound(SOCK_DGRAM, "s"), client = connected(SOCK_DGRAM, "s");
    // One sender's buffer may fill before the queue does.
    while (fill(connected(SOCK_DGRAM, "s"), 1) > 0) {}
    int epoll = OK(epoll_create1(0));
    struct epoll_event event = {EPOLLOUT | EPOLLET};
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, client, &event));
    CHECK_EQ(epoll_wait(epoll, &event, 1, 0), 0);
    OK(read(server, &(char){0}, 1));
    CHECK_EQ(epoll_wait(epoll, &event, 1, 0), 1);
    PUT(client, "x");
    pid_t child = CHILD(PUT(client, "x"));
    OK(read(server, &(char){0}, 1));
    EXITS(child, 0);
    CHECK_EQ(events(client), 0);
}

TEST(only_a_connection_has_an_end) {
    catch(SIGPIPE, 0);
    PAIR(a, b, SOCK_SEQPACKET);
    PUT(a, "last");
    OK(close(a));
    GET(b, "last");
    CHECK_EQ(recv(b, NULL, 0, MSG_DONTWAIT), 0);
    FAILS(send(b, "x", 1, MSG_NOSIGNAL), EPIPE);

    PAIR(c, d, SOCK_DGRAM);
    OK(shutdown(c, SHUT_RD));
    CHECK_EQ(events(d), POLLOUT);
    FAILS(write(d, "x", 1), EPIPE);
    FAILS(recv(c, NULL, 0, MSG_DONTWAIT), EAGAIN);
    GET(c, "");
    CHECK_EQ(signals_seen, 0);
}

TEST(messages_go_in_batches) {
    PAIR(a, b, SOCK_DGRAM);
    char got[4][8] = {};
    struct iovec parts[] = {{"ab", 2}, {"c", 1}, {BAD_ADDRESS, 1}}, rooms[4];
    struct mmsghdr out[3] = {}, in[4] = {};
    for (int i = 0; i < 3; i++)
        out[i].msg_hdr = (struct msghdr){.msg_iov = parts + i, .msg_iovlen = i ? 1 : 2};
    for (int i = 0; i < 4; i++) {
        rooms[i] = (struct iovec){got[i], 8};
        in[i].msg_hdr = (struct msghdr){.msg_iov = rooms + i, .msg_iovlen = 1};
    }
    CHECK_EQ(syscall(SYS_sendmmsg, a, out, 3, 0), 2);
    CHECK(out[0].msg_len == 3 && out[1].msg_len == 1);
    FAILS(syscall(SYS_sendmmsg, a, out + 2, 1, 0), EFAULT);
    CHECK_EQ(recvmmsg(b, in, 4, MSG_WAITFORONE, NULL), 2);
    CHECK(in[0].msg_len == 3 && in[1].msg_len == 1);
    CHECK_STR(got[0], "abc");
    CHECK_STR(got[1], "c");
    FAILS(recvmmsg(b, in, 4, MSG_DONTWAIT, NULL), EAGAIN);
    CHECK_EQ(syscall(SYS_sendmmsg, a, out, 2, 0), 2);
    CHECK_EQ(recvmmsg(b, in, 4, 0, &(struct timespec){0, 0}), 1);
    FAILS(recvmmsg(b, in, 4, 0, (&(struct timespec){0, -1})), EINVAL);
    FAILS(sendmsg(a, (&(struct msghdr){.msg_iov = parts, .msg_iovlen = 1025}), 0), EMSGSIZE);
}
