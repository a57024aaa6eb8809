// Futexes, directly and under libc's locks.
#include "../process/tasks.h"

enum {
    WAIT,
    WAKE,
    REQUEUE = 3,
    CMP_REQUEUE,
    WAKE_OP,
    LOCK_PI,
    UNLOCK_PI,
    TRYLOCK_PI,
    WAIT_BITSET,
    WAKE_BITSET
};
enum { PRIVATE = 128, REALTIME = 256 };

static int first, second;

static long futex(int *word, int operation, int value, long timeout, int *other, int third) {
    return syscall(SYS_futex, word, operation, value, timeout, other, third);
}

// Requeueing onto the same word counts its waiters.
static void await_waiters(int *word, int count) {
    EVENTUALLY(futex(word, REQUEUE, 0, INT_MAX, word, 0) == count);
}

static void *wait_on_first(void *bits) {
    return (void *)OK(futex(&first, WAIT_BITSET, 0, 0, NULL, (long)bits));
}

TEST(errors) {
    FAILS(futex(&first, WAIT, 1, 0, NULL, 0), EAGAIN);
    FAILS(futex((int *)((char *)&first + 1), WAKE, 1, 0, NULL, 0), EINVAL);
    FAILS(futex(NULL, WAIT | PRIVATE, 0, 0, NULL, 0), EFAULT);
    FAILS(futex(&first, WAIT, 0, (long)&(struct timespec){0, 1000000000}, NULL, 0), EINVAL);
    FAILS(futex(&first, WAIT_BITSET, 0, 0, NULL, 0), EINVAL);
    FAILS(futex(&first, WAKE | REALTIME, 0, 0, NULL, 0), ENOSYS);
    FAILS(futex(&first, REQUEUE, -1, 0, &second, 0), EINVAL);
    FAILS(futex(&first, 99, 0, 0, NULL, 0), ENOSYS);
    CHECK_EQ(futex(&first, WAKE, 1, 0, NULL, 0), 0);
}

TEST(timeouts) {
    int64_t begin = now_ns();
    FAILS(futex(&first, WAIT, 0, (long)&(struct timespec){0, 5000000}, NULL, 0), ETIMEDOUT);
    CHECK(now_ns() - begin >= 5000000);
    for (clockid_t clock = CLOCK_REALTIME; clock <= CLOCK_MONOTONIC; clock++) {
        int64_t end = read_clock(clock) + 5000000;
        struct timespec time = {end / 1000000000, end % 1000000000};
        int operation = WAIT_BITSET | (clock == CLOCK_REALTIME ? REALTIME : 0);
        FAILS(futex(&first, operation, 0, (long)&time, NULL, -1), ETIMEDOUT);
        CHECK(read_clock(clock) >= end);
    }
    CHECK_EQ(futex(&first, WAKE, 1, 0, NULL, 0), 0);
}

TEST(bitsets) {
    pthread_t one = start(wait_on_first, (void *)1), two = start(wait_on_first, (void *)2);
    await_waiters(&first, 2);
    CHECK_EQ(futex(&first, WAKE_BITSET, 9, 0, NULL, 4), 0);
    CHECK_EQ(futex(&first, WAKE_BITSET, 9, 0, NULL, 6), 1);
    join(two);
    CHECK_EQ(futex(&first, WAKE, 9, 0, NULL, 0), 1);
    join(one);
}

TEST(requeue) {
    pthread_t threads[40];
    for (size_t i = 0; i < COUNT(threads); i++)
        threads[i] = start(wait_on_first, (void *)1);
    await_waiters(&first, 40);
    FAILS(futex(&first, CMP_REQUEUE, 1, 1, &second, 1), EAGAIN);
    CHECK_EQ(futex(&first, CMP_REQUEUE, 2, 30, &second, 0), 32);
    CHECK_EQ(futex(&second, WAKE, INT_MAX, 0, NULL, 0), 30);
    CHECK_EQ(futex(&first, WAKE, INT_MAX, 0, NULL, 0), 8);
    for (size_t i = 0; i < COUNT(threads); i++)
        join(threads[i]);
}

TEST(wake_op) {
    enum { ADD = 1 << 28, OR_BIT = 10U << 28, EQUAL = 0, GREATER = 4 << 24 };
    pthread_t thread = start(wait_on_first, (void *)1);
    await_waiters(&first, 1);
    CHECK_EQ(futex(&second, WAKE_OP, 1, 1, &first, ADD | 0xfff << 12 | GREATER | 0), 0);
    CHECK_EQ(first, -1);
    CHECK_EQ(futex(&second, WAKE_OP, 1, 1, &first, ADD | 3 << 12 | EQUAL | 0xfff), 1);
    CHECK_EQ(futex(&second, WAKE_OP, 1, 1, &first, OR_BIT | 4 << 12), 0);
    CHECK_EQ(first, 18);
    join(thread);
}

TEST(shared_between_mappings_and_processes) {
    int file = OK(open("word", O_RDWR | O_CREAT, 0600));
    OK(ftruncate(file, PAGE));
    int *here = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    int *there = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    pid_t child = CHILD(OK(futex(there, WAIT, 0, 0, NULL, 0)));
    await_waiters(here, 1);
    CHECK_EQ(futex(there, WAKE | PRIVATE, 1, 0, NULL, 0), 0);
    CHECK_EQ(futex(here, WAKE, 1, 0, NULL, 0), 1);
    EXITS(child, 0);
}

static pthread_mutex_t *new_mutex(int robust, int protocol) {
    pthread_mutex_t *mutex = shared_page();
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    CHECK_EQ(pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED), 0);
    CHECK_EQ(pthread_mutexattr_setrobust(&attributes, robust), 0);
    CHECK_EQ(pthread_mutexattr_setprotocol(&attributes, protocol), 0);
    CHECK_EQ(pthread_mutex_init(mutex, &attributes), 0);
    return mutex;
}

static void *add_many(void *mutex) {
    for (int i = 0; i < 5000; i++) {
        CHECK_EQ(pthread_mutex_lock(mutex), 0);
        int seen = first;
        if (i % 500 == 0)
            sched_yield();
        first = seen + 1;
        CHECK_EQ(pthread_mutex_unlock(mutex), 0);
    }
    return NULL;
}

TEST(mutexes_exclude) {
    for (int kind = 0; kind < 4; kind++) {
        pthread_mutex_t *mutex = new_mutex(kind & 1, kind >> 1);
        pthread_t threads[] = {start(add_many, mutex), start(add_many, mutex),
                               start(add_many, mutex)};
        for (size_t i = 0; i < COUNT(threads); i++)
            join(threads[i]);
        CHECK_EQ(first, 15000 * (kind + 1));
    }
}

static void *lock(void *mutex) { return (void *)(long)pthread_mutex_lock(mutex); }

static void recover(pthread_mutex_t *mutex) {
    CHECK_EQ(pthread_mutex_lock(mutex), EOWNERDEAD);
    CHECK_EQ(pthread_mutex_consistent(mutex), 0);
    CHECK_EQ(pthread_mutex_unlock(mutex), 0);
}

HELPER(nothing) { return 0; }

TEST(robust_mutex_outlives_its_owner) {
    for (int protocol = PTHREAD_PRIO_NONE; protocol <= PTHREAD_PRIO_INHERIT; protocol++) {
        pthread_mutex_t *mutex = new_mutex(PTHREAD_MUTEX_ROBUST, protocol);
        struct cue cue = new_cue();
        CHECK_EQ(join(start(lock, mutex)), 0);
        recover(mutex);
        pid_t child = CHILD(lock(mutex); give(cue); sleep_ms(20); raise(SIGKILL));
        await(cue);
        recover(mutex);
        KILLED(child, SIGKILL);
        IN_CHILD(lock(mutex); exec_helper("nothing", NULL));
        recover(mutex);
    }
}

TEST(a_broken_robust_list_does_no_harm) {
    static long cycle[2] = {(long)cycle}, looping[3] = {(long)cycle, 8}, wild[3] = {8, 0, 8};
    FAILS(syscall(SYS_set_robust_list, looping, 23), EINVAL);
    IN_CHILD(OK(syscall(SYS_set_robust_list, looping, 24)));
    IN_CHILD(OK(syscall(SYS_set_robust_list, wild, 24)));
}

static void *contend(void *unused) {
    FAILS(futex(&first, TRYLOCK_PI, 0, 0, NULL, 0), EAGAIN);
    FAILS(futex(&first, UNLOCK_PI, 0, 0, NULL, 0), EPERM);
    FAILS(futex(&first, LOCK_PI, 0, (long)&(struct timespec){1}, NULL, 0), ETIMEDOUT);
    return NULL;
}

TEST(priority_inheriting_locks) {
    OK(futex(&first, LOCK_PI, 0, 0, NULL, 0));
    CHECK_EQ(first, thread_id());
    FAILS(futex(&first, LOCK_PI, 0, 0, NULL, 0), EDEADLK);
    join(start(contend, NULL));
    OK(futex(&first, UNLOCK_PI, 0, 0, NULL, 0));
    CHECK_EQ(first, 0);
    first = 0x3fffffff;
    FAILS(futex(&first, LOCK_PI, 0, 0, NULL, 0), ESRCH);
}

enum { WAIT_REQUEUE_PI = 11, CMP_REQUEUE_PI, WORD = 2, WAITV = 449, WAKE2 = 454, WAIT2, REQUEUE2 };

static void *wait_for_the_lock(void *unused) {
    OK(futex(&first, WAIT_REQUEUE_PI, 0, 0, &second, 0));
    CHECK_EQ(second & 0x3fffffff, thread_id());
    return (void *)OK(futex(&second, UNLOCK_PI, 0, 0, NULL, 0));
}

TEST(a_requeued_waiter_comes_back_with_the_lock) {
    FAILS(futex(&first, WAIT_REQUEUE_PI, 0, 0, &first, 0), EINVAL);
    FAILS(futex(&first, CMP_REQUEUE_PI, 2, 0, &second, 0), EINVAL);
    OK(futex(&second, LOCK_PI, 0, 0, NULL, 0));
    pthread_t thread = start(wait_for_the_lock, NULL);
    EVENTUALLY(OK(futex(&first, CMP_REQUEUE_PI, 1, 0, &second, 0)) == 1);
    OK(futex(&second, UNLOCK_PI, 0, 0, NULL, 0));
    join(thread);
}

static struct {
    long value;
    int *word;
    int flags, reserved;
} both[] = {{0, &first, WORD}, {0, &second, WORD}};

static void *wait_on_both(void *unused) { return (void *)OK(syscall(WAITV, both, 2, 0, NULL, 0)); }

TEST(waiting_on_several_gives_the_one_that_woke) {
    NEED_CALL(WAITV);
    pthread_t thread = start(wait_on_both, NULL);
    await_waiters(&second, 1);
    CHECK_EQ(futex(&second, WAKE, 1, 0, NULL, 0), 1);
    CHECK_EQ(join(thread), 1);
    FAILS(syscall(WAITV, both, 2, 0, &(struct timespec){0}, CLOCK_MONOTONIC), ETIMEDOUT);
    second = 1;
    FAILS(syscall(WAITV, both, 2, 0, NULL, 0), EAGAIN);
    CHECK_EQ(futex(&first, WAKE, 1, 0, NULL, 0), 0);
}

static void *wait_by_the_new_call(void *unused) {
    return (void *)OK(syscall(WAIT2, &first, 0L, 1L, WORD, NULL, 0));
}

TEST(the_newer_calls_share_the_queues) {
    NEED_CALL(WAKE2);
    pthread_t thread = start(wait_by_the_new_call, NULL);
    EVENTUALLY(OK(syscall(REQUEUE2, both, 0, 0, 1)) == 1);
    CHECK_EQ(syscall(WAKE2, &second, 2L, 1, WORD), 0);
    FAILS(syscall(WAKE2, &second, 1L, 1, 0), EINVAL);
    CHECK_EQ(syscall(WAKE2, &second, 1L, 1, WORD), 1);
    join(thread);
}

static void *own_and_leave(void *word) {
    atomic_int *lock = word;
    *lock = syscall(SYS_gettid);
    // The top bit says that there is a waiter.
    while (*lock > 0)
        sleep_ms(1);
    sleep_ms(20);
    return NULL;
}

TEST(a_pi_futex_passes_on_when_its_owner_ends) {
    enum { LOCK_PI = 6, OWNER_DIED = 1 << 30 };
    static atomic_int word;
    pthread_t owner;
    CHECK_EQ(pthread_create(&owner, NULL, own_and_leave, &word), 0);
    while (!word)
        sched_yield();
    OK(syscall(SYS_futex, &word, LOCK_PI, 0, NULL));
    CHECK_EQ(word & INT_MAX, OWNER_DIED | syscall(SYS_gettid));
}
