// /proc/PID: its links, its listings and the files that programs parse.

#include "proc.h"

#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/sysmacros.h>

static void await_state(pid_t pid, char state) {
    while (*field(format("/proc/%d/status", pid), "State:") != state)
        sleep_ms(1);
    CHECK_EQ(*field(format("/proc/%d/stat", pid), ") "), state);
}

TEST(self_is_the_caller) {
    IN_CHILD(CHECK_STR(target("/proc/self"), format("%d", getpid())));
    CHECK_STR(target("/proc/thread-self"), format("%d/task/%d", getpid(), getpid()));
    CHECK_STR(target("/proc/self/cwd"), getcwd(NULL, 0));
    CHECK_STR(target("/proc/self/root"), "/");
    CHECK_MEM(read_file("/proc/self/exe"), "\177ELF", 4);
    FAILS(access(format("/proc/0%d", getpid()), F_OK), ENOENT);
    FAILS(access("/proc/99999999999", F_OK), ENOENT);
    FAILS(open("/proc/self/new", O_WRONLY | O_CREAT, 0600), ENOENT);
}

TEST(descriptors_are_links) {
    write_file("file", "text");
    OK(dup2(OK(open("file", O_RDONLY)), 100));
    CHECK(lists("/proc/self/fd", 100) && lists("/dev/fd", 100));
    CHECK_STR(target("/proc/self/fd/100"), format("%s/file", getcwd(NULL, 0)));
    OK(unlink("file"));
    CHECK_STR(target("/proc/self/fd/100"), format("%s/file (deleted)", getcwd(NULL, 0)));
    CHECK_STR(read_file("/proc/self/fd/100"), "text");
    OK(close(100));
    CHECK(!lists("/proc/self/fd", 100));
    FAILS(access("/proc/self/fd/100", F_OK), ENOENT);

    int ends[2];
    struct stat status;
    OK(pipe(ends));
    OK(fstat(ends[0], &status));
    CHECK_STR(target(format("/proc/self/fd/%d", ends[1])), format("pipe:[%lu]", status.st_ino));
}

TEST(maps_lists_each_mapping) {
    struct stat status;
    int fd = OK(open("a file", O_RDWR | O_CREAT, 0600));
    OK(fstat(fd, &status));
    char *at = (char *)OK(mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, PAGE));
    OK(mprotect(at + PAGE, PAGE, PROT_READ));
    char *line = format("%08lx-%08lx r--s 00002000 %02x:%02x %lu", (long)at + PAGE, (long)at + 2 * PAGE,
                        major(status.st_dev), minor(status.st_dev), status.st_ino);
    char *maps = read_file("/proc/self/maps");
    CHECK(strstr(maps, format("%-72s %s/a file\n", line, getcwd(NULL, 0))));
    CHECK(strstr(maps, self_path) && strstr(maps, "[vdso]\n"));

    unsigned long start, end, last = 0;
    while ((line = strsep(&maps, "\n")) && sscanf(line, "%lx-%lx", &start, &end) == 2) {
        CHECK(last <= start && start < end);
        CHECK_EQ(start <= (uintptr_t)&last && (uintptr_t)&last < end, !!strstr(line, "[stack]"));
        last = end;
    }
    CHECK(last > (uintptr_t)&last);
}

HELPER(check_strings) {
    CHECK_MEM(read_file("/proc/self/cmdline"), "zero\0--helper\0check_strings\0", 29);
    CHECK_MEM(read_file("/proc/self/environ"), "A=1\0B=2\0", 9);
    return 0;
}

TEST(cmdline_and_environ_are_those_of_execve) {
    char *argv[] = {"zero", "--helper", "check_strings", NULL}, *env[] = {"A=1", "B=2", NULL};
    IN_CHILD(OK(execve(self_path, argv, env)));
}

TEST(stat_and_status_describe_the_process) {
    OK(prctl(PR_SET_NAME, "a (b\n"));
    CHECK_STR(read_file("/proc/self/comm"), "a (b\n\n");
    char *text = read_file("/proc/self/stat");
    char *start = format("%d (a (b\n) R %d %d %d ", getpid(), getppid(), getpgrp(), getsid(0));
    CHECK_MEM(text, start, strlen(start));
    int spaces = 0;
    for (text = strchr(text, ')'); *text; text++)
        spaces += *text == ' ';
    CHECK(spaces >= 50);

    const char *status = "/proc/self/status";
    CHECK_STR(field(status, "Name:"), "a (b\\n");
    CHECK_STR(field(status, "Umask:"), "0022");
    CHECK_EQ(atoi(field(status, "\nPid:")), getpid());
    CHECK_EQ(atoi(field(status, "Uid:")), getuid());
    signal(SIGUSR1, SIG_IGN);
    CHECK(strtoull(field(status, "SigIgn:"), NULL, 16) >> (SIGUSR1 - 1) & 1);
    long before = atol(field(status, "VmRSS:"));
    OK(mmap(NULL, 16 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0));
    CHECK(atol(field(status, "VmRSS:")) - before > 12 * KIB);
}

TEST(a_child_is_seen_until_it_is_reaped) {
    pid_t child = CHILD(pause());
    CHECK(lists("/proc", child));
    await_state(child, 'S');
    OK(kill(child, SIGSTOP));
    await_state(child, 'T');
    OK(kill(child, SIGKILL));
    await_state(child, 'Z');
    CHECK_STR(read_file(format("/proc/%d/cmdline", child)), "");
    int stat = OK(open(format("/proc/%d/stat", child), O_RDONLY));
    KILLED(child, SIGKILL);
    FAILS(read(stat, &child, 1), ESRCH);
    CHECK(!lists("/proc", child));
}

static void *check_thread(void *unused) {
    int tid = syscall(SYS_gettid);
    CHECK(lists("/proc/self/task", tid) && lists("/proc/self/task", getpid()) && !lists("/proc", tid));
    CHECK_EQ(atoi(read_file("/proc/thread-self/stat")), tid);
    CHECK_STR(field("/proc/self/status", "Threads:"), "2");
    return NULL;
}

TEST(threads_are_under_task) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, check_thread, NULL), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

TEST(another_user_cannot_look_inside) {
    NEED_ROOT();
    IN_CHILD({
        char byte;
        OK(setgid(1234));
        OK(setuid(1234));
        CHECK_EQ(atoi(read_file(format("/proc/%d/stat", getppid()))), getppid());
        FAILS(readlink(format("/proc/%d/exe", getppid()), &byte, 1), EACCES);
        FAILS(open(format("/proc/%d/maps", getppid()), O_RDONLY), EACCES);
        FAILS(open(format("/proc/%d/environ", getppid()), O_RDONLY), EACCES);
        FAILS(open(format("/proc/%d/fd/0", getppid()), O_RDONLY), EACCES);
    });
}

TEST(a_rewound_file_is_read_afresh) {
    char name[8] = "";
    int fd = OK(open("/proc/self/comm", O_RDONLY));
    OK(read(fd, name, 1));
    OK(prctl(PR_SET_NAME, "later"));
    OK(lseek(fd, 0, SEEK_SET));
    CHECK_EQ(read(fd, name, 2), 2);
    CHECK_EQ(read(fd, name + 2, 5), 4);
    CHECK_STR(name, "later\n");
}

HELPER(check_title) {
    char *end = strchr(argv[argc - 1], 0), *start = argv[-2];
    memset(start, 'x', end - start + 2);
    end[2] = 0;
    CHECK_STR(read_file("/proc/self/cmdline"), start);
    return 0;
}

TEST(a_title_may_run_on_into_the_environment) {
    IN_CHILD(exec_helper("check_title", NULL));
}

TEST(auxv_is_what_the_program_was_given) {
    unsigned long pair[2], found = 0;
    int fd = OK(open("/proc/self/auxv", O_RDONLY));
    while (OK(read(fd, pair, sizeof pair)) && pair[0] != AT_NULL)
        found += (pair[0] == AT_RANDOM || pair[0] == AT_SYSINFO_EHDR) &&
                 pair[1] == getauxval(pair[0]);
    CHECK(found == 2 && pair[0] == AT_NULL);
}

TEST(a_child_shares_its_namespaces) {
    struct stat status;
    OK(stat("/proc/self/ns/pid", &status));
    IN_CHILD(CHECK_STR(target("/proc/self/ns/pid"), format("pid:[%lu]", status.st_ino)));
}

TEST(fdinfo_describes_an_open_file) {
    struct stat status;
    OK(dup3(OK(open("file", O_WRONLY | O_CREAT | O_APPEND, 0600)), 100, O_CLOEXEC));
    OK(write(100, "text", 4));
    OK(fstat(100, &status));
    const char *info = "/proc/self/fdinfo/100";
    CHECK_STR(field(info, "pos:"), "4");
    CHECK_STR(field(info, "flags:"), "02102001");
    CHECK_EQ(atol(field(info, "ino:")), status.st_ino);
    CHECK(lists("/proc/self/fdinfo", 100));
    OK(lstat("/proc/self/fd/100", &status));
    CHECK_EQ(status.st_mode, S_IFLNK | 0300);
    OK(dup2(OK(syscall(SYS_pidfd_open, getpid(), 0)), 100));
    CHECK_EQ(atoi(field(info, "\nPid:")), getpid());
}

TEST(smaps_tells_private_memory_from_shared) {
    char *at = (char *)OK(mmap(NULL, 66 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS,
                                  -1, 0)) + PAGE;
    OK(mprotect(at, 64 * PAGE, PROT_READ | PROT_WRITE));
    memset(at, 1, 64 * PAGE);
    OK(mprotect(at, 64 * PAGE, PROT_READ));
    char *heading = format("%08lx-%08lx r--p", (long)at, (long)at + 64 * PAGE);
    write_file("mine", strstr(read_file("/proc/self/smaps"), heading));
    CHECK_STR(field("mine", "Size:"), "256 kB");
    CHECK_STR(field("mine", "Private_Dirty:"), "256 kB");
    IN_CHILD({
        write_file("ours", strstr(read_file("/proc/self/smaps"), heading));
        CHECK_STR(field("ours", "Rss:"), "256 kB");
        CHECK_STR(field("ours", "Pss:"), "128 kB");
        CHECK(atol(field("/proc/self/smaps_rollup", "Shared_Dirty:")) >= 256);
    });
}

TEST(limits_and_masks_are_those_in_force) {
    cpu_set_t allowed;
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 200}));
    CHECK_STR(field("/proc/self/limits", "Max open files"),
              format("%-21d%-21d%-10s", 100, 200, "files"));
    int cpu = OK(sched_getcpu());
    CPU_ZERO(&allowed);
    CPU_SET(cpu, &allowed);
    OK(sched_setaffinity(0, sizeof allowed, &allowed));
    CHECK_EQ(atoi(field("/proc/self/status", "Cpus_allowed_list:")), cpu);
    CHECK(!strpbrk(field("/proc/self/status", "Cpus_allowed_list:"), "-,"));
    CHECK(atol(field("/proc/self/status", "VmExe:")) > 0);
    CHECK(atol(field("/proc/self/status", "VmStk:")) > 0);
}

TEST(a_name_and_an_oom_score_can_be_written) {
    write_file("/proc/thread-self/comm", "a rather long new name");
    CHECK_STR(read_file("/proc/self/comm"), "a rather long n\n");
    int fd = OK(open("/proc/self/oom_score_adj", O_WRONLY));
    FAILS(write(fd, "1001", 4), EINVAL);
    FAILS(write(fd, "x", 1), EINVAL);
    OK(write(fd, "1000\n", 5));
    IN_CHILD({
        CHECK_STR(read_file("/proc/self/oom_score_adj"), "1000\n");
        CHECK(atoi(read_file("/proc/self/oom_score")) >= 1332);
        FAILS(write(OK(open(format("/proc/%d/comm", getppid()), O_WRONLY)), "x", 1), EINVAL);
    });
}

CELL_TEST(the_oom_killer_heeds_the_score, "-m 64m") {
    write_file("/proc/self/oom_score_adj", "1000");
    pid_t volunteer = CHILD(pause());
    write_file("/proc/self/oom_score_adj", "0");
    CHECK_EQ(atoi(read_file("/proc/thread-self/children")), volunteer);
    DIES(SIGKILL, for (char *volatile more;;) memset(more = malloc(MIB), 1, MIB));
    KILLED(volunteer, SIGKILL);
    CHECK_STR(field("/sys/fs/cgroup/memory.events", "oom_kill"), "2");
}
