// Leases.

#include "../process/tasks.h"

static int leased(int flags, int kind) {
    write_file("file", "text");
    int fd = OK(open("file", flags));
    mask(SIG_BLOCK, SIGIO);
    OK(fcntl(fd, F_SETLEASE, kind));
    CHECK_EQ(fcntl(fd, F_GETLEASE), kind);
    return fd;
}

TEST(a_lease_needs_the_file_to_itself) {
    int fd = leased(O_RDONLY, F_RDLCK), reader = OK(open("file", O_RDONLY));
    FAILS(fcntl(fd, F_SETLEASE, F_WRLCK), EAGAIN);
    OK(fcntl(fd, F_SETLEASE, F_UNLCK));
    FAILS(fcntl(fd, F_SETLEASE, F_UNLCK), EAGAIN);
    OK(close(reader));
    int writer = OK(open("file", O_WRONLY));
    FAILS(fcntl(fd, F_SETLEASE, F_RDLCK), EAGAIN);
    OK(close(writer));
    OK(fcntl(fd, F_SETLEASE, F_WRLCK));
    FAILS(fcntl(new_cue().ends[0], F_SETLEASE, F_RDLCK), EINVAL);
}

TEST(a_reader_waits_for_a_downgrade) {
    int fd = leased(O_RDONLY, F_WRLCK);
    OK(fcntl(fd, F_SETSIG, SIGIO));
    pid_t child = CHILD(OK(open("file", O_RDONLY)));
    siginfo_t info = take(SIGIO);
    CHECK(info.si_code == POLL_MSG && info.si_fd == fd);
    CHECK_EQ(fcntl(fd, F_GETLEASE), F_RDLCK);
    CHECK_EQ(waitpid(child, NULL, WNOHANG), 0);
    OK(fcntl(fd, F_SETLEASE, F_RDLCK));
    EXITS(child, 0);
}

TEST(a_writer_waits_for_a_close) {
    int fd = leased(O_RDONLY, F_RDLCK);
    FAILS(open("file", O_WRONLY | O_NONBLOCK), EAGAIN);
    take(SIGIO);
    pid_t child = CHILD(close(fd); OK(truncate("file", 0)));
    sleep_ms(20);
    CHECK_STR(({ static char text[5]; OK(read(fd, text, 4)); text; }), "text");
    OK(close(fd));
    EXITS(child, 0);
}

CELL_TEST(a_lease_that_is_kept_too_long_is_taken, "") {
    int fd = leased(O_RDONLY, F_RDLCK);
    write_file("/proc/sys/fs/lease-break-time", "1\n");
    OK(open("file", O_WRONLY));
    CHECK_EQ(fcntl(fd, F_GETLEASE), F_UNLCK);
}
