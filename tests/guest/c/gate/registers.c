// A syscall changes rax, rcx and r11 and nothing else, whether it traps or takes the gate: not the
// other registers, the flags, the vector state or the stack.
#include <cpuid.h>

#include "sites.h"

SITES(sites, SYS_getpid)

TEST(general_registers_survive) {
    EACH_RUN(site, sites) {
        prepare(SYS_getpid);
        enter(site->start);
        check_found(site, getpid());
    }
}

// PVM drops NT whenever a guest exits to it, as it does for `cpuid`, where no kernel has a say.
static long kept_by_the_hypervisor(long flag) {
    long flags;
    __asm__ volatile("lea -128(%%rsp), %%rsp; pushf; pushf; or %1, (%%rsp); popf;"
                     "xor %%eax, %%eax; cpuid; pushf; pop %0; popf; lea 128(%%rsp), %%rsp"
                     : "=S"(flags)
                     : "D"(flag)
                     : "rax", "rbx", "rcx", "rdx", "cc");
    if (!(flags & flag))
        dprintf(2, "SKIPPED the flag %#lx: this machine doesn't keep it\n", flag);
    return flags & flag;
}

TEST(each_flag_survives) {
    const long flags[] = {0, 0x1, 0x4, 0x10, 0x40, 0x80, 0x800, DF, kept_by_the_hypervisor(NT), AC, ID};
    EACH_RUN(site, sites) {
        for (size_t i = 0; i < COUNT(flags); i++) {
            prepare(SYS_getpid);
            given[FLAGS] = ALWAYS_SET | flags[i];
            enter(site->start);
            check_found(site, getpid());
        }
    }
}

SITES(reads, SYS_pread64)

// The kernel's copies would run backwards under DF, and fault under AC.
TEST(flags_do_not_reach_the_kernel) {
    static char data[3 * PAGE], copy[sizeof data];
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = next_random(&seed);
    int fd = OK(open("data", O_RDWR | O_CREAT, 0600));
    CHECK_EQ(write(fd, data, sizeof data), sizeof data);
    EACH_RUN(site, reads) {
        memset(copy, 0, sizeof copy);
        prepare(SYS_pread64);
        given[RDI] = fd, given[RSI] = (uint64_t)copy + 1, given[RDX] = sizeof data - 3;
        given[R10] = 3, given[FLAGS] |= DF | AC;
        enter(site->start);
        check_found(site, sizeof data - 3);
        CHECK_MEM(copy + 1, data + 3, sizeof data - 3);
    }
}

TEST(the_stack_is_not_touched) {
    static unsigned char pattern[sizeof site_stack];
    memset(pattern, 0xa5, sizeof pattern);
    memcpy(site_stack, pattern, sizeof pattern);
    EACH_RUN(site, sites) {
        prepare(SYS_getpid);
        enter(site->start);
    }
    CHECK_MEM(site_stack, pattern, sizeof pattern);
}

TEST(the_stack_may_be_unusable) {
    long guard = OK(mmap(NULL, 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    const uint64_t stacks[] = {0, 1, guard + PAGE, -PAGE, 0xdead000000000000};
    EACH_RUN(site, sites) {
        for (size_t i = 0; i < COUNT(stacks); i++) {
            prepare(SYS_getpid);
            given[RSP] = stacks[i];
            enter(site->start);
            check_found(site, getpid());
        }
    }
}

// x87, SSE, AVX and the three parts of AVX-512.
#define VECTOR_PARTS 0xe7

struct vectors {
    uint16_t control, status, tags, opcode;
    uint64_t last_pointers[2];
    uint32_t mxcsr, mxcsr_mask;
    unsigned char x87[8][16], xmm[256], unused[96];
    uint64_t parts, reserved[7];
    unsigned char extended[3 * KIB];
} __attribute__((aligned(64)));

// Runs a site between a load and a save of the vector state. With no site, that shows how the CPU
// itself hands the state back.
static void run_with_vectors(struct site *site, const struct vectors *in, struct vectors *out) {
    static struct vectors own;
    memset(out, 0, sizeof *out);
    __asm__ volatile("xsave %0; xrstor %1" : "+m"(own) : "m"(*in), "a"(VECTOR_PARTS), "d"(0));
    if (site)
        enter(site->start);
    __asm__ volatile("xsave %0; xrstor %1" : "+m"(*out) : "m"(own), "a"(VECTOR_PARTS), "d"(0));
    memset(out->last_pointers, 0, sizeof out->last_pointers);
}

static void check_vectors(struct site *site, long number, long rdi, long rsi) {
    static struct vectors in, want, got;
    static uint64_t seed;
    unsigned eax, ebx, ecx = 0, edx;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_OSXSAVE))
        SKIP("the CPU has no xsave");
    __asm__("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));

    for (size_t i = 0; i < sizeof in; i++)
        ((unsigned char *)&in)[i] = next_random(&seed);
    memset(in.reserved, 0, sizeof in.reserved);
    in.parts = eax & VECTOR_PARTS;
    // Any rounding and any sticky flags, but no exception that is both pending and unmasked.
    in.control = 0x7f | (in.control & 0xf00), in.status &= 0x3f, in.opcode = 0;
    in.mxcsr &= 0xffff;

    prepare(number);
    given[RDI] = rdi, given[RSI] = rsi;
    run_with_vectors(NULL, &in, &want);
    run_with_vectors(site, &in, &got);
    check_found(site, 0);
    CHECK_MEM(&got, &want, sizeof got);
}

SITES(stats, SYS_stat)
SITES(sleeps, SYS_nanosleep)
SITES(kills, SYS_kill)

TEST(vectors_survive_a_call_that_copies) {
    struct stat status;
    EACH_RUN(site, stats) check_vectors(site, SYS_stat, (long)"/dev/../dev/null", (long)&status);
}

TEST(vectors_survive_a_sleep) {
    struct timespec pause = {0, 200000};
    EACH_RUN(site, sleeps) check_vectors(site, SYS_nanosleep, (long)&pause, 0);
}

static void use_vectors(int signal, siginfo_t *info, void *context) {
    __asm__ volatile("fninit; pcmpeqb %%xmm9, %%xmm9" ::: "xmm9");
    if (__builtin_cpu_supports("avx"))
        __asm__ volatile("vzeroall" ::: "memory");
    if (__builtin_cpu_supports("avx512f"))
        __asm__ volatile("vpxord %zmm31, %zmm31, %zmm31; kxorw %k3, %k3, %k3");
}

TEST(vectors_survive_a_handler) {
    handle(SIGUSR1, use_vectors, 0);
    EACH_RUN(site, kills) check_vectors(site, SYS_kill, getpid(), SIGUSR1);
}
