// The vDSO: its symbols, found as a C library finds them, and their agreement with the syscalls.

#include "check.h"

#include <elf.h>
#include <sys/auxv.h>

static void *find(const char *name) {
    char *base = (char *)getauxval(AT_SYSINFO_EHDR), *strings = NULL;
    CHECK(base);
    Elf64_Ehdr *header = (void *)base;
    Elf64_Phdr *segment = (void *)(base + header->e_phoff);
    while (segment->p_type != PT_DYNAMIC)
        segment++;
    Elf64_Sym *symbols = NULL;
    Elf64_Word *hash = NULL;
    for (Elf64_Dyn *entry = (void *)(base + segment->p_offset); entry->d_tag; entry++) {
        void *at = base + entry->d_un.d_ptr;
        strings = entry->d_tag == DT_STRTAB ? at : strings;
        symbols = entry->d_tag == DT_SYMTAB ? at : symbols;
        hash = entry->d_tag == DT_HASH ? at : hash;
    }
    CHECK(strings && symbols && hash);
    for (Elf64_Word i = 0; i < hash[1]; i++)
        if (!strcmp(strings + symbols[i].st_name, name))
            return base + symbols[i].st_value;
    FAIL("the vDSO has no %s", name);
}

static int64_t nanos(struct timespec time) { return time.tv_sec * 1000000000L + time.tv_nsec; }

static int64_t ask_kernel(clockid_t clock) {
    struct timespec time;
    OK(syscall(SYS_clock_gettime, clock, &time));
    return nanos(time);
}

TEST(clock_gettime_agrees_with_the_syscall) {
    int (*gettime)(clockid_t, struct timespec *) = find("__vdso_clock_gettime");
    struct timespec time;
    clockid_t clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_BOOTTIME,
                          CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE, CLOCK_THREAD_CPUTIME_ID};
    for (size_t i = 0; i < 200 * COUNT(clocks); i++) {
        clockid_t clock = clocks[i % COUNT(clocks)];
        int64_t before = ask_kernel(clock);
        CHECK_EQ(gettime(clock, &time), 0);
        CHECK(time.tv_nsec >= 0 && time.tv_nsec < 1000000000);
        CHECK(before <= nanos(time) && nanos(time) <= ask_kernel(clock));
    }
    CHECK_EQ(gettime(32 + CLOCK_MONOTONIC, &time), -EINVAL);
    CHECK_EQ(gettime(10, &time), -EINVAL);
}

TEST(gettimeofday_and_time_agree_with_the_clock) {
    int (*day)(struct timeval *, void *) = find("__vdso_gettimeofday");
    time_t (*seconds)(time_t *) = find("__vdso_time");
    for (int i = 0; i < 200; i++) {
        struct timeval time;
        time_t stored;
        int64_t before = ask_kernel(CLOCK_REALTIME_COARSE);
        CHECK_EQ(day(&time, i % 2 ? &(struct timezone){0} : NULL), 0);
        time_t returned = seconds(&stored);
        int64_t micros = time.tv_sec * 1000000 + time.tv_usec, after = ask_kernel(CLOCK_REALTIME);
        CHECK(time.tv_usec < 1000000 && before / 1000 <= micros && micros <= after / 1000);
        CHECK(returned == stored && before / 1000000000 <= stored && stored <= after / 1000000000);
    }
    CHECK_EQ(day(NULL, NULL), 0);
    CHECK(seconds(NULL) > 0);
}

TEST(clock_getres_and_getcpu_answer) {
    int (*getres)(clockid_t, struct timespec *) = find("__vdso_clock_getres");
    int (*getcpu)(unsigned *, unsigned *, void *) = find("__vdso_getcpu");
    struct timespec got, want;
    CHECK_EQ(getres(CLOCK_MONOTONIC, &got), 0);
    OK(syscall(SYS_clock_getres, CLOCK_MONOTONIC, &want));
    CHECK_EQ(nanos(got), nanos(want));

    unsigned cpu = -1;
    cpu_set_t allowed;
    CHECK_EQ(getcpu(&cpu, NULL, NULL), 0);
    OK(sched_getaffinity(0, sizeof allowed, &allowed));
    CHECK(CPU_ISSET(cpu, &allowed));
}

TEST(the_clock_cannot_be_written) {
    char *line = strstr(read_file("/proc/self/maps"), "[vvar]");
    CHECK(line);
    while (line[-1] != '\n')
        line--;
    char *page = (char *)strtoul(line, NULL, 16);
    FAILS(mprotect(page, PAGE, PROT_READ | PROT_WRITE), EACCES);
    DIES(SIGSEGV, *(volatile char *)page = 1);
}

// For a test that watches the syscalls.
HELPER(tell_time) {
    struct timeval day;
    OK(gettimeofday(&day, NULL));
    return !(now_ns() > 0 && time(NULL) >= day.tv_sec - 1);
}
