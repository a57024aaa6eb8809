// Credentials, capabilities, limits, and the settings of prctl and the scheduler.
#include "tasks.h"

#include <grp.h>
#include <sys/fsuid.h>

enum { CAP_CHOWN = 0, CAP_KILL = 5, CAP_LAST = 40, CAP_VERSION = 0x20080522 };

struct capabilities {
    uint32_t effective, permitted, inheritable, upper[3];
};

static struct capabilities capabilities(void) {
    struct capabilities sets;
    OK(syscall(SYS_capget, (int[]){CAP_VERSION, 0}, &sets));
    return sets;
}

static long set_capabilities(struct capabilities sets) {
    return syscall(SYS_capset, (int[]){CAP_VERSION, 0}, &sets);
}

static void check_users(uid_t real, uid_t effective, uid_t saved) {
    uid_t ids[3];
    OK(getresuid(&ids[0], &ids[1], &ids[2]));
    CHECK_MEM(ids, ((uid_t[]){real, effective, saved}), sizeof ids);
    CHECK(getuid() == real && geteuid() == effective);
}

static void drop_root(void) {
    if (geteuid() == 0)
        OK(setuid(54321));
}

TEST(user_ids) {
    NEED_ROOT();
    OK(setresuid(1, 2, 3));
    check_users(1, 2, 3);
    CHECK_EQ(capabilities().permitted, 0);
    FAILS(setuid(2), EPERM);
    FAILS(setreuid(3, -1), EPERM);
    FAILS(setresuid(-1, -1, 4), EPERM);
    FAILS(setgid(5), EPERM);
    CHECK_EQ(setfsuid(9), 2);
    CHECK_EQ(setfsuid(3), 2);
    CHECK_EQ(setfsuid(-1), 3);
    OK(setuid(1));
    check_users(1, 1, 3);
    OK(setreuid(1, 1));
    check_users(1, 1, 1);
}

TEST(capabilities_follow_the_effective_user) {
    NEED_ROOT();
    uint32_t all = capabilities().permitted;
    OK(seteuid(7));
    CHECK(capabilities().effective == 0 && capabilities().permitted == all);
    OK(seteuid(0));
    CHECK_EQ(capabilities().effective, all);
    setfsuid(7);
    CHECK_EQ(capabilities().effective & (1 << CAP_CHOWN | 1 << CAP_KILL), 1 << CAP_KILL);
    OK(prctl(PR_SET_KEEPCAPS, 1));
    OK(setuid(7));
    CHECK(capabilities().effective == 0 && capabilities().permitted == all);
}

HELPER(capabilities) { return capabilities().effective; }

TEST(only_ambient_capabilities_survive_exec) {
    NEED_ROOT();
    uint32_t two = 1 << CAP_CHOWN | 1 << CAP_KILL;
    int self = OK(open(self_path, O_RDONLY));
    OK(prctl(PR_SET_KEEPCAPS, 1));
    OK(setuid(7));
    OK(set_capabilities((struct capabilities){two, two, 1 << CAP_KILL}));
    FAILS(set_capabilities((struct capabilities){0, two | 2, 0}), EPERM);
    FAILS(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_CHOWN, 0, 0), EPERM);
    OK(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_KILL, 0, 0));
    char *argv[] = {"self", "--helper", "capabilities", NULL};
    EXITS(CHILD(OK(fexecve(self, argv, environ))), 1 << CAP_KILL);
}

TEST(capget_names_its_version) {
    int header[] = {0, 0};
    OK(syscall(SYS_capget, header, NULL));
    CHECK_EQ(header[0], CAP_VERSION);
    OK(prctl(PR_CAPBSET_READ, CAP_LAST));
    FAILS(prctl(PR_CAPBSET_READ, 64), EINVAL);
}

TEST(supplementary_groups) {
    NEED_ROOT();
    gid_t groups[3];
    OK(setgroups(3, (gid_t[]){30, 10, 20}));
    CHECK_EQ(getgroups(0, NULL), 3);
    FAILS(getgroups(2, groups), EINVAL);
    CHECK_EQ(getgroups(3, groups), 3);
    CHECK_MEM(groups, ((gid_t[]){10, 20, 30}), sizeof groups);
    FAILS(syscall(SYS_setgroups, 65537, groups), EINVAL);
    drop_root();
    FAILS(setgroups(0, NULL), EPERM);
}

TEST(another_users_process_is_out_of_reach) {
    NEED_ROOT();
    pid_t parent = getpid();
    IN_CHILD({
        drop_root();
        FAILS(kill(parent, 0), EPERM);
        OK(kill(parent, SIGCONT));
        FAILS(prlimit(parent, RLIMIT_CORE, NULL, &(struct rlimit){0}), EPERM);
        FAILS(setpriority(PRIO_PROCESS, parent, 19), EPERM);
    });
}

TEST(limits) {
    struct rlimit limit;
    drop_root();
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){20, 30}));
    FAILS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){25, 20}), EINVAL);
    FAILS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){20, 31}), EPERM);
    FAILS(getrlimit(99, &limit), EINVAL);
    IN_CHILD(OK(getrlimit(RLIMIT_NOFILE, &limit));
             CHECK(limit.rlim_cur == 20 && limit.rlim_max == 30));
    FAILS(dup2(2, 20), EBADF);
    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 1}));
    FAILS(fork(), EAGAIN);
    OK(setrlimit(RLIMIT_AS, &(struct rlimit){GIB, GIB}));
    FAILS(mmap(NULL, GIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), ENOMEM);
}

TEST(cpu_limit) {
    atomic_int *warned = shared_page();
    DIES(SIGXCPU, OK(setrlimit(RLIMIT_CPU, &(struct rlimit){0, 9})); burn_ms(5000));
    DIES(SIGKILL, {
        handle(SIGXCPU, note, 0);
        OK(setrlimit(RLIMIT_CPU, &(struct rlimit){0, 1}));
        for (;;)
            *warned = notes;
    });
    CHECK_EQ(*warned, 1);
}

TEST(prctl_settings) {
    char name[16];
    OK(prctl(PR_SET_NAME, "a name that is too long"));
    IN_CHILD(OK(prctl(PR_GET_NAME, name)); CHECK_STR(name, "a name that is "));
    FAILS(prctl(PR_SET_DUMPABLE, 2), EINVAL);
    OK(prctl(PR_SET_DUMPABLE, 0));
    CHECK_EQ(prctl(PR_GET_DUMPABLE), 0);
    FAILS(prctl(PR_SET_NO_NEW_PRIVS, 0, 0, 0, 0), EINVAL);
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    IN_CHILD(CHECK_EQ(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0), 1));
    FAILS(prctl(PR_SET_PDEATHSIG, 65), EINVAL);
    FAILS(prctl(9999), EINVAL);
}

TEST(fs_base) {
    enum { SET_FS = 0x1002, GET_FS = 0x1003 };
    void *base, *self;
    __asm__("mov %%fs:0, %0" : "=r"(self));
    OK(syscall(SYS_arch_prctl, GET_FS, &base));
    CHECK(base == self);
    FAILS(syscall(SYS_arch_prctl, SET_FS, 1UL << 63), EPERM);
}

CELL_TEST(gs_base_cannot_be_set, "") { FAILS(syscall(SYS_arch_prctl, 0x1001, PAGE), EINVAL); }

TEST(scheduling) {
    int zero = 0, one = 1;
    drop_root();
    OK(setrlimit(RLIMIT_NICE, &(struct rlimit){0, 0}));
    OK(setpriority(PRIO_PROCESS, 0, 100));
    IN_CHILD(CHECK_EQ(getpriority(PRIO_PROCESS, 0), 19));
    FAILS(setpriority(PRIO_PROCESS, 0, 18), EACCES);
    FAILS(syscall(SYS_sched_setscheduler, 0, SCHED_BATCH, &one), EINVAL);
    OK(syscall(SYS_sched_setscheduler, 0, SCHED_BATCH, &zero));
    CHECK_EQ(syscall(SYS_sched_getscheduler, 0), SCHED_BATCH);
    CHECK_EQ(sched_get_priority_max(SCHED_FIFO), 99);
}

TEST(affinity) {
    cpu_set_t set, none = {0};
    unsigned cpu;
    OK(sched_getaffinity(0, sizeof set, &set));
    OK(syscall(SYS_getcpu, &cpu, NULL, NULL));
    CHECK(CPU_ISSET(cpu, &set));
    FAILS(sched_setaffinity(0, sizeof none, &none), EINVAL);
    FAILS(syscall(SYS_sched_getaffinity, 0, 1, &set), EINVAL);
    CPU_SET(cpu, &none);
    OK(sched_setaffinity(0, sizeof none, &none));
    IN_CHILD(OK(sched_getaffinity(0, sizeof set, &set)); CHECK(CPU_EQUAL(&set, &none)));
}
