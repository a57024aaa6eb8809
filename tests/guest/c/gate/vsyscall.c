// The vsyscall page, which old static programs call for the time. It has no code: each call is
// emulated from its trap.
#include "check.h"

#define PAGE_START 0xffffffffff600000
#define vsyscall(index, ...) ((long (*)(void *, void *))(PAGE_START + 1024 * (index)))(__VA_ARGS__)
enum { GETTIMEOFDAY, TIME, GETCPU };

static void need_page(void) {
    if (!in_cell() && !strstr(read_file("/proc/self/maps"), "[vsyscall]"))
        SKIP("this kernel has no vsyscall page");
}

TEST(tells_the_time) {
    need_page();
    for (int round = 0; round < 8; round++) {
        struct timeval now;
        time_t stored, first = time(NULL), returned = vsyscall(TIME, &stored, NULL);
        CHECK_EQ(vsyscall(GETTIMEOFDAY, &now, NULL), 0);
        CHECK_EQ(stored, returned);
        // time() may read a clock that is a tick behind.
        CHECK(first - 1 <= returned && returned <= now.tv_sec && now.tv_sec <= time(NULL) + 1);
    }
}

TEST(tells_the_cpu) {
    need_page();
    unsigned cpu = -1, node = -1;
    CHECK_EQ(vsyscall(GETCPU, &cpu, &node), 0);
    CHECK(cpu < CPU_SETSIZE && node < CPU_SETSIZE);
}

TEST(has_only_three_entries) {
    need_page();
    DIES(SIGSEGV, vsyscall(3, NULL, NULL));
    DIES(SIGSEGV, ((void (*)(void))(PAGE_START + 1))());
}

TEST(a_bad_pointer_is_fatal) {
    need_page();
    DIES(SIGSEGV, vsyscall(TIME, (void *)8, NULL));
}
