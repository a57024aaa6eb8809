// Making sockets, naming them and connecting them.
#include "sockets.h"

#define UNNAMED offsetof(struct sockaddr_un, sun_path)

static socklen_t name_of(int fd, struct sockaddr_un *address) {
    socklen_t len = sizeof *address;
    OK(getsockname(fd, (struct sockaddr *)address, &len));
    return len;
}

TEST(a_new_socket_says_what_it_is) {
    EACH_TYPE(type) {
        int fd = new_socket(type | SOCK_CLOEXEC | SOCK_NONBLOCK);
        CHECK_EQ(option(fd, SO_TYPE), type);
        CHECK_EQ(option(fd, SO_DOMAIN), AF_UNIX);
        CHECK_EQ(option(fd, SO_PROTOCOL), 0);
        CHECK_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
        CHECK_EQ(fcntl(fd, F_GETFL), O_RDWR | O_NONBLOCK);
        CHECK_EQ(FSTAT(fd).st_mode, S_IFSOCK | 0777);
        CHECK_MEM(link_text(fd_path(fd)), "socket:[", 8);
        CHECK_EQ(name_of(fd, &(struct sockaddr_un){}), UNNAMED);
        FAILS(open(fd_path(fd), O_RDWR), ENXIO);
        FAILS(lseek(fd, 0, SEEK_SET), ESPIPE);
        FAILS(getpeername(fd, &(struct sockaddr){}, &(socklen_t){16}), ENOTCONN);
        FAILS(write(fd, "x", 1), ENOTCONN);
        FAILS(read(fd, &(char){0}, 1),
              type == SOCK_STREAM ? EINVAL : type == SOCK_DGRAM ? EAGAIN : ENOTCONN);
        CHECK_EQ(events(fd), type == SOCK_DGRAM ? POLLOUT : POLLOUT | POLLHUP);
    }
}

TEST(bad_arguments_are_refused) {
    FAILS(socket(1000, SOCK_STREAM, 0), EAFNOSUPPORT);
    FAILS(socket(AF_UNIX, SOCK_STREAM | 0x100, 0), EINVAL);
    FAILS(socket(AF_UNIX, SOCK_RDM, 0), ESOCKTNOSUPPORT);
    FAILS(socket(AF_UNIX, SOCK_STREAM, 6), EPROTONOSUPPORT);
    FAILS(syscall(SYS_socketpair, AF_UNIX, SOCK_STREAM, 0, BAD_ADDRESS), EFAULT);
    FAILS(listen(memory_file(), 1), ENOTSOCK);
    FAILS(listen(999, 1), EBADF);
    int fd = new_socket(SOCK_STREAM);
    FAILS(listen(fd, 1), EINVAL);
    FAILS(accept(fd, NULL, NULL), EINVAL);
    FAILS(shutdown(fd, 3), EINVAL);
    FAILS(bind(fd, BAD_ADDRESS, 16), EFAULT);
    FAILS(bind(fd, &(struct sockaddr){AF_INET, "x"}, 16), EINVAL);
    FAILS(bind(fd, (struct sockaddr *)&(struct sockaddr_storage){AF_UNIX}, 111), EINVAL);
    FAILS(connect(fd, &(struct sockaddr){AF_UNIX}, UNNAMED), EINVAL);
    FAILS(listen(bound(SOCK_DGRAM, "d"), 1), EOPNOTSUPP);
}

CELL_TEST(other_families_are_refused, "") {
    FAILS(socket(AF_PACKET, SOCK_RAW, 0), EAFNOSUPPORT);
    FAILS(socket(AF_VSOCK, SOCK_STREAM, 0), EAFNOSUPPORT);
}

TEST(a_path_is_a_file_that_outlives_its_socket) {
    int server = listening(SOCK_STREAM, "s", 8);
    CHECK_EQ(STAT("s").st_mode, S_IFSOCK | 0755);
    CHECK_EQ(option(server, SO_ACCEPTCONN), 1);
    FAILS(open("s", O_RDWR), ENXIO);
    FAILS(bind(new_socket(SOCK_STREAM), AT("s")), EADDRINUSE);
    FAILS(bind(server, AT("other")), EINVAL);
    FAILS(access("other", F_OK), ENOENT);
    FAILS(bind(new_socket(SOCK_STREAM), AT("no/s")), ENOENT);
    FAILS(connect(new_socket(SOCK_DGRAM), AT("s")), EPROTOTYPE);
    FAILS(connect(new_socket(SOCK_STREAM), AT("missing")), ENOENT);
    FAILS(connect(new_socket(SOCK_STREAM), AT(".")), ECONNREFUSED);

    OK(rename("s", "moved"));
    OK(link("moved", "linked"));
    OK(symlink("linked", "pointer"));
    int client = connected(SOCK_STREAM, "pointer");
    FAILS(connect(client, AT("moved")), EISCONN);
    FAILS(connect(server, AT("moved")), EINVAL);
    struct sockaddr_un address;
    socklen_t len = sizeof address;
    OK(getpeername(client, (struct sockaddr *)&address, &len));
    CHECK_EQ(len, UNNAMED + 2);
    CHECK_STR(address.sun_path, "s");
    int end = OK(accept(server, (struct sockaddr *)&address, &len));
    CHECK_EQ(len, UNNAMED);
    CHECK_EQ(name_of(end, &address), UNNAMED + 2);

    OK(close(server));
    FAILS(connect(new_socket(SOCK_STREAM), AT("moved")), ECONNREFUSED);
    PUT(client, "still");
    GET(end, "still");
}

TEST(a_path_may_fill_the_address) {
    char path[109] = "";
    memset(path, 'p', 108);
    struct sockaddr_un address;
    CHECK_EQ(name_of(listening(SOCK_STREAM, path, 1), &address), sizeof address + 1);
    CHECK_MEM(address.sun_path, path, 108);
    connected(SOCK_STREAM, path);
}

TEST(connecting_needs_the_right_to_write) {
    NEED_ROOT();
    listening(SOCK_STREAM, "closed", 1);
    listening(SOCK_STREAM, "open", 1);
    OK(chmod("open", 0602));
    become(NOBODY);
    FAILS(connect(new_socket(SOCK_STREAM), AT("closed")), EACCES);
    FAILS(bind(new_socket(SOCK_STREAM), AT("mine")), EACCES);
    connected(SOCK_STREAM, "open");
}

TEST(an_abstract_name_goes_with_its_socket) {
    struct sockaddr_un address = {AF_UNIX}, seen;
    CHECK(getcwd(address.sun_path + 1, 100));
    socklen_t len = UNNAMED + 1 + strlen(address.sun_path + 1);
    struct sockaddr *name = (struct sockaddr *)&address;
    int server = new_socket(SOCK_STREAM);
    OK(bind(server, name, len));
    CHECK_EQ(name_of(server, &seen), len);
    CHECK_MEM(&seen, name, len);
    FAILS(connect(new_socket(SOCK_STREAM), name, len), ECONNREFUSED);
    OK(listen(server, 1));
    OK(connect(new_socket(SOCK_STREAM), name, len));
    FAILS(connect(new_socket(SOCK_STREAM), name, len + 1), ECONNREFUSED);
    FAILS(bind(new_socket(SOCK_STREAM), name, len), EADDRINUSE);
    OK(bind(new_socket(SOCK_DGRAM), name, len));
    OK(close(server));
    OK(bind(new_socket(SOCK_STREAM), name, len));
}

TEST(a_socket_can_be_named_automatically) {
    struct sockaddr_un first, second;
    int a = new_socket(SOCK_DGRAM), b = new_socket(SOCK_DGRAM);
    OK(bind(a, &(struct sockaddr){AF_UNIX}, UNNAMED));
    CHECK_EQ(name_of(a, &first), UNNAMED + 6);
    CHECK_EQ(first.sun_path[0], 0);
    set_option(b, SO_PASSCRED, 1);
    OK(sendto(b, "x", 1, 0, (struct sockaddr *)&first, UNNAMED + 6));
    CHECK_EQ(name_of(b, &second), UNNAMED + 6);
    CHECK(memcmp(&first, &second, UNNAMED + 6));
    GET(a, "x");
}

TEST(a_backlog_holds_one_more_than_it_says) {
    int server = listening(SOCK_SEQPACKET | SOCK_NONBLOCK, "s", 1);
    CHECK_EQ(events(server), 0);
    FAILS(accept(server, NULL, NULL), EAGAIN);
    FAILS(ioctl(server, FIONREAD, &(int){0}), EINVAL);
    PUT(connected(SOCK_SEQPACKET, "s"), "first");
    int second = connected(SOCK_SEQPACKET, "s");
    CHECK_EQ(events(server), POLLIN);
    FAILS(connect(new_socket(SOCK_SEQPACKET | SOCK_NONBLOCK), AT("s")), EAGAIN);
    pid_t child = CHILD(close(server); connected(SOCK_SEQPACKET, "s"));
    int end = OK(accept4(server, NULL, NULL, SOCK_CLOEXEC));
    EXITS(child, 0);
    CHECK_EQ(fcntl(end, F_GETFL), O_RDWR);
    CHECK_EQ(fcntl(end, F_GETFD), FD_CLOEXEC);
    GET(end, "first");

    OK(close(server));
    CHECK_EQ(events(second), POLLIN | POLLOUT | POLLRDHUP | POLLHUP | POLLERR);
    FAILS(read(second, &(char){0}, 1), ECONNRESET);
    GET(second, "");
}

TEST(a_connection_waits_for_a_free_descriptor) {
    int server = listening(SOCK_STREAM, "s", 1), last = connected(SOCK_STREAM, "s");
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){last + 1, last + 2}));
    FAILS(accept(server, NULL, NULL), EMFILE);
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){last + 2, last + 2}));
    CHECK_EQ(accept(server, NULL, NULL), last + 1);
}

TEST(shutting_a_listener_down_ends_an_accept) {
    int server = listening(SOCK_STREAM, "s", 1);
    pid_t child = CHILD(FAILS(accept(server, NULL, NULL), EINVAL));
    OK(shutdown(server, SHUT_RDWR));
    EXITS(child, 0);
    FAILS(connect(new_socket(SOCK_STREAM), AT("s")), ECONNREFUSED);
}
