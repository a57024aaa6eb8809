// Reading, writing and polling. The discipline's own tests cover each key and flag.
#include <sys/epoll.h>

#include "pty.h"

static void open_raw(int minimum, int tenths) {
    open_pair();
    SET(cfmakeraw(&t), t.c_cc[VMIN] = minimum, t.c_cc[VTIME] = tenths);
}

TEST(lines_are_edited_echoed_and_read_one_at_a_time) {
    open_pair();
    PUT(master, "one twp\177o\rjunk\025th\4\4rest");
    GETS(master, "one twp\b \bo\r\njunk\b \b\b \b\b \b\b \bthrest");
    CHECK_EQ(ask(slave, FIONREAD), 10);
    READS(slave, "one two\n");
    READS(slave, "th");
    READS(slave, "");
    IS_EMPTY(slave);
    SET(t.c_lflag &= ~ICANON);
    READS(slave, "rest");
}

TEST(a_long_line_is_cut_but_ends) {
    static char line[6000];
    open_pair();
    SET(t.c_lflag &= ~ECHO);
    memset(line, 'a', sizeof line);
    CHECK_EQ(write(master, line, sizeof line), sizeof line);
    PUT(master, "\n");
    CHECK_EQ(read(slave, line, sizeof line), 4096);
    CHECK_EQ(line[4095], '\n');
}

TEST(a_read_waits_for_the_minimum) {
    open_raw(3, 0);
    PUT(master, "ab");
    CHECK_EQ(events(slave), POLLOUT);
    pid_t child = CHILD(sleep_ms(20), PUT(master, "c"));
    READS(slave, "abc");
    EXITS(child, 0);
    PUT(master, "d");
    GETS(slave, "d");
}

TEST(the_timer_ends_a_read) {
    open_raw(0, 0);
    READS(slave, "");
    SET(t.c_cc[VTIME] = 1);
    int64_t start = now_ns();
    READS(slave, "");
    CHECK(now_ns() - start >= 80000000);

    // With a minimum, it starts only at the first byte.
    SET(t.c_cc[VMIN] = 5);
    pid_t child = CHILD(sleep_ms(150), PUT(master, "ab"));
    READS(slave, "ab");
    EXITS(child, 0);
}

static void nothing(int signal) { (void)signal; }

TEST(a_signal_interrupts_a_read) {
    open_pair();
    OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = nothing}, NULL));
    OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL));
    FAILS(read(slave, &(char){0}, 1), EINTR);
    FAILS(read(master, &(char){0}, 1), EINTR);
}

static void stream(int from, int to) {
    static unsigned char bytes[MIB], got[3000];
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = next_random(&seed);
    pid_t child = CHILD(CHECK_EQ(write(from, bytes, sizeof bytes), sizeof bytes));
    for (size_t at = 0, len; at < sizeof bytes; at += len) {
        len = OK(read(to, got, sizeof got));
        CHECK_MEM(got, bytes + at, len);
    }
    EXITS(child, 0);
}

TEST(raw_bytes_cross_intact_in_both_directions) {
    open_raw(1, 0);
    stream(master, slave);
    stream(slave, master);
}

TEST(long_writes_are_not_mixed) {
    static char bytes[100000];
    open_raw(1, 0);
    pid_t children[2];
    for (int i = 0; i < 2; i++) {
        memset(bytes, 'a' + i, sizeof bytes);
        children[i] = CHILD(CHECK_EQ(write(slave, bytes, sizeof bytes), sizeof bytes));
    }
    for (int i = 0; i < 2; i++) {
        for (size_t at = 0; at < sizeof bytes;)
            at += OK(read(master, bytes + at, sizeof bytes - at));
        CHECK_MEM(bytes, bytes + 1, sizeof bytes - 1);
    }
    EXITS(children[0], 0);
    EXITS(children[1], 0);
}

static void fill_and_drain(int from, int to) {
    char bytes[1000] = {0};
    long waiting = 0;
    set_nonblocking(from, 1);
    for (long len; (len = write(from, bytes, sizeof bytes)) != -1; waiting += len)
        CHECK(waiting < MIB);
    CHECK(errno == EAGAIN && waiting >= 4096);
    set_nonblocking(from, 0);
    while (waiting > 0)
        waiting -= OK(read(to, bytes, sizeof bytes));
    await_events(from, POLLOUT);
    IS_EMPTY(to);
}

TEST(a_full_terminal_holds_back_its_writer) {
    open_raw(1, 0);
    fill_and_drain(master, slave);
    fill_and_drain(slave, master);
}

TEST(the_stop_key_holds_output_and_echoes) {
    open_pair();
    PUT(master, "\023x\n");
    READS(slave, "x\n");
    CHECK_EQ(events(slave), 0);
    IS_EMPTY(master);
    pid_t child = CHILD(PUT(slave, "late"));
    PUT(master, "\021");
    GETS(master, "x\r\nlate");
    EXITS(child, 0);
}

TEST(tcflow_holds_output_against_the_start_key) {
    open_pair();
    OK(tcflow(slave, TCIOFF));
    GETS(master, "\023");
    OK(tcflow(slave, TCOOFF));
    PUT(master, "\021\n");
    READS(slave, "\n");
    CHECK_EQ(events(slave), 0);
    OK(tcflow(slave, TCOON));
    CHECK_EQ(events(slave), POLLOUT);
    OK(tcflow(master, TCOOFF));
    CHECK_EQ(events(master) & POLLOUT, 0);
}

TEST(flushing_discards) {
    open_pair();
    PUT(master, "a\n");
    GETS(master, "a\r\n");
    OK(tcflush(slave, TCIFLUSH));
    IS_EMPTY(slave);
    PUT(master, "b\n");
    GETS(master, "b\r\n");
    struct termios settings;
    OK(tcgetattr(slave, &settings));
    OK(tcsetattr(slave, TCSAFLUSH, &settings));
    IS_EMPTY(slave);
    PUT(slave, "c");
    await_events(master, POLLIN);
    OK(tcflush(master, TCIFLUSH));
    IS_EMPTY(master);
}

TEST(packet_mode_reports_control_before_data) {
    open_pair();
    OK(ioctl(master, TIOCPKT, &(int){1}));
    CHECK_EQ(ask(master, TIOCGPKT), 1);
    PUT(slave, "x");
    OK(tcflush(slave, TCIFLUSH));
    CHECK_EQ(events(master), POLLIN | POLLOUT | POLLPRI);
    READS(master, "\1");
    READS(master, "\0x");
    SET(t.c_iflag &= ~IXON);
    READS(master, "\x10");
}

TEST(each_line_is_an_edge) {
    open_pair();
    int epoll = OK(epoll_create1(0));
    struct epoll_event event = {EPOLLIN | EPOLLET};
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, slave, &event));
    PUT(master, "part");
    IS_EMPTY(slave);
    CHECK_EQ(epoll_wait(epoll, &event, 1, 0), 0);
    for (int line = 0; line < 2; line++) {
        PUT(master, "\n");
        CHECK_EQ(epoll_wait(epoll, &event, 1, -1), 1);
        CHECK_EQ(event.events, EPOLLIN);
        CHECK_EQ(epoll_wait(epoll, &event, 1, 0), 0);
    }
    OK(close(master));
    CHECK_EQ(epoll_wait(epoll, &event, 1, -1), 1);
    CHECK(event.events & EPOLLHUP);
}

TEST(room_is_an_edge) {
    open_pair();
    OK(tcflow(slave, TCOOFF));
    int epoll = OK(epoll_create1(0));
    struct epoll_event event = {EPOLLOUT | EPOLLET};
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, slave, &event));
    CHECK_EQ(epoll_wait(epoll, &event, 1, 0), 0);
    OK(tcflow(slave, TCOON));
    CHECK_EQ(epoll_wait(epoll, &event, 1, -1), 1);
    CHECK_EQ(epoll_wait(epoll, &event, 1, 0), 0);
}
