// Calls that reach other tasks: barriers, their memory, their descriptors and their priorities.

#include "../fs/files.h"

#include <sys/prctl.h>

enum { QUERY, GLOBAL, PRIVATE = 8, REGISTER = 16, SYNC_CORE = 32, REGISTER_SYNC_CORE = 64 };

static long membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0); }

HELPER(barrier_error) { return membarrier(PRIVATE) ? errno : 0; }

TEST(a_private_barrier_must_be_registered_for) {
    CHECK_EQ(OK(membarrier(QUERY)) & 0x7e, 0x7e);
    FAILS(membarrier(PRIVATE), EPERM);
    OK(membarrier(REGISTER));
    OK(membarrier(PRIVATE));
    FAILS(membarrier(SYNC_CORE), EPERM);
    OK(membarrier(REGISTER_SYNC_CORE));
    OK(membarrier(SYNC_CORE));
    IN_CHILD(OK(membarrier(PRIVATE)));
    EXITS(CHILD(exec_helper("barrier_error", NULL)), EPERM);
    FAILS(membarrier(PRIVATE | REGISTER), EINVAL);
    FAILS(syscall(SYS_membarrier, PRIVATE, 1, 0), EINVAL);
}

static volatile long fast_round, slow_round;
static volatile bool is_done;

// Announces each round, and answers with what it has seen of the other side's, with no fence.
static volatile long seen_by_fast[2];

static void *run_fast_side(void *unused) {
    for (long round = 1; !is_done; round++) {
        fast_round = round;
        long seen = slow_round;
        if (seen != seen_by_fast[0]) {
            seen_by_fast[1] = round;
            seen_by_fast[0] = seen;
        }
    }
    return NULL;
}

// Dekker's rule: in the last round that missed our store, the other side's own store must be seen.
TEST(a_barrier_orders_a_thread_that_has_no_fence) {
    pthread_t thread;
    OK(membarrier(REGISTER));
    CHECK_EQ(pthread_create(&thread, NULL, run_fast_side, NULL), 0);
    for (long round = 1; round <= 50; round++) {
        slow_round = round;
        OK(membarrier(PRIVATE));
        long seen = fast_round;
        while (seen_by_fast[0] != round)
            sched_yield();
        CHECK(seen >= seen_by_fast[1] - 1);
    }
    is_done = true;
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

TEST(a_parent_can_read_and_write_its_child) {
    char *at = (char *)OK(mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    char *text = strcpy(at + PAGE - 2, "before"), first[3], second[8] = "";
    OK(munmap(at + 2 * PAGE, PAGE));
    int ends[2];
    OK(pipe(ends));
    pid_t child = CHILD(GET(ends[0], "go"); CHECK_STR(text, "beFORe"));
    struct iovec local[] = {{first, 3}, {second, 7}};
    struct iovec remote[] = {{text, 5}, {at + 2 * PAGE - 1, 9}};
    CHECK_EQ(process_vm_readv(child, local, 2, remote, 2, 0), 6);
    CHECK(!memcmp(first, "bef", 3) && !strcmp(second, "or"));
    struct iovec change = {"FOR", 3}, middle = {text + 2, 4};
    CHECK_EQ(process_vm_writev(child, &change, 1, &middle, 1, 0), 3);
    FAILS(process_vm_readv(child, local, 1, &(struct iovec){BAD_ADDRESS, 1}, 1, 0), EFAULT);
    FAILS(process_vm_writev(child, local, 1, &(struct iovec){"constant", 1}, 1, 0), EFAULT);
    FAILS(process_vm_readv(child, local, 1, remote, 1, 1), EINVAL);
    PUT(ends[1], "go");
    EXITS(child, 0);
    CHECK_STR(text, "before");
    FAILS(process_vm_readv(child, local, 1, remote, 1, 0), ESRCH);
}

TEST(a_parent_can_take_a_copy_of_a_descriptor) {
    int fd = file_with("a", "text");
    pid_t child = CHILD(pause());
    int pidfd = OK(syscall(SYS_pidfd_open, child, 0));
    int copy = OK(syscall(SYS_pidfd_getfd, pidfd, fd, 0));
    GET(copy, "text");
    CHECK_EQ(lseek(fd, 0, SEEK_CUR), 4);
    CHECK_EQ(fcntl(copy, F_GETFD), FD_CLOEXEC);
    FAILS(syscall(SYS_pidfd_getfd, pidfd, pidfd, 0), EBADF);
    FAILS(syscall(SYS_pidfd_getfd, fd, fd, 0), EBADF);
    FAILS(syscall(SYS_pidfd_getfd, pidfd, fd, 1), EINVAL);
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
    FAILS(syscall(SYS_pidfd_getfd, pidfd, fd, 0), ESRCH);
}

TEST(another_user_cannot_reach_in) {
    NEED_ROOT();
    char byte;
    struct iovec vector = {&byte, 1};
    IN_CHILD({
        become(NOBODY);
        FAILS(process_vm_readv(getppid(), &vector, 1, &vector, 1, 0), EPERM);
        FAILS(syscall(SYS_pidfd_getfd, OK(syscall(SYS_pidfd_open, getppid(), 0)), 0, 0), EPERM);
        FAILS(syscall(SYS_ioprio_set, 1, getppid(), 3 << 13), EPERM);
        FAILS(syscall(SYS_ioprio_set, 1, 0, 1 << 13), EPERM);
    });
}

TEST(an_io_priority_is_kept_and_inherited) {
    OK(syscall(SYS_ioprio_set, 1, 0, 2 << 13 | 7));
    IN_CHILD({
        OK(setpgid(0, 0));
        CHECK_EQ(syscall(SYS_ioprio_get, 2, 0), 2 << 13 | 7);
    });
    CHECK_EQ(syscall(SYS_ioprio_get, 1, getpid()), 2 << 13 | 7);
    FAILS(syscall(SYS_ioprio_set, 1, 0, 4 << 13), EINVAL);
    FAILS(syscall(SYS_ioprio_get, 0, 0), EINVAL);
    FAILS(syscall(SYS_ioprio_get, 1, INT_MAX), ESRCH);
}

CELL_TEST(an_io_priority_has_eight_levels_and_no_hints, "") {
    FAILS(syscall(SYS_ioprio_set, 1, 0, 2 << 13 | 8), EINVAL);
}

TEST(kcmp_finds_what_an_epoll_watches) {
    enum { EPOLL_TFD = 7, ADD = 1 };
    NEED_CALL(SYS_kcmp);
    int ends[2], epoll = OK(syscall(SYS_epoll_create1, 0)), self = getpid();
    OK(pipe(ends));
    OK(syscall(SYS_epoll_ctl, epoll, ADD, ends[0], (uint32_t[3]){0}));
    uint32_t slot[] = {epoll, ends[0], 0};
    CHECK_EQ(syscall(SYS_kcmp, self, self, EPOLL_TFD, (long)dup(ends[0]), slot), 0);
    CHECK(OK(syscall(SYS_kcmp, self, self, EPOLL_TFD, (long)ends[1], slot)) > 0);
    slot[2] = 1;
    FAILS(syscall(SYS_kcmp, self, self, EPOLL_TFD, (long)ends[0], slot), ENOENT);
}

TEST(kcmp_tells_what_is_shared) {
    enum { FILE_, VM, FILES };
    NEED_CALL(SYS_kcmp);
    int fd = file_with("file", ""), other = OK(open("file", O_RDONLY)), self = getpid();
    pid_t child = CHILD(pause());
    CHECK_EQ(syscall(SYS_kcmp, self, child, FILE_, (long)dup(fd), (long)fd), 0);
    CHECK(OK(syscall(SYS_kcmp, self, child, FILE_, (long)other, (long)fd)) > 0);
    CHECK_EQ(syscall(SYS_kcmp, self, child, VM, 0, 0) + syscall(SYS_kcmp, child, self, VM, 0, 0), 3);
    CHECK_EQ(syscall(SYS_kcmp, self, self, FILES, 0, 0), 0);
    FAILS(syscall(SYS_kcmp, self, child, FILE_, 999L, 0L), EBADF);
    // Its folder in /proc serves as a pidfd.
    char path[32];
    sprintf(path, "/proc/%d", child);
    OK(syscall(SYS_pidfd_send_signal, OK(open(path, O_RDONLY)), SIGKILL, NULL, 0));
    KILLED(child, SIGKILL);
}
