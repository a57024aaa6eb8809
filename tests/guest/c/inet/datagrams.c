// UDP and ICMP.

#include "inet.h"

#include <netinet/ip_icmp.h>
#include <netinet/udp.h>

// `struct sock_extended_err`, which musl's headers lack.
struct extended_error {
    uint32_t number;
    uint8_t origin, type, code;
};

static int udp_at(const char *text, int port) {
    int fd = udp(strchr(text, ':') ? AF_INET6 : AF_INET);
    OK(bind(fd, IP(text, port)));
    return fd;
}

// Receives a message, and yields the data of one of its control messages.
static void *control(int fd, int flags, int level, int type) {
    static _Alignas(struct cmsghdr) char room[512];
    struct msghdr message = {.msg_control = room, .msg_controllen = sizeof room};
    OK(recvmsg(fd, &message, flags));
    for (size_t at = 0; at < message.msg_controllen;) {
        struct cmsghdr *header = (void *)(room + at);
        if (header->cmsg_level == level && header->cmsg_type == type)
            return CMSG_DATA(header);
        at += CMSG_ALIGN(header->cmsg_len);
    }
    FAIL("no control message %d of level %d", type, level);
}

TEST(datagrams_keep_their_bounds_and_senders) {
    EACH_FAMILY(family) {
        int server = udp(family), client = udp(family);
        OK(bind(server, LOCAL(family, 53)));
        CHECK_EQ(events(server), POLLOUT);
        FAILS(write(client, "x", 1), EDESTADDRREQ);
        FAILS(sendto(client, "x", 1, 0, LOCAL(family, 0)), EINVAL);
        const char *texts[] = {"first", "", "third"};
        for (int i = 0; i < 3; i++)
            CHECK_EQ(sendto(client, texts[i], strlen(texts[i]), 0, LOCAL(family, 53)), strlen(texts[i]));
        char text[8];
        union address from;
        CHECK_EQ(recv(server, text, 2, MSG_PEEK | MSG_TRUNC), 5);
        CHECK_EQ(queued(server, FIONREAD), 5);
        CHECK_EQ(recvfrom(server, text, 2, 0, &from.any, &(socklen_t){sizeof from}), 2);
        CHECK_EQ(ntohs(from.v4.sin_port), port_of(client));
        GET(server, "");
        GET(server, "third");
        FAILS(listen(server, 1), EOPNOTSUPP);
    }
}

TEST(the_longest_datagram) {
    static char bytes[70000];
    EACH_FAMILY(family) {
        int fd = udp(family), most = family == AF_INET ? 65507 : 65527;
        OK(bind(fd, LOCAL(family, 9)));
        FAILS(sendto(fd, bytes, most + 1, 0, LOCAL(family, 9)), EMSGSIZE);
        CHECK_EQ(sendto(fd, bytes, most, 0, LOCAL(family, 9)), most);
        CHECK_EQ(recv(fd, bytes, sizeof bytes, 0), most);
    }
}

TEST(a_full_receiver_loses_datagrams) {
    int server = udp_at("127.0.0.1", 9), client = udp(AF_INET);
    set_option(server, SO_RCVBUF, 4096);
    for (int i = 0; i < 100; i++)
        OK(sendto(client, (char[1000]){}, 1000, 0, LOCAL(AF_INET, 9)));
    long kept = drain(server);
    CHECK(kept >= 1000 && kept <= 9000);
}

TEST(a_connected_socket_hears_only_its_peer) {
    int fd = udp_at("0.0.0.0", 9), peer = udp_at("127.0.0.1", 10), stranger = udp(AF_INET);
    OK(connect(fd, LOCAL(AF_INET, 10)));
    CHECK_STR(text_of(name_of(fd, own_name)), "127.0.0.1");
    CHECK_EQ(level_option(fd, IPPROTO_IP, IP_MTU), 65535);
    OK(sendto(stranger, "no", 2, 0, LOCAL(AF_INET, 9)));
    OK(sendto(peer, "yes", 3, 0, LOCAL(AF_INET, 9)));
    GET(fd, "yes");
    OK(connect(fd, &(struct sockaddr){AF_UNSPEC}, 16));
    CHECK_STR(text_of(name_of(fd, own_name)), "0.0.0.0");
    OK(sendto(stranger, "now", 3, 0, LOCAL(AF_INET, 9)));
    GET(fd, "now");
}

TEST(a_closed_port_is_an_error_only_for_those_who_care) {
    EACH_FAMILY(family) {
        int fd = udp(family);
        OK(sendto(fd, "x", 1, 0, LOCAL(family, 9)));
        CHECK_EQ(events(fd), POLLOUT);
        OK(connect(fd, LOCAL(family, 9)));
        PUT(fd, "x");
        await(fd, POLLERR);
        FAILS(write(fd, "x", 1), ECONNREFUSED);
        PUT(fd, "x");
        FAILS(read(fd, &(char){0}, 1), ECONNREFUSED);

        int level = family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;
        int name = family == AF_INET ? IP_RECVERR : IPV6_RECVERR;
        OK(set_level_option(fd = udp(family), level, name, 1));
        OK(sendto(fd, "x", 1, 0, LOCAL(family, 9)));
        await(fd, POLLERR);
        struct extended_error *error = control(fd, MSG_ERRQUEUE, level, name);
        CHECK(error->number == ECONNREFUSED && error->type == (family == AF_INET ? 3 : 1));
        CHECK_EQ(events(fd), POLLOUT);
        FAILS(recv(fd, NULL, 0, MSG_ERRQUEUE), EAGAIN);
    }
}

TEST(the_most_particular_socket_gets_a_datagram) {
    int fds[] = {udp(AF_INET6), udp(AF_INET)}, client = udp(AF_INET);
    for (int i = 0; i < 2; i++) {
        set_option(fds[i], SO_REUSEADDR, 1);
        OK(bind(fds[i], IP(i ? "127.0.0.2" : "::", 9)));
    }
    FAILS(bind(client, IP("127.0.0.3", 9)), EADDRINUSE);
    OK(sendto(client, "two", 3, 0, IP("127.0.0.2", 9)));
    OK(sendto(client, "any", 3, 0, IP("127.0.0.3", 9)));
    GET(fds[1], "two");
    union address from;
    OK(recvfrom(fds[0], NULL, 0, 0, &from.any, &(socklen_t){sizeof from}));
    CHECK_STR(text_of(&from), "::ffff:127.0.0.1");
    OK(sendto(fds[0], "back", 4, 0, &from.any, sizeof from));
    GET(client, "back");
}

TEST(control_messages_say_how_a_datagram_came) {
    int fd = udp_at("0.0.0.0", 9), fd6 = udp_at("::1", 9);
    OK(set_level_option(fd, IPPROTO_IP, IP_PKTINFO, 1));
    OK(set_level_option(fd, IPPROTO_IP, IP_RECVTTL, 1));
    OK(set_level_option(fd, IPPROTO_IP, IP_TTL, 7));
    set_option(fd, SO_TIMESTAMP, 1);
    OK(sendto(fd, "x", 1, 0, IP("127.0.0.5", 9)));
    struct in_pktinfo info = *(struct in_pktinfo *)control(fd, MSG_PEEK, IPPROTO_IP, IP_PKTINFO);
    CHECK(info.ipi_ifindex == 1 && info.ipi_addr.s_addr == inet_addr("127.0.0.5"));
    CHECK_EQ(*(int *)control(fd, MSG_PEEK, IPPROTO_IP, IP_TTL), 7);
    CHECK(time(NULL) - ((struct timeval *)control(fd, 0, SOL_SOCKET, SCM_TIMESTAMP))->tv_sec < 600);

    // A reply can name its source.
    struct {
        struct cmsghdr header;
        struct in_pktinfo info;
    } source = {{.cmsg_len = CMSG_LEN(sizeof info), .cmsg_level = IPPROTO_IP, .cmsg_type = IP_PKTINFO}, info};
    union address from;
    struct msghdr message = {.msg_name = parsed(&from, "127.0.0.1", 9), .msg_namelen = sizeof from};
    message.msg_control = &source, message.msg_controllen = sizeof source;
    OK(sendmsg(fd, &message, 0));
    OK(recvfrom(fd, NULL, 0, 0, &from.any, &(socklen_t){sizeof from}));
    CHECK_STR(text_of(&from), "127.0.0.5");

    OK(set_level_option(fd6, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1));
    OK(sendto(fd6, "x", 1, 0, IP("::1", 9)));
    CHECK_MEM(control(fd6, 0, IPPROTO_IPV6, IPV6_PKTINFO), &in6addr_loopback, 16);
}

TEST(a_cork_joins_writes) {
    int fd = udp_at("127.0.0.1", 9);
    OK(connect(fd, LOCAL(AF_INET, 9)));
    OK(send(fd, "ab", 2, MSG_MORE));
    PUT(fd, "cd");
    GET(fd, "abcd");
    OK(set_level_option(fd, IPPROTO_UDP, UDP_CORK, 1));
    PUT(fd, "ef");
    PUT(fd, "gh");
    CHECK_EQ(events(fd), POLLOUT);
    OK(set_level_option(fd, IPPROTO_UDP, UDP_CORK, 0));
    GET(fd, "efgh");
}

TEST(batches_pass_both_ways) {
    int fd = udp_at("127.0.0.1", 9);
    OK(connect(fd, LOCAL(AF_INET, 9)));
    char texts[3][4] = {"a", "bb"};
    struct iovec parts[] = {{texts[0], 1}, {texts[1], 2}, {texts[2], 4}};
    struct mmsghdr messages[3] = {};
    for (int i = 0; i < 3; i++)
        messages[i].msg_hdr.msg_iov = &parts[i], messages[i].msg_hdr.msg_iovlen = 1;
    CHECK_EQ(sendmmsg(fd, messages, 2, 0), 2);
    CHECK_EQ(recvmmsg(fd, messages + 1, 2, 0, NULL), 2);
    CHECK(messages[1].msg_len == 1 && messages[2].msg_len == 2 && !strcmp(texts[2], "bb"));
}

TEST(a_shutdown_wakes_a_reader_even_without_a_peer) {
    int fd = udp_at("127.0.0.1", 9);
    pid_t reader = CHILD(GET(fd, ""));
    FAILS(shutdown(fd, SHUT_RDWR), ENOTCONN);
    EXITS(reader, 0);
    FAILS(sendto(fd, "x", 1, MSG_NOSIGNAL, LOCAL(AF_INET, 9)), EPIPE);
}

TEST(an_echo_comes_back_with_the_sockets_identifier) {
    OK(close(udp(AF_INET)));
    if (!in_cell())
        write_file("/proc/sys/net/ipv4/ping_group_range", "0 0");
    EACH_FAMILY(family) {
        bool is_v4 = family == AF_INET;
        int fd = inet_socket(family, SOCK_DGRAM, is_v4 ? IPPROTO_ICMP : IPPROTO_ICMPV6);
        unsigned char request[12] = {is_v4 ? 8 : 128, [7] = 5, 'p', 'i', 'n', 'g'}, reply[16];
        FAILS(sendto(fd, request, 4, 0, LOCAL(family, 0)), EINVAL);
        FAILS(sendto(fd, (char[8]){3}, 8, 0, LOCAL(family, 0)), EINVAL);
        CHECK_EQ(sendto(fd, request, 12, 0, LOCAL(family, 0)), 12);
        CHECK_EQ(read(fd, reply, sizeof reply), 12);
        CHECK_EQ(reply[0], is_v4 ? 0 : 129);
        CHECK_EQ(reply[4] << 8 | reply[5], port_of(fd));
        CHECK_MEM(reply + 6, request + 6, 6);
    }
}

TEST(a_raw_socket_sees_headers_and_can_filter) {
    int fd = inet_socket(AF_INET, SOCK_RAW, IPPROTO_ICMP);
    unsigned char request[8] = {8, 0, 0xf7, 0xfe, 0, 1}, packet[64];
    OK(sendto(fd, request, 8, 0, LOCAL(AF_INET, 0)));
    CHECK(read(fd, packet, sizeof packet) == 28 && packet[0] == 0x45 && packet[20] == ICMP_ECHO);
    CHECK(read(fd, packet, sizeof packet) == 28 && packet[20] == ICMP_ECHOREPLY);
    OK(set_level_option(fd, SOL_RAW, 1, 1 << ICMP_ECHO));
    OK(sendto(fd, request, 8, 0, LOCAL(AF_INET, 0)));
    CHECK(read(fd, packet, sizeof packet) == 28 && packet[20] == ICMP_ECHOREPLY);
}

CELL_TEST(a_raw_socket_takes_a_capability, "--user 1000") {
    FAILS(socket(AF_INET, SOCK_RAW, IPPROTO_ICMP), EPERM);
    OK(socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP));
}
