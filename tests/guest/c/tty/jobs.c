// Controlling terminals, and the jobs in their foreground and background.
#include "pty.h"

static void lead(void) {
    OK(setsid());
    OK(ioctl(slave, TIOCSCTTY, 0));
}

// A child in a group of its own.
#define JOB(...)                                                                                   \
    ({                                                                                             \
        pid_t job_ = CHILD(OK(setpgid(0, 0)); __VA_ARGS__);                                        \
        setpgid(job_, job_);                                                                       \
        job_;                                                                                      \
    })

static int stop_signal(pid_t child) {
    int status;
    OK(waitpid(child, &status, WUNTRACED));
    CHECK(WIFSTOPPED(status));
    return WSTOPSIG(status);
}

static void finish(pid_t child) {
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}

static bool has_terminal(void) {
    int fd = open("/dev/tty", O_RDWR);
    CHECK(fd != -1 || errno == ENXIO);
    return close(fd) == 0;
}

static void a_leader_acquires(void) {
    OK(setsid());
    OK(open(ptsname(master), O_RDWR | O_NOCTTY));
    OK(open(ptsname(master), O_WRONLY));
    IN_CHILD(OK(open(ptsname(master), O_RDWR)), CHECK(!has_terminal()));
    CHECK(!has_terminal());
    FAILS(tcgetpgrp(slave), ENOTTY);
    OK(open(ptsname(master), O_RDWR));
    CHECK(tcgetpgrp(slave) == getpid() && tcgetsid(slave) == getpid());
    PUT(OK(open("/dev/tty", O_WRONLY)), "mine");
    GETS(master, "mine");
}

TEST(a_leader_acquires_the_first_terminal_that_it_opens_to_read) {
    open_pair();
    IN_CHILD(a_leader_acquires());
    CHECK_EQ(tcgetpgrp(master), 0);
    FAILS(tcgetsid(master), ENOTTY);
    IN_CHILD(lead());
}

TEST(children_inherit_it_until_they_leave_the_session) {
    open_pair();
    IN_CHILD({
        lead();
        IN_CHILD(CHECK(has_terminal()), OK(setsid()), CHECK(!has_terminal()));
        IN_CHILD(OK(ioctl(slave, TIOCNOTTY)), CHECK(!has_terminal()));
        CHECK(has_terminal());
    });
}

TEST(a_terminal_has_one_session_and_a_session_one_terminal) {
    open_pair();
    IN_CHILD({
        FAILS(ioctl(slave, TIOCSCTTY, 0), EPERM);
        lead();
        OK(ioctl(slave, TIOCSCTTY, 0));
        IN_CHILD(OK(setsid()), FAILS(ioctl(slave, TIOCSCTTY, 0), EPERM));
        open_pair();
        FAILS(ioctl(slave, TIOCSCTTY, 0), EPERM);
        FAILS(ioctl(slave, TIOCNOTTY), ENOTTY);
    });
}

TEST(only_a_group_of_the_session_can_be_in_front) {
    open_pair();
    pid_t outside = getpgrp();
    FAILS(tcsetpgrp(slave, outside), ENOTTY);
    IN_CHILD({
        lead();
        FAILS(tcsetpgrp(slave, outside), EPERM);
        FAILS(tcsetpgrp(slave, -1), EINVAL);
        FAILS(tcsetpgrp(slave, INT_MAX), ESRCH);
    });
}

TEST(keys_signal_the_foreground_alone) {
    open_pair();
    IN_CHILD({
        lead();
        pid_t job = JOB(for (;;) pause());
        OK(tcsetpgrp(slave, job));
        PUT(master, "\032");
        CHECK_EQ(stop_signal(job), SIGTSTP);
        GETS(master, "^Z");
        OK(kill(job, SIGCONT));
        PUT(master, "\003");
        KILLED(job, SIGINT);
    });
}

TEST(a_signal_key_discards_input) {
    open_pair();
    IN_CHILD({
        lead();
        block(SIGQUIT);
        PUT(master, "lost\n\034kept\n");
        CHECK_EQ(await_signal(SIGQUIT).si_code, SI_KERNEL);
        GETS(master, "^\\kept\r\n");
        READS(slave, "kept\n");
        OK(ioctl(master, TIOCSIG, SIGQUIT));
        await_signal(SIGQUIT);
    });
}

TEST(only_a_new_size_is_signalled) {
    open_pair();
    struct winsize size = {10, 20};
    IN_CHILD({
        lead();
        block(SIGWINCH);
        OK(ioctl(master, TIOCSWINSZ, &size));
        await_signal(SIGWINCH);
        OK(ioctl(master, TIOCSWINSZ, &size));
        CHECK(!is_pending(SIGWINCH));
    });
}

TEST(a_background_reader_stops_until_it_is_in_front) {
    open_pair();
    IN_CHILD({
        lead();
        pid_t job = JOB(READS(slave, "line\n"));
        CHECK_EQ(stop_signal(job), SIGTTIN);
        OK(kill(job, SIGCONT));
        CHECK_EQ(stop_signal(job), SIGTTIN);
        EXITS(JOB(block(SIGTTIN), FAILS(read(slave, &(char){0}, 1), EIO)), 0);
        EXITS(JOB(signal(SIGTTIN, SIG_IGN), FAILS(read(slave, &(char){0}, 1), EIO)), 0);
        OK(tcsetpgrp(slave, job));
        OK(kill(job, SIGCONT));
        PUT(master, "line\n");
        EXITS(job, 0);
    });
}

#define STOPS(...)                                                                                 \
    ({                                                                                             \
        pid_t stopped_ = JOB(__VA_ARGS__);                                                         \
        CHECK_EQ(stop_signal(stopped_), SIGTTOU);                                                  \
        finish(stopped_);                                                                          \
    })

TEST(a_background_job_may_write_but_not_configure) {
    open_pair();
    IN_CHILD({
        lead();
        EXITS(JOB(PUT(slave, "a")), 0);
        STOPS(SET());
        STOPS(tcflush(slave, TCIFLUSH));
        STOPS(tcsetpgrp(slave, getpid()));
        SET(t.c_lflag |= TOSTOP);
        STOPS(PUT(slave, "b"));
        EXITS(JOB(signal(SIGTTOU, SIG_IGN), PUT(slave, "c"), OK(tcsetpgrp(slave, getpid()))), 0);
        GETS(master, "ac");
    });
}

// The leader's own group is orphaned, as its parent is in another session.
TEST(an_orphaned_group_gets_errors_instead_of_stops) {
    open_pair();
    IN_CHILD({
        lead();
        pid_t job = JOB(for (;;) pause());
        struct termios settings;
        OK(tcgetattr(slave, &settings));
        OK(tcsetpgrp(slave, job));
        FAILS(read(slave, &(char){0}, 1), EIO);
        FAILS(tcsetattr(slave, TCSANOW, &settings), EIO);
        FAILS(tcsetpgrp(slave, getpid()), ENOTTY);
        finish(job);
    });
}

// Leaves a job in the foreground, which writes to `report` once it has been hung up.
static void start_witness(int report) {
    block(SIGHUP);
    pid_t job = JOB(close(master), await_signal(SIGHUP), PUT(report, "hup"));
    OK(tcsetpgrp(slave, job));
}

TEST(the_leaders_exit_hangs_up_the_foreground) {
    int report[2];
    open_pair();
    OK(pipe(report));
    IN_CHILD(lead(), start_witness(report[1]));
    GETS(report[0], "hup");
    PUT(slave, "still usable");
}

TEST(a_leader_that_lets_go_hangs_up_the_foreground) {
    int report[2];
    open_pair();
    OK(pipe(report));
    IN_CHILD({
        lead();
        start_witness(report[1]);
        OK(ioctl(slave, TIOCNOTTY));
        GETS(report[0], "hup");
        CHECK(!has_terminal());
    });
}

TEST(a_hang_up_reaches_the_leader_and_then_the_foreground) {
    int report[2];
    OK(pipe(report));
    IN_CHILD({
        open_pair();
        lead();
        start_witness(report[1]);
        OK(close(master));
        await_signal(SIGHUP);
        CHECK(!has_terminal());
        CHECK_EQ(events(report[0]), 0);
    });
    GETS(report[0], "hup");
}
