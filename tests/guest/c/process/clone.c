// What fork, vfork and clone share with a child, and the limits on them.
#include "tasks.h"

#include <spawn.h>

static _Alignas(16) char stack[256 * KIB];
static volatile int value;

static pid_t run_clone(int (*body)(void *), int flags) {
    return OK(clone(body, stack + sizeof stack, flags, NULL));
}

struct clone3_args {
    uint64_t flags, pidfd, child_tid, parent_tid, exit_signal, stack, stack_size, tls, later[8];
};

TEST(fork_copies_memory_and_keeps_the_mask) {
    pid_t parent = getpid();
    value = 1;
    mask(SIG_BLOCK, SIGUSR1);
    raise(SIGUSR1);
    alarm(100);
    IN_CHILD({
        CHECK(getppid() == parent && getpid() == thread_id() && getpid() != parent);
        CHECK(is_blocked(SIGUSR1) && !is_pending(SIGUSR1) && alarm(0) == 0);
        value = 2;
    });
    CHECK_EQ(value, 1);
}

TEST(fork_keeps_the_rounding_mode) {
    unsigned mode = __builtin_ia32_stmxcsr() | 0x6000;
    __builtin_ia32_ldmxcsr(mode);
    IN_CHILD(CHECK_EQ(__builtin_ia32_stmxcsr() & ~0x3f, mode & ~0x3f));
}

TEST(vfork_shares_memory_and_waits) {
    handle(SIGALRM, note, 0);
    tick(2000);
    pid_t child = vfork();
    if (child == 0) {
        sleep_ms(20);
        value = 5;
        _exit(6);
    }
    CHECK_EQ(value, 5);
    EXITS(child, 6);
    while (notes == 0) // On a busy machine, the first tick may still be to come.
        pause();
}

TEST(vfork_parent_can_be_killed) {
    struct cue started = new_cue(), done = new_cue();
    pid_t child = CHILD(if (vfork() == 0) {
        give(started);
        await(done);
        _exit(0);
    });
    await(started);
    OK(kill(child, SIGTERM));
    KILLED(child, SIGTERM);
    give(done);
}

HELPER(await) { return read(atoi(argv[1]), &(char){0}, 1) == 1 ? 8 : 1; }

TEST(exec_releases_a_vfork_parent) {
    struct cue cue = new_cue();
    char fd[16], *argv[] = {self_path, "--helper", "await", fd, NULL};
    sprintf(fd, "%d", cue.ends[0]);
    for (int i = 0; i < 20; i++) {
        pid_t child;
        CHECK_EQ(posix_spawn(&child, self_path, NULL, NULL, argv, environ), 0);
        // Linux may release the parent just before it notes the exec.
        while (!in_cell() && setpgid(child, child) == 0)
            sleep_ms(1);
        FAILS(setpgid(child, child), EACCES);
        give(cue);
        EXITS(child, 8);
    }
}

static int change_things(void *unused) {
    value = 1;
    umask(077);
    close(100);
    signal(SIGUSR1, SIG_IGN);
    return 0;
}

TEST(each_flag_shares_its_own_thing) {
    int choices[] = {0, CLONE_VM, CLONE_FS, CLONE_FILES, CLONE_VM | CLONE_SIGHAND};
    for (size_t i = 0; i < COUNT(choices); i++) {
        value = 0;
        OK(dup2(2, 100));
        EXITS(run_clone(change_things, choices[i] | SIGCHLD), 0);
        CHECK_EQ(value, !!(choices[i] & CLONE_VM));
        CHECK_EQ(umask(022), choices[i] & CLONE_FS ? 077 : 022);
        CHECK_EQ(close(100), choices[i] & CLONE_FILES ? -1 : 0);
        CHECK(signal(SIGUSR1, SIG_DFL) == (choices[i] & CLONE_SIGHAND ? SIG_IGN : SIG_DFL));
    }
}

static int give_three(void *unused) { return 3; }

TEST(another_exit_signal) {
    mask(SIG_BLOCK, SIGUSR1);
    pid_t child = run_clone(give_three, SIGUSR1);
    CHECK_EQ(take(SIGUSR1).si_pid, child);
    FAILS(waitpid(child, NULL, 0), ECHILD);
    CHECK_EQ(waitpid(child, NULL, __WCLONE), child);
}

TEST(clone_parent_makes_a_sibling) {
    pid_t *sibling = shared_page();
    IN_CHILD(*sibling = run_clone(give_three, CLONE_PARENT); FAILS(wait(NULL), ECHILD));
    EXITS(*sibling, 3);
}

TEST(invalid_flags) {
    FAILS(syscall(SYS_clone, CLONE_THREAD | CLONE_VM, 0, 0, 0, 0), EINVAL);
    FAILS(syscall(SYS_clone, CLONE_SIGHAND, 0, 0, 0, 0), EINVAL);
    FAILS(syscall(SYS_clone, CLONE_FS | CLONE_NEWNS, 0, 0, 0, 0), EINVAL);
    FAILS(syscall(SYS_clone, CLONE_PIDFD, 0, 8, 0, 0), EFAULT);
    FAILS(waitpid(-1, NULL, __WALL), ECHILD);
}

TEST(clone3) {
    int pidfd = -1, in_parent = 0, in_child = 0;
    struct clone3_args args = {
        .flags = CLONE_PIDFD | CLONE_PARENT_SETTID | CLONE_CHILD_SETTID,
        .pidfd = (uintptr_t)&pidfd,
        .child_tid = (uintptr_t)&in_child,
        .parent_tid = (uintptr_t)&in_parent,
        .exit_signal = SIGCHLD,
    };
    long child = syscall(SYS_clone3, &args, sizeof args);
    if (child == -1 && errno == ENOSYS && !in_cell())
        SKIP("clone3 is filtered out here");
    if (OK(child) == 0)
        _exit(in_child == thread_id() && in_parent == 0 ? 0 : 1);
    CHECK(in_parent == child && in_child == 0 && fcntl(pidfd, F_GETFD) == FD_CLOEXEC);
    EXITS(child, 0);
    FAILS(syscall(SYS_clone3, &args, 63), EINVAL);
    FAILS(syscall(SYS_clone3, &args, PAGE + 1), E2BIG);
    args.later[7] = 1;
    FAILS(syscall(SYS_clone3, &args, sizeof args), E2BIG);
    FAILS(syscall(SYS_clone3, &(struct clone3_args){.stack_size = PAGE}, 64), EINVAL);
}

static void *nothing(void *unused) { return NULL; }

CELL_TEST(pids_limit_counts_zombies_and_threads, "--pids-limit 3") {
    pid_t zombie = CHILD();
    CHILD(hang());
    OK(waitid(P_PID, zombie, &(siginfo_t){0}, WEXITED | WNOWAIT));
    FAILS(fork(), EAGAIN);
    CHECK_EQ(pthread_create(&(pthread_t){0}, NULL, nothing, NULL), EAGAIN);
    EXITS(zombie, 0);
    join(start(nothing, NULL));
}

CELL_TEST(oom_killer_takes_the_largest, "--memory 64m") {
    pid_t small = CHILD(hang());
    for (int i = 0; i < 3; i++)
        DIES(SIGKILL, fill(GIB));
    OK(kill(small, SIGTERM));
    KILLED(small, SIGTERM);
}

CELL_TEST(kill_everyone_spares_the_first_and_the_sender, "") {
    FAILS(kill(-1, 0), ESRCH);
    pid_t other = CHILD(setsid(); hang());
    IN_CHILD(OK(kill(-1, SIGTERM)));
    KILLED(other, SIGTERM);
}
