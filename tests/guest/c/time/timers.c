// Alarms, interval timers and POSIX timers.
#include "../process/tasks.h"

#define MS 1000000L

static timer_t new_timer(clockid_t clock, int notify) {
    struct sigevent event = {
        .sigev_notify = notify, .sigev_signo = SIGUSR1, .sigev_value.sival_int = 77};
    timer_t timer;
    OK(timer_create(clock, &event, &timer));
    return timer;
}

static struct timespec span(int64_t nanos) {
    return (struct timespec){nanos / 1000000000, nanos % 1000000000};
}

static void arm(timer_t timer, int flags, int64_t value, int64_t interval) {
    OK(timer_settime(timer, flags, &(struct itimerspec){span(interval), span(value)}, NULL));
}

static int64_t left(timer_t timer) {
    struct itimerspec setting;
    OK(timer_gettime(timer, &setting));
    return setting.it_value.tv_sec * 1000000000 + setting.it_value.tv_nsec;
}

TEST(alarm_is_the_real_interval_timer) {
    struct itimerval setting;
    CHECK_EQ(alarm(1000), 0);
    OK(getitimer(ITIMER_REAL, &setting));
    CHECK(setting.it_value.tv_sec > 900 && setting.it_interval.tv_sec == 0);
    CHECK(alarm(0) > 900);
    CHECK_EQ(alarm(0), 0);
    FAILS(getitimer(3, &setting), EINVAL);
    FAILS(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1000000}, NULL), EINVAL);
    DIES(SIGALRM, tick(1000); hang());
}

TEST(interval_timer_repeats) {
    mask(SIG_BLOCK, SIGALRM);
    int64_t begin = now_ns();
    tick(2000);
    for (int i = 1; i <= 10; i++) {
        CHECK_EQ(take(SIGALRM).si_code, SI_KERNEL);
        CHECK(now_ns() - begin >= i * 2 * MS);
    }
}

TEST(cpu_timers_need_work) {
    struct itimerval setting = {{0, 20000}, {0, 250000}};
    int signals[] = {[ITIMER_VIRTUAL] = SIGVTALRM, [ITIMER_PROF] = SIGPROF};
    for (int which = ITIMER_VIRTUAL; which <= ITIMER_PROF; which++)
        IN_CHILD({
            handle(signals[which], note, 0);
            OK(setitimer(which, &setting, NULL));
            sleep_ms(300);
            CHECK_EQ(notes, 0);
            while (notes < 3) {}
        });
    handle(SIGUSR1, note, 0);
    arm(new_timer(CLOCK_THREAD_CPUTIME_ID, SIGEV_SIGNAL), 0, 20 * MS, 0);
    while (!notes) {}
    CHECK(read_clock(CLOCK_THREAD_CPUTIME_ID) >= 20 * MS);
}

TEST(one_shot) {
    mask(SIG_BLOCK, SIGUSR1);
    timer_t timer = new_timer(CLOCK_REALTIME, SIGEV_SIGNAL);
    int64_t end = read_clock(CLOCK_REALTIME) + 10 * MS;
    arm(timer, TIMER_ABSTIME, end, 0);
    siginfo_t info = take(SIGUSR1);
    CHECK(read_clock(CLOCK_REALTIME) >= end && left(timer) == 0);
    CHECK(info.si_code == SI_TIMER && info.si_value.sival_int == 77 && info.si_overrun == 0);
    arm(timer, TIMER_ABSTIME, 1, 0);
    take(SIGUSR1);
    IN_CHILD(FAILS(timer_getoverrun(timer), EINVAL));
    OK(timer_delete(timer));
}

TEST(an_earlier_timer_overtakes_a_later) {
    mask(SIG_BLOCK, SIGUSR1);
    timer_t later = new_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL);
    arm(later, 0, 1000000 * MS, 0);
    sleep_ms(5);
    arm(new_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL), 0, MS, 0);
    take(SIGUSR1);
    CHECK(left(later) > 900000 * MS);
}

TEST(disarmed_timers_stay_quiet) {
    timer_t stopped = new_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL),
            deleted = new_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL);
    timer_t silent = new_timer(CLOCK_MONOTONIC, SIGEV_NONE);
    arm(stopped, 0, 300 * MS, 0);
    arm(stopped, 0, 0, 0);
    arm(deleted, 0, 300 * MS, 0);
    OK(timer_delete(deleted));
    arm(silent, 0, 300 * MS, 0);
    EVENTUALLY(left(silent) == 0);
    sleep_ms(10);
}

TEST(overruns_count_every_period) {
    mask(SIG_BLOCK, SIGUSR1);
    timer_t timer = new_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL);
    int64_t begin = now_ns(), periods = 0;
    arm(timer, TIMER_ABSTIME, begin + MS, MS);
    for (int i = 0; i < 3; i++) {
        sleep_ms(25);
        int64_t before = now_ns();
        siginfo_t info = take(SIGUSR1);
        CHECK_EQ(timer_getoverrun(timer), info.si_overrun);
        periods += 1 + info.si_overrun;
        CHECK(periods >= (before - begin) / MS && periods <= (now_ns() - begin) / MS);
    }
}

TEST(an_ignored_timer_keeps_running) {
    signal(SIGUSR1, SIG_IGN);
    arm(new_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL), 0, 1, MS);
    sleep_ms(20);
    handle(SIGUSR1, note, 0);
    EVENTUALLY(notes >= 3);
}

static void count_in_thread(union sigval value) { notes += value.sival_int; }

// libc builds this on SIGEV_THREAD_ID.
TEST(notice_in_a_thread) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_value.sival_int = 1};
    event.sigev_notify_function = count_in_thread;
    timer_t timer;
    OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
    arm(timer, 0, MS, MS);
    EVENTUALLY(notes >= 3);
}

TEST(errors) {
    int id;
    FAILS(syscall(SYS_timer_create, 99, NULL, &id), EINVAL);
    FAILS(syscall(SYS_timer_create, CLOCK_MONOTONIC, NULL, 8), EFAULT);
    FAILS(syscall(SYS_timer_create, CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = 65}, &id),
          EINVAL);
    FAILS(syscall(SYS_timer_delete, 5), EINVAL);
}
