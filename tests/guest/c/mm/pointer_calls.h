// Syscalls of each kind that reach user memory, all made with one address that must be refused.
#pragma once

#include "memory.h"

#include <linux/futex.h>

static inline void refuses_reads(void *bad) {
    int file = numbered_file(PAGE);
    struct baton baton = new_baton();
    char *argv[] = {bad, NULL};
    FAILS(syscall(SYS_write, file, bad, 8L), EFAULT);
    FAILS(syscall(SYS_write, baton.fds[1], bad, 8L), EFAULT);
    FAILS(syscall(SYS_writev, file, bad, 1L), EFAULT);
    FAILS(syscall(SYS_writev, file, &(struct iovec){bad, 8}, 1L), EFAULT);
    FAILS(syscall(SYS_open, bad, O_RDONLY), EFAULT);
    FAILS(syscall(SYS_nanosleep, bad, NULL), EFAULT);
    FAILS(syscall(SYS_rt_sigaction, SIGUSR1, bad, NULL, 8L), EFAULT);
    FAILS(syscall(SYS_futex, bad, FUTEX_WAIT_PRIVATE, 12345, NULL), EFAULT);
    FAILS(syscall(SYS_futex, bad, FUTEX_WAIT, 12345, NULL), EFAULT);
    FAILS(syscall(SYS_poll, bad, 1L, 0), EFAULT);
    FAILS(syscall(SYS_execve, self_path, bad, NULL), EFAULT);
    FAILS(syscall(SYS_execve, self_path, argv, NULL), EFAULT);
    CHECK_EQ(lseek(file, 0, SEEK_END), PAGE);
}

static inline void refuses_writes(void *bad) {
    int file = numbered_file(PAGE), word = 0;
    struct baton baton = new_baton();
    pass(baton);
    FAILS(syscall(SYS_pread64, file, bad, 8L, 0L), EFAULT);
    FAILS(syscall(SYS_preadv, file, &(struct iovec){bad, 8}, 1L, 0L, 0L), EFAULT);
    FAILS(syscall(SYS_read, baton.fds[0], bad, 1L), EFAULT);
    FAILS(syscall(SYS_read, OK(open("/dev/zero", O_RDONLY)), bad, 8L), EFAULT);
    FAILS(syscall(SYS_getrandom, bad, 8L, 0), EFAULT);
    FAILS(syscall(SYS_fstat, file, bad), EFAULT);
    FAILS(syscall(SYS_getcwd, bad, (long)PATH_MAX), EFAULT);
    FAILS(syscall(SYS_getdents64, OK(open(".", O_RDONLY)), bad, PAGE), EFAULT);
    FAILS(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, bad), EFAULT);
    FAILS(syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, bad, 8L), EFAULT);
    FAILS(syscall(SYS_uname, bad), EFAULT);
    FAILS(syscall(SYS_pipe, bad), EFAULT);
    FAILS(syscall(SYS_futex, &word, FUTEX_WAKE_OP_PRIVATE, 1, 1L, bad, 0), EFAULT);
    FAILS(syscall(SYS_wait4, CHILD(), bad, 0, NULL), EFAULT);
}
