// System V semaphores.

#include "ipc.h"

#define OPS(id, ...) ({ struct sembuf ops_[] = {__VA_ARGS__}; semop(id, ops_, COUNT(ops_)); })

static void remove_object(int id) { semctl(id, 0, IPC_RMID); }

static int set(int count) { return own(OK(semget(IPC_PRIVATE, count, 0600))); }

static void await_waiters(int id, int index, int command, int count) {
    while (OK(semctl(id, index, command)) != count)
        sleep_ms(1);
}

TEST(operations_happen_together_or_not_at_all) {
    unsigned short values[] = {1, 2, 32767};
    int id = set(3);
    OK(semctl(id, 0, SETALL, values));
    FAILS(OPS(id, {0, -1}, {1, -3, IPC_NOWAIT}), EAGAIN);
    FAILS(OPS(id, {0, -1, SEM_UNDO}, {2, 1}), ERANGE);
    FAILS(OPS(id, {0, -1}, {3, 1}), EFBIG);
    OK(OPS(id, {0, -1}, {0, 0}, {1, 5}));
    OK(semctl(id, 0, GETALL, values));
    CHECK(values[0] == 0 && values[1] == 7 && values[2] == 32767);
    CHECK_EQ(semctl(id, 1, GETPID), getpid());
    struct semid_ds status;
    OK(semctl(id, 0, IPC_STAT, &status));
    CHECK(status.sem_nsems == 3 && status.sem_otime != 0);
}

TEST(bad_arguments_are_refused) {
    int id = set(1);
    FAILS(semget(IPC_PRIVATE, 0, 0600), EINVAL);
    FAILS(semget(IPC_PRIVATE, -1, 0600), EINVAL);
    FAILS(semop(id, BAD_ADDRESS, 0), EINVAL);
    FAILS(semop(id, BAD_ADDRESS, 1), EFAULT);
    FAILS(semop(id, BAD_ADDRESS, 1 << 20), E2BIG);
    FAILS(OPS(-1, {0, 1}), EINVAL);
    FAILS(semctl(id, 1, GETVAL), EINVAL);
    FAILS(semctl(id, -1, SETVAL, 1), EINVAL);
    FAILS(semctl(id, 0, SETVAL, 32768), ERANGE);
    FAILS(semctl(id, 0, SETVAL, -1), ERANGE);
}

TEST(a_waiter_sees_a_value_that_holds_briefly) {
    int id = set(1);
    OK(semctl(id, 0, SETVAL, 1));
    pid_t for_zero = CHILD(OK(OPS(id, {0, 0}))), for_two = CHILD(OK(OPS(id, {0, -2})));
    await_waiters(id, 0, GETZCNT, 1);
    await_waiters(id, 0, GETNCNT, 1);
    OK(OPS(id, {0, 1}));
    OK(OPS(id, {0, 1}));
    EXITS(for_zero, 0);
    EXITS(for_two, 0);
    CHECK_EQ(semctl(id, 0, GETVAL), 1);
}

TEST(a_wait_ends_by_time_signal_or_removal) {
    int id = set(1);
    FAILS(semtimedop(id, &(struct sembuf){0, -1}, 1, &(struct timespec){0, 1000000}), EAGAIN);
    IN_CHILD(keep_interrupting(SA_RESTART); FAILS(OPS(id, {0, -1}), EINTR));
    CHECK_EQ(semctl(id, 0, GETNCNT), 0);
    pid_t child = CHILD(FAILS(OPS(id, {0, -1}), EIDRM));
    await_waiters(id, 0, GETNCNT, 1);
    OK(semctl(id, 0, IPC_RMID));
    EXITS(child, 0);
}

TEST(a_process_that_ends_is_undone) {
    int id = set(2);
    OK(semctl(id, 0, SETVAL, 1));
    pid_t holder = CHILD(OK(OPS(id, {0, -1, SEM_UNDO}, {1, 3, SEM_UNDO})); pause());
    OK(OPS(id, {0, 0}));
    OK(semctl(id, 1, SETVAL, 9));
    OK(kill(holder, SIGKILL));
    OK(OPS(id, {0, -1}));
    KILLED(holder, SIGKILL);
    CHECK_EQ(semctl(id, 1, GETVAL), 9);
}

TEST(unsharing_undoes) {
    int id = OK(semget(IPC_PRIVATE, 1, 0600));
    OK(semop(id, &(struct sembuf){0, 1, SEM_UNDO}, 1));
    OK(unshare(CLONE_SYSVSEM));
    int value = semctl(id, 0, GETVAL);
    OK(semctl(id, 0, IPC_RMID));
    CHECK_EQ(value, 0);
}
