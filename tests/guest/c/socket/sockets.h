// What the tests of sockets share.
#pragma once

#include "../fs/files.h"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>

#define EACH_TYPE(type)                                                                            \
    for (int type = SOCK_STREAM; type;                                                             \
         type = type == SOCK_STREAM ? SOCK_DGRAM : type == SOCK_DGRAM ? SOCK_SEQPACKET : 0)

// Declares two sockets that are connected to each other.
#define PAIR(a, b, type)                                                                           \
    int a##_pair[2];                                                                               \
    OK(socketpair(AF_UNIX, type, 0, a##_pair));                                                    \
    __attribute__((unused)) int a = a##_pair[0], b = a##_pair[1]

// The two arguments that give a socket's path.
#define AT(path) (struct sockaddr *)named(&(struct sockaddr_un){}, path), sizeof(struct sockaddr_un)

static inline struct sockaddr_un *named(struct sockaddr_un *address, const char *path) {
    address->sun_family = AF_UNIX;
    memcpy(address->sun_path, path, strlen(path));
    return address;
}

static inline int new_socket(int type) { return OK(socket(AF_UNIX, type, 0)); }

static inline int bound(int type, const char *path) {
    int fd = new_socket(type);
    OK(bind(fd, AT(path)));
    return fd;
}

static inline int listening(int type, const char *path, int backlog) {
    int fd = bound(type, path);
    OK(listen(fd, backlog));
    return fd;
}

static inline int connected(int type, const char *path) {
    int fd = new_socket(type);
    OK(connect(fd, AT(path)));
    return fd;
}

static inline int option(int fd, int name) {
    int value;
    OK(getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value}));
    return value;
}

static inline void set_option(int fd, int name, int value) {
    OK(setsockopt(fd, SOL_SOCKET, name, &value, sizeof value));
}

static inline int queued(int fd, int request) {
    int count;
    OK(ioctl(fd, request, &count));
    return count;
}

// What poll reports for a socket now.
static inline int events(int fd) {
    struct pollfd entry = {fd, POLLIN | POLLOUT | POLLRDHUP};
    OK(poll(&entry, 1, 0));
    return entry.revents;
}

// Sends until the socket takes no more, and yields how many bytes it took.
static inline long fill(int fd, size_t size) {
    static char bytes[64 * KIB];
    long total = 0;
    for (long sent; (sent = send(fd, bytes, size, MSG_DONTWAIT)) != -1;)
        total += sent;
    CHECK_EQ(errno, EAGAIN);
    return total;
}

static inline long drain(int fd) {
    static char bytes[64 * KIB];
    long total = 0;
    for (long got; (got = recv(fd, bytes, sizeof bytes, MSG_DONTWAIT)) != -1;)
        total += got;
    CHECK_EQ(errno, EAGAIN);
    return total;
}
