// Runs a command on a poorer host: launch [-u ID] [-U] [-n COUNT] [-d SYSCALL]... COMMAND...
//
// -u makes root an ordinary user. -d fails a syscall with EPERM, as a container's profile does.
// -U denies user namespaces by every call that makes one, as Docker's does. -n limits descriptors.
// libc: glibc

#include <err.h>
#include <errno.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

// Fails a syscall, if its first argument has all of these flags.
static void deny(int number, unsigned flags, int error) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, number, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_STMT(BPF_ALU | BPF_AND, flags),
        BPF_JUMP(BPF_JMP | BPF_JEQ, flags, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        err(99, "seccomp");
}

static void become(int id) {
    if (geteuid() == 0 && (setgroups(0, NULL) || setgid(id) || setuid(id)))
        err(99, "cannot become user %d", id);
}

int main(int argc, char **argv) {
    for (int option; (option = getopt(argc, argv, "+u:Un:d:")) != -1;) {
        if (option == 'u') {
            become(atoi(optarg));
        } else if (option == 'd') {
            deny(atoi(optarg), 0, EPERM);
        } else if (option == 'U') {
            deny(SYS_unshare, CLONE_NEWUSER, EPERM);
            deny(SYS_clone, CLONE_NEWUSER, EPERM);
            deny(SYS_clone3, 0, ENOSYS);
        } else if (option != 'n') {
            return 99;
        } else if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){atoi(optarg), atoi(optarg)})) {
            err(99, "setrlimit");
        }
    }
    execv(argv[optind], argv + optind);
    err(99, "%s", argv[optind]);
}
