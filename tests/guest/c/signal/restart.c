// What becomes of a blocking call that a signal interrupts.
#include "../process/tasks.h"

#include <sys/epoll.h>
#include <sys/select.h>

static struct cue cue;

static void give_on_the_fifth(int signal, siginfo_t *info, void *context) {
    if (++notes == 5)
        give(cue);
}

TEST(without_sa_restart) {
    cue = new_cue();
    pid_t child = CHILD(await(cue));
    handle(SIGALRM, note, 0);
    tick(2000);
    FAILS(read(new_cue().ends[0], &(char){0}, 1), EINTR);
    FAILS(wait(NULL), EINTR);
    FAILS(syscall(SYS_futex, &(int){0}, 0, 0, NULL), EINTR);
    give(cue);
    EXITS(child, 0);
}

TEST(with_sa_restart) {
    cue = new_cue();
    handle(SIGALRM, give_on_the_fifth, SA_RESTART);
    tick(2000);
    CHECK_EQ(read(cue.ends[0], &(char){0}, 1), 1);
    pid_t child = CHILD(sleep_ms(20));
    CHECK_EQ(wait(NULL), child);
}

TEST(calls_that_never_restart_after_a_handler) {
    struct timespec left;
    handle(SIGALRM, note, SA_RESTART);
    tick(2000);
    FAILS(pause(), EINTR);
    FAILS(poll(NULL, 0, -1), EINTR);
    FAILS(select(0, NULL, NULL, NULL, NULL), EINTR);
    FAILS(syscall(SYS_futex, &(int){0}, 0, 0, &(struct timespec){100}), EINTR);
    FAILS(nanosleep(&(struct timespec){100}, &left), EINTR);
    CHECK(left.tv_sec > 50 && left.tv_sec <= 100);
    FAILS(syscall(SYS_restart_syscall), EINTR);
}

// Each call would never end if stopping and continuing made it start afresh.
TEST(timeouts_go_on_across_a_stop) {
    atomic_int *done = shared_page();
    pid_t child = CHILD({
        struct timespec span = {0, 100000000};
        int64_t begin = now_ns();
        OK(nanosleep(&span, NULL));
        CHECK_EQ(poll(NULL, 0, 100), 0);
        FAILS(syscall(SYS_futex, &(int){0}, 0, 0, &span), ETIMEDOUT);
        CHECK(now_ns() - begin >= 300000000);
        *done = 1;
        hang();
    });
    EVENTUALLY(stop(child), kill(child, SIGCONT), *done);
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}

TEST(temporary_masks) {
    sigset_t none;
    sigemptyset(&none);
    int epoll = OK(epoll_create1(0));
    handle(SIGUSR1, note, SA_RESTART);
    mask(SIG_BLOCK, SIGUSR1);
    for (int call = 0; call < 4; call++) {
        raise(SIGUSR1);
        FAILS(call == 0   ? sigsuspend(&none)
              : call == 1 ? ppoll(NULL, 0, NULL, &none)
              : call == 2 ? pselect(0, NULL, NULL, NULL, NULL, &none)
                          : epoll_pwait(epoll, &(struct epoll_event){0}, 1, -1, &none),
              EINTR);
        CHECK(notes == call + 1 && is_blocked(SIGUSR1));
    }
    raise(SIGUSR1);
    CHECK_EQ(ppoll(&(struct pollfd){new_cue().ends[1], POLLOUT}, 1, NULL, &none), 1);
    CHECK(notes == 4 && is_pending(SIGUSR1));
}

TEST(sigsuspend_outlasts_an_ignored_signal) {
    sigset_t none;
    sigemptyset(&none);
    mask(SIG_BLOCK, SIGWINCH);
    mask(SIG_BLOCK, SIGALRM);
    raise(SIGWINCH);
    handle(SIGALRM, note, 0);
    tick(10000);
    FAILS(sigsuspend(&none), EINTR);
    CHECK(notes == 1 && is_blocked(SIGWINCH) && !is_pending(SIGWINCH));
}

TEST(no_wake_up_is_lost) {
    sigset_t none;
    sigemptyset(&none);
    handle(SIGUSR1, note, 0);
    mask(SIG_BLOCK, SIGUSR1);
    pid_t child = CHILD(for (int i = 0; i < 5000; i++) {
        sigsuspend(&none);
        OK(kill(getppid(), SIGUSR1));
    });
    for (int i = 0; i < 5000; i++) {
        OK(kill(child, SIGUSR1));
        sigsuspend(&none);
    }
    CHECK_EQ(notes, 5000);
    EXITS(child, 0);
}
