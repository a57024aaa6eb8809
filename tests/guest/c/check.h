// Named cases and checks for the C tests. Including this file supplies main().
//
//     PROGRAM CASE                  runs one case, in a new and empty directory
//     PROGRAM --each CASE...        runs several, and says which have passed
//     PROGRAM --list                prints the cases' names
//     PROGRAM --helper NAME ARG...  runs a helper, which is what a case has to exec
//
// A failed check prints its place and exits with 1, from any thread or child. A skip exits with 77.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/types.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KIB 1024L
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define PAGE (4 * KIB)
#define COUNT(array) (sizeof(array) / sizeof *(array))

// Cases and helpers

struct check_entry {
    const char *name;
    void (*test)(void);
    int (*helper)(int argc, char **argv);
    bool cell_only;
    struct check_entry *next;
};

static struct check_entry *check_entries;

#define CHECK_REGISTER(id, ...)                                                                    \
    __attribute__((constructor)) static void register_##id(void) {                                 \
        static struct check_entry entry = {__VA_ARGS__};                                           \
        entry.next = check_entries;                                                                \
        check_entries = &entry;                                                                    \
    }

#define CHECK_CASE(id, text, only)                                                                 \
    static void id(void);                                                                          \
    CHECK_REGISTER(id, .name = text, .test = id, .cell_only = only)                                \
    static void id(void)

// A case that holds on Linux and in a cell.
#define TEST(id) CHECK_CASE(test_##id, #id, false)

// A case that only makes sense in a cell. The harness reads the options from the source.
#define CELL_TEST(id, options) CHECK_CASE(test_##id, #id, true)

// A main() for a case to exec.
#define HELPER(id)                                                                                 \
    static int helper_##id(int argc, char **argv);                                                 \
    CHECK_REGISTER(helper_##id, .name = #id, .helper = helper_##id)                                \
    static int helper_##id(int argc, char **argv)

// Checks

__attribute__((noreturn, format(printf, 3, 4), unused)) static void
check_fail(const char *file, int line, const char *format, ...) {
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    dprintf(2, "check failed at %s:%d: %s\n", file, line, text);
    _exit(1);
}

#define FAIL(...) check_fail(__FILE__, __LINE__, __VA_ARGS__)
#define SKIP(why) (dprintf(2, "%s\n", why), _exit(77))
#define NEED_ROOT() (geteuid() == 0 ? (void)0 : SKIP("needs root"))
// For a call that is newer than the oldest host. Its arguments must do no harm as zeros.
#define NEED_CALL(number)                                                                          \
    (in_cell() || syscall(number, 0, 0, 0, 0, 0, 0) != -1 || errno != ENOSYS                       \
         ? (void)0                                                                                 \
         : SKIP("this Linux lacks " #number))
#define CHECK(...) ((__VA_ARGS__) ? (void)0 : FAIL("%s (errno %d)", #__VA_ARGS__, errno))

#define CHECK_EQ(got, want)                                                                        \
    ({                                                                                             \
        long got_ = (long)(got), want_ = (long)(want);                                             \
        if (got_ != want_)                                                                         \
            FAIL("%s is %ld (%#lx), not %s, which is %ld (%#lx); errno %d", #got, got_, got_,      \
                 #want, want_, want_, errno);                                                      \
    })

#define CHECK_STR(got, want)                                                                       \
    ({                                                                                             \
        const char *got_ = (got), *want_ = (want);                                                 \
        if (!got_ || strcmp(got_, want_))                                                          \
            FAIL("%s is \"%s\", not \"%s\"", #got, got_ ? got_ : "(null)", want_);                 \
    })

#define CHECK_MEM(got, want, len)                                                                  \
    ({                                                                                             \
        const unsigned char *got_ = (const void *)(got), *want_ = (const void *)(want);            \
        for (size_t at_ = 0, len_ = (len); at_ < len_; at_++)                                      \
            if (got_[at_] != want_[at_])                                                           \
                FAIL("byte %zu of %s is %#x, not %#x", at_, #got, got_[at_], want_[at_]);          \
    })

// The call must not give -1. Yields its result.
#define OK(...)                                                                                    \
    ({                                                                                             \
        long result_ = (long)(__VA_ARGS__);                                                        \
        if (result_ == -1)                                                                         \
            FAIL("%s: %s", #__VA_ARGS__, strerror(errno));                                         \
        result_;                                                                                   \
    })

// The call must give -1, with this errno.
#define FAILS(call, error)                                                                         \
    ({                                                                                             \
        errno = 0;                                                                                 \
        long result_ = (long)(call);                                                               \
        if (result_ != -1 || errno != (error))                                                     \
            FAIL("%s gave %ld with errno %d (%s), not %s", #call, result_, errno, strerror(errno), \
                 #error);                                                                          \
    })

// Children

// Forks a child that runs the block and exits with 0. Yields its pid.
#define CHILD(...)                                                                                 \
    ({                                                                                             \
        pid_t child_ = OK(fork());                                                                 \
        if (child_ == 0) {                                                                         \
            __VA_ARGS__;                                                                           \
            _exit(0);                                                                              \
        }                                                                                          \
        child_;                                                                                    \
    })

static inline void check_end(const char *file, int line, pid_t child, int want) {
    int status;
    while (waitpid(child, &status, __WALL) != child)
        if (errno != EINTR)
            check_fail(file, line, "waitpid(%d): %s", child, strerror(errno));
    if ((status & ~0x80) != want) // Whether it dumped core is up to the machine.
        check_fail(file, line, "the child's wait status is %#x, not %#x", status, want);
}

#define EXITS(child, code) check_end(__FILE__, __LINE__, child, (code) << 8)
#define KILLED(child, signal) check_end(__FILE__, __LINE__, child, signal)
#define IN_CHILD(...) EXITS(CHILD(__VA_ARGS__), 0)
#define DIES(signal, ...) KILLED(CHILD(__VA_ARGS__), signal)

// Conveniences

static char *self_path;

static inline bool in_cell(void) { return getenv("PARACELL_GATE") != NULL; }

static inline bool gate_rewrites(void) {
    const char *gate = getenv("PARACELL_GATE");
    return gate && !strcmp(gate, "rewrite");
}

// Execs a helper. Its arguments end with NULL.
__attribute__((noreturn, unused)) static void exec_helper(const char *name, ...) {
    char *argv[32] = {self_path, "--helper", (char *)name};
    va_list args;
    va_start(args, name);
    for (size_t i = 3; i < COUNT(argv) - 1 && (argv[i] = va_arg(args, char *)); i++) {}
    va_end(args);
    execv(self_path, argv);
    FAIL("execv(%s): %s", self_path, strerror(errno));
}

static inline int64_t now_ns(void) {
    struct timespec now;
    OK(clock_gettime(CLOCK_MONOTONIC, &now));
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static inline void sleep_ms(long ms) {
    struct timespec left = {ms / 1000, ms % 1000 * 1000000};
    while (nanosleep(&left, &left) == -1 && errno == EINTR) {}
}

static inline void write_file(const char *path, const char *text) {
    int fd = OK(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644));
    CHECK_EQ(write(fd, text, strlen(text)), strlen(text));
    OK(close(fd));
}

// A file's contents with a NUL after them, from malloc.
static inline char *read_file(const char *path) {
    int fd = OK(open(path, O_RDONLY));
    char *text = NULL;
    size_t len = 0;
    for (long got = 1; got; len += got) {
        CHECK(text = realloc(text, len + PAGE + 1));
        got = OK(read(fd, text + len, PAGE));
    }
    text[len] = 0;
    OK(close(fd));
    return text;
}

// SplitMix64. Any state is a good seed.
static inline uint64_t next_random(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

static void check_enter_directory(void) {
    char path[PATH_MAX];
    const char *parent = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/case-XXXXXX", parent ? parent : "/tmp");
    umask(022);
    CHECK(mkdtemp(path));
    OK(chmod(path, 0755));
    OK(chdir(path));
}

// Returns in a child for each name, one after another.
static char *check_fork_each(char **names) {
    for (int status; *names; names++) {
        pid_t child = OK(fork());
        if (!child)
            return OK(setsid()), *names;
        if (waitpid(child, &status, 0) == child && status == 0)
            dprintf(2, "\n%s has ended well\n", *names);
        kill(-child, SIGKILL);
    }
    exit(0);
}

int main(int argc, char **argv) {
    static char path[PATH_MAX];
    if (argc > 1 && !strcmp(argv[1], "--each"))
        argv[1] = check_fork_each(argv + 2);
    self_path = readlink("/proc/self/exe", path, sizeof path - 1) > 0 ? path : argv[0];
    for (struct check_entry *entry = check_entries; entry && argc > 1; entry = entry->next) {
        if (entry->helper) {
            if (argc > 2 && !strcmp(argv[1], "--helper") && !strcmp(argv[2], entry->name))
                return entry->helper(argc - 2, argv + 2);
        } else if (!strcmp(argv[1], "--list")) {
            puts(entry->name);
        } else if (!strcmp(argv[1], entry->name)) {
            if (entry->cell_only && !in_cell())
                SKIP("only runs in a cell, with PARACELL_GATE set");
            setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
            check_enter_directory();
            entry->test();
            return 0;
        }
    }
    if (argc > 1 && !strcmp(argv[1], "--list"))
        return 0;
    dprintf(2, "usage: %s CASE | --list | --helper NAME [ARG...]\n", self_path);
    return 2;
}
