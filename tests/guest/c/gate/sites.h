// Syscall sites of every shape that the rewriter tells apart, and a way to run one with each
// register chosen beforehand and recorded afterwards.
#pragma once

#include <ucontext.h>

#include "check.h"

#define TEXT_(x) #x
#define TEXT(x) TEXT_(x)

// Enough calls for a site to be rewritten, and then used.
#define ROUNDS 8
#define SITE_LEN 64

enum { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15, FLAGS, WORDS };
enum { ARITHMETIC = 0x8d5, TF = 0x100, DF = 0x400, NT = 0x4000, AC = 0x40000, ID = 0x200000 };
enum { ALWAYS_SET = 0x202 };

struct site {
    const char *name;
    unsigned char *start, *syscall, *end;
    bool rewritable;
    unsigned char original[SITE_LEN];
};

// Defines a site as `id`. It is aligned, so that it never straddles two pages.
#define SITE(id, before, after, is_rewritable)                                                     \
    __asm__(".pushsection .text\n.balign 64, 0xcc\n.fill 64, 1, 0xcc\n" #id "_start: " before      \
            "\n" #id "_syscall: syscall\n" after "\n" #id "_end: jmp *site_exit(%rip)\n"           \
            ".balign 64, 0xcc\n.popsection");                                                      \
    extern unsigned char id##_start[], id##_syscall[], id##_end[];                                 \
    static struct site id = {#id, id##_start, id##_syscall, id##_end, is_rewritable};              \
    __attribute__((constructor)) static void remember_##id(void) {                                 \
        memcpy(id.original, id.start, SITE_LEN);                                                   \
    }

#define LOAD(number) "mov $" TEXT(number) ", %eax\n"

// Defines the array `id` of sites that change nothing but what the call does. Those that don't load
// the number expect it in rax.
#define SITES(id, number)                                                                          \
    SITE(id##_load, LOAD(number), "nop", true)                                                     \
    SITE(id##_far_load, LOAD(number) "mov %rdi, %rdi; xchg %ax, %ax", "nop", true)                 \
    SITE(id##_over_one, "", "nopl 1(%rax, %rax)", true)                                            \
    SITE(id##_over_two, "", "mov %rdi, %rdi; mov %rsi, %rsi", true)                                \
    SITE(id##_refused, "", "cmc; cmc", false)                                                      \
    static struct site *id[] = {&id##_load, &id##_far_load, &id##_over_one, &id##_over_two,        \
                                &id##_refused};

#define EACH_RUN(site, sites)                                                                      \
    for (struct site **next_ = sites, *site; next_ < sites + COUNT(sites); check_rewritten(*next_++)) \
        for (int round_ = 0; site = *next_, round_ < ROUNDS; round_++)

// A test of rewriting proves nothing unless it has happened. Reading the text is the one way to tell.
static inline void check_rewritten(const struct site *site) {
    bool rewritten = memcmp(site->start, site->original, SITE_LEN);
    if (rewritten != (gate_rewrites() && site->rewritable))
        FAIL("%s is %s", site->name, rewritten ? "rewritten" : "not rewritten");
}

uint64_t given[WORDS], found[WORDS];
void *site_entry, *site_exit, *saved_stack;

// Jumps to `entry` with the registers in `given`, and returns with the outcome in `found`.
void enter(void *entry);
#define REGISTERS "rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15"
__asm__(".pushsection .text\n"
        "enter:\n"
        "  .irp r, rbx, rbp, r12, r13, r14, r15; push %\\r; .endr\n"
        "  mov %rsp, saved_stack(%rip)\n"
        "  mov %rdi, site_entry(%rip)\n"
        "  lea 1f(%rip), %rax; mov %rax, site_exit(%rip)\n"
        "  push given + 128(%rip); popf\n"
        "  .set at, 0\n"
        "  .irp r, " REGISTERS "; mov given + at(%rip), %\\r; .set at, at + 8; .endr\n"
        "  jmp *site_entry(%rip)\n"
        "1:.set at, 0\n"
        "  .irp r, " REGISTERS "; mov %\\r, found + at(%rip); .set at, at + 8; .endr\n"
        "  mov saved_stack(%rip), %rsp\n"
        "  pushf; pop found + 128(%rip)\n"
        "  push $0x202; popf\n"
        "  .irp r, r15, r14, r13, r12, rbp, rbx; pop %\\r; .endr\n"
        "  ret\n"
        ".popsection");

static unsigned char site_stack[128 * KIB] __attribute__((aligned(64)));
#define SITE_STACK_TOP (site_stack + sizeof site_stack - 256)

// Fills `given` with noise, but for the number, a usable stack and harmless flags.
static inline void prepare(long number) {
    static uint64_t seed;
    for (int i = 0; i < WORDS; i++)
        given[i] = next_random(&seed);
    given[RAX] = number;
    given[RSP] = (uint64_t)SITE_STACK_TOP;
    given[FLAGS] = (given[FLAGS] & (ARITHMETIC | DF)) | ALWAYS_SET;
}

// Checks that `found` is `given` as a `syscall` at this site leaves it.
static inline void check_found(const struct site *site, long result) {
    for (int i = 0; i < WORDS; i++) {
        uint64_t want = i == RAX   ? (uint64_t)result
                        : i == RCX ? (uint64_t)site->syscall + 2
                        : i == R11 ? given[FLAGS]
                                   : given[i];
        if (found[i] != want)
            FAIL("%s: register %d is %#lx, not %#lx", site->name, i, found[i], want);
    }
}

static inline void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    OK(sigaction(signal, &action, NULL));
}

static inline greg_t *frame_registers(void *context) {
    return ((ucontext_t *)context)->uc_mcontext.gregs;
}
