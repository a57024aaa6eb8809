// /proc: its links, its listings and the files that programs parse.

#include "check.h"

#include <dirent.h>
#include <sys/prctl.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>

__attribute__((format(printf, 1, 2))) static char *format(const char *pattern, ...) {
    char *text;
    va_list args;
    va_start(args, pattern);
    OK(vasprintf(&text, pattern, args));
    va_end(args);
    return text;
}

static char *target(const char *link) {
    char *text = calloc(PATH_MAX, 1);
    OK(readlink(link, text, PATH_MAX - 1));
    return text;
}

static bool lists(const char *path, int number) {
    DIR *directory = opendir(path);
    CHECK(directory);
    bool found = false;
    for (struct dirent *entry; (entry = readdir(directory));)
        found |= !strcmp(entry->d_name, format("%d", number));
    closedir(directory);
    return found;
}

// What follows the first `name` in a file, up to the end of its line.
static char *field(const char *path, const char *name) {
    char *text = strstr(read_file(path), name);
    if (!text)
        FAIL("%s has no %s", path, name);
    text += strlen(name);
    text += strspn(text, " \t");
    return strsep(&text, "\n");
}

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
