// Files that signal their owner: O_ASYNC, F_SETOWN and F_SETSIG.
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "../tty/pty.h"

static int ends[2];

static void arm(int fd, int signal) {
    block(signal ? signal : SIGIO);
    OK(fcntl(fd, F_SETOWN, getpid()));
    OK(fcntl(fd, F_SETSIG, signal));
    OK(fcntl(fd, F_SETFL, O_ASYNC | O_NONBLOCK));
    CHECK(fcntl(fd, F_GETFL) & O_ASYNC);
}

static void awaits(int fd, int code) {
    siginfo_t info = await_signal(SIGRTMIN);
    CHECK_EQ(info.si_code, code);
    CHECK_EQ(info.si_fd, fd);
    CHECK(code != POLL_IN || info.si_band == (POLLIN | POLLRDNORM));
}

TEST(a_pipe_signals_data_and_its_end) {
    OK(pipe(ends));
    arm(ends[0], 0);
    PUT(ends[1], "x");
    CHECK_EQ(await_signal(SIGIO).si_code, SI_KERNEL);
    arm(ends[0], SIGRTMIN);
    CHECK_EQ(fcntl(ends[0], F_GETSIG), SIGRTMIN);
    OK(close(ends[1]));
    awaits(ends[0], POLL_IN);
}

TEST(a_full_pipe_signals_room) {
    char page[PAGE] = {0};
    OK(pipe(ends));
    arm(ends[1], SIGRTMIN);
    while (write(ends[1], page, PAGE) == PAGE) {}
    OK(read(ends[0], page, PAGE));
    awaits(ends[1], POLL_OUT);
}

TEST(a_socket_signals_data_and_its_end) {
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    block(SIGRTMIN);
    OK(ioctl(ends[0], FIOASYNC, &(int){1}));
    OK(ioctl(ends[0], FIOSETOWN, &(int){getpid()}));
    OK(fcntl(ends[0], F_SETSIG, SIGRTMIN));
    CHECK_EQ(ask(ends[0], FIOGETOWN), getpid());
    PUT(ends[1], "x");
    awaits(ends[0], POLL_IN);
    OK(close(ends[1]));
    awaits(ends[0], POLL_HUP);
}

TEST(a_terminal_signals_each_line_to_whoever_asked) {
    open_pair();
    block(SIGRTMIN);
    OK(fcntl(slave, F_SETSIG, SIGRTMIN));
    OK(fcntl(slave, F_SETFL, O_ASYNC));
    for (int line = 0; line < 2; line++) {
        PUT(master, "line\n");
        awaits(slave, POLL_IN);
        READS(slave, "line\n");
    }
}

// A cell sends signals in batches. Once two later ones have come, an earlier one would have too.
static void check_silent(int signal) {
    int other[2];
    OK(pipe(other));
    arm(other[0], SIGRTMIN);
    for (int round = 0; round < 2; round++) {
        PUT(other[1], "x");
        awaits(other[0], POLL_IN);
    }
    CHECK(!is_pending(signal));
}

TEST(a_file_that_is_turned_off_or_closed_is_silent) {
    OK(pipe(ends));
    char path[32];
    sprintf(path, "/proc/self/fd/%d", ends[0]);
    int kept = OK(open(path, O_RDONLY));
    arm(ends[0], 0);
    arm(kept, 0);
    OK(fcntl(kept, F_SETFL, 0));
    OK(close(ends[0]));
    PUT(ends[1], "x");
    check_silent(SIGIO);
}

TEST(signals_are_sent_with_the_rights_of_whoever_set_the_owner) {
    NEED_ROOT();
    OK(pipe(ends));
    arm(ends[0], 0);
    IN_CHILD(OK(setuid(65534)), OK(fcntl(ends[0], F_SETOWN, getppid())));
    PUT(ends[1], "x");
    check_silent(SIGIO);
}

TEST(a_group_can_own_a_file) {
    OK(pipe(ends));
    IN_CHILD({
        struct f_owner_ex owner;
        OK(setpgid(0, 0));
        arm(ends[0], 0);
        OK(fcntl(ends[0], F_SETOWN, -getpid()));
        OK(fcntl(ends[0], F_GETOWN_EX, &owner));
        CHECK(owner.type == F_OWNER_PGRP && owner.pid == getpid());
        pid_t child = CHILD(await_signal(SIGIO));
        PUT(ends[1], "x");
        await_signal(SIGIO);
        EXITS(child, 0);
    });
    CHECK_EQ(fcntl(ends[0], F_GETOWN), 0);
}

TEST(bad_owners_signals_and_files_are_refused) {
    int fd = OK(eventfd(0, 0));
    FAILS(fcntl(fd, F_SETOWN, INT_MAX), ESRCH);
    FAILS(fcntl(fd, F_SETOWN_EX, (&(struct f_owner_ex){7, getpid()})), EINVAL);
    FAILS(fcntl(fd, F_SETSIG, 65), EINVAL);
    FAILS(ioctl(fd, FIOASYNC, &(int){1}), ENOTTY);
    OK(fcntl(fd, F_SETFL, O_ASYNC));
    CHECK_EQ(fcntl(fd, F_GETFL) & O_ASYNC, 0);
}
