// Runs a command on a poorer host: launch [-u ID] [-d SYSCALL]... COMMAND...
//
// -u makes root an ordinary user. -d fails a syscall with EPERM, as a container's profile does.
// libc: glibc

#include <err.h>
#include <errno.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static void deny(int number) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, number, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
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
    for (int option; (option = getopt(argc, argv, "+u:d:")) != -1;) {
        if (option == '?')
            return 99;
        (option == 'u' ? become : deny)(atoi(optarg));
    }
    execv(argv[optind], argv + optind);
    err(99, "%s", argv[optind]);
}
