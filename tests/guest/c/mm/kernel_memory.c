// The kernel shares the application's address space. No syscall may read, write or remap its
// memory for the application, and where the CPU has protection keys, a direct access faults.
#include "memory.h"
#include "pointer_calls.h"

#include <cpuid.h>

#define DIRECT(physical) ((char *)CELL_DIRECT_MAP + (physical))

// The boot page, the status page, the image, a stack and the first frames.
static char *const keyed[] = {
    DIRECT(0),          DIRECT(2 * PAGE),    DIRECT(CELL_IMAGE), DIRECT(CELL_STACKS + 252 * KIB),
    DIRECT(CELL_FRAMES), DIRECT(CELL_FRAMES + BLOCK),
};

static void need_keys(void) {
    unsigned a, b, c, d;
    const char *isolation = getenv("PARACELL_ISOLATION");
    if (isolation && !strcmp(isolation, "address-space"))
        return;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(c & bit_OSPKE))
        SKIP("this CPU has no protection keys; `cargo xtask lab` runs the case on one that has");
}

static void all_fault(void) {
    for (size_t i = 0; i < COUNT(keyed); i++) {
        CHECK_EQ(probe(keyed[i], PROT_READ) >> 8, SIGSEGV);
        CHECK_EQ(probe(keyed[i], PROT_WRITE) >> 8, SIGSEGV);
    }
}

CELL_TEST(a_syscall_gives_efault, "") {
    for (size_t i = 0; i < COUNT(keyed); i++)
        refuses_reads(keyed[i]), refuses_writes(keyed[i]);
    refuses_reads(DIRECT(CELL_GATE_AREAS)), refuses_writes(DIRECT(CELL_GATE_AREAS));
    refuses_reads((char *)CELL_USER_END), refuses_writes((char *)CELL_USER_END);
}

CELL_TEST(a_buffer_cannot_run_on_into_it, "") {
    char *page = map(PAGE);
    int fd = numbered_file(PAGE);
    FAILS(syscall(SYS_write, fd, page, DIRECT(PAGE) - page), EFAULT);
    FAILS(syscall(SYS_pread64, fd, page, DIRECT(PAGE) - page, 0L), EFAULT);
}

CELL_TEST(it_cannot_be_remapped, "") {
    for (size_t i = 0; i < COUNT(keyed); i++) {
        char *page = keyed[i];
        FAILS(mmap(page, PAGE, RW, ANON | MAP_FIXED, -1, 0), ENOMEM);
        CHECK(POINTER(mmap(page, PAGE, RW, ANON, -1, 0)) < (char *)CELL_USER_END);
        FAILS(munmap(page, PAGE), EINVAL);
        FAILS(mprotect(page, PAGE, RW), ENOMEM);
        FAILS(madvise(page, PAGE, MADV_DONTNEED), ENOMEM);
        FAILS(mincore(page, PAGE, &(unsigned char){0}), ENOMEM);
        FAILS(mremap(page, PAGE, 2 * PAGE, MREMAP_MAYMOVE), EFAULT);
        FAILS(mremap(map(PAGE), PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page), EINVAL);
    }
    FAILS(mmap((char *)CELL_USER_END - PAGE, 2 * GIB, RW, ANON | MAP_FIXED, -1, 0), ENOMEM);
}

static void do_nothing(int signal) {}

CELL_TEST(a_signal_frame_is_not_written_there, "") {
    DIES(SIGSEGV, {
        struct sigaction action = {.sa_handler = do_nothing, .sa_flags = SA_ONSTACK};
        OK(sigaction(SIGUSR1, &action, NULL));
        OK(sigaltstack(&(stack_t){.ss_sp = DIRECT(CELL_FRAMES), .ss_size = 64 * KIB}, NULL));
        raise(SIGUSR1);
    });
}

CELL_TEST(a_direct_access_gives_sigsegv, "") {
    need_keys();
    all_fault();
    DIES(SIGSEGV, peek(DIRECT(CELL_IMAGE)));
    DIES(SIGSEGV, poke(DIRECT(CELL_FRAMES), 0));
}

static void fault_in_handler(int signal) { all_fault(); }

static void *fault_in_thread(void *unused) {
    all_fault();
    return NULL;
}

HELPER(fault_after_exec) {
    all_fault();
    return 0;
}

CELL_TEST(every_way_back_to_the_application_closes_the_key, "") {
    need_keys();
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, fault_in_thread, NULL), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    signal(SIGUSR1, fault_in_handler);
    raise(SIGUSR1);
    all_fault();
    IN_CHILD(all_fault());
    IN_CHILD(exec_helper("fault_after_exec", NULL));
    // A probe makes syscalls of its own, so these accesses follow their events directly.
    DIES(SIGSEGV, getppid(), getppid(), peek(DIRECT(0)));
    DIES(SIGSEGV, poke(map(PAGE), 1), peek(DIRECT(0)));
    DIES(SIGSEGV, signal(SIGUSR1, do_nothing), kill(getpid(), SIGUSR1), peek(DIRECT(0)));
}

// When a cell has shrunk, each space maps the kernel's memory afresh, to free its page tables.
CELL_TEST(the_key_outlasts_the_shedding_of_page_tables, "") {
    need_keys();
    char *start = map(128 * MIB);
    stamp(start, 128 * MIB, 1);
    OK(munmap(start, 128 * MIB));
    sleep_ms(200);
    all_fault();
    IN_CHILD(all_fault());
}

// Opens every key, as an attacker would, and counts the kernel's pages that it can then read.
HELPER(open_keys_and_read) {
    char *const others[] = {DIRECT(CELL_GATE_AREAS), (char *)(253L << 39)};
    int readable = 0;
    for (size_t i = 0; i < COUNT(keyed) + COUNT(others); i++) {
        char *page = i < COUNT(keyed) ? keyed[i] : others[i - COUNT(keyed)];
        int status;
        pid_t child = CHILD({
            // A CPU that has no such register needs nothing opened.
            if (!sigsetjmp(probe_return, 1)) {
                struct sigaction action = {.sa_sigaction = probe_handler, .sa_flags = SA_SIGINFO};
                OK(sigaction(SIGILL, &action, NULL));
                __asm__ volatile("wrpkru" ::"a"(0), "c"(0), "d"(0) : "memory");
            }
            peek(page);
        });
        OK(waitpid(child, &status, 0));
        CHECK(status == 0 || WTERMSIG(status) == SIGSEGV);
        readable += status == 0;
    }
    dprintf(1, "%d readable\n", readable);
    return 0;
}
