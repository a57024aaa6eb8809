// The state in which a program starts: the auxiliary vector, the layout and the credentials.

#include "exec.h"

#include <sys/prctl.h>
#include <sys/statvfs.h>

extern const Elf64_Ehdr __ehdr_start;
extern const char _start[], _end[];

TEST(the_auxiliary_vector_describes_the_program) {
    CHECK_EQ(getauxval(AT_PHDR), (char *)&__ehdr_start + __ehdr_start.e_phoff);
    CHECK_EQ(getauxval(AT_PHNUM), __ehdr_start.e_phnum);
    CHECK_EQ(getauxval(AT_PHENT), sizeof(Elf64_Phdr));
    CHECK_EQ(getauxval(AT_ENTRY), _start);
    CHECK_EQ(getauxval(AT_BASE), 0);
    CHECK_EQ(getauxval(AT_PAGESZ), PAGE);
    CHECK_EQ(getauxval(AT_CLKTCK), 100);
    CHECK_EQ(getauxval(AT_UID), getuid());
    CHECK_EQ(getauxval(AT_EGID), getegid());
    CHECK_EQ(getauxval(AT_SECURE), 0);
    CHECK_STR((char *)getauxval(AT_PLATFORM), "x86_64");
    CHECK((char *)sbrk(0) >= _end);
}

HELPER(print_names) {
    char name[16];
    OK(prctl(PR_GET_NAME, name));
    // argc is where the stack pointer was, and main's argv is two words before a helper's.
    CHECK_EQ((uintptr_t)(argv - 3) % 16, 0);
    printf("%s %s", (char *)getauxval(AT_EXECFN), name);
    return 0;
}

TEST(the_path_names_the_task) {
    OK(symlink(self_path, "a-name-of-twenty-two-b"));
    CHECK_STR(OUTPUT(execv("./a-name-of-twenty-two-b", LIST("other", "--helper", "print_names"))),
              "./a-name-of-twenty-two-b a-name-of-twent");
}

enum { STACK, HEAP, MAPPING, VDSO, RANDOM, PROGRAM, PLACES };

HELPER(print_places) {
    printf("%p %p %p %#lx %#lx %p", argv, sbrk(0), mmap(NULL, PAGE, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
           getauxval(AT_SYSINFO_EHDR), *(long *)getauxval(AT_RANDOM), _start);
    return 0;
}

TEST(the_layout_is_random) {
    unsigned long first[PLACES], differences[PLACES] = {0};
    for (int run = 0; run < 4; run++) {
        char *text = OUTPUT(exec_helper("print_places", NULL));
        for (int place = 0; place < PLACES; place++) {
            unsigned long address = strtoul(text, &text, 16);
            if (run == 0)
                first[place] = address;
            differences[place] |= (address ^ first[place]) / PAGE;
        }
    }
    for (int place = 0; place < PLACES; place++)
        if (!differences[place] != (place == PROGRAM && __ehdr_start.e_type == ET_EXEC))
            FAIL("place %d varies by %#lx pages", place, differences[place]);
}

HELPER(print_ids) {
    printf("%d %d %d %d %lu", getuid(), geteuid(), getgid(), getegid(), getauxval(AT_SECURE));
    return 0;
}

TEST(set_id_bits_change_the_credentials) {
    NEED_ROOT();
    struct statvfs volume;
    OK(statvfs(".", &volume));
    char **argv = LIST("copy", "--helper", "print_ids");
    copy_self("copy");
    OK(chown("copy", 12, 34));
    OK(chmod("copy", 06755));
    CHECK_STR(OUTPUT(execv("copy", argv)), volume.f_flag & ST_NOSUID ? "0 0 0 0 0" : "0 12 0 34 1");
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK_STR(OUTPUT(execv("copy", argv)), "0 0 0 0 0");
}
