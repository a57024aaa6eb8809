// A patch takes the place of several instructions, and control may still arrive at any of them: by a
// computed jump, or in another thread that was there when the page changed.
#include "sites.h"

// Each `lea` counts, so the registers show which instructions have run, and how often.
SITE(before, LOAD(SYS_getpid) "lea 1(%rbx), %rbx; lea 1(%rdx), %rdx", "lea 1(%rsi), %rsi", true)
SITE(over, "", "lea 1(%rbx), %ebx; lea 1(%rdx), %rdx", true)
static struct site *sites[] = {&before, &over};

static void land(unsigned char *at, long rax, long rbx, long rdx) {
    prepare(SYS_getuid);
    given[RBX] = given[RDX] = 0;
    enter(at);
    CHECK_EQ(found[RAX], rax);
    CHECK_EQ(found[RBX], rbx);
    CHECK_EQ(found[RDX], rdx);
    CHECK_EQ(found[FLAGS], given[FLAGS]);
}

static void land_everywhere(void) {
    land(before.start, getpid(), 1, 1);
    land(before.start + 5, getuid(), 1, 1);
    land(before.start + 9, getuid(), 0, 1);
    land(before.syscall, getuid(), 0, 0);
    land(before.syscall + 2, SYS_getuid, 0, 0);
    land(over.syscall, getuid(), 1, 1);
    land(over.syscall + 2, SYS_getuid, 1, 1);
    CHECK_EQ(found[RCX], given[RCX]);
    CHECK_EQ(found[R11], given[R11]);
    land(over.syscall + 5, SYS_getuid, 0, 1);
}

static void heat(void) {
    EACH_RUN(site, sites) {
        prepare(SYS_getpid);
        enter(site->start);
    }
}

TEST(every_instruction_can_be_jumped_to) {
    heat();
    for (int round = 0; round < ROUNDS; round++)
        land_everywhere();
}

TEST(landing_needs_no_signal) {
    sigset_t all;
    sigfillset(&all);
    OK(sigprocmask(SIG_BLOCK, &all, NULL));
    heat();
    land_everywhere();
}

TEST(a_child_can_land_on_its_parents_patches) {
    heat();
    IN_CHILD(land_everywhere());
}

HELPER(land) {
    land_everywhere();
    return 0;
}

TEST(a_new_program_can_land_on_earlier_patches) {
    heat();
    IN_CHILD(exec_helper("land", NULL));
}

// Many functions `long f(long number)`, of both shapes, which share a few pages. Each returns the
// call's result plus 2.
#define FUNCTIONS 256
extern char functions[];
__asm__(".pushsection .text\n.balign 4096\nfunctions:\n.rept " TEXT(FUNCTIONS) " / 2\n"
        LOAD(SYS_getpid) "syscall; inc %rax; inc %rax; ret; .balign 32, 0xcc\n"
        "mov %edi, %eax; syscall; inc %rax; inc %rax; ret; .balign 32, 0xcc\n"
        ".endr\n.popsection");

static atomic_int frontier;

static void *run_functions(void *pid) {
    while (frontier < FUNCTIONS) {
        int last = frontier++;
        for (int i = 0; i <= last && i < FUNCTIONS; i++)
            CHECK_EQ(((long (*)(long))(functions + 32 * i))(SYS_getpid), (long)pid + 2);
    }
    return NULL;
}

TEST(threads_run_a_page_while_it_is_patched) {
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT(threads); i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, run_functions, (void *)(long)getpid()), 0);
    for (size_t i = 0; i < COUNT(threads); i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
}

// Makes the call `number`, and returns its result plus 2.
long call_and_add(long rdi, long rsi, long rdx, long number);
__asm__(".pushsection .text\n.balign 32\n"
        "call_and_add: mov %ecx, %eax; syscall; inc %rax; inc %rax; ret\n.popsection");

static void *read_byte(void *fd) {
    char byte;
    return (void *)call_and_add((long)fd, (long)&byte, 1, SYS_read);
}

TEST(a_sleeping_thread_wakes_in_a_patched_site) {
    int ends[2];
    pthread_t thread;
    void *result;
    OK(pipe(ends));
    CHECK_EQ(pthread_create(&thread, NULL, read_byte, (void *)(long)ends[0]), 0);
    sleep_ms(20);
    for (int round = 0; round < ROUNDS; round++)
        CHECK_EQ(call_and_add(0, 0, 0, SYS_getpid), getpid() + 2);
    CHECK_EQ(write(ends[1], "x", 1), 1);
    CHECK_EQ(pthread_join(thread, &result), 0);
    CHECK_EQ(result, 3);
}
