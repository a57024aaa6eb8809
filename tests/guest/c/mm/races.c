// Changes to a file's pages race with its writers and with faults on its mappings.
#include "memory.h"

#define RACE_NS 150000000

// Runs `step` for a while in a child.
#define RACER(step) CHILD(for (long end = now_ns() + RACE_NS; now_ns() < end;) { step; })

TEST(a_page_is_punched_while_it_is_used) {
    int fd = OK(memfd_create("file", 0)), zero = OK(open("/dev/zero", O_RDONLY));
    OK(ftruncate(fd, MIB));
    char *start = (char *)OK(mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    char *page = start + 20 * PAGE;
    memset(start, 1, MIB);
    pid_t racers[] = {
        RACER(OK(madvise(page, PAGE, MADV_REMOVE))),
        RACER(*(volatile char *)page = 2),
        RACER(CHECK_EQ(read(zero, page, 8), 8)),
        RACER(CHECK_EQ(pwrite(fd, "x", 1, 20 * PAGE), 1)),
    };
    for (unsigned i = 0; i < COUNT(racers); i++)
        EXITS(racers[i], 0);
    CHECK(page[-1] == 1 && page[8] == 0 && page[PAGE] == 1);
}

// Each record comes from two pages, of which the second has to be faulted in.
static pid_t append_records(char letter) {
    int fd = OK(open("log", O_WRONLY | O_APPEND));
    char *second = map(2 * PAGE) + PAGE;
    memset(second - PAGE, letter, 2 * PAGE);
    return RACER(OK(mprotect(second, PAGE, PROT_NONE)); OK(mprotect(second, PAGE, PROT_READ));
                 CHECK_EQ(write(fd, second - 32, 64), 64));
}

TEST(appended_records_stay_whole) {
    int fd = OK(open("log", O_RDWR | O_CREAT, 0600));
    pid_t first = append_records('a'), second = append_records('b');
    EXITS(first, 0);
    EXITS(second, 0);
    for (char record[64]; OK(read(fd, record, sizeof record));)
        CHECK_EQ(record[0], record[63]);
}
