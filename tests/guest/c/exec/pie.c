// A static PIE, which the loader places and which then relocates itself.
// libc: glibc
// cflags: -static-pie

#include "exec.h"

extern const Elf64_Ehdr __ehdr_start;
extern const char _start[], _end[];

static const char *volatile relocated = _start;

HELPER(print_address) { return printf("%p", _start) < 0; }

TEST(it_knows_where_it_is) {
    CHECK_EQ(__ehdr_start.e_type, ET_DYN);
    CHECK_EQ(getauxval(AT_ENTRY), relocated);
    CHECK_EQ(getauxval(AT_PHDR), (char *)&__ehdr_start + __ehdr_start.e_phoff);
    CHECK_EQ(getauxval(AT_BASE), 0);
    char *heap = (char *)OK(sbrk(64 * MIB));
    heap[64 * MIB - 1] = 1;
}

TEST(it_is_placed_at_random) {
    char *first = OUTPUT(exec_helper("print_address", NULL));
    CHECK(strcmp(first, OUTPUT(exec_helper("print_address", NULL))));
}
