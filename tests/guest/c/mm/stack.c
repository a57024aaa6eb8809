// Stacks that grow: the first thread's, up to its limit, and mappings made with MAP_GROWSDOWN.
#include "memory.h"

// Uses this many KiB of stack, and checks on the way back that they were kept.
__attribute__((noinline)) static void use_stack(long kib) {
    char frame[KIB];
    poke(frame, kib);
    if (kib)
        use_stack(kib - 1);
    CHECK_EQ(peek(frame), kib & 255);
}

static char *below_stack(long distance) {
    return (char *)(((uintptr_t)__builtin_frame_address(0) - distance) & -PAGE);
}

TEST(grows_to_its_limit_and_no_further) {
    set_limit(RLIMIT_STACK, 4 * MIB);
    DIES(SIGSEGV, use_stack(5 * KIB));
    use_stack(3 * KIB);
}

TEST(follows_a_limit_that_is_raised) {
    set_limit(RLIMIT_STACK, 32 * MIB);
    use_stack(24 * KIB);
}

TEST(grows_by_a_leap) {
    set_limit(RLIMIT_STACK, 8 * MIB);
    char *far = below_stack(4 * MIB);
    FILLED(far, PAGE, 0);
    WRITABLE(far - MIB);
    UNMAPPED(far - 5 * MIB);
}

TEST(grows_for_a_syscall) {
    char *far = below_stack(MIB);
    CHECK_EQ(pread(numbered_file(PAGE), far, PAGE, 0), PAGE);
    FILLED(far, PAGE, 1);
}

static void report_overflow(int signal, siginfo_t *info, void *context) {
    _exit(info->si_code == SEGV_MAPERR ? 42 : 1);
}

TEST(an_overflow_can_be_handled_on_another_stack) {
    set_limit(RLIMIT_STACK, MIB);
    struct sigaction action = {.sa_sigaction = report_overflow,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK};
    OK(sigaction(SIGSEGV, &action, NULL));
    DIES(SIGSEGV, use_stack(2 * KIB));
    OK(sigaltstack(&(stack_t){.ss_sp = map(64 * KIB), .ss_size = 64 * KIB}, NULL));
    EXITS(CHILD(use_stack(2 * KIB)), 42);
}

TEST(keeps_clear_of_a_mapping_below) {
    set_limit(RLIMIT_STACK, 8 * MIB);
    char *below = map_at(below_stack(4 * MIB), PAGE, RW);
    UNMAPPED(below + 16 * PAGE);
    WRITABLE(below + 2 * MIB);
}

TEST(is_not_executable) {
    char code[] = {0xc3};
    FORBIDDEN(code, PROT_EXEC);
}

TEST(a_growsdown_mapping_grows) {
    char *top = free_range(4 * MIB) + 4 * MIB;
    OK(mmap(top, PAGE, RW, ANON | MAP_FIXED | MAP_GROWSDOWN, -1, 0));
    for (long page = 1; page <= 100; page++)
        poke(top - page * PAGE, page);
    for (long page = 1; page <= 100; page++)
        CHECK_EQ(peek(top - page * PAGE), page);
    OK(raw_mprotect(top, PAGE, PROT_READ | PROT_GROWSDOWN));
    READ_ONLY(top - 100 * PAGE);
    UNMAPPED(top + PAGE);
}

static void *overflow(void *unused) {
    use_stack(KIB);
    return NULL;
}

TEST(a_threads_stack_ends_at_its_guard) {
    DIES(SIGSEGV, {
        pthread_attr_t small;
        pthread_t thread;
        pthread_attr_init(&small);
        pthread_attr_setstacksize(&small, 256 * KIB);
        CHECK_EQ(pthread_create(&thread, &small, overflow, NULL), 0);
        pthread_join(thread, NULL);
    });
}
