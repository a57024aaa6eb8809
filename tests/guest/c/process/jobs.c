// Process groups, sessions, and stopping and continuing.
#include "tasks.h"

TEST(sessions) {
    pid_t outer = getpgrp();
    IN_CHILD({
        CHECK_EQ(getpgrp(), outer);
        CHECK_EQ(setsid(), getpid());
        CHECK(getsid(0) == getpid() && getpgid(0) == getpid());
        FAILS(setsid(), EPERM);
        FAILS(setpgid(0, 0), EPERM);
        IN_CHILD(FAILS(setpgid(0, outer), EPERM); OK(setpgid(0, 0)); FAILS(setsid(), EPERM));
    });
}

TEST(groups) {
    pid_t first = CHILD(hang()), second = CHILD(hang());
    FAILS(setpgid(second, first), EPERM);
    FAILS(setpgid(second, -1), EINVAL);
    OK(setpgid(first, 0));
    OK(setpgid(second, first));
    IN_CHILD(FAILS(setpgid(first, 0), ESRCH));
    OK(kill(first, SIGKILL));
    KILLED(first, SIGKILL);
    CHECK_EQ(getpgid(second), first);
    OK(kill(-first, SIGINT));
    KILLED(second, SIGINT);
    FAILS(kill(-first, 0), ESRCH);
}

static void *count(void *counter) {
    for (;;)
        ++*(atomic_long *)counter;
    return NULL;
}

TEST(stop_halts_every_thread) {
    atomic_long *counters = shared_page();
    pid_t child = CHILD(start(count, &counters[0]); count(&counters[1]));
    for (int round = 0; round < 3; round++) {
        long before[] = {counters[0], counters[1]};
        EVENTUALLY(counters[0] > before[0] && counters[1] > before[1]);
        stop(child);
        long sum = counters[0] + counters[1];
        sleep_ms(20);
        CHECK_EQ(counters[0] + counters[1], sum);
        CHECK_EQ(waitpid(child, NULL, WUNTRACED | WNOHANG), 0);
        OK(kill(child, SIGCONT));
        int status;
        CHECK_EQ(waitpid(child, &status, WCONTINUED | WNOHANG), child);
        CHECK(WIFCONTINUED(status));
    }
    stop(child);
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}

TEST(sigchld_for_stop_and_continue) {
    mask(SIG_BLOCK, SIGCHLD);
    pid_t child = CHILD(hang());
    OK(kill(child, SIGSTOP));
    siginfo_t info = take(SIGCHLD);
    CHECK(info.si_code == CLD_STOPPED && info.si_status == SIGSTOP);
    OK(kill(child, SIGCONT));
    CHECK_EQ(take(SIGCHLD).si_code, CLD_CONTINUED);
    handle(SIGCHLD, note, SA_NOCLDSTOP);
    stop(child);
    OK(kill(child, SIGKILL));
    CHECK_EQ(take(SIGCHLD).si_code, CLD_KILLED);
}

TEST(fatal_signal_waits_for_continue) {
    pid_t child = CHILD(hang());
    stop(child);
    OK(kill(child, SIGTERM));
    sleep_ms(20);
    CHECK_EQ(waitpid(child, NULL, WNOHANG), 0);
    OK(kill(child, SIGCONT));
    KILLED(child, SIGTERM);
}

TEST(stop_and_continue_cancel_each_other) {
    mask(SIG_BLOCK, SIGTSTP);
    mask(SIG_BLOCK, SIGCONT);
    raise(SIGTSTP);
    OK(kill(getpid(), SIGCONT));
    CHECK(!is_pending(SIGTSTP) && is_pending(SIGCONT));
    raise(SIGTSTP);
    CHECK(is_pending(SIGTSTP) && !is_pending(SIGCONT));
}

TEST(stop_and_continue_race) {
    struct cue cue = new_cue();
    pid_t child = CHILD(await(cue));
    for (int i = 0; i < 5000; i++) {
        OK(kill(child, SIGSTOP));
        OK(kill(child, SIGCONT));
    }
    give(cue);
    EXITS(child, 0);
}

TEST(terminal_signals_stop_only_an_anchored_group) {
    IN_CHILD(OK(setsid()); raise(SIGTSTP));
    pid_t child = CHILD(OK(setpgid(0, 0)); raise(SIGTSTP));
    int status;
    CHECK_EQ(waitpid(child, &status, WUNTRACED), child);
    CHECK(WIFSTOPPED(status) && WSTOPSIG(status) == SIGTSTP);
    OK(kill(child, SIGCONT));
    EXITS(child, 0);
}

TEST(stopped_group_is_hung_up_when_orphaned) {
    OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
    IN_CHILD({
        OK(setsid());
        pid_t job = CHILD(hang());
        OK(setpgid(job, job));
        stop(job);
    });
    int status;
    OK(wait(&status));
    CHECK_EQ(status, SIGHUP);
}
