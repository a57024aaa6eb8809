// Patches belong to neither the file nor the application. When text changes, by whatever means, the
// new code runs; when its mapping changes, it still runs; and the file never shows a patch.
#include "sites.h"

// A page with one function, which makes a call and returns the result plus one. The numbers in it
// are there to be changed.
extern unsigned char function[];
__asm__(".pushsection .text\n.balign 4096\n"
        "function: " LOAD(SYS_getpid) "syscall; add $1, %rax; ret\n"
        ".balign 4096, 0xcc\n.popsection");
#define NUMBER_AT 1
#define ADDEND_AT 10
static const unsigned char code[] = {0xb8, SYS_getpid, 0, 0, 0, 0x0f, 0x05, 0x48, 0x83, 0xc0, 1, 0xc3};

#define RX (PROT_READ | PROT_EXEC)
#define RWX (RX | PROT_WRITE)

static void run(void *text, long want) {
    for (int round = 0; round < ROUNDS; round++)
        CHECK_EQ(((long (*)(void))text)(), want);
}

static void heat(void) {
    run(function, getpid() + 1);
    CHECK_EQ(memcmp(function, code, sizeof code) != 0, gate_rewrites());
}

static unsigned char *map(int prot, int flags, int fd, long offset) {
    return (unsigned char *)OK(mmap(NULL, PAGE, prot, flags, fd, offset));
}

extern unsigned char __executable_start[];
#define FILE_OFFSET (function - __executable_start)

TEST(the_file_is_unchanged) {
    heat();
    unsigned char bytes[sizeof code];
    int fd = OK(open(self_path, O_RDONLY));
    CHECK_EQ(pread(fd, bytes, sizeof bytes, FILE_OFFSET), sizeof bytes);
    CHECK_MEM(bytes, code, sizeof code);
    CHECK_MEM(map(PROT_READ, MAP_PRIVATE, fd, FILE_OFFSET), code, sizeof code);
    CHECK_MEM(map(PROT_READ, MAP_SHARED, fd, FILE_OFFSET), code, sizeof code);
}

TEST(a_second_mapping_of_the_program_runs) {
    heat();
    run(map(RX, MAP_PRIVATE, OK(open(self_path, O_RDONLY)), FILE_OFFSET), getpid() + 1);
    run(function, getpid() + 1);
}

TEST(text_made_writable_is_the_original) {
    heat();
    OK(mprotect(function, PAGE, RWX));
    CHECK_MEM(function, code, sizeof code);
    run(function, getpid() + 1);
    CHECK_MEM(function, code, sizeof code);
    function[NUMBER_AT] = SYS_getuid;
    run(function, getuid() + 1);
}

TEST(edited_text_stays_edited) {
    heat();
    for (int addend = 2; addend < 6; addend++) {
        OK(mprotect(function, PAGE, PROT_READ | PROT_WRITE));
        function[NUMBER_AT] = addend % 2 ? SYS_getpid : SYS_getuid;
        function[ADDEND_AT] = addend;
        OK(mprotect(function, PAGE, RX));
        run(function, (addend % 2 ? (long)getpid() : getuid()) + addend);
    }
    OK(madvise(function, PAGE, MADV_DONTNEED));
    run(function, getpid() + 1);
}

TEST(a_childs_edit_is_its_own) {
    heat();
    IN_CHILD({
        OK(mprotect(function, PAGE, RWX));
        function[NUMBER_AT] = SYS_getuid;
        run(function, getuid() + 1);
    });
    run(function, getpid() + 1);
}

TEST(text_survives_being_dropped_and_protected) {
    heat();
    OK(madvise(function, PAGE, MADV_DONTNEED));
    run(function, getpid() + 1);
    OK(mprotect(function, PAGE, PROT_READ));
    DIES(SIGSEGV, run(function, 0));
    OK(mprotect(function, PAGE, RX));
    run(function, getpid() + 1);
}

TEST(moved_text_runs) {
    heat();
    void *place = map(PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    OK(mremap(function, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, place));
    run(place, getpid() + 1);
}

TEST(replaced_text_runs) {
    heat();
    OK(mmap(function, PAGE, RWX, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    memcpy(function, code, sizeof code);
    function[NUMBER_AT] = SYS_getuid;
    OK(mprotect(function, PAGE, RX));
    run(function, getuid() + 1);
}

TEST(the_memory_below_the_program_is_the_applications) {
    heat();
    unsigned char *below = (unsigned char *)((uintptr_t)__executable_start - MIB);
    OK(munmap(below, MIB));
    run(function, getpid() + 1);
    int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS;
    memset((void *)OK(mmap(below, MIB, RWX, flags, -1, 0)), 0xcc, MIB);
    run(function, getpid() + 1);
    for (long i = 0; i < MIB; i++)
        CHECK_EQ(below[i], 0xcc);
}

static void check_edits(unsigned char *written, unsigned char *text) {
    memcpy(written, code, sizeof code);
    run(text, getpid() + 1);
    CHECK_MEM(written, code, sizeof code);
    written[NUMBER_AT] = SYS_getuid;
    run(text, getuid() + 1);
}

TEST(generated_code_can_be_edited) {
    unsigned char *page = map(RWX, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check_edits(page, page);
}

TEST(generated_code_can_be_edited_through_another_mapping) {
    int fd = OK(open("code", O_RDWR | O_CREAT, 0700));
    OK(ftruncate(fd, PAGE));
    unsigned char *written = map(PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    check_edits(written, map(RX, MAP_SHARED, fd, 0));
    check_edits(written, map(RX, MAP_PRIVATE, fd, 0));
}

TEST(a_write_to_a_mapped_file_changes_its_code) {
    int fd = OK(open("code", O_RDWR | O_CREAT, 0700));
    CHECK_EQ(write(fd, code, sizeof code), sizeof code);
    unsigned char *text = map(RX, MAP_PRIVATE, fd, 0);
    run(text, getpid() + 1);
    CHECK_EQ(pwrite(fd, &(char){SYS_getuid}, 1, NUMBER_AT), 1);
    run(text, getuid() + 1);
}

// Runs the function, whose number the argument gives.
HELPER(run) {
    run(function, syscall(atoi(argv[1])) + 1);
    return 0;
}

TEST(a_rewritten_program_runs_its_new_code) {
    static char buffer[64 * KIB];
    int from = OK(open(self_path, O_RDONLY)), to = OK(open("copy", O_WRONLY | O_CREAT, 0700));
    for (long len; (len = OK(read(from, buffer, sizeof buffer)));)
        CHECK_EQ(write(to, buffer, len), len);
    OK(close(to));
    self_path = "./copy";
    IN_CHILD(exec_helper("run", TEXT(SYS_getpid), NULL));

    to = OK(open("copy", O_RDWR));
    CHECK_EQ(pwrite(to, &(char){SYS_getuid}, 1, FILE_OFFSET + NUMBER_AT), 1);
    OK(close(to));
    IN_CHILD(exec_helper("run", TEXT(SYS_getuid), NULL));

    to = OK(open("copy", O_RDWR));
    unsigned char *page = map(PROT_READ | PROT_WRITE, MAP_SHARED, to, FILE_OFFSET);
    page[NUMBER_AT] = SYS_getppid;
    OK(munmap(page, PAGE));
    OK(close(to));
    IN_CHILD(exec_helper("run", TEXT(SYS_getppid), NULL));
}

// A page with a function that makes the call `number`, and returns the result plus one.
long call_and_add(long rdi, long rsi, long rdx, long number);
__asm__(".pushsection .text\n.balign 4096\n"
        "call_and_add: mov %ecx, %eax; syscall; add $1, %rax; ret\n"
        ".balign 4096, 0xcc\n.popsection");

static void *read_byte(void *fd) {
    char byte;
    return (void *)call_and_add((long)fd, (long)&byte, 1, SYS_read);
}

TEST(a_sleeping_thread_wakes_in_edited_text) {
    int ends[2];
    pthread_t thread;
    void *result;
    OK(pipe(ends));
    for (int round = 0; round < ROUNDS; round++)
        CHECK_EQ(call_and_add(0, 0, 0, SYS_getpid), getpid() + 1);
    CHECK_EQ(pthread_create(&thread, NULL, read_byte, (void *)(long)ends[0]), 0);
    sleep_ms(20);
    OK(mprotect(call_and_add, PAGE, RWX));
    ((volatile unsigned char *)call_and_add)[7] = 5;
    CHECK_EQ(write(ends[1], "x", 1), 1);
    CHECK_EQ(pthread_join(thread, &result), 0);
    CHECK_EQ(result, 6);
}
