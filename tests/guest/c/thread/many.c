// Tasks in numbers, and operations that race with their coming and going.
#include "../process/tasks.h"

enum { CROWD = 500 };

static pthread_barrier_t barrier;

static void *meet_twice(void *unused) {
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return NULL;
}

TEST(process_clock_never_goes_back) {
    static pthread_t threads[CROWD];
    int64_t last = 0;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 * KIB);
    pthread_barrier_init(&barrier, NULL, CROWD + 1);
    for (int i = 0; i < CROWD; i++)
        CHECK_EQ(pthread_create(&threads[i], &small, meet_twice, NULL), 0);
    for (int i = 0; i < 2 * CROWD; i++) {
        if (i == 0 || i == CROWD)
            pthread_barrier_wait(&barrier);
        if (i >= CROWD)
            join(threads[i - CROWD]);
        int64_t now = read_clock(CLOCK_PROCESS_CPUTIME_ID);
        CHECK(now >= last);
        last = now;
    }
}

static void *fork_and_wait(void *code) {
    for (int i = 0; i < 100; i++)
        EXITS(CHILD(_exit((long)code)), (long)code);
    return NULL;
}

TEST(threads_fork_and_wait_at_once) {
    handle(SIGCHLD, note, SA_RESTART);
    pthread_t threads[] = {start(fork_and_wait, (void *)1), start(fork_and_wait, (void *)2)};
    fork_and_wait((void *)3);
    join(threads[0]);
    join(threads[1]);
    FAILS(wait(NULL), ECHILD);
}

TEST(killing_a_group_catches_its_newest_children) {
    OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
    for (int round = 0; round < 20; round++) {
        pid_t leader = CHILD({
            OK(setpgid(0, 0));
            for (int i = 0; i < 5; i++)
                OK(fork());
            hang();
        });
        OK(setpgid(leader, leader));
        usleep(round * 100);
        OK(kill(-leader, SIGKILL));
        for (int status; wait(&status) > 0;)
            CHECK_EQ(status, SIGKILL);
    }
}

CELL_TEST(a_fork_bomb_stays_within_the_limit, "--pids-limit 40") {
    struct cue full = new_cue();
    CHILD({
        while (fork() != -1) {}
        CHECK_EQ(errno, EAGAIN);
        give(full);
        hang();
    });
    for (int i = 0; i < 39; i++)
        await(full);
    FAILS(fork(), EAGAIN);
    OK(kill(-1, SIGKILL));
    int reaped = 0;
    while (wait(NULL) > 0)
        reaped++;
    CHECK_EQ(reaped, 39);
    IN_CHILD();
}

CELL_TEST(kernel_memory_counts_against_the_limit, "--memory 32m") {
    bool *mapped = shared_page();
    DIES(SIGKILL, {
        // This makes it the largest process, and leaves less room than its timers will take.
        fill(26 * MIB);
        *mapped = true;
        mask(SIG_BLOCK, SIGRTMIN);
        while (sigqueue(getpid(), SIGRTMIN, (union sigval){0}) == 0) {}
        while (syscall(SYS_timer_create, CLOCK_MONOTONIC, NULL, &(int){0}) == 0) {}
    });
    CHECK(*mapped);
}
