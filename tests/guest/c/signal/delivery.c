// Actions, masks and queues.
#include "../process/tasks.h"

#include <sys/signalfd.h>

static int order[16], ordered;

static void record(int signal, siginfo_t *info, void *context) {
    order[ordered++] = info->si_code == SI_QUEUE ? info->si_value.sival_int : signal;
}

TEST(default_actions) {
    for (int number = 1; number <= SIGRTMAX; number++) {
        if ((number >= SIGSTOP && number <= SIGTTOU) || (number > SIGSYS && number < SIGRTMIN))
            continue;
        bool ignored =
            number == SIGCHLD || number == SIGCONT || number == SIGURG || number == SIGWINCH;
        pid_t child = CHILD(signal(number, SIG_DFL); OK(kill(getpid(), number)));
        KILLED(child, ignored ? 0 : number);
    }
}

TEST(invalid_arguments) {
    FAILS(sigaction(SIGKILL, &(struct sigaction){0}, NULL), EINVAL);
    FAILS(syscall(SYS_rt_sigaction, 65, NULL, NULL, 8), EINVAL);
    FAILS(syscall(SYS_rt_sigaction, SIGINT, NULL, NULL, 4), EINVAL);
    FAILS(syscall(SYS_rt_sigaction, SIGINT, 8, NULL, 8), EFAULT);
    FAILS(syscall(SYS_rt_sigprocmask, 3, &(long){0}, NULL, 8), EINVAL);
    FAILS(kill(getpid(), 65), EINVAL);
    FAILS(kill(INT_MAX, 0), ESRCH);
    FAILS(syscall(SYS_tgkill, getpid() + 1, thread_id(), 0), ESRCH);
    OK(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &(long){-1}, NULL, 8));
    CHECK(is_blocked(SIGINT) && !is_blocked(SIGKILL) && !is_blocked(SIGSTOP));
}

TEST(siginfo_names_the_sender) {
    handle(SIGUSR1, note, 0);
    OK(kill(getpid(), SIGUSR1));
    CHECK(notes == 1 && noted.si_code == SI_USER && noted.si_pid == getpid() &&
          noted.si_uid == getuid());
    OK(syscall(SYS_tgkill, getpid(), thread_id(), SIGUSR1));
    CHECK(notes == 2 && noted.si_code == SI_TKILL);
    pid_t child = CHILD({
        siginfo_t forged = {.si_code = SI_USER};
        FAILS(syscall(SYS_rt_sigqueueinfo, getppid(), SIGUSR1, &forged), EPERM);
        OK(sigqueue(getppid(), SIGUSR1, (union sigval){.sival_int = 42}));
    });
    while (notes < 3) {}
    CHECK(noted.si_code == SI_QUEUE && noted.si_pid == child && noted.si_value.sival_int == 42);
}

TEST(only_realtime_signals_queue) {
    struct sigaction action = {.sa_sigaction = record, .sa_flags = SA_SIGINFO};
    sigset_t old;
    sigfillset(&action.sa_mask);
    OK(sigprocmask(SIG_BLOCK, &action.sa_mask, &old));
    int signals[] = {SIGRTMIN + 1, SIGRTMIN, SIGUSR1, SIGRTMIN + 1, SIGUSR1, SIGRTMIN};
    for (size_t i = 0; i < COUNT(signals); i++) {
        OK(sigaction(signals[i], &action, NULL));
        OK(sigqueue(getpid(), signals[i], (union sigval){.sival_int = i}));
    }
    OK(sigprocmask(SIG_SETMASK, &old, NULL));
    CHECK_EQ(ordered, 5);
    CHECK_MEM(order, ((int[]){2, 1, 5, 0, 3}), 5 * sizeof(int));
}

TEST(frames_nest_so_the_last_runs_first) {
    sigset_t both = only(SIGUSR1);
    sigaddset(&both, SIGUSR2);
    handle(SIGUSR1, record, 0);
    handle(SIGUSR2, record, 0);
    OK(sigprocmask(SIG_BLOCK, &both, NULL));
    raise(SIGUSR1);
    raise(SIGUSR2);
    OK(sigprocmask(SIG_UNBLOCK, &both, NULL));
    CHECK(ordered == 2 && order[0] == SIGUSR2 && order[1] == SIGUSR1);
}

TEST(queue_is_limited) {
    int sent = 0;
    mask(SIG_BLOCK, SIGRTMIN);
    OK(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){50, 50}));
    while (sigqueue(getpid(), SIGRTMIN, (union sigval){0}) == 0)
        CHECK(++sent <= 50);
    CHECK_EQ(errno, EAGAIN);
    OK(kill(getpid(), SIGRTMIN));
}

static void note_mask(int signal, siginfo_t *info, void *context) {
    order[ordered++] = is_blocked(signal);
}

TEST(nodefer_and_resethand) {
    handle(SIGUSR1, note_mask, 0);
    raise(SIGUSR1);
    handle(SIGUSR1, note_mask, SA_NODEFER | SA_RESETHAND);
    raise(SIGUSR1);
    CHECK(ordered == 2 && order[0] && !order[1] && !is_blocked(SIGUSR1));
    DIES(SIGUSR1, raise(SIGUSR1));
}

TEST(ignoring_discards_but_blocking_keeps) {
    mask(SIG_BLOCK, SIGUSR1);
    raise(SIGUSR1);
    signal(SIGUSR1, SIG_IGN);
    CHECK(!is_pending(SIGUSR1));
    raise(SIGUSR1);
    CHECK(is_pending(SIGUSR1));
    handle(SIGUSR1, note, 0);
    mask(SIG_UNBLOCK, SIGUSR1);
    CHECK_EQ(notes, 1);
}

TEST(sigpipe) {
    struct cue cue = new_cue();
    OK(close(cue.ends[0]));
    handle(SIGPIPE, note, 0);
    FAILS(write(cue.ends[1], "", 1), EPIPE);
    CHECK(notes == 1 && noted.si_pid == getpid());
    DIES(SIGPIPE, signal(SIGPIPE, SIG_DFL); give(cue));
}

HELPER(after_exec) {
    stack_t stack;
    OK(sigaltstack(NULL, &stack));
    CHECK_EQ(stack.ss_flags, SS_DISABLE);
    CHECK(is_blocked(SIGHUP) && is_pending(SIGHUP) && alarm(0) > 0);
    CHECK(signal(SIGUSR1, SIG_DFL) == SIG_DFL && signal(SIGUSR2, SIG_DFL) == SIG_IGN);
    FAILS(syscall(SYS_timer_getoverrun, 0), EINVAL);
    return 0;
}

TEST(exec_resets_handlers_only) {
    handle(SIGUSR1, note, 0);
    signal(SIGUSR2, SIG_IGN);
    mask(SIG_BLOCK, SIGHUP);
    raise(SIGHUP);
    alarm(100);
    OK(timer_create(CLOCK_MONOTONIC, NULL, &(timer_t){0}));
    OK(sigaltstack(&(stack_t){.ss_sp = malloc(MIB), .ss_size = MIB}, NULL));
    exec_helper("after_exec", NULL);
}

TEST(sigtimedwait) {
    sigset_t set = only(SIGUSR1);
    mask(SIG_BLOCK, SIGUSR1);
    int64_t begin = now_ns();
    FAILS(sigtimedwait(&set, NULL, &(struct timespec){0, 10000000}), EAGAIN);
    CHECK(now_ns() - begin >= 10000000);
    FAILS(sigtimedwait(&set, NULL, &(struct timespec){0, -1}), EINVAL);
    pid_t child = CHILD(sleep_ms(10); OK(kill(getppid(), SIGUSR1)));
    CHECK_EQ(take(SIGUSR1).si_pid, child);
    handle(SIGALRM, note, SA_RESTART);
    tick(2000);
    FAILS(syscall(SYS_rt_sigtimedwait, &set, NULL, NULL, 8), EINTR);
}

TEST(signalfd) {
    sigset_t set = only(SIGRTMIN);
    struct signalfd_siginfo infos[3];
    mask(SIG_BLOCK, SIGRTMIN);
    mask(SIG_BLOCK, SIGCHLD);
    struct pollfd watched = {OK(signalfd(-1, &set, SFD_NONBLOCK)), POLLIN};
    FAILS(read(watched.fd, infos, sizeof infos), EAGAIN);
    FAILS(read(watched.fd, infos, 127), EINVAL);
    for (int i = 0; i < 2; i++)
        OK(sigqueue(getpid(), SIGRTMIN, (union sigval){.sival_int = i + 7}));
    CHECK_EQ(read(watched.fd, infos, sizeof infos), 2 * sizeof *infos);
    CHECK(infos[0].ssi_int == 7 && infos[1].ssi_int == 8 && infos[1].ssi_pid == (uint32_t)getpid());

    set = only(SIGCHLD);
    CHECK_EQ(signalfd(watched.fd, &set, 0), watched.fd);
    pid_t child = CHILD(sleep_ms(10); _exit(3));
    CHECK_EQ(poll(&watched, 1, -1), 1);
    IN_CHILD(CHECK_EQ(poll(&watched, 1, 0), 0));
    CHECK_EQ(read(watched.fd, infos, sizeof infos), sizeof *infos);
    CHECK(infos[0].ssi_pid == (uint32_t)child && infos[0].ssi_status == 3);
    FAILS(signalfd(new_cue().ends[0], &set, 0), EINVAL);
}
