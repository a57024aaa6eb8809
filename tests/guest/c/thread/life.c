// How threads begin and end, and which of them a signal reaches.
#include "../process/tasks.h"

static __thread long own = 7;
static atomic_int handler_thread, ready;

static void *use_own(void *number) {
    CHECK(own == 7 && thread_id() != getpid());
    own = (long)number;
    sched_yield();
    return (void *)(own * 2);
}

static void *spin(void *unused) {
    for (ready++;;) {}
    return NULL;
}

static void *sleep_for_good(void *unused) {
    ready++;
    hang();
}

TEST(each_has_its_own_storage) {
    pthread_t threads[200];
    for (long i = 0; i < (long)COUNT(threads); i++)
        threads[i] = start(use_own, (void *)i);
    for (long i = 0; i < (long)COUNT(threads); i++)
        CHECK_EQ(join(threads[i]), i * 2);
    for (long i = 0; i < 2000; i++)
        CHECK_EQ(join(start(use_own, (void *)i)), i * 2);
}

static void *exit_with_nine(void *unused) { _exit(9); }

static void *fault(void *unused) { __builtin_trap(); }

TEST(one_thread_ends_them_all) {
    EXITS(
        CHILD(start(spin, NULL); start(sleep_for_good, NULL); start(exit_with_nine, NULL); hang()),
        9);
    DIES(SIGILL, start(spin, NULL); start(fault, NULL); hang());
}

static void *outlive(void *main_thread) {
    join((pthread_t)main_thread);
    CHECK_EQ(take(SIGUSR1).si_pid, getppid());
    _exit(4);
}

// After a bare fork, musl can't join the first thread.
HELPER(leave_early) {
    start(outlive, (void *)pthread_self());
    pthread_exit(NULL);
}

TEST(process_outlives_its_first_thread) {
    mask(SIG_BLOCK, SIGUSR1);
    pid_t child = CHILD(exec_helper("leave_early", NULL));
    sleep_ms(20);
    CHECK_EQ(waitpid(child, NULL, WNOHANG), 0);
    OK(kill(child, SIGUSR1));
    EXITS(child, 4);
}

HELPER(alone) {
    CHECK(getpid() == thread_id() && getpid() == atoi(argv[1]));
    return 6;
}

static void *exec(void *unused) {
    char pid[16];
    sprintf(pid, "%d", getpid());
    exec_helper("alone", pid, NULL);
}

static void *multiply(void *unused) {
    for (;;)
        join(start(use_own, NULL));
    return NULL;
}

TEST(exec_from_any_thread) {
    for (int i = 0; i < 10; i++) {
        EXITS(CHILD(start(spin, NULL); start(sleep_for_good, NULL); exec(NULL)), 6);
        EXITS(CHILD(start(exec, NULL); hang()), 6);
        EXITS(CHILD(start(exec, NULL); syscall(SYS_exit, 0)), 6);
        EXITS(CHILD(start(exec, NULL); start(exec, NULL); exec(NULL)), 6);
    }
}

TEST(kill_races_with_new_threads) {
    for (int i = 0; i < 30; i++) {
        pid_t child = CHILD(start(multiply, NULL); multiply(NULL));
        usleep(i * 100);
        stop(child);
        OK(kill(child, SIGCONT));
        OK(kill(child, SIGKILL));
        KILLED(child, SIGKILL);
    }
}

static void *fork_one(void *unused) {
    return (void *)(long)CHILD(CHECK_EQ(thread_id(), getpid()); _exit(2));
}

TEST(children_belong_to_the_process) { EXITS(join(start(fork_one, NULL)), 2); }

static void note_thread(int signal, siginfo_t *info, void *context) {
    handler_thread = thread_id();
}

static void *spin_unblocked(void *id) {
    mask(SIG_UNBLOCK, SIGUSR1);
    *(atomic_int *)id = thread_id();
    while (!handler_thread) {}
    return NULL;
}

TEST(signal_goes_to_a_thread_that_takes_it) {
    handle(SIGUSR1, note_thread, 0);
    mask(SIG_BLOCK, SIGUSR1);
    start(sleep_for_good, NULL);
    atomic_int id = 0;
    pthread_t taker = start(spin_unblocked, &id);
    EVENTUALLY(id);
    OK(kill(getpid(), SIGUSR1));
    join(taker);
    CHECK_EQ(handler_thread, id);
}

TEST(directed_signal_stays_with_its_thread) {
    mask(SIG_BLOCK, SIGUSR1);
    CHECK_EQ(pthread_kill(start(sleep_for_good, NULL), SIGUSR1), 0);
    CHECK(!is_pending(SIGUSR1));
    mask(SIG_UNBLOCK, SIGUSR1);
}

static void *flicker(void *unused) {
    for (;;) {
        mask(SIG_UNBLOCK, SIGUSR1);
        mask(SIG_BLOCK, SIGUSR1);
    }
    return NULL;
}

TEST(every_signal_is_handled_once) {
    handle(SIGUSR1, note, 0);
    mask(SIG_BLOCK, SIGUSR1);
    start(flicker, NULL);
    start(flicker, NULL);
    for (int i = 1; i <= 200; i++) {
        OK(kill(getpid(), SIGUSR1));
        EVENTUALLY(notes == i);
    }
}

TEST(cancellation) {
    pthread_t thread = start(sleep_for_good, NULL);
    EVENTUALLY(ready);
    CHECK_EQ(pthread_cancel(thread), 0);
    CHECK_EQ(join(thread), PTHREAD_CANCELED);
}

static void *ask_user(void *unused) {
    EVENTUALLY(ready);
    return (void *)(long)getuid();
}

TEST(libc_changes_the_user_of_every_thread) {
    NEED_ROOT();
    pthread_t thread = start(ask_user, NULL);
    OK(setuid(9));
    ready = 1;
    CHECK_EQ(join(thread), 9);
}
