// What /proc and /sys say of the whole machine, which in a cell is the cell.

#include "proc.h"

#include <ftw.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>

static long number(const char *path, const char *name) { return atol(field(path, name)); }

TEST(the_machine_is_described) {
    struct statfs volume;
    OK(statfs("/proc/self/status", &volume));
    CHECK_EQ(volume.f_type, 0x9fa0);
    CHECK(strstr(read_file("/proc/mounts"), " /proc proc rw"));
    CHECK(strstr(field("/proc/cpuinfo", "flags"), " sse2"));
    CHECK(atol(field("/proc/meminfo", "MemFree:")) < atol(field("/proc/meminfo", "MemTotal:")));
    CHECK(atof(read_file("/proc/uptime")) > 0);
}

CELL_TEST(the_machine_is_the_cell, "-m 128m --cpus 1") {
    CHECK_STR(field("/proc/meminfo", "MemTotal:"), "131072 kB");
    CHECK(!strstr(read_file("/proc/cpuinfo"), "processor\t: 1"));
    CHECK_STR(target("/proc/self"), "1");
}

TEST(stat_counts_time_and_tasks) {
    long busy[2], forks = number("/proc/stat", "processes");
    for (int i = 0; i < 2; i++) {
        long user, nice, system;
        CHECK_EQ(sscanf(read_file("/proc/stat"), "cpu %ld %ld %ld", &user, &nice, &system), 3);
        busy[i] = user + nice + system;
        if (i == 0)
            IN_CHILD(while (clock() < CLOCKS_PER_SEC / 10) {});
    }
    CHECK(busy[1] > busy[0]);
    CHECK(number("/proc/stat", "processes") > forks && number("/proc/stat", "procs_running") >= 1);
    long before = time(NULL), uptime = atol(read_file("/proc/uptime"));
    long now = number("/proc/stat", "btime") + uptime;
    CHECK(before - 2 <= now && now <= time(NULL) + 1);
}

TEST(mountinfo_agrees_with_stat) {
    struct stat status;
    OK(stat("/proc", &status));
    long id = number(format("/proc/self/fdinfo/%ld", OK(open("/proc", O_RDONLY))), "mnt_id:");
    char *line = strstr(format("\n%s", read_file("/proc/self/mountinfo")), format("\n%ld ", id));
    CHECK(line++ && (line = strsep(&line, "\n")));
    CHECK(strstr(line, format(" %d:%d / /proc rw,", major(status.st_dev), minor(status.st_dev))));
    CHECK(strstr(line, " - proc "));
    CHECK(strstr(read_file("/proc/filesystems"), "nodev\tproc\n"));
}

TEST(the_cpus_are_numbered_alike_everywhere) {
    int cpu = OK(sched_getcpu());
    CHECK(strstr(read_file("/proc/cpuinfo"), format("processor\t: %d\n", cpu)));
    CHECK(strstr(read_file("/proc/stat"), format("\ncpu%d ", cpu)));
    OK(access(format("/sys/devices/system/cpu/cpu%d/topology/core_id", cpu), R_OK));
    FAILS(access("/sys/devices/system/cpu/cpu99999", F_OK), ENOENT);
    CHECK(cpu < get_nprocs_conf());
}

TEST(a_uuid_is_new_each_time_and_the_boot_id_is_not) {
    const char *uuid = "/proc/sys/kernel/random/uuid", *boot = "/proc/sys/kernel/random/boot_id";
    CHECK(strcmp(read_file(uuid), read_file(uuid)));
    CHECK_STR(read_file(boot), read_file(boot));
    CHECK(strlen(read_file(uuid)) == 37 && !strncmp(read_file(uuid) + 13, "-4", 2));
}

CELL_TEST(the_cgroup_has_the_limits, "-m 128m --cpus 1 --pids-limit 77") {
    struct statfs volume;
    CHECK_STR(read_file("/proc/self/cgroup"), "0::/\n");
    OK(chdir("/sys/fs/cgroup"));
    OK(statfs(".", &volume));
    CHECK_EQ(volume.f_type, 0x63677270);
    CHECK_STR(read_file("memory.max"), "134217728\n");
    CHECK_STR(read_file("cpu.max"), "100000 100000\n");
    CHECK_STR(read_file("cpuset.cpus.effective"), "0\n");
    CHECK_STR(read_file("pids.max"), "77\n");
    IN_CHILD(CHECK_STR(read_file("pids.current"), "2\n");
             CHECK_STR(read_file("cgroup.procs"), "1\n2\n"));
    CHECK_STR(read_file("../../devices/system/cpu/online"), "0\n");
    CHECK_STR(read_file("/proc/loadavg") + 15, "1/1 2\n");
    FAILS(open("memory.max", O_WRONLY), EROFS);
    FAILS(mkdir("child", 0755), EROFS);
    FAILS(open("/proc/sys/kernel/threads-max", O_WRONLY), EACCES);
}

CELL_TEST(files_in_memory_are_counted, "-m 128m") {
    long before = number("/proc/meminfo", "Shmem:");
    int fd = OK(memfd_create("big", 0));
    OK(fallocate(fd, 0, 0, 16 * MIB));
    CHECK_EQ(number("/proc/meminfo", "Shmem:"), before + 16 * KIB);
    CHECK(number("/proc/meminfo", "MemAvailable:") < 112 * KIB);
    CHECK(number("/sys/fs/cgroup/memory.current", "") > 16 * MIB);
    OK(ftruncate(fd, 4 * MIB));
    CHECK_EQ(number("/proc/meminfo", "Shmem:"), before + 4 * KIB);
    OK(close(fd));
    CHECK_EQ(number("/proc/meminfo", "Shmem:"), before);
    CHECK(number("/sys/fs/cgroup/memory.peak", "") > 16 * MIB);
}

static int files_read;

static int read_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    CHECK(kind == FTW_F || kind == FTW_D || kind == FTW_SL);
    if (kind == FTW_F && !strstr(path, "/fdinfo/") && strcmp(path + place->base, "mem"))
        files_read += !!read_file(path);
    return 0;
}

CELL_TEST(all_that_is_listed_can_be_read, "") {
    OK(nftw("/proc", read_entry, 16, FTW_PHYS));
    OK(nftw("/sys", read_entry, 16, FTW_PHYS));
    CHECK(files_read > 100);
}
