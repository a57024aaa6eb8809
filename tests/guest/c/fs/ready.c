// poll and select, eventfd and timerfd.
#include "files.h"

#include <sys/eventfd.h>
#include <sys/select.h>
#include <sys/timerfd.h>

#define MS 1000000L

static int ends[2];

TEST(poll_reports_each_entry) {
    OK(pipe(ends));
    struct pollfd entries[] = {
        {ends[0], POLLIN, -1}, {ends[1], POLLIN | POLLWRNORM}, {-1, POLLIN, -1},
        {999, 0},              {file_with("f", ""), POLLIN},
    };
    CHECK_EQ(poll(entries, COUNT(entries), -1), 3);
    short want[] = {0, POLLWRNORM, 0, POLLNVAL, POLLIN};
    for (size_t i = 0; i < COUNT(want); i++)
        CHECK_EQ(entries[i].revents, want[i]);
    FAILS(syscall(SYS_poll, BAD_ADDRESS, 1, 0), EFAULT);
    FAILS(syscall(SYS_poll, entries, INT_MAX, 0), EINVAL);
}

TEST(poll_waits) {
    OK(pipe(ends));
    struct pollfd twice[] = {{ends[0], POLLIN}, {ends[0], POLLIN}};
    int64_t start = now_ns();
    CHECK_EQ(poll(twice, 2, 10), 0);
    CHECK_EQ(poll(NULL, 0, 10), 0);
    CHECK(now_ns() - start >= 20 * MS);
    CHILD(sleep_ms(10));
    OK(close(ends[1]));
    CHECK_EQ(poll(twice, 2, -1), 2);
    CHECK_EQ(twice[1].revents, POLLHUP);
    keep_interrupting(SA_RESTART);
    FAILS(poll(NULL, 0, -1), EINTR);
    FAILS(select(0, NULL, NULL, NULL, NULL), EINTR);
}

TEST(select_keeps_the_ready_bits) {
    fd_set reading, writing, urgent;
    OK(pipe(ends));
    OK(dup2(ends[0], 130));
    FD_ZERO(&reading);
    FD_SET(130, &reading);
    FD_SET(ends[1], &reading);
    writing = urgent = reading;
    PUT(ends[1], "x");
    CHECK_EQ(select(131, &reading, &writing, &urgent, NULL), 2);
    CHECK(FD_ISSET(130, &reading) && !FD_ISSET(ends[1], &reading));
    CHECK(FD_ISSET(ends[1], &writing) && !FD_ISSET(130, &writing) && !FD_ISSET(130, &urgent));

    struct timeval timeout = {0, 5000};
    CHECK_EQ(syscall(SYS_select, 130, &reading, NULL, NULL, &timeout), 0);
    CHECK_EQ(timeout.tv_usec, 0);
    FD_SET(100, &reading);
    FAILS(select(131, &reading, NULL, NULL, NULL), EBADF);
    FAILS(select(-1, NULL, NULL, NULL, &timeout), EINVAL);
    FAILS(syscall(SYS_select, 0, NULL, NULL, NULL, &(struct timeval){-1, 0}), EINVAL);
}

TEST(a_mask_holds_only_during_the_wait) {
    sigset_t none, blocked;
    sigemptyset(&none);
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    catch(SIGUSR1, 0);
    OK(sigprocmask(SIG_BLOCK, &blocked, NULL));
    raise(SIGUSR1);
    CHECK_EQ(ppoll(NULL, 0, &(struct timespec){0, MS}, &blocked), 0);
    FAILS(ppoll(NULL, 0, NULL, &none), EINTR);
    raise(SIGUSR1);
    CHECK_EQ(signals_seen, 1);
    FAILS(pselect(0, NULL, NULL, NULL, NULL, &none), EINTR);
    CHECK_EQ(signals_seen, 2);
    FAILS(ppoll(NULL, 0, &(struct timespec){0, -1}, NULL), EINVAL);
}

static uint64_t take(int fd) {
    uint64_t count;
    CHECK_EQ(read(fd, &count, 8), 8);
    return count;
}

TEST(an_eventfd_counts) {
    uint64_t count;
    int fd = OK(eventfd(2, EFD_NONBLOCK));
    CHECK_STR(link_text(fd_path(fd)), "anon_inode:[eventfd]");
    OK(eventfd_write(fd, 3));
    CHECK_EQ(take(fd), 5);
    FAILS(read(fd, &count, 8), EAGAIN);
    FAILS(read(fd, &count, 7), EINVAL);
    FAILS(eventfd_write(fd, UINT64_MAX), EINVAL);
    OK(eventfd_write(fd, UINT64_MAX - 1));
    CHECK_EQ(ready(fd), POLLIN);
    FAILS(eventfd_write(fd, 1), EAGAIN);

    fd = OK(eventfd(0, EFD_SEMAPHORE));
    CHILD(sleep_ms(10), OK(eventfd_write(fd, 2)));
    CHECK_EQ(take(fd), 1);
    CHECK_EQ(take(fd), 1);
    CHECK_EQ(ready(fd), POLLOUT);
}

TEST(a_timerfd_expires) {
    struct itimerspec old;
    int fd = OK(timerfd_create(CLOCK_MONOTONIC, 0));
    OK(timerfd_settime(fd, 0, &(struct itimerspec){{0}, {1000, 0}}, NULL));
    CHECK_EQ(ready(fd), 0);
    int64_t start = now_ns();
    OK(timerfd_settime(fd, 0, &(struct itimerspec){{0}, {0, 10 * MS}}, &old));
    CHECK(old.it_value.tv_sec > 900 && old.it_value.tv_sec < 1000);
    CHECK_EQ(poll(&(struct pollfd){fd, POLLIN}, 1, -1), 1);
    CHECK(now_ns() - start >= 10 * MS);
    CHECK_EQ(take(fd), 1);
    OK(timerfd_gettime(fd, &old));
    CHECK(old.it_value.tv_sec == 0 && old.it_value.tv_nsec == 0);
    FAILS(timerfd_settime(fd, 0, &(struct itimerspec){{0}, {0, -1}}, NULL), EINVAL);
    FAILS(timerfd_gettime(1, &old), EINVAL);
    FAILS(timerfd_create(CLOCK_PROCESS_CPUTIME_ID, 0), EINVAL);
}

TEST(a_timerfd_counts_its_intervals) {
    int fd = OK(timerfd_create(CLOCK_REALTIME, 0));
    struct itimerspec past = {{1000, 0}, {time(NULL) - 5500, 0}};
    OK(timerfd_settime(fd, TFD_TIMER_ABSTIME, &past, NULL));
    CHECK_EQ(take(fd), 6);
    int64_t start = now_ns();
    OK(timerfd_settime(fd, 0, &(struct itimerspec){{0, 2 * MS}, {0, 2 * MS}}, NULL));
    uint64_t total = 0;
    while (total < 10)
        total += take(fd);
    CHECK(now_ns() - start >= total * 2 * MS);
}
