// The calls that describe the system: uname, sysinfo and getrandom; and those that a cell refuses.

#include "check.h"

#include <sys/personality.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/sysinfo.h>
#include <sys/timex.h>
#include <sys/utsname.h>

TEST(uname_names_linux) {
    struct utsname names;
    int major, minor;
    OK(uname(&names));
    CHECK_STR(names.sysname, "Linux");
    CHECK_STR(names.machine, "x86_64");
    CHECK(sscanf(names.release, "%d.%d", &major, &minor) == 2 && major >= 4);
    char *hostname = read_file("/proc/sys/kernel/hostname");
    CHECK_STR(strsep(&hostname, "\n"), names.nodename);
    FAILS(syscall(SYS_uname, NULL), EFAULT);
}

CELL_TEST(only_root_renames_the_cell, "") {
    OK(sethostname("renamed", 7));
    OK(setdomainname("domain", 6));
    CHECK_STR(read_file("/proc/sys/kernel/hostname"), "renamed\n");
    CHECK_STR(read_file("/proc/sys/kernel/domainname"), "domain\n");
    OK(setuid(1234));
    FAILS(sethostname("other", 5), EPERM);
    FAILS(setdomainname("other", 5), EPERM);
}

TEST(sysinfo_is_consistent) {
    struct sysinfo info;
    struct timespec boot;
    OK(clock_gettime(CLOCK_BOOTTIME, &boot));
    OK(sysinfo(&info));
    CHECK(info.uptime >= boot.tv_sec && info.procs >= 1);
    CHECK(info.freeram > 0 && info.freeram < info.totalram);
    FAILS(syscall(SYS_sysinfo, NULL), EFAULT);
}

CELL_TEST(sysinfo_follows_the_cells_memory, "-m 256m") {
    struct sysinfo before, after;
    OK(sysinfo(&before));
    CHECK_EQ(before.totalram * before.mem_unit, 256 * MIB);
    OK(mmap(NULL, 32 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0));
    OK(sysinfo(&after));
    CHECK(before.freeram - after.freeram >= 31 * MIB);
}

TEST(getrandom_fills_exactly_the_buffer) {
    static unsigned char bytes[100001];
    size_t counts[256] = {0}, len = sizeof bytes - 1;
    CHECK_EQ(getrandom(bytes, len, 0), len);
    CHECK_EQ(bytes[len], 0);
    for (size_t i = 0; i < len; i++)
        counts[bytes[i]]++;
    for (size_t i = 0; i < COUNT(counts); i++)
        CHECK(counts[i] > 200 && counts[i] < 600);
    CHECK_EQ(syscall(SYS_getrandom, NULL, 0, GRND_NONBLOCK), 0);
    FAILS(syscall(SYS_getrandom, NULL, 1, 0), EFAULT);
    FAILS(syscall(SYS_getrandom, bytes, 1, 0x80), EINVAL);
}

TEST(a_child_gets_other_random_bytes) {
    uint64_t *values = (void *)OK(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    IN_CHILD(OK(getrandom(&values[0], 8, 0)));
    OK(getrandom(&values[1], 8, 0));
    CHECK(values[0] && values[0] != values[1]);
}

TEST(unknown_numbers_are_not_implemented) {
    FAILS(syscall(SYS_tuxcall), ENOSYS);
    FAILS(syscall(400), ENOSYS);
    FAILS(syscall(100000), ENOSYS);
    FAILS(syscall(-1), ENOSYS);
}

TEST(a_pipe_is_not_a_socket) {
    int ends[2];
    OK(pipe(ends));
    FAILS(shutdown(ends[0], SHUT_RD), ENOTSOCK);
    FAILS(shutdown(-1, SHUT_RD), EBADF);
}

TEST(a_personality_changes_the_names) {
    struct utsname names;
    OK(personality(PER_LINUX32 | UNAME26));
    OK(uname(&names));
    CHECK_STR(names.machine, "i686");
    CHECK_MEM(names.release, "2.6.", 4);
}

TEST(the_clocks_state_can_be_read) {
    struct timex state = {0};
    time_t before = time(NULL);
    OK(syscall(SYS_adjtimex, &state));
    CHECK(state.time.tv_sec >= before && state.tick >= 9000);
    FAILS(syscall(SYS_clock_adjtime, CLOCK_MONOTONIC, &state), EOPNOTSUPP);
}

TEST(a_bad_time_is_named_before_the_lack_of_rights) {
    if (geteuid() == 0)
        OK(setuid(65534));
    struct timespec now, bad = {.tv_nsec = -1};
    OK(clock_gettime(CLOCK_REALTIME, &now));
    FAILS(syscall(SYS_clock_settime, CLOCK_REALTIME, &bad), EINVAL);
    FAILS(syscall(SYS_clock_settime, CLOCK_REALTIME, 8L), EFAULT);
    FAILS(syscall(SYS_clock_settime, CLOCK_MONOTONIC, &now), EINVAL);
    FAILS(syscall(SYS_clock_settime, CLOCK_REALTIME, &now), EPERM);
    FAILS(syscall(SYS_settimeofday, &bad, NULL), EINVAL);
    FAILS(syscall(SYS_settimeofday, &(struct timeval){.tv_sec = now.tv_sec}, NULL), EPERM);
}

CELL_TEST(a_cell_cannot_be_rebooted, "--cap-add SYS_BOOT") {
    FAILS(syscall(SYS_reboot, 0, 0, 0x1234567, NULL), EINVAL);
    FAILS(syscall(SYS_reboot, 0xfee1dead, 0x28121969, 0x1234567, NULL), EPERM);
}

CELL_TEST(filesystems_can_be_asked_about_by_number, "") {
    char name[32];
    long usage[4];
    struct stat status;
    OK(syscall(SYS_sysfs, 2, OK(syscall(SYS_sysfs, 1, "tmpfs")), name));
    CHECK_STR(name, "tmpfs");
    FAILS(syscall(SYS_sysfs, 2, OK(syscall(SYS_sysfs, 3)), name), EINVAL);
    OK(stat("/tmp", &status));
    OK(syscall(SYS_ustat, status.st_dev, usage));
    CHECK(usage[0] > 0);
    FAILS(syscall(SYS_ustat, -1, usage), EINVAL);
}

CELL_TEST(what_a_cell_lacks_fails_as_if_linux_were_built_without_it, "") {
    int calls[] = {SYS_bpf, SYS_init_module, SYS_io_uring_setup, SYS_perf_event_open, SYS_swapon};
    for (size_t i = 0; i < COUNT(calls); i++)
        FAILS(syscall(calls[i], 0, 0, 0), ENOSYS);
}
