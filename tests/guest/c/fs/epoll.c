// epoll: its three modes, nesting, and what closing does.
#include "files.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

static int ends[2], epoll;
static struct epoll_event got[8];

static int control(int watcher, int operation, int fd, uint32_t events) {
    return epoll_ctl(watcher, operation, fd, &(struct epoll_event){events, {.fd = fd}});
}

static int pending(int watcher) { return OK(epoll_wait(watcher, got, COUNT(got), 0)); }

static void watch_a_pipe(uint32_t events) {
    OK(pipe(ends));
    epoll = OK(epoll_create1(0));
    OK(control(epoll, EPOLL_CTL_ADD, ends[0], events));
}

TEST(a_level_is_reported_while_it_lasts) {
    watch_a_pipe(EPOLLIN);
    CHECK_EQ(pending(epoll), 0);
    PUT(ends[1], "x");
    CHECK_EQ(pending(epoll) + pending(epoll), 2);
    CHECK(got[0].events == EPOLLIN && got[0].data.fd == ends[0]);
    GET(ends[0], "x");
    CHECK_EQ(pending(epoll), 0);
    OK(control(epoll, EPOLL_CTL_MOD, ends[0], 0));
    OK(close(ends[1]));
    CHECK(pending(epoll) == 1 && got[0].events == EPOLLHUP);
    OK(control(epoll, EPOLL_CTL_DEL, ends[0], 0));
    CHECK_EQ(pending(epoll), 0);
}

TEST(an_edge_is_reported_once) {
    watch_a_pipe(EPOLLIN | EPOLLET);
    for (int i = 0; i < 2; i++) {
        PUT(ends[1], "x");
        CHECK_EQ(ready(epoll), POLLIN);
        FAILS(syscall(SYS_epoll_wait, epoll, BAD_ADDRESS, 1, 0), EFAULT);
        CHECK_EQ(pending(epoll), 1);
        CHECK_EQ(pending(epoll), 0);
    }
    OK(control(epoll, EPOLL_CTL_MOD, ends[0], EPOLLIN | EPOLLET));
    CHECK_EQ(pending(epoll), 1);
}

TEST(a_one_shot_waits_to_be_armed) {
    watch_a_pipe(EPOLLIN | EPOLLONESHOT);
    PUT(ends[1], "x");
    CHECK_EQ(pending(epoll), 1);
    OK(close(ends[1]));
    CHECK_EQ(pending(epoll), 0);
    OK(control(epoll, EPOLL_CTL_MOD, ends[0], EPOLLIN | EPOLLONESHOT));
    CHECK(pending(epoll) == 1 && got[0].events == (EPOLLIN | EPOLLHUP));
}

TEST(ready_files_take_turns) {
    int fds[3];
    epoll = OK(epoll_create(1));
    for (int i = 0; i < 3; i++)
        OK(control(epoll, EPOLL_CTL_ADD, fds[i] = OK(eventfd(1, 0)), EPOLLIN));
    for (int i = 0; i < 6; i++) {
        CHECK_EQ(epoll_wait(epoll, got, 1, -1), 1);
        CHECK_EQ(got[0].data.fd, fds[i % 3]);
    }
}

TEST(the_last_close_removes_a_file) {
    watch_a_pipe(EPOLLIN);
    PUT(ends[1], "x");
    int copy = OK(dup(ends[0]));
    OK(close(ends[0]));
    CHECK_EQ(pending(epoll), 1);
    OK(close(copy));
    CHECK_EQ(pending(epoll), 0);
    CHECK_EQ(ready(ends[1]), POLLOUT | POLLERR);
}

TEST(bad_requests) {
    watch_a_pipe(EPOLLIN);
    FAILS(control(epoll, EPOLL_CTL_ADD, ends[0], 0), EEXIST);
    FAILS(control(epoll, EPOLL_CTL_MOD, ends[1], 0), ENOENT);
    FAILS(control(epoll, EPOLL_CTL_DEL, ends[1], 0), ENOENT);
    FAILS(control(epoll, EPOLL_CTL_ADD, epoll, 0), EINVAL);
    FAILS(control(ends[0], EPOLL_CTL_ADD, ends[1], 0), EINVAL);
    FAILS(control(epoll, EPOLL_CTL_ADD, 999, 0), EBADF);
    FAILS(control(epoll, EPOLL_CTL_ADD, file_with("f", ""), 0), EPERM);
    FAILS(control(epoll, EPOLL_CTL_MOD, ends[0], EPOLLEXCLUSIVE), EINVAL);
    FAILS(syscall(SYS_epoll_wait, epoll, got, 0, 0), EINVAL);
    FAILS(epoll_create1(1), EINVAL);
}

TEST(waiting) {
    watch_a_pipe(EPOLLIN);
    int64_t start = now_ns();
    CHECK_EQ(epoll_wait(epoll, got, 1, 10), 0);
    CHECK(now_ns() - start >= 10000000);
    // The child's end sends a signal, but one that is ignored.
    CHILD(sleep_ms(5));
    CHILD(sleep_ms(30), PUT(ends[1], "x"));
    CHECK_EQ(epoll_wait(epoll, got, 1, -1), 1);
    GET(ends[0], "x");
    keep_interrupting(SA_RESTART);
    FAILS(epoll_wait(epoll, got, 1, -1), EINTR);
}

TEST(five_can_be_nested) {
    int chain[6];
    watch_a_pipe(EPOLLIN);
    chain[0] = epoll;
    for (int i = 1; i < 6; i++)
        chain[i] = OK(epoll_create1(0));
    for (int i = 1; i < 5; i++)
        OK(control(chain[i], EPOLL_CTL_ADD, chain[i - 1], EPOLLIN));
    FAILS(control(chain[5], EPOLL_CTL_ADD, chain[4], EPOLLIN), ELOOP);
    FAILS(control(chain[0], EPOLL_CTL_ADD, chain[1], EPOLLIN), ELOOP);
    pid_t writer = CHILD(sleep_ms(10), PUT(ends[1], "x"));
    CHECK_EQ(epoll_wait(chain[4], got, 1, -1), 1);
    CHECK_EQ(got[0].data.fd, chain[3]);
    EXITS(writer, 0); // It holds the chain open too.
    OK(close(chain[2]));
    CHECK_EQ(pending(chain[4]), 0);
    OK(control(chain[5], EPOLL_CTL_ADD, chain[4], EPOLLIN));
}

// Older versions of Linux only count downwards.
CELL_TEST(a_chain_cannot_grow_from_below, "") {
    int outer = OK(epoll_create1(0));
    for (int i = 1; i < 5; i++) {
        int inner = OK(epoll_create1(0));
        OK(control(outer, EPOLL_CTL_ADD, inner, EPOLLIN));
        outer = inner;
    }
    FAILS(control(outer, EPOLL_CTL_ADD, OK(epoll_create1(0)), EPOLLIN), ELOOP);
}

static void *add_and_close(void *unused) {
    for (int i = 0; i < 3000; i++) {
        int fd = OK(eventfd(1, 0));
        OK(control(epoll, EPOLL_CTL_ADD, fd, EPOLLIN));
        OK(close(fd));
    }
    OK(close(ends[1]));
    return NULL;
}

TEST(closing_races_with_waiting) {
    pthread_t thread;
    watch_a_pipe(EPOLLIN);
    CHECK_EQ(pthread_create(&thread, NULL, add_and_close, NULL), 0);
    do
        CHECK_EQ(epoll_wait(epoll, got, 1, -1), 1);
    while (got[0].data.fd != ends[0]);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    CHECK_EQ(pending(epoll), 1);
}
