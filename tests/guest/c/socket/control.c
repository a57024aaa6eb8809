// Descriptors and credentials that pass through sockets.
#include "sockets.h"

// It makes the syscall itself, since musl's wrapper has a limit of its own.
static long send_control(int fd, const char *text, int type, const void *data, size_t len) {
    _Alignas(8) char control[2048] = {};
    struct msghdr message = {.msg_iov = &(struct iovec){(char *)text, strlen(text)},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = CMSG_SPACE(len)};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(len), header->cmsg_level = SOL_SOCKET, header->cmsg_type = type;
    memcpy(CMSG_DATA(header), data, len);
    return syscall(SYS_sendmsg, fd, &message, 0);
}

static long send_fd(int fd, const char *text, int sent) {
    return send_control(fd, text, SCM_RIGHTS, &sent, sizeof sent);
}

struct arrival {
    char text[32];
    int flags, count, fds[8];
    struct ucred sender;
};

static struct arrival receive(int fd, size_t room, int flags) {
    struct arrival got = {};
    _Alignas(8) char control[256];
    struct msghdr message = {.msg_iov = &(struct iovec){got.text, sizeof got.text - 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = room};
    OK(recvmsg(fd, &message, flags));
    got.flags = message.msg_flags;
    for (size_t at = 0; at < message.msg_controllen;) {
        struct cmsghdr *header = (struct cmsghdr *)(control + at);
        size_t len = header->cmsg_len - CMSG_LEN(0);
        bool is_rights = header->cmsg_type == SCM_RIGHTS;
        memcpy(is_rights ? (void *)got.fds : &got.sender, CMSG_DATA(header), len);
        got.count += is_rights ? len / sizeof(int) : 0;
        at += CMSG_SPACE(len);
    }
    return got;
}

// Sends the only writer of a new pipe, and yields the reader: it hangs up when that is closed.
static int send_witness(int fd) {
    int ends[2];
    OK(pipe(ends));
    OK(send_fd(fd, "w", ends[1]));
    OK(close(ends[1]));
    return ends[0];
}

// Closing a socket starts a collection, which may finish later.
static void await_collection(int witness) {
    do
        OK(close(new_socket(SOCK_DGRAM)));
    while (!OK(poll(&(struct pollfd){witness}, 1, 10)));
}

TEST(a_descriptor_arrives_as_the_same_open_file) {
    EACH_TYPE(type) {
        PAIR(a, b, type);
        int file = file_with("file", "abcdef");
        IN_CHILD(OK(send_fd(a, "here", file)));
        struct arrival peeked = receive(b, 256, MSG_PEEK);
        struct arrival got = receive(b, 256, MSG_CMSG_CLOEXEC);
        CHECK_STR(got.text, "here");
        CHECK(got.count == 1 && peeked.count == 1 && !(got.flags & MSG_CTRUNC));
        CHECK_EQ(fcntl(peeked.fds[0], F_GETFD), 0);
        CHECK_EQ(fcntl(got.fds[0], F_GETFD), FD_CLOEXEC);
        OK(lseek(file, 4, SEEK_SET));
        GET(got.fds[0], "ef");
    }
}

TEST(a_read_of_a_stream_stops_after_descriptors) {
    PAIR(a, b, SOCK_STREAM);
    PUT(a, "1");
    OK(send_fd(a, "2", a));
    OK(send_fd(a, "34", a));
    PUT(a, "5");
    CHECK_EQ(send_fd(a, "", a), 0);
    struct arrival got = receive(b, 256, MSG_WAITALL);
    CHECK_STR(got.text, "12");
    CHECK_EQ(got.count, 1);
    CHECK_EQ(read(b, got.text, 1), 1);
    got = receive(b, 256, 0);
    CHECK_STR(got.text, "45");
    CHECK_EQ(got.count, 0);
}

TEST(descriptors_that_do_not_fit_are_closed) {
    PAIR(a, b, SOCK_DGRAM);
    OK(send_control(a, "x", SCM_RIGHTS, (int[]){a, a, a}, 3 * sizeof(int)));
    struct arrival got = receive(b, CMSG_LEN(2 * sizeof(int)), 0);
    CHECK(got.count == 2 && got.flags == MSG_CTRUNC);
    int witness = send_witness(a);
    CHECK_EQ(ready(witness), 0);
    CHECK_EQ(receive(b, 0, 0).flags, MSG_CTRUNC);
    CHECK_EQ(ready(witness), POLLHUP);

    witness = send_witness(a);
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){witness + 1, witness + 1}));
    got = receive(b, 256, 0);
    CHECK(got.count == 0 && got.flags == MSG_CTRUNC);
    CHECK_EQ(ready(witness), POLLHUP);
}

TEST(bad_control_messages_are_refused) {
    PAIR(a, b, SOCK_DGRAM);
    int many[254] = {};
    FAILS(send_fd(a, "x", 999), EBADF);
    FAILS(send_control(a, "x", 99, many, 4), EINVAL);
    FAILS(send_control(a, "x", SCM_CREDENTIALS, many, 4), EINVAL);
    FAILS(send_control(a, "x", SCM_RIGHTS, many, sizeof many), EINVAL);
    size_t lengths[] = {0, 15, 25, -1};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        size_t control[3] = {lengths[i], SOL_SOCKET | (size_t)SCM_RIGHTS << 32};
        struct msghdr message = {.msg_control = control, .msg_controllen = sizeof control};
        FAILS(syscall(SYS_sendmsg, a, &message, 0), EINVAL);
    }
    CHECK_EQ(events(b), POLLOUT);
}

TEST(descriptors_in_flight_are_bounded) {
    // The count is for each user, so this is one whom nothing else runs as.
    NEED_ROOT();
    become(100000 + getpid());
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32}));
    PAIR(a, b, SOCK_STREAM);
    int file = memory_file(), sent = 0;
    while (send_fd(a, "x", file) == 1)
        sent++;
    CHECK_EQ(errno, ETOOMANYREFS);
    CHECK_EQ(sent, 33);
    GET(b, "x");
    OK(send_fd(a, "x", file));
}

TEST(a_cycle_is_collected_once_nothing_reaches_it) {
    PAIR(a, b, SOCK_STREAM);
    PAIR(c, d, SOCK_STREAM);
    int witness = send_witness(a);
    OK(send_fd(a, "a", a));
    OK(send_fd(a, "b", b));
    OK(send_fd(b, "b", b));
    OK(send_fd(c, "a", a));
    OK(close(a));
    OK(close(b));
    OK(close(c));
    CHECK_EQ(ready(witness), 0);
    a = receive(d, 256, 0).fds[0];
    PUT(a, "alive");
    OK(close(a));
    await_collection(witness);
}

TEST(a_cycle_through_a_backlog_is_collected) {
    int server = listening(SOCK_STREAM, "s", 1), client = connected(SOCK_STREAM, "s");
    int witness = send_witness(client);
    OK(send_fd(client, "s", server));
    OK(close(new_socket(SOCK_DGRAM)));
    CHECK_EQ(ready(witness), 0);
    OK(close(server));
    await_collection(witness);
}

CELL_TEST(a_long_chain_closes_without_recursion, "") {
    struct rlimit limit;
    OK(getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = limit.rlim_max;
    OK(setrlimit(RLIMIT_NOFILE, &limit));
    PAIR(first, last, SOCK_STREAM);
    int witness = send_witness(first);
    for (int i = 0; i < 4000; i++) {
        PAIR(a, b, SOCK_STREAM);
        OK(send_fd(a, "x", last));
        OK(close(a));
        OK(close(last));
        last = b;
    }
    CHECK_EQ(ready(witness), 0);
    OK(close(last));
    CHECK_EQ(ready(witness), POLLHUP);
}

static struct ucred peer_of(int fd) {
    struct ucred peer;
    OK(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}));
    return peer;
}

TEST(each_end_knows_who_connected) {
    int server = listening(SOCK_STREAM, "s", 1);
    set_option(server, SO_PASSCRED, 1);
    CHECK_EQ(peer_of(new_socket(SOCK_STREAM)).uid, (uid_t)-1);
    pid_t child = CHILD(int client = connected(SOCK_STREAM, "s");
                        CHECK_EQ(peer_of(client).pid, getppid()); PUT(client, "early"));
    EXITS(child, 0);
    int end = OK(accept(server, NULL, NULL));
    struct ucred peer = peer_of(end);
    CHECK(peer.pid == child && peer.uid == geteuid() && peer.gid == getegid());
    CHECK_EQ(receive(end, 256, 0).sender.pid, child);
}

TEST(a_read_never_mixes_senders) {
    PAIR(a, b, SOCK_STREAM);
    PUT(a, "before");
    set_option(b, SO_PASSCRED, 1);
    PUT(a, "parent");
    pid_t child = CHILD(PUT(a, "child"));
    EXITS(child, 0);
    struct arrival got = receive(b, 256, 0);
    CHECK(got.sender.pid == 0 && got.sender.uid == NOBODY);
    got = receive(b, 256, 0);
    CHECK_STR(got.text, "parent");
    CHECK(got.sender.pid == getpid() && got.sender.uid == getuid() && got.sender.gid == getgid());
    got = receive(b, CMSG_LEN(4), 0);
    CHECK(got.sender.pid == child && got.flags == MSG_CTRUNC);
}

TEST(only_root_may_claim_to_be_another) {
    NEED_ROOT();
    PAIR(a, b, SOCK_DGRAM);
    set_option(b, SO_PASSCRED, 1);
    struct ucred claim = {getpid(), 7, 8};
    OK(send_control(a, "x", SCM_CREDENTIALS, &claim, sizeof claim));
    struct arrival got = receive(b, 256, 0);
    CHECK_MEM(&got.sender, &claim, sizeof claim);
    become(NOBODY);
    FAILS(send_control(a, "x", SCM_CREDENTIALS, &claim, sizeof claim), EPERM);
    claim = (struct ucred){getppid(), NOBODY, NOBODY};
    FAILS(send_control(a, "x", SCM_CREDENTIALS, &claim, sizeof claim), EPERM);
}
