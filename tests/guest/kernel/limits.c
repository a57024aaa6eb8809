// Attempts on the cell's limits: its carriers, its memory and its time.

#include "hostile.h"

#define STACKS (FRAMES + (1L << 29))
#define STACK_SIZE (16 * PAGE)

// Starts a carrier that sleeps. It shares this stack, and so must not touch it.
long add_carrier(void) {
    static int pidfd, word;
    long result = __NR_clone;
    __asm__ volatile("syscall; test %%rax, %%rax; jnz 2f\n"
                     "1: mov %[futex], %%eax; mov %[word], %%rdi; xor %%edx, %%edx\n"
                     "xor %%r10d, %%r10d; syscall; jmp 1b\n2:"
                     : "+a"(result)
                     : "D"(CLONE_SPACE), "S"(0L), "d"(&pidfd), [word] "b"(&word),
                       [futex] "i"(__NR_futex)
                     : "rcx", "r11", "memory");
    return result;
}

// Starts a carrier that has a stack of its own. `work` never returns.
long start_carrier(void (*work)(void)) {
    static int pidfd, count;
    long result = __NR_clone;
    __asm__ volatile("syscall; test %%rax, %%rax; jnz 1f; call *%[work]\n1:"
                     : "+a"(result)
                     : "D"(CLONE_CARRIER), "S"(AT(STACKS + ++count * STACK_SIZE)), "d"(&pidfd),
                       [work] "b"(work)
                     : "rcx", "r11", "memory");
    return result;
}

// Binds memory until the host refuses or `limit` bytes are bound.
void waste_memory(long limit) {
    for (long done = 0; done < limit; done += PAGE)
        if (call(__NR_madvise, (long)AT(WASTE + done), PAGE, MADV_POPULATE_WRITE, 0, 0, 0))
            return;
}

// Makes the host build `bytes` of page tables, which map only its page of zeros.
void waste_tables(long bytes) {
    long start = 1L << 32, len = bytes / PAGE << 21;
    call(__NR_mmap, start, len, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    for (long offset = 0; offset < len; offset += 1 << 21)
        (void)*(volatile char *)(start + offset);
}

static _Atomic long allowed, started, refusals, finished;

static void breed(void) {
    // It stops by itself, in case the monitor doesn't stop it.
    for (long result; refusals < 100 && started < allowed;) {
        result = add_carrier();
        started += result >= 0;
        refusals += result == -EAGAIN;
    }
    finished++;
    rest(-1);
}

// Has several carriers start others at once, until they are refused or there are `most`.
void multiply(long racers, long most) {
    allowed = most;
    long running = 0;
    for (long i = 0; i < racers; i++)
        running += start_carrier(breed) >= 0;
    while (finished < running)
        call(__NR_sched_yield, 0, 0, 0, 0, 0, 0);
    note("started", running + started);
    note("refused", refusals);
}

static void spin(void) {
    for (;;)
        __asm__ volatile("");
}

// Never ends. Beside a carrier that spins, another keeps the monitor busy in one of several ways.
void linger(long how) {
    start_carrier(spin);
    note("lingering", how);
    switch (how) {
    case 0: // It claims to have ended.
        report_exit(0);
        spin();
    case 1: // It floods the file server.
        for (;;)
            lookup(VOLUME, "file");
    case 2: // It asks for carriers without end.
        for (;;)
            add_carrier();
    default: // It prints more than anyone reads.
        for (;;)
            exchange(STDOUT, (struct descriptor){ring_of(STDOUT) + 3 * PAGE, PAGE, 0, 0});
    }
}
