// The C libraries' own sites, once they are hot: the generic syscall(), and the cancellable calls,
// whose handler in musl decides from the interrupted address whether the call has had its effect.
#include "check.h"

#define ROUNDS 20

TEST(one_site_serves_every_number) {
    long pid = getpid(), uid = getuid();
    for (int i = 0; i < ROUNDS; i++) {
        CHECK_EQ(syscall(SYS_getpid), pid);
        CHECK_EQ(syscall(SYS_getuid), uid);
        FAILS(syscall(SYS_close, -1), EBADF);
        FAILS(syscall(9999), ENOSYS);
    }
}

static int ends[2];
static atomic_int taken;

static void *take_bytes(void *unused) {
    for (char byte;; taken++)
        CHECK_EQ(read(ends[0], &byte, 1), 1);
    return NULL;
}

static void cancel(pthread_t thread) {
    void *result;
    CHECK_EQ(pthread_cancel(thread), 0);
    CHECK_EQ(pthread_join(thread, &result), 0);
    CHECK(result == PTHREAD_CANCELED);
}

TEST(a_blocked_call_is_cancelled) {
    OK(pipe(ends));
    for (int i = 1; i <= ROUNDS; i++) {
        pthread_t thread;
        CHECK_EQ(pthread_create(&thread, NULL, take_bytes, NULL), 0);
        CHECK_EQ(write(ends[1], "abcd", 4), 4);
        while (taken < 4 * i)
            sched_yield();
        sleep_ms(i % 2);
        cancel(thread);
    }
}

TEST(a_busy_call_is_cancelled) {
    ends[0] = OK(open("/dev/zero", O_RDONLY));
    for (int i = 0; i < ROUNDS; i++) {
        pthread_t thread;
        taken = 0;
        CHECK_EQ(pthread_create(&thread, NULL, take_bytes, NULL), 0);
        while (taken < 10)
            sched_yield();
        cancel(thread);
    }
}

TEST(children_return_from_hot_sites) {
    for (int i = 0; i < ROUNDS; i++) {
        pid_t child = vfork();
        if (child == 0)
            _exit(i);
        EXITS(child, i);
        EXITS(CHILD(_exit(i)), i);
    }
}

// Makes as many syscalls as its argument says from the vDSO, which can't read a CPU clock itself.
HELPER(cpu_clock) {
    struct timespec now;
    for (int i = atoi(argv[1]); i > 0; i--)
        OK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now));
    return 0;
}
