// Ways for the tasks of a test to wait for each other.
#pragma once

#include "../check.h"

#include <sys/prctl.h>

// A pipe over which one process tells another to go on.
struct cue {
    int ends[2];
};

static inline struct cue new_cue(void) {
    struct cue cue;
    OK(pipe(cue.ends));
    return cue;
}

static inline void give(struct cue cue) { CHECK_EQ(write(cue.ends[1], "", 1), 1); }

static inline void await(struct cue cue) {
    char byte;
    long got;
    while ((got = read(cue.ends[0], &byte, 1)) == -1 && errno == EINTR) {}
    CHECK_EQ(got, 1);
}

// Waits for a condition that nothing announces.
#define EVENTUALLY(...)                                                                            \
    for (int64_t end_ = now_ns() + 20000000000; !(__VA_ARGS__); sleep_ms(1))                       \
        if (now_ns() > end_)                                                                       \
    FAIL("never: %s", #__VA_ARGS__)

__attribute__((noreturn)) static inline void hang(void) {
    for (;;)
        pause();
}

static inline pid_t thread_id(void) { return syscall(SYS_gettid); }

static inline void *shared_page(void) {
    return (void *)OK(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}

// Takes this much more memory.
static inline void fill(size_t len) {
    memset((void *)OK(mmap(NULL, len, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)), 1, len);
}

static inline pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, body, argument), 0);
    return thread;
}

static inline long join(pthread_t thread) {
    void *result;
    CHECK_EQ(pthread_join(thread, &result), 0);
    return (long)result;
}

static inline sigset_t only(int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return set;
}

static inline void mask(int how, int signal) {
    sigset_t set = only(signal);
    CHECK_EQ(pthread_sigmask(how, &set, NULL), 0);
}

static inline bool is_blocked(int signal) {
    sigset_t set;
    CHECK_EQ(pthread_sigmask(SIG_BLOCK, NULL, &set), 0);
    return sigismember(&set, signal);
}

static inline bool is_pending(int signal) {
    sigset_t set;
    OK(sigpending(&set));
    return sigismember(&set, signal);
}

// Waits for a signal that is blocked.
static inline siginfo_t take(int signal) {
    sigset_t set = only(signal);
    siginfo_t info;
    while (sigwaitinfo(&set, &info) != signal)
        CHECK_EQ(errno, EINTR);
    return info;
}

static inline void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = flags | SA_SIGINFO};
    OK(sigaction(signal, &action, NULL));
}

// A handler that keeps what it was last told, and counts its calls.
static siginfo_t noted;
static atomic_int notes;

static inline void note(int signal, siginfo_t *info, void *context) {
    noted = *info;
    notes++;
}

// Sends SIGALRM every few milliseconds, so that one is sure to land in the next blocking call.
static inline void tick(long microseconds) {
    struct timeval period = {microseconds / 1000000, microseconds % 1000000};
    OK(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL));
}

static inline void stop(pid_t child) {
    int status;
    OK(kill(child, SIGSTOP));
    CHECK_EQ(waitpid(child, &status, WUNTRACED), child);
    CHECK(WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
}

static inline int64_t read_clock(clockid_t clock) {
    struct timespec now;
    OK(clock_gettime(clock, &now));
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static inline void burn_ms(long ms) {
    int64_t end = read_clock(CLOCK_THREAD_CPUTIME_ID) + ms * 1000000;
    while (read_clock(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int i = 0; i < 10000; i++) {}
}
