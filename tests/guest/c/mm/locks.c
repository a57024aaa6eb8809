// Locked and sealed memory, and the rarer calls about mappings.

#include "../system/proc.h"
#include "memory.h"

enum { PROCESS_MADVISE = 440, CACHESTAT = 451, MSEAL = 462 };

static long locked(void) { return atol(field("/proc/self/status", "VmLck:")) * KIB; }

TEST(locks_count_against_the_limit) {
    char *memory = map(8 * PAGE);
    set_limit(RLIMIT_MEMLOCK, 4 * PAGE);
    if (geteuid() == 0)
        OK(setuid(65534));
    OK(mlock(memory, 3 * PAGE));
    OK(mlock(memory + PAGE, 3 * PAGE));
    CHECK_EQ(locked(), 4 * PAGE);
    FAILS(mlock(memory, 5 * PAGE), ENOMEM);
    FAILS(mmap(0, PAGE, RW, ANON | MAP_LOCKED, -1, 0), EAGAIN);
    FAILS(mlockall(MCL_CURRENT), ENOMEM);
    OK(munmap(memory, PAGE));
    CHECK_EQ(locked(), 3 * PAGE);
    set_limit(RLIMIT_MEMLOCK, 0);
    FAILS(mlock(memory + PAGE, 1), EPERM);
}

TEST(a_seal_keeps_a_mapping_as_it_is) {
    NEED_CALL(MSEAL);
    char *memory = map(3 * PAGE), *sealed = memory + PAGE;
    *sealed = 7;
    OK(mprotect(sealed, PAGE, PROT_READ));
    OK(syscall(MSEAL, sealed, PAGE, 0L));
    FAILS(munmap(sealed, 2 * PAGE), EPERM);
    FAILS(mprotect(sealed, PAGE, RW), EPERM);
    FAILS(mmap(sealed, PAGE, RW, ANON | MAP_FIXED, -1, 0), EPERM);
    FAILS(raw_mremap(sealed, PAGE, 2 * PAGE, MREMAP_MAYMOVE, 0), EPERM);
    FAILS(raw_mremap(memory, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, sealed), EPERM);
    FAILS(madvise(sealed, PAGE, MADV_DONTNEED), EPERM);
    IN_CHILD(FAILS(munmap(sealed, PAGE), EPERM));
    CHECK_EQ(peek(sealed), 7);
    OK(munmap(memory, PAGE));
    FAILS(syscall(MSEAL, memory, 2 * PAGE, 0L), ENOMEM);
}

TEST(the_pages_of_a_file_can_be_rearranged) {
    int fd = OK(memfd_create("pages", 0));
    OK(pwrite(fd, "b", 1, PAGE));
    char *memory = map_file(2 * PAGE, RW, MAP_SHARED, fd, 0);
    OK(syscall(SYS_remap_file_pages, memory, PAGE, 0L, 1L, 0L));
    CHECK(peek(memory) == 'b' && peek(memory + PAGE) == 'b');
    FAILS(syscall(SYS_remap_file_pages, map(PAGE), PAGE, 0L, 0L, 0L), EINVAL);
}

TEST(cachestat_counts_the_pages_in_memory) {
    NEED_CALL(CACHESTAT);
    uint64_t counts[5];
    int fd = OK(memfd_create("pages", 0));
    OK(pwrite(fd, "a", 1, PAGE));
    OK(pwrite(fd, "b", 1, 8 * MIB));
    OK(syscall(CACHESTAT, fd, (uint64_t[]){0, 0}, counts, 0));
    CHECK_EQ(counts[0], 2);
    OK(syscall(CACHESTAT, fd, (uint64_t[]){2 * PAGE, PAGE}, counts, 0));
    CHECK_EQ(counts[0], 0);
}

TEST(advice_can_be_given_through_a_pidfd) {
    enum { COLD = 20 };
    int self = OK(syscall(SYS_pidfd_open, getpid(), 0));
    struct iovec ranges[] = {{map(PAGE), PAGE}, {free_range(PAGE), PAGE}};
    CHECK_EQ(syscall(PROCESS_MADVISE, self, ranges, 2L, COLD, 0), PAGE);
    FAILS(syscall(PROCESS_MADVISE, self, ranges + 1, 1L, COLD, 0), ENOMEM);
    FAILS(syscall(448, self, 0), EINVAL); // `process_mrelease`, of one that isn't dying.
}
