// How TCP connections come to be: ports, listening and connecting.

#include "inet.h"

TEST(only_some_kinds_exist) {
    CHECK_EQ(option(tcp(AF_INET6), SO_PROTOCOL), IPPROTO_TCP);
    CHECK_EQ(option(udp(AF_INET), SO_PROTOCOL), IPPROTO_UDP);
    FAILS(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
    FAILS(socket(AF_INET, SOCK_RDM, 0), ESOCKTNOSUPPORT);
    FAILS(socket(AF_INET, SOCK_STREAM, -1), EINVAL);
    FAILS(socketpair(AF_INET, SOCK_STREAM, 0, (int[2]){}), EOPNOTSUPP);
}

TEST(a_new_socket_is_closed) {
    int fd = tcp(AF_INET);
    CHECK_EQ(events(fd), POLLOUT | POLLHUP);
    CHECK_EQ(port_of(fd), 0);
    FAILS(read(fd, &(char){0}, 1), ENOTCONN);
    FAILS(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
    FAILS(accept(fd, NULL, NULL), EINVAL);
    FAILS(shutdown(fd, SHUT_RDWR), ENOTCONN);
}

TEST(both_ends_know_both_names) {
    EACH_FAMILY(family) {
        int listener = tcp_listener(family, 1), client = tcp(family);
        CHECK_EQ(events(listener), 0);
        OK(connect(client, LOCAL(family, port_of(listener))));
        union address from;
        socklen_t len = sizeof from;
        int server = OK(accept4(listener, &from.any, &len, SOCK_NONBLOCK));
        CHECK_EQ(len, family == AF_INET ? sizeof from.v4 : sizeof from.v6);
        CHECK_MEM(&from, name_of(client, own_name), len);
        CHECK_MEM(&from, name_of(server, peer_name), len);
        CHECK_STR(text_of(&from), family == AF_INET ? "127.0.0.1" : "::1");
        CHECK_EQ(port_of(server), port_of(listener));
        CHECK(port_of(client) >= 32768 && port_of(client) <= 60999);
        FAILS(connect(client, LOCAL(family, 1)), EISCONN);
        FAILS(connect(listener, LOCAL(family, 1)), EISCONN);
        FAILS(listen(client, 1), EINVAL);
        FAILS(bind(client, LOCAL(family, 0)), EINVAL);
        FAILS(read(listener, &(char){0}, 1), ENOTCONN);
    }
}

TEST(bad_addresses_are_refused) {
    int fd = tcp(AF_INET), fd6 = tcp(AF_INET6);
    FAILS(bind(fd, IP("192.0.2.1", 0)), EADDRNOTAVAIL);
    FAILS(bind(fd, IP("::1", 0)), EAFNOSUPPORT);
    FAILS(bind(fd, &(struct sockaddr){AF_INET}, 8), EINVAL);
    FAILS(bind(fd6, &(struct sockaddr){AF_INET}, 16), EINVAL);
    FAILS(connect(fd, IP("192.0.2.1", 80)), ENETUNREACH);
    FAILS(connect(fd, IP("224.0.0.1", 80)), ENETUNREACH);
    FAILS(connect(fd6, IP("127.0.0.1", 80)), EAFNOSUPPORT);
    OK(set_level_option(fd, IPPROTO_IP, IP_FREEBIND, 1));
    OK(bind(fd, IP("192.0.2.1", 0)));
}

TEST(all_of_loopback_and_the_wildcard_lead_home) {
    int any = tcp(AF_INET), one = tcp(AF_INET);
    OK(listen(any, 4));
    OK(connect(tcp(AF_INET), IP("127.1.2.3", port_of(any))));
    CHECK_STR(text_of(name_of(OK(accept(any, NULL, NULL)), own_name)), "127.1.2.3");
    int client = tcp(AF_INET);
    OK(connect(client, IP("0.0.0.0", port_of(any))));
    CHECK_STR(text_of(name_of(client, peer_name)), "127.0.0.1");
    OK(bind(one, IP("127.0.0.2", 80)));
    OK(listen(one, 1));
    FAILS(connect(tcp(AF_INET), IP("127.0.0.1", 80)), ECONNREFUSED);
}

TEST(ipv6_takes_ipv4_unless_told_not_to) {
    int dual = tcp(AF_INET6), only = tcp(AF_INET6);
    OK(bind(dual, IP("::", 80)));
    OK(listen(dual, 1));
    FAILS(bind(tcp(AF_INET), IP("127.0.0.1", 80)), EADDRINUSE);
    OK(connect(tcp(AF_INET), IP("127.0.0.1", 80)));
    CHECK_STR(text_of(name_of(OK(accept(dual, NULL, NULL)), peer_name)), "::ffff:127.0.0.1");
    FAILS(set_level_option(dual, IPPROTO_IPV6, IPV6_V6ONLY, 1), EINVAL);

    OK(set_level_option(only, IPPROTO_IPV6, IPV6_V6ONLY, 1));
    FAILS(connect(only, IP("::ffff:127.0.0.1", 80)), ENETUNREACH);
    FAILS(bind(only, IP("::ffff:127.0.0.1", 81)), EINVAL);
    OK(bind(only, IP("::", 81)));
    OK(listen(only, 1));
    FAILS(connect(tcp(AF_INET6), IP("::ffff:127.0.0.1", 81)), ECONNREFUSED);
    OK(bind(tcp(AF_INET), IP("0.0.0.0", 81)));
}

static int reusing(int name) {
    int fd = tcp(AF_INET);
    set_option(fd, name, 1);
    return fd;
}

TEST(an_address_can_be_reused_while_nothing_listens) {
    int first = reusing(SO_REUSEADDR), second = reusing(SO_REUSEADDR);
    OK(bind(first, IP("0.0.0.0", 80)));
    FAILS(bind(tcp(AF_INET), IP("127.0.0.1", 80)), EADDRINUSE);
    OK(bind(second, IP("127.0.0.1", 80)));
    OK(listen(first, 1));
    FAILS(listen(second, 1), EADDRINUSE);
    FAILS(bind(reusing(SO_REUSEADDR), IP("0.0.0.0", 80)), EADDRINUSE);
    OK(close(second));

    // A connection keeps its listener's port.
    OK(connect(tcp(AF_INET), IP("127.0.0.1", 80)));
    OK(accept(first, NULL, NULL));
    OK(close(first));
    FAILS(bind(tcp(AF_INET), IP("0.0.0.0", 80)), EADDRINUSE);
    OK(bind(first = reusing(SO_REUSEADDR), IP("0.0.0.0", 80)));
    OK(listen(first, 1));
}

TEST(listeners_that_reuse_a_port_share_its_clients) {
    int listeners[] = {reusing(SO_REUSEPORT), reusing(SO_REUSEPORT)};
    for (int i = 0; i < 2; i++) {
        OK(bind(listeners[i], IP("127.0.0.1", 80)));
        OK(listen(listeners[i], 64));
    }
    FAILS(bind(reusing(SO_REUSEADDR), IP("127.0.0.1", 80)), EADDRINUSE);
    for (int i = 0; i < 64; i++)
        OK(connect(tcp(AF_INET), IP("127.0.0.1", 80)));
    CHECK_EQ(events(listeners[0]) & events(listeners[1]), POLLIN);
}

TEST(a_connect_that_does_not_block_reports_later) {
    int listener = tcp_listener(AF_INET, 1), port = port_of(listener);
    int good = inet_socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    FAILS(connect(good, LOCAL(AF_INET, port)), EINPROGRESS);
    await(good, POLLOUT);
    CHECK_EQ(option(good, SO_ERROR), 0);
    OK(connect(good, LOCAL(AF_INET, port)));
    FAILS(connect(good, LOCAL(AF_INET, port)), EISCONN);

    int bad = inet_socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    FAILS(connect(bad, LOCAL(AF_INET, 1)), EINPROGRESS);
    await(bad, POLLERR);
    CHECK_EQ(events(bad), POLLIN | POLLOUT | POLLRDHUP | POLLHUP | POLLERR);
    CHECK_EQ(option(bad, SO_ERROR), ECONNREFUSED);
    CHECK_EQ(option(bad, SO_ERROR), 0);
    FAILS(connect(bad, LOCAL(AF_INET, port)), ECONNABORTED);
    FAILS(connect(bad, LOCAL(AF_INET, port)), EINPROGRESS);
}

TEST(a_refused_or_dissolved_socket_can_connect_again) {
    int listener = tcp_listener(AF_INET, 2), fd = tcp(AF_INET);
    FAILS(connect(fd, LOCAL(AF_INET, 1)), ECONNREFUSED);
    CHECK_EQ(events(fd), POLLOUT | POLLHUP);
    OK(connect(fd, LOCAL(AF_INET, port_of(listener))));
    int old = OK(accept(listener, NULL, NULL));
    OK(connect(fd, &(struct sockaddr){AF_UNSPEC}, 16));
    FAILS(read(old, &(char){0}, 1), ECONNRESET);
    OK(connect(fd, LOCAL(AF_INET, port_of(listener))));
    PUT(fd, "again");
    GET(OK(accept(listener, NULL, NULL)), "again");
}

TEST(a_full_backlog_holds_clients_back) {
    int listener = tcp_listener(AF_INET, 2), port = port_of(listener);
    for (int i = 0; i < 3; i++)
        OK(connect(tcp(AF_INET), LOCAL(AF_INET, port)));
    int late = tcp(AF_INET);
    OK(setsockopt(late, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){0, 20000}, sizeof(struct timeval)));
    FAILS(connect(late, LOCAL(AF_INET, port)), EINPROGRESS);
    FAILS(connect(late, LOCAL(AF_INET, port)), EALREADY);
    CHECK_EQ(events(late), 0);
    FAILS(send(late, "x", 1, MSG_DONTWAIT), EAGAIN);
    struct tcp_info info;
    OK(getsockopt(listener, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}));
    CHECK(info.tcpi_state == TCP_LISTEN && info.tcpi_unacked == 3 && info.tcpi_sacked == 2);
    OK(accept(listener, NULL, NULL));
    await(late, POLLOUT);
    CHECK_EQ(option(late, SO_ERROR), 0);
}

TEST(a_client_that_is_held_back_times_out) {
    int listener = tcp_listener(AF_INET, 0), late = tcp(AF_INET);
    OK(connect(tcp(AF_INET), LOCAL(AF_INET, port_of(listener))));
    OK(set_level_option(late, IPPROTO_TCP, TCP_USER_TIMEOUT, 30));
    FAILS(connect(late, LOCAL(AF_INET, port_of(listener))), ETIMEDOUT);
}

TEST(a_listener_that_stops_resets_those_who_wait) {
    int listener = tcp_listener(AF_INET, 2), port = port_of(listener), client = tcp(AF_INET);
    OK(connect(client, LOCAL(AF_INET, port)));
    PUT(client, "early");
    await(listener, POLLIN);
    OK(close(listener));
    FAILS(read(client, &(char){0}, 1), ECONNRESET);
    FAILS(connect(tcp(AF_INET), LOCAL(AF_INET, port)), ECONNREFUSED);

    listener = tcp_listener(AF_INET, 2);
    pid_t waiter = CHILD(FAILS(accept(listener, NULL, NULL), EINVAL));
    OK(shutdown(listener, SHUT_WR));
    CHECK_EQ(option(listener, SO_ACCEPTCONN), 1);
    OK(shutdown(listener, SHUT_RD));
    EXITS(waiter, 0);
    OK(listen(listener, 1));
}

TEST(a_connection_that_has_ended_is_still_accepted) {
    int listener = tcp_listener(AF_INET, 2), client = tcp(AF_INET);
    OK(connect(client, LOCAL(AF_INET, port_of(listener))));
    abort_connection(client);
    union address from;
    int server = OK(accept(listener, &from.any, &(socklen_t){sizeof from}));
    CHECK_STR(text_of(&from), "127.0.0.1");
    FAILS(read(server, &(char){0}, 1), ECONNRESET);
}

TEST(options_are_checked_kept_and_inherited) {
    int listener = tcp_listener(AF_INET, 1);
    CHECK_EQ(level_option(listener, IPPROTO_TCP, TCP_KEEPIDLE), 7200);
    CHECK_EQ(level_option(listener, IPPROTO_TCP, TCP_MAXSEG), 536);
    FAILS(set_level_option(listener, IPPROTO_TCP, TCP_KEEPCNT, 0), EINVAL);
    FAILS(set_level_option(listener, IPPROTO_IP, IP_TTL, 256), EINVAL);
    FAILS(set_level_option(listener, IPPROTO_TCP, 999, 1), ENOPROTOOPT);
    FAILS(set_level_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 1), ENOPROTOOPT);
    FAILS(setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, "x", 1), EINVAL);
    FAILS(setsockopt(listener, IPPROTO_TCP, TCP_CONGESTION, "none", 4), ENOENT);
    OK(setsockopt(listener, IPPROTO_TCP, TCP_CONGESTION, "reno", 4));
    OK(set_level_option(listener, IPPROTO_TCP, TCP_NODELAY, 7));
    OK(setsockopt(listener, IPPROTO_IP, IP_TTL, &(char){9}, 1));
    set_option(listener, SO_KEEPALIVE, 1);
    set_option(listener, SO_RCVBUF, 8192);
    OK(connect(tcp(AF_INET), LOCAL(AF_INET, port_of(listener))));
    int server = OK(accept(listener, NULL, NULL));
    CHECK_EQ(level_option(server, IPPROTO_TCP, TCP_NODELAY), 1);
    CHECK_EQ(level_option(server, IPPROTO_IP, IP_TTL), 9);
    CHECK(option(server, SO_KEEPALIVE) == 1 && option(server, SO_RCVBUF) == 16384);
    CHECK_EQ(option(server, SO_ACCEPTCONN), 0);
}

static void *connect_often(void *port) {
    for (int i = 0; i < 500; i++) {
        int fd = tcp(AF_INET);
        OK(connect(fd, LOCAL(AF_INET, (long)port)));
        PUT(fd, "x");
        GET(fd, "y");
        i % 2 ? abort_connection(fd) : (void)OK(close(fd));
    }
    return NULL;
}

static void *serve_often(void *listener) {
    for (int i = 0; i < 1000; i++) {
        int fd = OK(accept((long)listener, NULL, NULL));
        GET(fd, "x");
        PUT(fd, "y");
        OK(close(fd));
    }
    return NULL;
}

TEST(racing_clients_and_servers_all_meet) {
    // Linux would have those that a short backlog holds back wait a second each time.
    long listener = tcp_listener(AF_INET, in_cell() ? 0 : 8), port = port_of(listener);
    pthread_t threads[6];
    for (int i = 0; i < 6; i++)
        pthread_create(&threads[i], NULL, i < 4 ? connect_often : serve_often, (void *)(i < 4 ? port : listener));
    for (int i = 0; i < 6; i++)
        pthread_join(threads[i], NULL);
    CHECK_EQ(events(listener), 0);
}

CELL_TEST(full_connections_do_not_exhaust_a_small_cell, "--memory 32m") {
    for (int i = 0; i < 64; i++) {
        CONNECTION(a, b);
        CHECK(fill(a, 64 * KIB) > 0);
    }
}
