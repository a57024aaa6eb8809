// Making, naming, configuring and closing pseudo-terminals.
#include <dirent.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "pty.h"

// musl's headers lack some of these.
#define GET_PEER 0x5441
#define GET_TERMIOS2 0x802c542a
#define SET_TERMIOS2 0x402c542b

static bool is_listed(const char *path) {
    DIR *directory = opendir("/dev/pts");
    bool found = false;
    for (struct dirent *entry; (entry = readdir(directory));)
        found |= !strcmp(entry->d_name, strrchr(path, '/') + 1);
    closedir(directory);
    return found;
}

TEST(a_slave_has_a_name_a_number_and_an_owner) {
    open_pair();
    struct stat status;
    struct statfs volume;
    OK(fstat(slave, &status));
    OK(fstatfs(slave, &volume));
    CHECK(S_ISCHR(status.st_mode) && isatty(slave) && isatty(master));
    CHECK_EQ(status.st_rdev, makedev(136, ask(master, TIOCGPTN)));
    CHECK_EQ(status.st_uid, geteuid());
    CHECK_EQ(volume.f_type, 0x1cd1);
    CHECK_STR(ttyname(slave), ptsname(master));
    CHECK(is_listed(ptsname(master)));
    OK(fchmod(slave, 0604));
    OK(stat(ptsname(master), &status));
    CHECK_EQ(status.st_mode & 0777, 0604);
    FAILS(ioctl(slave, TIOCGPTN, &(int){0}), ENOTTY);
    FAILS(lseek(slave, 0, SEEK_SET), ESPIPE);
}

TEST(a_slave_is_locked_at_first) {
    master = OK(open("/dev/ptmx", O_RDWR | O_NOCTTY));
    CHECK_EQ(ask(master, TIOCGPTLCK), 1);
    FAILS(open(ptsname(master), O_RDWR | O_NOCTTY), EIO);
    FAILS(ioctl(master, GET_PEER, O_RDWR | O_NOCTTY), EIO);
    OK(unlockpt(master));
    slave = OK(ioctl(master, GET_PEER, O_RDWR | O_NOCTTY | O_CLOEXEC));
    CHECK_EQ(fcntl(slave, F_GETFD), FD_CLOEXEC);
    CHECK_STR(ttyname(slave), ptsname(master));
    PUT(slave, "hi");
    GETS(master, "hi");
}

TEST(an_exclusive_slave_is_busy) {
    open_pair();
    OK(fchmod(slave, 0666));
    OK(ioctl(slave, TIOCEXCL));
    CHECK_EQ(ask(slave, TIOCGEXCL), 1);
    CHECK(geteuid() != 0 || setuid(65534) == 0);
    FAILS(open(ptsname(master), O_RDWR | O_NOCTTY), EBUSY);
    OK(ioctl(slave, TIOCNXCL));
    OK(open(ptsname(master), O_RDWR | O_NOCTTY));
}

TEST(both_sides_show_the_same_settings_and_size) {
    open_pair();
    SET(t.c_cc[VERASE] = '#', cfsetospeed(&t, B115200));
    struct termios seen;
    OK(tcgetattr(master, &seen));
    CHECK(seen.c_cc[VERASE] == '#' && cfgetospeed(&seen) == B115200);
    CHECK_EQ(seen.c_lflag, ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN);

    struct {
        unsigned input, output, control, local;
        unsigned char line, keys[19];
        unsigned speeds[2];
    } wide;
    OK(syscall(SYS_ioctl, slave, GET_TERMIOS2, &wide));
    CHECK_EQ(wide.speeds[1], 115200);
    wide.control = 0010000, wide.speeds[1] = 12345;
    OK(syscall(SYS_ioctl, slave, SET_TERMIOS2, &wide));
    OK(syscall(SYS_ioctl, master, GET_TERMIOS2, &wide));
    CHECK(wide.speeds[0] == 12345 && wide.speeds[1] == 12345);

    unsigned short old[9];
    OK(ioctl(slave, TCGETA, old));
    old[3] &= ~ECHO;
    OK(ioctl(slave, TCSETA, old));
    OK(tcgetattr(slave, &seen));
    CHECK_EQ(seen.c_lflag & (ECHO | ICANON), ICANON);

    struct winsize size = {24, 80, 640, 480}, got;
    OK(ioctl(master, TIOCSWINSZ, &size));
    OK(ioctl(slave, TIOCGWINSZ, &got));
    CHECK_MEM(&got, &size, sizeof size);
}

TEST(bad_requests_are_refused) {
    open_pair();
    FAILS(ioctl(slave, TCGETS, NULL), EFAULT);
    FAILS(ioctl(slave, TCSETS, NULL), EFAULT);
    FAILS(ioctl(slave, TIOCSWINSZ, NULL), EFAULT);
    FAILS(tcflush(slave, 7), EINVAL);
    FAILS(tcflow(slave, 7), EINVAL);
    FAILS(ioctl(master, TIOCSIG, SIGKILL), EINVAL);
    FAILS(ioctl(slave, TIOCPKT, &(int){1}), ENOTTY);
    FAILS(ioctl(slave, TIOCMGET, &(int){0}), ENOTTY);
    FAILS(syscall(SYS_write, slave, NULL, 1), EFAULT);
    CHECK_EQ(ask(slave, TIOCOUTQ), 0);
    CHECK_EQ(ask(slave, TIOCGETD), 0);
    OK(tcdrain(slave));
}

TEST(closing_the_last_slave_ends_the_masters_input) {
    master = open_master();
    CHECK_EQ(events(master), POLLOUT);
    slave = OK(open(ptsname(master), O_RDWR | O_NOCTTY));
    PUT(slave, "last words");
    OK(close(slave));
    GETS(master, "last words");
    FAILS(read(master, &(char){0}, 1), EIO);
    CHECK_EQ(events(master), POLLOUT | POLLHUP);
    OK(open(ptsname(master), O_RDWR | O_NOCTTY));
    CHECK_EQ(events(master), POLLOUT);
    IS_EMPTY(master);
}

TEST(closing_the_last_slave_wakes_the_master) {
    open_pair();
    pid_t child = CHILD(sleep_ms(20));
    OK(close(slave));
    FAILS(read(master, &(char){0}, 1), EIO);
    EXITS(child, 0);
}

TEST(closing_the_master_hangs_the_slave_up) {
    open_pair();
    char *name = ptsname(master);
    PUT(master, "unread\n");
    pid_t child = CHILD(sleep_ms(20));
    OK(close(master));
    await_events(slave, 0);
    EXITS(child, 0);
    CHECK_EQ(events(slave), POLLIN | POLLOUT | POLLERR | POLLHUP);
    CHECK_EQ(read(slave, &(char){0}, 1), 0);
    FAILS(write(slave, "x", 1), EIO);
    FAILS(tcgetattr(slave, &(struct termios){0}), EIO);
    FAILS(open(name, O_RDWR | O_NOCTTY), ENOENT);
    CHECK(!is_listed(name));
}

CELL_TEST(settings_can_be_fixed, "--cap-add SYS_ADMIN") {
    open_pair();
    struct termios fixed = {.c_lflag = ECHO, .c_cc[VINTR] = 1}, settings = {0};
    OK(ioctl(slave, TIOCSLCKTRMIOS, &fixed));
    OK(ioctl(master, TIOCGLCKTRMIOS, &settings));
    CHECK_EQ(settings.c_lflag, ECHO);
    OK(tcgetattr(slave, &settings));
    settings.c_lflag = settings.c_cc[VINTR] = settings.c_cc[VQUIT] = 0;
    OK(ioctl(slave, TCSETS, &settings));
    OK(tcgetattr(slave, &settings));
    CHECK(settings.c_lflag == ECHO && settings.c_cc[VINTR] == 3 && settings.c_cc[VQUIT] == 0);
}

CELL_TEST(input_cannot_be_faked, "") {
    open_pair();
    FAILS(ioctl(slave, TIOCSTI, "x"), EIO);
}

CELL_TEST(terminals_run_out_and_numbers_are_reused, "") {
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){8192, 8192}));
    open_pair();
    for (int number = 1; number < 4096; number++)
        CHECK_EQ(ask(open_master(), TIOCGPTN), number);
    OK(close(master));
    FAILS(open("/dev/ptmx", O_RDWR), ENOSPC);
    OK(close(slave));
    CHECK_EQ(ask(open_master(), TIOCGPTN), 0);
}

CELL_TEST(another_mount_shows_the_same_terminals, "") {
    OK(mkdir("pts", 0755));
    FAILS(mount("devpts", "pts", "devpts", 0, "mode=600"), EINVAL);
    OK(mount("devpts", "pts", "devpts", MS_NOSUID, "ptmxmode=0666,mode=620,gid=5"));
    master = OK(open("pts/ptmx", O_RDWR | O_NOCTTY));
    OK(unlockpt(master));
    PUT(OK(open("pts/0", O_RDWR | O_NOCTTY)), "a");
    PUT(OK(open("/dev/pts/0", O_RDWR | O_NOCTTY)), "b");
    GETS(master, "ab");
}

CELL_TEST(there_is_no_console_unless_asked_for, "") {
    FAILS(open("/dev/console", O_RDWR), ENOENT);
    FAILS(open("/dev/tty", O_RDWR), ENXIO);
}

CELL_TEST(the_console_controls_the_first_process, "-t --read-only --user 1000") {
    CHECK_STR(getenv("TERM"), "xterm");
    for (int fd = 0; fd < 3; fd++)
        CHECK_STR(ttyname(fd), "/dev/pts/0");
    const char *names[] = {"/dev/console", "/dev/tty", "/dev/stdout", "/dev/pts/0"};
    for (size_t i = 0; i < COUNT(names); i++)
        CHECK_EQ(tcgetpgrp(OK(open(names[i], O_RDWR))), getpid());
    IS_EMPTY(0);
}
