// What the terminal tests share. Linux moves bytes across a pseudo-terminal in the background, so
// these wait for what must come, and check that nothing came with a read, which catches up first.
#pragma once

#include <sys/ioctl.h>
#include <termios.h>

#include "check.h"

static int master, slave;

static inline int open_master(void) {
    int fd = OK(open("/dev/ptmx", O_RDWR | O_NOCTTY));
    OK(unlockpt(fd));
    return fd;
}

static inline void open_pair(void) {
    master = open_master();
    slave = OK(open(ptsname(master), O_RDWR | O_NOCTTY));
}

// Changes the settings with statements on `t`.
#define SET(...)                                                                                   \
    ({                                                                                             \
        struct termios t;                                                                          \
        OK(tcgetattr(slave, &t));                                                                  \
        __VA_ARGS__;                                                                               \
        OK(tcsetattr(slave, TCSANOW, &t));                                                         \
    })

#define PUT(fd, text) CHECK_EQ(write(fd, text, sizeof text - 1), sizeof text - 1)

// One read gives this.
#define READS(fd, text)                                                                            \
    ({                                                                                             \
        char read_[256];                                                                           \
        CHECK_EQ(read(fd, read_, sizeof read_), sizeof text - 1);                                  \
        CHECK_MEM(read_, text, sizeof text - 1);                                                   \
    })

// The next bytes are these, however many reads they take.
#define GETS(fd, text)                                                                             \
    ({                                                                                             \
        char read_[sizeof text];                                                                   \
        for (size_t len_ = 0; len_ < sizeof text - 1;)                                             \
            len_ += OK(read(fd, read_ + len_, sizeof text - 1 - len_));                            \
        CHECK_MEM(read_, text, sizeof text - 1);                                                   \
    })

static inline void set_nonblocking(int fd, int on) { OK(ioctl(fd, FIONBIO, &on)); }

#define IS_EMPTY(fd)                                                                               \
    ({                                                                                             \
        set_nonblocking(fd, 1);                                                                    \
        FAILS(read(fd, &(char){0}, 1), EAGAIN);                                                    \
        set_nonblocking(fd, 0);                                                                    \
    })

static inline int events(int fd) {
    struct pollfd entry = {fd, POLLIN | POLLOUT | POLLPRI};
    OK(poll(&entry, 1, 0));
    return entry.revents;
}

static inline void await_events(int fd, int wanted) {
    OK(poll(&(struct pollfd){fd, wanted}, 1, -1));
}

static inline int ask(int fd, int request) {
    int value = -1;
    OK(ioctl(fd, request, &value));
    return value;
}

static inline sigset_t only(int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return set;
}

static inline void block(int signal) {
    sigset_t set = only(signal);
    OK(sigprocmask(SIG_BLOCK, &set, NULL));
}

// Waits for a signal that is blocked.
static inline siginfo_t await_signal(int signal) {
    sigset_t set = only(signal);
    siginfo_t info;
    while (sigwaitinfo(&set, &info) != signal) {}
    return info;
}

static inline bool is_pending(int signal) {
    sigset_t set;
    OK(sigpending(&set));
    return sigismember(&set, signal);
}
