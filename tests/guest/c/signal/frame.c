// The frame that a handler gets: registers, FPU state, the alternate stack, and faults.
#include "../process/tasks.h"

#include <ucontext.h>

#define AUTODISARM (1U << 31)
#define REGISTERS(context) (((ucontext_t *)(context))->uc_mcontext.gregs)

static char alternate[128 * KIB];
static sigjmp_buf escape;
static greg_t trap;

static void note_and_escape(int signal, siginfo_t *info, void *context) {
    noted = *info;
    trap = REGISTERS(context)[REG_TRAPNO];
    siglongjmp(escape, 1);
}

#define RAISES(signal, code, vector, ...)                                                          \
    ({                                                                                             \
        handle(signal, note_and_escape, SA_ONSTACK);                                               \
        if (!sigsetjmp(escape, 1)) {                                                               \
            __VA_ARGS__;                                                                           \
            FAIL("no signal from %s", #__VA_ARGS__);                                               \
        }                                                                                          \
        CHECK_EQ(noted.si_signo, signal);                                                          \
        CHECK_EQ(noted.si_code, code);                                                             \
        CHECK_EQ(trap, vector);                                                                    \
    })

static void use_alternate(int flags) {
    OK(syscall(SYS_sigaltstack, &(stack_t){alternate, flags, sizeof alternate}, NULL));
}

TEST(faults) {
    volatile char *page = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    RAISES(SIGSEGV, SEGV_ACCERR, 14, page[5] = 1);
    CHECK(noted.si_addr == page + 5);
    OK(munmap((void *)page, PAGE));
    RAISES(SIGSEGV, SEGV_MAPERR, 14, (void)page[6]);
    RAISES(SIGSEGV, SI_KERNEL, 13, __asm__ volatile("hlt"));
    RAISES(SIGILL, ILL_ILLOPN, 6, __asm__ volatile("ud2"));
    RAISES(SIGTRAP, SI_KERNEL, 3, __asm__ volatile("int3"));
    RAISES(SIGFPE, FPE_INTDIV, 0,
           __asm__ volatile("xor %%ecx, %%ecx; div %%ecx" ::
                                : "rax", "rcx", "rdx"));
}

TEST(a_fault_cannot_be_blocked_or_ignored) {
    DIES(SIGILL, signal(SIGILL, SIG_IGN); __asm__ volatile("ud2"));
    DIES(SIGILL, handle(SIGILL, note, 0); mask(SIG_BLOCK, SIGILL); __asm__ volatile("ud2"));
}

static void edit(int signal, siginfo_t *info, void *context) {
    ucontext_t *frame = context;
    CHECK_EQ((uintptr_t)__builtin_frame_address(0) % 16, 0);
    CHECK_EQ(__builtin_ia32_readeflags_u64() & 0x400, 0);
    CHECK_EQ(REGISTERS(frame)[REG_RAX], 5);
    CHECK_EQ(frame->uc_mcontext.fpregs->_xmm[3].element[0], 5);
    REGISTERS(frame)[REG_RIP] += 2;
    // The value is a restart code, which must not be taken for one.
    REGISTERS(frame)[REG_RAX] = -512;
    REGISTERS(frame)[REG_RCX] = 1;
    REGISTERS(frame)[REG_R11] = 2;
    REGISTERS(frame)[REG_EFL] |= 1;
    frame->uc_mcontext.fpregs->_xmm[3].element[0] = 6;
    sigaddset(&frame->uc_sigmask, SIGHUP);
}

TEST(a_handler_can_edit_the_frame) {
    handle(SIGILL, edit, 0);
    for (int i = 0; i < 100; i++) {
        long rax = 5, rcx, r11, vector;
        bool carry;
        __asm__ volatile("movq %0, %%xmm3; clc; std; ud2; cld; mov %%r11, %2; movq %%xmm3, %3"
                         : "+a"(rax), "=c"(rcx), "=d"(r11), "=S"(vector), "=@ccc"(carry)::"r11",
                           "xmm3", "memory");
        CHECK(rax == -512 && rcx == 1 && r11 == 2 && vector == 6 && carry && is_blocked(SIGHUP));
    }
}

static void spoil_vectors(int signal, siginfo_t *info, void *context) {
    CHECK_EQ(__builtin_ia32_stmxcsr(), 0x1f80);
    __builtin_ia32_ldmxcsr(0x3f80);
    __asm__ volatile("vzeroall; fninit" ::: "xmm0", "xmm9");
    notes++;
}

// The signals land in the application's code, in its syscalls, and on the way between the two.
TEST(fpu_state_and_red_zone_survive) {
    if (!__builtin_cpu_supports("avx"))
        SKIP("needs AVX");
    handle(SIGALRM, spoil_vectors, 0);
    __builtin_ia32_ldmxcsr(0x7f80);
    tick(200);
    for (uint64_t seed = 1; notes < 300;) {
        uint64_t in[4], out[4], zone, x87;
        for (int i = 0; i < 4; i++)
            in[i] = next_random(&seed);
        __asm__ volatile("vmovdqu (%2), %%ymm9; fildq (%2); mov (%2), %0\n"
                         "sub $256, %%rsp; mov %0, -128(%%rsp)\n"
                         "mov $1000, %%edx; 1: mov $110, %%eax; syscall; dec %%edx; jnz 1b\n"
                         "mov -128(%%rsp), %0; fistpq (%%rsp); mov (%%rsp), %1\n"
                         "add $256, %%rsp; vmovdqu %%ymm9, (%3)"
                         : "=&r"(zone), "=&r"(x87)
                         : "r"(in), "r"(out)
                         : "rax", "rcx", "rdx", "r11", "xmm9", "memory");
        CHECK_MEM(out, in, sizeof in);
        CHECK(zone == in[0] && x87 == in[0] && __builtin_ia32_stmxcsr() == 0x7f80);
    }
}

static void spoil_mxcsr(int signal, siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_mcontext.fpregs->mxcsr = -1;
}

static void spoil_pointer(int signal, siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_mcontext.fpregs = (void *)64;
}

static void spoil_rip(int signal, siginfo_t *info, void *context) {
    REGISTERS(context)[REG_RIP] = 1UL << 63;
}

TEST(a_bad_frame_is_fatal) {
    DIES(SIGSEGV, handle(SIGUSR1, spoil_mxcsr, 0); raise(SIGUSR1));
    DIES(SIGSEGV, handle(SIGUSR1, spoil_pointer, 0); raise(SIGUSR1));
    DIES(SIGSEGV, handle(SIGUSR1, spoil_rip, 0); raise(SIGUSR1));
    DIES(SIGSEGV, __asm__ volatile("xor %esp, %esp; mov $15, %eax; syscall"));
    DIES(SIGSEGV, handle(SIGILL, note, 0); handle(SIGSEGV, note, 0);
         __asm__ volatile("xor %esp, %esp; ud2"));
}

static void inspect_stack(int signal, siginfo_t *info, void *context) {
    stack_t stack;
    CHECK((char *)&stack > alternate && (char *)&stack < alternate + sizeof alternate);
    CHECK(((ucontext_t *)context)->uc_stack.ss_sp == alternate);
    OK(sigaltstack(NULL, &stack));
    trap = stack.ss_flags;
    if (stack.ss_flags == SS_ONSTACK)
        FAILS(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL), EPERM);
}

TEST(alternate_stack) {
    stack_t stack;
    FAILS(syscall(SYS_sigaltstack, &(stack_t){alternate, 0, 100}, NULL), ENOMEM);
    FAILS(syscall(SYS_sigaltstack, &(stack_t){alternate, 8, sizeof alternate}, NULL), EINVAL);
    handle(SIGUSR1, inspect_stack, SA_ONSTACK);
    use_alternate(0);
    IN_CHILD(raise(SIGUSR1); CHECK_EQ(trap, SS_ONSTACK));
    use_alternate(AUTODISARM);
    raise(SIGUSR1);
    CHECK_EQ(trap, SS_DISABLE);
    OK(sigaltstack(NULL, &stack));
    CHECK(stack.ss_sp == alternate && (unsigned)stack.ss_flags == AUTODISARM);
}

TEST(stack_overflow_is_caught_on_the_alternate_stack) {
    use_alternate(0);
    OK(setrlimit(RLIMIT_STACK, &(struct rlimit){MIB, MIB}));
    RAISES(SIGSEGV, SEGV_MAPERR, 14, __asm__ volatile("1: call 1b"));
}

TEST(overflow_of_the_alternate_stack_is_fatal) {
    use_alternate(0);
    handle(SIGILL, note_and_escape, SA_ONSTACK);
    DIES(SIGSEGV, __asm__ volatile("mov %0, %%rsp; ud2" ::"r"(alternate + 512)));
}
