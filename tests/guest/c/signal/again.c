// A thread that raises a signal which it has handled before, and masks that change while signals come.
#include "../process/tasks.h"

static void raise_twice(int signal) {
    int before = notes;
    OK(raise(signal));
    OK(raise(signal));
    CHECK_EQ(notes, before + 2);
}

static bool was_blocked[2];

static void note_mask(int signal, siginfo_t *info, void *context) {
    was_blocked[0] = is_blocked(signal), was_blocked[1] = is_blocked(SIGUSR2);
    note(signal, info, context);
}

TEST(it_is_handled_as_the_first_was) {
    struct sigaction action = {.sa_sigaction = note_mask, .sa_flags = SA_SIGINFO, .sa_mask = only(SIGUSR2)};
    OK(sigaction(SIGUSR1, &action, NULL));
    raise_twice(SIGUSR1);
    CHECK(noted.si_code == SI_TKILL && noted.si_pid == getpid() && noted.si_uid == getuid());
    CHECK(was_blocked[0] && was_blocked[1] && !is_blocked(SIGUSR1) && !is_blocked(SIGUSR2));
    mask(SIG_BLOCK, SIGUSR1);
    OK(raise(SIGUSR1));
    CHECK(notes == 2 && is_pending(SIGUSR1));
    mask(SIG_UNBLOCK, SIGUSR1);
    CHECK_EQ(notes, 3);
}

// Through musl's `raise` it would be blocked when it is sent.
static void send_own(int signal) { OK(syscall(SYS_tgkill, getpid(), thread_id(), signal)); }

static void *sets_action(void *handler) {
    CHECK(signal(SIGUSR1, handler) != SIG_ERR);
    return NULL;
}

TEST(another_thread_can_change_its_action) {
    handle(SIGUSR1, note, 0);
    raise_twice(SIGUSR1);
    join(start(sets_action, SIG_IGN));
    send_own(SIGUSR1);
    CHECK_EQ(notes, 2);
    DIES(SIGUSR1, {
        handle(SIGUSR1, note, 0);
        raise_twice(SIGUSR1);
        join(start(sets_action, SIG_DFL));
        send_own(SIGUSR1);
    });
}

TEST(sigcont_cancels_a_stop_each_time) {
    handle(SIGCONT, note, 0);
    mask(SIG_BLOCK, SIGTSTP);
    for (int i = 1; i <= 3; i++) {
        send_own(SIGTSTP);
        send_own(SIGCONT);
        CHECK(notes == i && !is_pending(SIGTSTP));
    }
}

static void nothing(int signal, siginfo_t *info, void *context) {}

static void *flickers(void *unused) {
    for (;;) {
        mask(SIG_UNBLOCK, SIGUSR1);
        send_own(SIGUSR2);
        mask(SIG_BLOCK, SIGUSR1);
    }
    return NULL;
}

TEST(no_signal_is_lost_while_masks_change) {
    handle(SIGUSR1, note, 0);
    handle(SIGUSR2, nothing, 0);
    mask(SIG_BLOCK, SIGUSR1);
    pthread_t thread = start(flickers, NULL);
    int64_t enough = now_ns() + 300000000, end = enough + 20000000000;
    for (int i = 1; now_ns() < enough; i++) {
        CHECK_EQ(i % 2 ? kill(getpid(), SIGUSR1) : pthread_kill(thread, SIGUSR1), 0);
        while (notes < i)
            CHECK(now_ns() < end);
    }
}

TEST(a_process_that_keeps_raising_can_be_stopped_and_killed) {
    struct cue begun = new_cue();
    pid_t child = CHILD(handle(SIGUSR2, nothing, 0); give(begun); for (;;) send_own(SIGUSR2));
    await(begun);
    for (int i = 0, status; i < 50; i++) {
        OK(kill(child, SIGSTOP));
        CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
        OK(kill(child, SIGCONT));
        CHECK(waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status));
    }
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}
