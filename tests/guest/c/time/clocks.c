// Reading the clocks, and sleeping by them. A busy machine can be late, so only earliness fails.
#include "../process/tasks.h"

static int64_t by_syscall(clockid_t clock) {
    struct timespec now;
    OK(syscall(SYS_clock_gettime, clock, &now));
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

TEST(syscall_and_vdso_agree) {
    clockid_t clocks[] = {CLOCK_REALTIME,        CLOCK_MONOTONIC,        CLOCK_MONOTONIC_RAW,
                          CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE, CLOCK_BOOTTIME};
    for (size_t i = 0; i < COUNT(clocks); i++) {
        int64_t before = read_clock(clocks[i]), between = by_syscall(clocks[i]);
        CHECK(before <= between && between <= read_clock(clocks[i]));
        struct timespec resolution;
        OK(clock_getres(clocks[i], &resolution));
        CHECK(resolution.tv_sec == 0 && resolution.tv_nsec > 0);
    }
    struct timeval now;
    long seconds = syscall(SYS_time, NULL);
    OK(syscall(SYS_gettimeofday, &now, NULL));
    CHECK(seconds > 1600000000 && seconds <= now.tv_sec &&
          now.tv_sec <= by_syscall(CLOCK_REALTIME) / 1000000000);
}

TEST(errors) {
    struct timespec time = {0, 1};
    FAILS(syscall(SYS_clock_gettime, 99, &time), EINVAL);
    FAILS(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, 8), EFAULT);
    FAILS(nanosleep(&(struct timespec){-1}, NULL), EINVAL);
    FAILS(nanosleep(&(struct timespec){0, 1000000000}, NULL), EINVAL);
    FAILS(syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC_RAW, 0, &time, NULL), EOPNOTSUPP);
    FAILS(syscall(SYS_clock_nanosleep, CLOCK_THREAD_CPUTIME_ID, 0, &time, NULL), EOPNOTSUPP);
}

TEST(sleeps_are_never_short) {
    for (clockid_t clock = CLOCK_REALTIME; clock <= CLOCK_MONOTONIC; clock++) {
        for (long span = 0; span < 30000000; span = span * 10 + 2) {
            int64_t end = read_clock(clock) + span;
            CHECK_EQ(clock_nanosleep(clock, 0, &(struct timespec){0, span}, NULL), 0);
            CHECK(read_clock(clock) >= end);
            end = read_clock(clock) + span;
            struct timespec time = {end / 1000000000, end % 1000000000};
            CHECK_EQ(clock_nanosleep(clock, TIMER_ABSTIME, &time, NULL), 0);
            CHECK(read_clock(clock) >= end);
        }
    }
}

TEST(the_longest_sleep_can_be_interrupted) {
    struct timespec forever = {LONG_MAX, 999999999};
    handle(SIGALRM, note, 0);
    tick(2000);
    CHECK_EQ(clock_nanosleep(CLOCK_MONOTONIC, 0, &forever, NULL), EINTR);
    CHECK_EQ(clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &forever, NULL), EINTR);
}

static void *burn(void *ms) {
    burn_ms((long)ms);
    return NULL;
}

// What waiting for another thread's 100 ms of work costs this one.
static int64_t cost_of_waiting(void) {
    int64_t thread = read_clock(CLOCK_THREAD_CPUTIME_ID),
            process = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    join(start(burn, (void *)100));
    CHECK(read_clock(CLOCK_PROCESS_CPUTIME_ID) - process >= 100000000);
    return read_clock(CLOCK_THREAD_CPUTIME_ID) - thread;
}

static bool a_child_starts_afresh(void) {
    int status;
    OK(waitpid(CHILD(_exit(read_clock(CLOCK_PROCESS_CPUTIME_ID) >= 50000000)), &status, 0));
    return status == 0;
}

// A virtual CPU that stands still is charged to whoever is on it, so one try may look too dear.
TEST(cpu_clocks_count_work_only) {
    EVENTUALLY(cost_of_waiting() < 50000000);
    EVENTUALLY(a_child_starts_afresh());
}

TEST(cpu_clocks_of_others) {
    clockid_t clock;
    pthread_t thread = start(burn, (void *)1000000);
    CHECK_EQ(pthread_getcpuclockid(thread, &clock), 0);
    EVENTUALLY(read_clock(clock) > 20000000);
    int64_t before = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    CHECK_EQ(clock_nanosleep(CLOCK_PROCESS_CPUTIME_ID, 0, &(struct timespec){0, 20000000}, NULL),
             0);
    CHECK(read_clock(CLOCK_PROCESS_CPUTIME_ID) - before >= 20000000);

    pid_t child = CHILD(for (;;){});
    CHECK_EQ(clock_getcpuclockid(child, &clock), 0);
    EVENTUALLY(read_clock(clock) > 20000000);
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
    FAILS(syscall(SYS_clock_gettime, clock, &(struct timespec){0}), EINVAL);
}
