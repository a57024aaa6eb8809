// Seeded nonsense for the calls of tasks, signals and time. The kernel must outlive it, and every
// process that it makes must still die when it is killed.
#include "tasks.h"

static const short calls[] = {
    SYS_clone,
    SYS_clone3,
    SYS_wait4,
    SYS_waitid,
    SYS_setpgid,
    SYS_getsid,
    SYS_setsid,
    SYS_set_tid_address,
    SYS_pidfd_open,
    SYS_pidfd_send_signal,
    SYS_getgroups,
    SYS_setresuid,
    SYS_capget,
    SYS_capset,
    SYS_setrlimit,
    SYS_prlimit64,
    SYS_getrusage,
    SYS_times,
    SYS_prctl,
    SYS_arch_prctl,
    SYS_sched_getaffinity,
    SYS_sched_setaffinity,
    SYS_sched_setscheduler,
    SYS_sched_getattr,
    SYS_sched_setattr,
    SYS_getpriority,
    SYS_setpriority,
    SYS_getcpu,
    SYS_rt_sigaction,
    SYS_rt_sigprocmask,
    SYS_rt_sigpending,
    SYS_rt_sigtimedwait,
    SYS_rt_sigqueueinfo,
    SYS_rt_tgsigqueueinfo,
    SYS_sigaltstack,
    SYS_kill,
    SYS_tkill,
    SYS_tgkill,
    SYS_signalfd4,
    SYS_restart_syscall,
    SYS_futex,
    SYS_set_robust_list,
    SYS_get_robust_list,
    SYS_clock_gettime,
    SYS_clock_nanosleep,
    SYS_alarm,
    SYS_setitimer,
    SYS_getitimer,
    SYS_timer_create,
    SYS_timer_settime,
    SYS_timer_gettime,
    SYS_timer_delete,
};

static long words[64];

static long any_value(uint64_t *seed) {
    static const long edges[] = {-1, -2, 8, 24, 64, 128, INT_MAX, INT_MIN, LONG_MAX, LONG_MIN};
    uint64_t draw = next_random(seed), rest = draw >> 8;
    switch (draw % 8) {
    case 0:
        return edges[rest % COUNT(edges)];
    case 1:
    case 2:
        return (long)&words[rest % 32];
    case 3:
        return rest % 66;
    case 4:
        return rest % 3 ? 8 : (long)next_random(seed);
    default:
        return rest % 5 / 2;
    }
}

static void babble(uint64_t seed, atomic_long *made) {
    for (;; ++*made) {
        long args[6];
        for (size_t i = 0; i < COUNT(words); i++)
            words[i] = any_value(&seed);
        for (size_t i = 0; i < COUNT(args); i++)
            args[i] = any_value(&seed);
        long call = calls[next_random(&seed) % COUNT(calls)];
        syscall(call, args[0], args[1], args[2], args[3], args[4], args[5]);
    }
}

CELL_TEST(nonsense_is_survived, "--pids-limit 30") {
    atomic_long *made = shared_page();
    for (uint64_t seed = 0; seed < 300; seed++) {
        // As another user in another session, the child can't signal this process.
        CHILD(OK(setsid()); OK(setuid(1000)); babble(seed, made));
        for (long seen = -1, naps = 0; seen != *made && naps < 10; naps++) {
            seen = *made;
            sleep_ms(2);
        }
        OK(kill(-1, SIGKILL));
        while (waitpid(-1, NULL, __WALL) > 0) {}
    }
    CHECK(*made > 1000);
}
