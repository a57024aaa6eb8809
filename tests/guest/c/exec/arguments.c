// The arguments and environment that execve passes on, and its limits on them.

#include "exec.h"

HELPER(print_environment) {
    for (char **entry = environ; *entry; entry++)
        printf("<%s>", *entry);
    return 0;
}

HELPER(measure) {
    size_t total = 0;
    for (int i = 1; i < argc; i++)
        total += strspn(argv[i], "x");
    printf("%d %zu", argc - 1, total);
    return 0;
}

static char *filler(size_t len) {
    char *text = calloc(len + 1, 1);
    return memset(text, 'x', len);
}

// Runs the helper "measure" on count strings of len bytes.
static int exec_measure(size_t count, size_t len) {
    char **argv = calloc(count + 4, sizeof *argv), *text = filler(len);
    memcpy(argv, LIST("self", "--helper", "measure"), 3 * sizeof *argv);
    for (size_t i = 0; i < count; i++)
        argv[3 + i] = text;
    return execve(self_path, argv, NULL);
}

static void limit_stack(rlim_t size) { OK(setrlimit(RLIMIT_STACK, &(struct rlimit){size, size})); }

TEST(arguments_are_bytes) {
    char **argv = LIST("zero", "", "two words", "\xff\n");
    CHECK_STR(OUTPUT(execve(self_path, argv, ECHO)), "<zero><><two words><\xff\n>");
}

TEST(the_environment_is_replaced) {
    char **argv = LIST("self", "--helper", "print_environment");
    CHECK_STR(OUTPUT(execve(self_path, argv, LIST("A=1", "", "B", "A=2"))), "<A=1><><B><A=2>");
    CHECK_STR(OUTPUT(execve(self_path, argv, NULL)), "");
}

TEST(no_arguments_become_one_empty_argument) {
    CHECK_STR(OUTPUT(syscall(SYS_execve, self_path, NULL, ECHO)), "<>");
    CHECK_STR(OUTPUT(execve(self_path, (char *[]){NULL}, ECHO)), "<>");
}

TEST(one_string_has_a_limit) {
    limit_stack(8 * MIB);
    CHECK_STR(OUTPUT(exec_measure(1, 128 * KIB - 1)), "1 131071");
    FAILS(exec_measure(1, 128 * KIB), E2BIG);
}

TEST(all_strings_get_a_quarter_of_the_stack) {
    limit_stack(8 * MIB);
    CHECK_STR(OUTPUT(exec_measure(20, 100000)), "20 2000000");
    FAILS(exec_measure(21, 100000), E2BIG);
    limit_stack(256 * KIB);
    CHECK_STR(OUTPUT(exec_measure(1, 100000)), "1 100000");
    FAILS(exec_measure(2, 100000), E2BIG);
}

TEST(pointers_count_towards_the_limit) {
    limit_stack(MIB);
    CHECK_STR(OUTPUT(exec_measure(25000, 1)), "25000 25000");
    FAILS(exec_measure(27000, 1), E2BIG);
}

TEST(bad_pointers_are_errors) {
    char *pages = (char *)OK(mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    char *hole = pages + PAGE;
    OK(mprotect(hole, PAGE, PROT_NONE));
    memset(pages, 'x', PAGE);
    FAILS(syscall(SYS_execve, hole, LIST("a"), NULL), EFAULT);
    FAILS(syscall(SYS_execve, self_path, hole, NULL), EFAULT);
    FAILS(syscall(SYS_execve, self_path, LIST("a"), hole), EFAULT);
    FAILS(execve(self_path, LIST("a", pages), NULL), EFAULT);
    // A string may end on the last byte that is mapped.
    hole[-1] = 0;
    CHECK_STR(OUTPUT(execve(self_path, LIST(hole - 3), ECHO)), "<xx>");
}
