// libc: glibc
#include "tasks.h"

#include <elf.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/user.h>

#define SYSCALL_STOP (SIGTRAP | 0x80)
#define EVENT(name) (SIGTRAP | PTRACE_EVENT_##name << 8)
#define STOPS(child, code) CHECK_EQ(next_status(child), (code) << 8 | 0x7f)
#define GO(request, child, signal) OK(ptrace(PTRACE_##request, child, 0, (long)(signal)))

// A child that has stopped for us, and then runs the block.
#define TRACEE(options, ...)                                                                       \
    ({                                                                                             \
        pid_t tracee_ = CHILD(OK(ptrace(PTRACE_TRACEME, 0, 0, 0)); raise(SIGSTOP); __VA_ARGS__);   \
        STOPS(tracee_, SIGSTOP);                                                                   \
        GO(SETOPTIONS, tracee_, (options) | PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL);            \
        tracee_;                                                                                   \
    })

static int next_status(pid_t child) {
    int status;
    CHECK_EQ(waitpid(child, &status, __WALL), child);
    return status;
}

static struct user_regs_struct registers(pid_t child) {
    struct user_regs_struct regs;
    GO(GETREGS, child, &regs);
    return regs;
}

static long message(pid_t child) {
    long value;
    GO(GETEVENTMSG, child, &value);
    return value;
}

// Runs it to the entry of this syscall.
static struct user_regs_struct run_to(pid_t child, long number) {
    do {
        GO(SYSCALL, child, 0);
        STOPS(child, SYSCALL_STOP);
    } while (registers(child).orig_rax != number);
    return registers(child);
}

TEST(requests_need_a_stopped_tracee) {
    pid_t child = CHILD(pause());
    FAILS(ptrace(PTRACE_CONT, child, 0, 0), ESRCH);
    FAILS(ptrace(PTRACE_ATTACH, getpid(), 0, 0), EPERM);
    GO(SEIZE, child, 0);
    FAILS(ptrace(PTRACE_SEIZE, child, 0, 0), EPERM);
    FAILS(ptrace(PTRACE_CONT, child, 0, 0), ESRCH);
    GO(INTERRUPT, child, 0);
    STOPS(child, EVENT(STOP));
    FAILS(ptrace(PTRACE_CONT, child, 0, 1000), EIO);
    FAILS(ptrace(PTRACE_PEEKDATA, child, 8, 0), EIO);
    FAILS(ptrace(PTRACE_SETOPTIONS, child, 0, 1L << 30), EINVAL);
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}

TEST(a_stopped_tracee_can_be_killed_after_another_signal) {
    pid_t child = TRACEE(0, pause());
    OK(kill(child, SIGTERM));
    usleep(20000);
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}

TEST(a_signal_is_shown_and_can_be_dropped_or_changed) {
    pid_t child = TRACEE(0, signal(SIGUSR1, SIG_IGN), raise(SIGUSR1), raise(SIGTERM), raise(SIGTERM));
    GO(CONT, child, 0);
    STOPS(child, SIGUSR1);
    siginfo_t info;
    GO(GETSIGINFO, child, &info);
    CHECK(info.si_signo == SIGUSR1 && info.si_pid == child);
    GO(CONT, child, SIGUSR1);
    STOPS(child, SIGTERM);
    GO(CONT, child, 0);
    STOPS(child, SIGTERM);
    GO(CONT, child, SIGHUP);
    KILLED(child, SIGHUP);
}

TEST(a_syscall_can_be_changed_or_skipped) {
    for (int i = 0; i < 1000; i++)
        getppid();
    pid_t child = TRACEE(0, CHECK_EQ(getppid(), getpid()); CHECK_EQ(getppid(), 1234));
    struct user_regs_struct regs = run_to(child, SYS_getppid);
    CHECK_EQ(regs.rax, -ENOSYS);
    CHECK_EQ(ptrace(PTRACE_PEEKTEXT, child, regs.rip - 2, 0) & 0xffff, 0x050f);
    regs.orig_rax = SYS_getpid;
    GO(SETREGS, child, &regs);
    run_to(child, SYS_getppid);
    OK(ptrace(PTRACE_POKEUSER, child, offsetof(struct user, regs.orig_rax), -1L));
    GO(SYSCALL, child, 0);
    STOPS(child, SYSCALL_STOP);
    OK(ptrace(PTRACE_POKEUSER, child, offsetof(struct user, regs.rax), 1234L));
    GO(CONT, child, 0);
    EXITS(child, 0);
}

TEST(an_interrupted_call_shows_its_restart_code_and_goes_on) {
    int ends[2];
    OK(pipe(ends));
    pid_t child = TRACEE(0, CHECK_EQ(read(ends[0], &(char){0}, 1), 1));
    run_to(child, SYS_read);
    GO(SYSCALL, child, 0);
    OK(kill(child, SIGWINCH));
    STOPS(child, SYSCALL_STOP);
    CHECK_EQ(registers(child).rax, -512);
    GO(CONT, child, 0);
    STOPS(child, SIGWINCH);
    GO(DETACH, child, 0);
    OK(write(ends[1], "x", 1));
    EXITS(child, 0);
}

// A site that a cell rewrites once it is hot.
long hot_site(void);
__asm__(".text; hot_site: mov $39, %eax; syscall; nop; nop; nop; ret");

static void heat(void) {
    for (int i = 0; i < 1000; i++)
        hot_site();
}

TEST(a_debugger_sees_steps_and_breaks_the_original_code) {
    heat();
    pid_t child = TRACEE(0, heat(), hot_site());
    long start = (long)hot_site, code = ptrace(PTRACE_PEEKTEXT, child, start, 0);
    CHECK_EQ(code, 0x90050f00000027b8);
    run_to(child, SYS_getpid);
    OK(ptrace(PTRACE_POKETEXT, child, start, (code & ~0xffL) | 0xcc));
    GO(CONT, child, 0);
    STOPS(child, SIGTRAP);
    struct user_regs_struct regs = registers(child);
    CHECK_EQ(regs.rip--, start + 1);
    GO(SETREGS, child, &regs);
    OK(ptrace(PTRACE_POKETEXT, child, start, code));
    for (int *step = (int[]){5, 7, 8, 0}; *step; step++) {
        GO(SINGLESTEP, child, 0);
        STOPS(child, SIGTRAP);
        CHECK_EQ(registers(child).rip, start + *step);
        CHECK_EQ(registers(child).eflags & 0x100, 0);
    }
    CHECK_EQ(registers(child).rax, child);
    GO(CONT, child, 0);
    EXITS(child, 0);
    CHECK_EQ(hot_site(), getpid());
}

TEST(steps_through_a_hot_site_show_its_own_addresses) {
    pid_t child = TRACEE(0, heat(), raise(SIGUSR1), hot_site());
    GO(CONT, child, 0);
    STOPS(child, SIGUSR1);
    long seen = 0;
    for (long offset = -1; offset != 10; offset = registers(child).rip - (long)hot_site) {
        seen |= offset >= 0 && offset < 10 ? 1 << offset : 0;
        GO(SINGLESTEP, child, 0);
        STOPS(child, SIGTRAP);
    }
    CHECK_EQ(seen, 1 | 1 << 5 | 7 << 7);
}

TEST(vector_registers_can_be_changed) {
    pid_t child = TRACEE(0, ({
        long value;
        __asm__ volatile("movq %1, %%xmm9; int3; movq %%xmm9, %0" : "=r"(value) : "r"(7L) : "xmm9");
        CHECK_EQ(value, 8);
    }));
    GO(CONT, child, 0);
    STOPS(child, SIGTRAP);
    struct user_fpregs_struct fpu;
    struct iovec set = {&fpu, sizeof fpu};
    OK(ptrace(PTRACE_GETREGSET, child, NT_PRFPREG, &set));
    CHECK_EQ(fpu.xmm_space[9 * 4]++, 7);
    GO(SETFPREGS, child, &fpu);
    GO(CONT, child, 0);
    EXITS(child, 0);
}

HELPER(exit_with_3) { return 3; }

static void *exec_in_thread(void *unused) { exec_helper("exit_with_3", NULL); }

TEST(forks_threads_execs_and_exits_are_followed) {
    long all = PTRACE_O_TRACEFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC;
    pid_t child = TRACEE(all, EXITS(CHILD(pthread_create(&(pthread_t){0}, NULL, exec_in_thread, NULL), pause()), 3));
    GO(CONT, child, 0);
    STOPS(child, EVENT(FORK));
    pid_t grandchild = message(child);
    STOPS(grandchild, SIGSTOP);
    GO(DETACH, child, 0);
    GO(CONT, grandchild, 0);
    STOPS(grandchild, EVENT(CLONE));
    pid_t thread = message(grandchild);
    STOPS(thread, SIGSTOP);
    GO(CONT, thread, 0);
    STOPS(grandchild, EVENT(EXEC));
    CHECK_EQ(message(grandchild), thread);
    GO(SETOPTIONS, grandchild, PTRACE_O_TRACEEXIT);
    GO(CONT, grandchild, 0);
    STOPS(grandchild, EVENT(EXIT));
    CHECK_EQ(message(grandchild), 3 << 8);
    GO(CONT, grandchild, 0);
    // Its parent hears only once the tracer has.
    sleep_ms(50);
    CHECK_EQ(waitpid(child, NULL, WNOHANG), 0);
    EXITS(grandchild, 3);
    EXITS(child, 0);
}

TEST(a_listener_hears_of_the_end_of_a_group_stop) {
    pid_t child = CHILD(for (;;) pause());
    GO(SEIZE, child, PTRACE_O_EXITKILL);
    OK(kill(child, SIGSTOP));
    STOPS(child, SIGSTOP);
    GO(CONT, child, SIGSTOP);
    STOPS(child, SIGSTOP | PTRACE_EVENT_STOP << 8);
    GO(LISTEN, child, 0);
    OK(kill(child, SIGCONT));
    STOPS(child, EVENT(STOP));
    GO(CONT, child, 0);
    STOPS(child, SIGCONT);
}

TEST(a_tracers_end_frees_or_kills_its_tracees) {
    for (long options = 0; options <= PTRACE_O_EXITKILL; options += PTRACE_O_EXITKILL) {
        pid_t child = CHILD(prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); for (;;) pause());
        sleep_ms(20);
        IN_CHILD(GO(SEIZE, child, options), GO(INTERRUPT, child, 0), STOPS(child, EVENT(STOP)));
        OK(kill(child, SIGTERM));
        KILLED(child, options ? SIGKILL : SIGTERM);
    }
}

TEST(the_mem_file_writes_to_what_is_read_only) {
    static const char text[] = "before";
    int fd = OK(open("/proc/self/mem", O_RDWR));
    CHECK_EQ(pwrite(fd, "after", 6, (off_t)text), 6);
    const char *volatile shown = text;
    CHECK_STR(shown, "after");
    FAILS(pread(fd, &(char){0}, 1, 8), EIO);
}

HELPER(print_addresses) {
    dprintf(1, "%p %p %p", (void *)argv, sbrk(0), mmap(0, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    return 0;
}

TEST(a_layout_can_be_the_same_each_time) {
    char seen[2][100] = {};
    CHECK_EQ(personality(ADDR_NO_RANDOMIZE), 0);
    for (int i = 0; i < 2; i++) {
        int ends[2];
        OK(pipe(ends));
        IN_CHILD(dup2(ends[1], 1), exec_helper("print_addresses", NULL));
        OK(read(ends[0], seen[i], 99));
    }
    CHECK_STR(seen[0], seen[1]);
}

TEST(a_user_namespace_opens_no_process_that_is_not_dumpable) {
    int ends[2];
    OK(pipe(ends));
    if (geteuid() == 0)
        OK(setuid(65534));
    pid_t child = CHILD({
        OK(prctl(PR_SET_DUMPABLE, 0));
        CHECK(unshare(CLONE_NEWUSER) == 0 || !in_cell());
        OK(write(ends[1], "x", 1));
        pause();
    });
    CHECK_EQ(read(ends[0], &(char){0}, 1), 1);
    FAILS(ptrace(PTRACE_SEIZE, child, 0, 0), EPERM);
    OK(kill(child, SIGKILL));
}

static void copy_self(mode_t mode) {
    int from = OK(open(self_path, O_RDONLY)), to = OK(creat("copy", 0700));
    static char buffer[64 * KIB];
    for (ssize_t len; (len = OK(read(from, buffer, sizeof buffer)));)
        CHECK_EQ(write(to, buffer, len), len);
    OK(fchmod(to, mode));
    OK(close(to));
    OK(chmod(".", 0755));
}

static void become_a_user(void) {
    OK(setgid(1000));
    OK(setuid(1000));
    OK(prctl(PR_SET_DUMPABLE, 1));
}

HELPER(tell_rights) { return geteuid() == 0; }

CELL_TEST(a_program_that_cannot_be_read_cannot_be_peeked_at, "") {
    copy_self(0111);
    become_a_user();
    pid_t child = TRACEE(PTRACE_O_TRACEEXEC, execl("./copy", "copy", NULL));
    GO(CONT, child, 0);
    STOPS(child, EVENT(EXEC));
    FAILS(ptrace(PTRACE_PEEKTEXT, child, registers(child).rip, 0), EIO);
}

CELL_TEST(no_tracer_slips_into_a_set_user_id_program, "") {
    copy_self(04755);
    become_a_user();
    static char padding[100 * KIB];
    memset(padding, 'x', sizeof padding - 1);
    volatile int *started = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int round = 0, status; round < 60; round++) {
        *started = 0;
        pid_t child = CHILD(*started = 1, execl("./copy", "copy", "--helper", "tell_rights", padding, NULL));
        while (!*started)
            sched_yield();
        for (int64_t end = now_ns() + round * 5000; now_ns() < end;) {}
        bool is_traced = ptrace(PTRACE_SEIZE, child, 0, 0) == 0;
        status = next_status(child);
        CHECK(WIFEXITED(status) && WEXITSTATUS(status) <= !is_traced);
    }
}

TEST(a_tracee_that_was_signalled_in_its_stop_goes_on_when_let_go) {
    handle(SIGUSR1, note, 0);
    pid_t child = TRACEE(0, _exit(notes));
    OK(kill(child, SIGUSR1));
    sleep_ms(50);
    GO(DETACH, child, 0);
    EXITS(child, 1);
}

TEST(a_signal_to_itself_is_pending_at_the_end_of_its_call) {
    handle(SIGUSR1, note, 0);
    pid_t child = CHILD({
        OK(raise(SIGUSR1));
        OK(ptrace(PTRACE_TRACEME, 0, 0, 0));
        OK(raise(SIGSTOP));
        OK(syscall(SYS_tgkill, getpid(), thread_id(), SIGUSR1));
        _exit(notes + 10 * is_pending(SIGUSR1));
    });
    STOPS(child, SIGSTOP);
    GO(SETOPTIONS, child, PTRACE_O_TRACESYSGOOD);
    run_to(child, SYS_tgkill);
    GO(SYSCALL, child, 0);
    STOPS(child, SYSCALL_STOP);
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/status", child);
    CHECK(strstr(read_file(path), "SigPnd:\t0000000000000200"));
    sigset_t blocked = only(SIGUSR1);
    OK(ptrace(PTRACE_SETSIGMASK, child, 8, &blocked));
    GO(DETACH, child, 0);
    EXITS(child, 11);
}
