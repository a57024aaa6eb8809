// What the tests of sockets over IP share. On Linux, each case has a network namespace of its own.
#pragma once

#include "../socket/sockets.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

// The first of the ports that lead from a cell's gateway back into it, when PARACELL_TEST_VIA names that.
#define RELAYED_PORT 7000

#define EACH_FAMILY(family) for (int family = AF_INET; family; family = family == AF_INET ? AF_INET6 : 0)

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

// The two arguments that give an address.
#define IP(text, port) &parsed(&(union address){}, text, port)->any, sizeof(union address)
#define LOCAL(family, port) IP(family == AF_INET ? "127.0.0.1" : "::1", port)

// Declares the two ends of a connection.
#define CONNECTION(client, server)                                                                 \
    int client##_pair[2];                                                                          \
    connect_pair(client##_pair);                                                                   \
    __attribute__((unused)) int client = client##_pair[0], server = client##_pair[1]

static inline union address *parsed(union address *address, const char *text, int port) {
    address->v4.sin_family = strchr(text, ':') ? AF_INET6 : AF_INET;
    address->v4.sin_port = htons(port);
    void *ip = strchr(text, ':') ? (void *)&address->v6.sin6_addr : (void *)&address->v4.sin_addr;
    CHECK(inet_pton(address->any.sa_family, text, ip) == 1);
    return address;
}

static inline const char *text_of(const union address *address) {
    static char text[INET6_ADDRSTRLEN];
    int family = address->any.sa_family;
    const void *ip = family == AF_INET ? (void *)&address->v4.sin_addr : (void *)&address->v6.sin6_addr;
    return inet_ntop(family, ip, text, sizeof text);
}

// Natively, it moves to a namespace that has only loopback, before its first socket.
static inline int inet_socket(int family, int type, int protocol) {
    static bool is_isolated;
    if (!is_isolated && !in_cell()) {
        char map[32];
        sprintf(map, "0 %d 1", getegid());
        if (unshare(CLONE_NEWNET) == -1) {
            if (unshare(CLONE_NEWUSER | CLONE_NEWNET) == -1)
                SKIP("cannot make a network namespace");
            write_file("/proc/self/setgroups", "deny");
            write_file("/proc/self/gid_map", map);
        }
        int fd = OK(socket(AF_INET, SOCK_DGRAM, 0));
        if (ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}) == -1)
            SKIP("cannot configure a network namespace");
        OK(close(fd));
    }
    is_isolated = true;
    return OK(socket(family, type, protocol));
}

static inline int tcp(int family) { return inet_socket(family, SOCK_STREAM, 0); }
static inline int udp(int family) { return inet_socket(family, SOCK_DGRAM, 0); }

static inline union address *name_of(int fd, int (*ask)(int, struct sockaddr *, socklen_t *)) {
    static union address address;
    OK(ask(fd, &address.any, &(socklen_t){sizeof address}));
    return &address;
}

static inline int own_name(int fd, struct sockaddr *out, socklen_t *len) { return getsockname(fd, out, len); }
static inline int peer_name(int fd, struct sockaddr *out, socklen_t *len) { return getpeername(fd, out, len); }
static inline int port_of(int fd) { return ntohs(name_of(fd, own_name)->v4.sin_port); }

static inline int tcp_listener(int family, int backlog) {
    int fd = tcp(family);
    OK(bind(fd, LOCAL(family, 0)));
    OK(listen(fd, backlog));
    return fd;
}

static inline void connect_pair(int pair[2]) {
    const char *via = getenv("PARACELL_TEST_VIA");
    int listener = tcp(AF_INET);
    set_option(listener, SO_REUSEADDR, 1);
    OK(bind(listener, IP("0.0.0.0", via ? RELAYED_PORT : 0)));
    OK(listen(listener, 1));
    OK(connect(pair[0] = tcp(AF_INET), IP(via ? via : "127.0.0.1", port_of(listener))));
    pair[1] = OK(accept(listener, NULL, NULL));
    OK(close(listener));
}

static inline int level_option(int fd, int level, int name) {
    int value;
    OK(getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}));
    return value;
}

static inline int set_level_option(int fd, int level, int name, int value) {
    return setsockopt(fd, level, name, &value, sizeof value);
}

// Waits until poll reports all of these.
static inline void await(int fd, int wanted) {
    while ((events(fd) & wanted) != wanted)
        sleep_ms(1);
}

static inline void abort_connection(int fd) {
    OK(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
    OK(close(fd));
}
