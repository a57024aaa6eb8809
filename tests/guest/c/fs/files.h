// What the tests of files share.
#pragma once

#include "check.h"

#include <sys/ioctl.h>

#define NOBODY 65534
#define BAD_ADDRESS ((void *)8)

#define STAT(path) ({ struct stat status_; OK(stat(path, &status_)); status_; })
#define LSTAT(path) ({ struct stat status_; OK(lstat(path, &status_)); status_; })
#define FSTAT(fd) ({ struct stat status_; OK(fstat(fd, &status_)); status_; })
#define MODE(path) (STAT(path).st_mode & 07777)
#define PUT(fd, text) CHECK_EQ(write(fd, text, strlen(text)), strlen(text))

// The next read must give exactly this text.
#define GET(fd, text)                                                                              \
    ({                                                                                             \
        char bytes_[256] = "";                                                                     \
        OK(read(fd, bytes_, sizeof bytes_ - 1));                                                   \
        CHECK_STR(bytes_, text);                                                                   \
    })

// A new file that holds the text, open for reading and writing at its start.
static inline int file_with(const char *path, const char *text) {
    write_file(path, text);
    return OK(open(path, O_RDWR));
}

// An empty file that is on a tmpfs wherever the test runs.
static inline int memory_file(void) { return OK(memfd_create("test", MFD_ALLOW_SEALING)); }

static inline const char *link_text(const char *path) {
    static char text[PATH_MAX];
    text[OK(readlink(path, text, sizeof text - 1))] = 0;
    return text;
}

static inline const char *fd_path(int fd) {
    static char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return path;
}

// What poll reports for a descriptor now.
static inline int ready(int fd) {
    struct pollfd entry = {fd, POLLIN | POLLOUT};
    OK(poll(&entry, 1, 0));
    return entry.revents;
}

static inline void become(uid_t id) {
    OK(syscall(SYS_setgroups, 0, NULL));
    OK(setresgid(id, id, id));
    OK(setresuid(id, id, id));
}

static volatile sig_atomic_t signals_seen;

static inline void count_signal(int signal) { signals_seen++; }

static inline void catch(int signal, int flags) {
    OK(sigaction(signal, &(struct sigaction){.sa_handler = count_signal, .sa_flags = flags}, NULL));
}

// Interrupts every 10 ms, so that a call that blocks is sure to be hit.
static inline void keep_interrupting(int flags) {
    catch(SIGALRM, flags);
    OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL));
}
