// libc: glibc
#include "check.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(value) BPF_STMT(BPF_RET | BPF_K, value)
#define INSTALL(flags, ...)                                                                        \
    ({                                                                                             \
        struct sock_filter code_[] = {__VA_ARGS__};                                                \
        OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));                                                \
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){COUNT(code_), code_}); \
    })

static long filter_getppid(unsigned flags, unsigned action) {
    return OK(INSTALL(flags, LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getppid, 0, 1), RETURN(action),
                      RETURN(SECCOMP_RET_ALLOW)));
}

TEST(bad_programs_are_refused) {
    FAILS(INSTALL(0, LOAD(nr)), EINVAL);
    FAILS(INSTALL(1 << 20, RETURN(SECCOMP_RET_ALLOW)), EINVAL);
    const struct sock_filter bad[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 64), BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 2),
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),  BPF_STMT(BPF_LD | BPF_MEM, 3),
        BPF_STMT(BPF_ST, 16),                   BPF_STMT(BPF_ALU | BPF_DIV, 0),
        BPF_STMT(BPF_ALU | BPF_LSH, 32),        BPF_STMT(BPF_JMP | BPF_JA, 1),
        BPF_STMT(0x106, 0),                     BPF_JUMP(BPF_JMP | BPF_JEQ, 0, 0, 1),
    };
    for (size_t i = 0; i < COUNT(bad); i++)
        FAILS(INSTALL(0, bad[i], RETURN(SECCOMP_RET_ALLOW)), EINVAL);
}

TEST(a_filter_computes_from_the_arguments) {
    OK(INSTALL(0, LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getppid, 1, 0), RETURN(SECCOMP_RET_ALLOW),
               LOAD(args[5]), BPF_STMT(BPF_ST, 2), LOAD(args[0]), BPF_STMT(BPF_LDX | BPF_MEM, 2),
               BPF_STMT(BPF_ALU | BPF_MUL | BPF_X, 0), BPF_STMT(BPF_ALU | BPF_OR, SECCOMP_RET_ERRNO),
               BPF_STMT(BPF_RET | BPF_A, 0)));
    for (int i = 0; i < 1000; i++)
        FAILS(syscall(SYS_getppid, 6L, 0L, 0L, 0L, 0L, 7L), 42);
    CHECK_EQ(prctl(PR_GET_SECCOMP), SECCOMP_MODE_FILTER);
}

HELPER(is_filtered) {
    FAILS(syscall(SYS_getppid), EDOM);
    return 0;
}

TEST(the_strictest_and_newest_wins_and_is_inherited) {
    filter_getppid(0, SECCOMP_RET_ERRNO | EPERM);
    filter_getppid(0, SECCOMP_RET_ERRNO | EDOM);
    filter_getppid(0, SECCOMP_RET_LOG);
    IN_CHILD(exec_helper("is_filtered", NULL));
    DIES(SIGSYS, filter_getppid(0, SECCOMP_RET_KILL_PROCESS), signal(SIGSYS, SIG_IGN), getppid());
    DIES(SIGSYS, filter_getppid(0, SECCOMP_RET_KILL_THREAD), getppid());
}

static void emulate(int signal, siginfo_t *info, void *context) {
    greg_t *regs = ((ucontext_t *)context)->uc_mcontext.gregs;
    CHECK(info->si_syscall == SYS_getppid && info->si_errno == 9 && info->si_arch == AUDIT_ARCH_X86_64);
    CHECK(regs[REG_RAX] == SYS_getppid && regs[REG_RIP] == (greg_t)info->si_call_addr);
    regs[REG_RAX] = 1234;
}

TEST(a_trap_can_be_emulated) {
    OK(sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, NULL));
    filter_getppid(0, SECCOMP_RET_TRAP | 9);
    for (int i = 0; i < 100; i++)
        CHECK_EQ(getppid(), 1234);
}

TEST(a_tracer_is_asked) {
    IN_CHILD(filter_getppid(0, SECCOMP_RET_TRACE), FAILS(syscall(SYS_getppid), ENOSYS));
    pid_t child = CHILD(ptrace(PTRACE_TRACEME, 0, 0, 0), raise(SIGSTOP), filter_getppid(0, SECCOMP_RET_TRACE | 5),
                        CHECK(getppid() > 0));
    int status;
    long data;
    OK(wait(&status));
    OK(ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACESECCOMP));
    OK(ptrace(PTRACE_CONT, child, 0, 0));
    OK(wait(&status));
    OK(ptrace(PTRACE_GETEVENTMSG, child, 0, &data));
    CHECK(status >> 16 == PTRACE_EVENT_SECCOMP && data == 5);
    OK(ptrace(PTRACE_CONT, child, 0, 0));
    EXITS(child, 0);
}

static void *spin_until_filtered(void *unused) {
    while (syscall(SYS_getppid) != -1) {}
    return NULL;
}

TEST(a_filter_reaches_all_threads) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, spin_until_filtered, NULL), 0);
    CHECK_EQ(filter_getppid(SECCOMP_FILTER_FLAG_TSYNC, SECCOMP_RET_ERRNO | EPERM), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

TEST(strict_mode_leaves_four_calls) {
    if (prctl(PR_GET_SECCOMP) != 0)
        SKIP("this process has a filter already");
    IN_CHILD(OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)), OK(write(1, "", 0)), syscall(SYS_exit, 0));
    DIES(SIGKILL, OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)), getppid());
}
