// What syzkaller has found and only a fuzzing build can show. `cargo xtask fuzz` runs these first. The
// findings that any build shows are among the tests in ../guest.

#include "../guest/c/check.h"

// Runs `attempt` with the first of its allocations failing, then the second, until none is reached.
// It calls `arm` when it has set things up.
static int failing, countdown;

static void arm(void) {
    CHECK(dprintf(failing, "%d", countdown) > 0);
}

static void with_each_failure(void (*attempt)(void)) {
    CHECK((failing = open("/proc/thread-self/fail-nth", O_RDWR)) >= 0);
    char left = '0';
    for (countdown = 1; left == '0'; countdown++) {
        attempt();
        CHECK_EQ(pread(failing, &left, 1, 0), 1);
        CHECK_EQ(write(failing, "0", 1), 1);
    }
    CHECK(countdown > 2);
}

static void move_to_another_offset(void) {
    char *from = mmap(0, 16 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *to = from + 8 * MIB + PAGE;
    from[0] = 1, from[3 * MIB] = 2;
    arm();
    char *now = mremap(from, 4 * MIB, 4 * MIB, MREMAP_MAYMOVE | MREMAP_FIXED, to);
    CHECK(now == to || errno == ENOMEM);
    now = now == to ? to : from;
    CHECK(now[0] == 1 && now[3 * MIB] == 2);
    CHECK_EQ(munmap(from, 16 * MIB), 0);
}

TEST(mremap_moves_all_or_nothing) {
    with_each_failure(move_to_another_offset);
}
