// Whatever stops a task in or around a site, its signal frame shows the original addresses: after a
// call, at a restart, at a fault of a moved instruction, at a timer, and at each single step.
#include "sites.h"

SITES(kills, SYS_kill)
SITES(reads, SYS_read)
SITES(pids, SYS_getpid)

static greg_t frame[NGREG];

static void keep_frame(int signal, siginfo_t *info, void *context) {
    memcpy(frame, frame_registers(context), sizeof frame);
}

TEST(a_signal_arrives_after_the_site) {
    handle(SIGUSR1, keep_frame, 0);
    EACH_RUN(site, kills) {
        prepare(SYS_kill);
        given[RDI] = getpid(), given[RSI] = SIGUSR1;
        memset(SITE_STACK_TOP - 128, 0x5a, 128);
        enter(site->start);
        check_found(site, 0);
        CHECK_EQ(frame[REG_RIP], site->syscall + 2);
        CHECK_EQ(frame[REG_RCX], site->syscall + 2);
        CHECK_EQ(frame[REG_RAX], 0);
        CHECK_EQ(frame[REG_R11], given[FLAGS]);
        CHECK_EQ(frame[REG_EFL], given[FLAGS]);
        CHECK_EQ(frame[REG_RSP], given[RSP]);
        for (int i = 1; i <= 128; i++)
            CHECK_EQ(SITE_STACK_TOP[-i], 0x5a);
    }
}

static void tick_every(long microseconds) {
    struct itimerval timer = {{0, microseconds}, {0, microseconds}};
    OK(setitimer(ITIMER_REAL, &timer, NULL));
}

static int ends[2];
static struct site *_Atomic awaited;

// Only a frame that is about to repeat the call lets it finish.
static void feed_restart(int signal, siginfo_t *info, void *context) {
    greg_t *registers = frame_registers(context);
    if (awaited && registers[REG_RIP] == (greg_t)awaited->syscall &&
        registers[REG_RCX] == registers[REG_RIP] + 2) {
        CHECK_EQ(registers[REG_RAX], SYS_read);
        CHECK_EQ(write(ends[1], "x", 1), 1);
        awaited = NULL;
    }
}

static void read_at(struct site *site, long result) {
    static char byte;
    prepare(SYS_read);
    given[RDI] = ends[0], given[RSI] = (uint64_t)&byte, given[RDX] = 1;
    enter(site->start);
    check_found(site, result);
}

TEST(a_restart_shows_the_site) {
    OK(pipe(ends));
    handle(SIGALRM, feed_restart, SA_RESTART);
    tick_every(2000);
    EACH_RUN(site, reads) read_at(awaited = site, 1);
}

TEST(an_interrupted_call_returns_to_the_site) {
    OK(pipe(ends));
    handle(SIGALRM, keep_frame, 0);
    tick_every(2000);
    EACH_RUN(site, reads) read_at(site, -EINTR);
}

extern char __executable_start[], etext[];
static atomic_int ticks;

static void check_address(int signal, siginfo_t *info, void *context) {
    char *ip = (char *)frame_registers(context)[REG_RIP];
    if (ip < __executable_start || ip >= etext)
        FAIL("interrupted at %p, outside the program", ip);
    ticks++;
}

TEST(a_timer_never_shows_other_code) {
    long pid = getpid();
    handle(SIGALRM, check_address, 0);
    tick_every(500);
    while (ticks < 300) {
        // A site that traps would take nearly all the time.
        for (size_t i = 0; pids[i]->rewritable; i++) {
            prepare(SYS_getpid);
            enter(pids[i]->start);
            check_found(pids[i], pid);
        }
    }
}

SITE(load_before, LOAD(SYS_getpid) "mov (%rdi), %rdx", "nop", true)
SITE(load_after, "", "mov (%rdi), %rdx; nopl 1(%rax)", true)
static struct site *loads[] = {&load_before, &load_after};
static const uint64_t mended = 42;

static void mend_pointer(int signal, siginfo_t *info, void *context) {
    keep_frame(signal, info, context);
    CHECK_EQ(info->si_addr, 8);
    frame_registers(context)[REG_RDI] = (greg_t)&mended;
}

TEST(a_moved_instruction_faults_in_its_own_place) {
    handle(SIGSEGV, mend_pointer, 0);
    EACH_RUN(site, loads) {
        prepare(SYS_getpid);
        given[RDI] = 8;
        enter(site->start);
        CHECK_EQ(frame[REG_RIP], site == &load_before ? site->start + 5 : site->syscall + 2);
        given[RDI] = (uint64_t)&mended, given[RDX] = mended;
        check_found(site, getpid());
    }
}

static struct site *stepped;
static char steps[SITE_LEN];

static void note_step(int signal, siginfo_t *info, void *context) {
    unsigned char *ip = (unsigned char *)frame_registers(context)[REG_RIP];
    CHECK((char *)ip >= __executable_start && (char *)ip < etext);
    CHECK_EQ(info->si_code, TRAP_TRACE);
    CHECK_EQ(info->si_addr, ip);
    if (ip >= stepped->start && ip <= stepped->end)
        sprintf(steps + strlen(steps), " %d", (int)(ip - stepped->start));
}

TEST(single_steps_are_the_original_ones) {
    // The offset of each instruction, but for the one after the `syscall`, which raises no trap.
    static const char *offsets[] = {" 0 5 8", " 0 5 8 10 13", " 0 7", " 0 5 8", " 0 3 4"};
    handle(SIGTRAP, note_step, 0);
    for (size_t i = 0; i < COUNT(pids); i++) {
        stepped = pids[i];
        for (int round = 0; round < ROUNDS; round++) {
            steps[0] = 0;
            prepare(SYS_getpid);
            given[FLAGS] |= round % 2 ? 0 : TF;
            enter(stepped->start);
            check_found(stepped, getpid());
            CHECK_STR(steps, round % 2 ? "" : offsets[i]);
        }
        check_rewritten(stepped);
    }
}
