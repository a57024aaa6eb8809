// Each case makes a user namespace first, so that it needs no privilege and changes nothing outside.
#include "check.h"

#include <dirent.h>
#include <sys/auxv.h>
#include <sys/mount.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/utsname.h>

static void map_id(const char *file, int inner, int outer) {
    char line[40];
    snprintf(line, sizeof line, "%d %d 1", inner, outer);
    write_file(file, line);
}

static void enter_unmapped(int flags) {
    if (unshare(CLONE_NEWUSER | flags) == -1)
        in_cell() ? FAIL("unshare: %s", strerror(errno)) : SKIP("this host allows no user namespace");
}

// Becomes root of a new user namespace.
static void enter(int flags) {
    int uid = geteuid(), gid = getegid();
    enter_unmapped(flags);
    if (access("/proc/self/setgroups", W_OK) == -1 || (flags & CLONE_NEWNS && mount("", "/", "", MS_REC | MS_PRIVATE, NULL)))
        in_cell() ? FAIL("no rights in the namespace") : SKIP("this host gives no rights in a user namespace");
    write_file("/proc/self/setgroups", "deny");
    map_id("/proc/self/uid_map", 0, uid);
    map_id("/proc/self/gid_map", 0, gid);
}

static ino_t number_of(const char *path) {
    struct stat status;
    OK(stat(path, &status));
    return status.st_ino;
}

TEST(ids_are_seen_through_the_maps) {
    int uid = geteuid(), ends[2];
    write_file("own", "");
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    enter_unmapped(0);
    CHECK_EQ(getuid(), 65534);
    FAILS(unshare(CLONE_NEWUSER), EPERM);
    int map = OK(open("/proc/self/uid_map", O_WRONLY));
    FAILS(write(map, "1 2", 3), EINVAL);
    FAILS(write(map, "0 12345 1", 9), EPERM);
    FAILS(write(OK(open("/proc/self/gid_map", O_WRONLY)), "0 0 1", 5), EPERM);
    if (uid == 0 && !in_cell())
        return; // Linux has a rule of its own for mapping its root.
    map_id("/proc/self/uid_map", 7, uid);
    FAILS(write(map, "8 0 1", 5), EPERM);
    struct stat status;
    struct ucred peer;
    OK(stat("own", &status));
    OK(getsockopt(ends[0], SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}));
    CHECK(getuid() == 7 && status.st_uid == 7 && status.st_gid == 65534 && peer.uid == 7);
    FAILS(syscall(SYS_setuid, 8), EINVAL);
    FAILS(chown("own", 8, -1), EINVAL);
    FAILS(syscall(SYS_setgroups, 0, NULL), EPERM);
}

TEST(its_root_has_no_rights_outside_it) {
    if (geteuid() == 0) {
        write_file("secret", "");
        OK(chmod("secret", 0600));
        OK(chown("secret", 1234, 1234));
    }
    enter(0);
    CHECK(open("secret", O_RDONLY) == -1);
    FAILS(sethostname("x", 1), EPERM);
    FAILS(mount("", ".", "tmpfs", 0, NULL), EPERM);
    FAILS(mknod("device", S_IFCHR | 0600, 0x103), EPERM);
}

TEST(names_and_ipc_are_its_own_and_can_be_joined) {
    enter(CLONE_NEWUTS | CLONE_NEWIPC);
    OK(sethostname("first", 5));
    OK(msgget(5, IPC_CREAT | 0600));
    int names = OK(open("/proc/self/ns/uts", O_RDONLY)), ipc = OK(open("/proc/self/ns/ipc", O_RDONLY));
    ino_t number = number_of("/proc/self/ns/uts");
    OK(unshare(CLONE_NEWUTS | CLONE_NEWIPC));
    CHECK(number_of("/proc/self/ns/uts") != number);
    FAILS(msgget(5, 0), ENOENT);
    OK(sethostname("second", 6));
    FAILS(setns(names, CLONE_NEWIPC), EINVAL);
    OK(setns(names, CLONE_NEWUTS));
    OK(setns(ipc, 0));
    struct utsname now;
    OK(uname(&now));
    CHECK_STR(now.nodename, "first");
    CHECK_EQ(number_of("/proc/self/ns/uts"), number);
    OK(msgget(5, 0));
}

TEST(mounts_are_its_own_and_what_it_found_stays) {
    OK(mkdir("a", 0755));
    enter(CLONE_NEWNS);
    IN_CHILD(OK(unshare(CLONE_NEWNS)), OK(mount("", "a", "tmpfs", 0, NULL)), write_file("a/inner", ""));
    FAILS(access("a/inner", F_OK), ENOENT);
    OK(mount("", "a", "tmpfs", 0, NULL));
    OK(mount("", "a", "", MS_REMOUNT | MS_BIND | MS_RDONLY, NULL));
    IN_CHILD({
        enter(CLONE_NEWNS);
        FAILS(mount("", "a", "", MS_REMOUNT | MS_BIND, NULL), EPERM);
        FAILS(umount("a"), EINVAL);
        FAILS(mount(".", ".", "", MS_BIND, NULL), EINVAL);
    });
    OK(umount("a"));
    OK(rmdir("a"));
}

TEST(the_root_can_be_pivoted_away) {
    OK(mkdir("new", 0755));
    enter(CLONE_NEWNS);
    IN_CHILD({
        OK(unshare(CLONE_NEWNS));
        int own = OK(open("/proc/self/ns/mnt", O_RDONLY));
        OK(mount("", "new", "tmpfs", 0, NULL));
        OK(chdir("new"));
        write_file("only", "");
        OK(syscall(SYS_pivot_root, ".", "."));
        OK(umount2(".", MNT_DETACH));
        OK(setns(own, 0));
        OK(access("/only", F_OK));
        FAILS(access("/proc", F_OK), ENOENT);
    });
    OK(access("/proc", F_OK));
}

static int count_processes(void) {
    int count = 0;
    DIR *proc = opendir("/proc");
    for (struct dirent *entry; (entry = readdir(proc));)
        count += atoi(entry->d_name) != 0;
    return count;
}

TEST(pids_start_from_one) {
    enter(CLONE_NEWPID | CLONE_NEWNS);
    pid_t outside = getpid();
    IN_CHILD({
        CHECK(syscall(SYS_getpid) == 1 && getppid() == 0 && getpgrp() == 0);
        FAILS(kill(outside + 100, 0), ESRCH);
        sigset_t set;
        siginfo_t info;
        sigfillset(&set);
        OK(sigprocmask(SIG_BLOCK, &set, NULL));
        CHECK_EQ(CHILD(OK(setpgid(0, 0)), CHECK_EQ(getpgrp(), 2), CHILD(pause())), 2);
        CHECK(OK(sigwaitinfo(&set, &info)) == SIGCHLD && info.si_pid == 2);
        EXITS(2, 0);
        // It has the orphan.
        if (mount("", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0 || in_cell()) {
            CHECK_EQ(count_processes(), 2);
            CHECK_EQ(number_of("/proc/self"), number_of("/proc/1"));
        }
        OK(kill(-2, SIGKILL));
        KILLED(3, SIGKILL);
    });
    FAILS(fork(), ENOMEM);
}

TEST(the_first_process_is_spared_from_inside_and_takes_the_rest_along) {
    int ends[2];
    OK(pipe(ends));
    enter(CLONE_NEWPID);
    pid_t first = CHILD({
        CHILD(OK(kill(1, SIGTERM)), OK(kill(1, SIGKILL)), OK(write(ends[1], "x", 1)), pause());
        pause();
    });
    OK(close(ends[1]));
    CHECK_EQ(read(ends[0], &(char){0}, 1), 1);
    OK(kill(first, SIGTERM));
    sleep_ms(20);
    CHECK_EQ(waitpid(first, NULL, WNOHANG), 0);
    OK(kill(first, SIGKILL));
    KILLED(first, SIGKILL);
    CHECK_EQ(read(ends[0], &(char){0}, 1), 0);
}

TEST(ids_are_found_after_many_have_gone) {
    enter(CLONE_NEWPID);
    IN_CHILD({
        pid_t lasting = CHILD(pause());
        for (int i = 0; i < 300; i++)
            IN_CHILD(CHECK_EQ(syscall(SYS_getpid), i + 3));
        OK(kill(lasting, SIGKILL));
        KILLED(lasting, SIGKILL);
    });
}

TEST(a_network_namespace_takes_rights_to_make_or_join) {
    int own = OK(open("/proc/self/ns/net", O_RDONLY));
    if (geteuid() == 0)
        OK(setuid(65534));
    FAILS(unshare(CLONE_NEWNET), EPERM);
    FAILS(setns(own, 0), EPERM);
}

TEST(the_first_process_is_spared_a_signal_that_it_had_blocked) {
    enter(CLONE_NEWPID);
    IN_CHILD({
        sigset_t all;
        sigfillset(&all);
        OK(sigprocmask(SIG_BLOCK, &all, NULL));
        OK(kill(1, SIGTERM));
        OK(sigprocmask(SIG_UNBLOCK, &all, NULL));
    });
}

TEST(the_first_process_can_be_killed_by_sigqueue_and_is_the_last_to_go) {
    int ends[2];
    OK(pipe(ends));
    enter(CLONE_NEWPID);
    pid_t first = CHILD({
        for (int i = 0; i < 8; i++)
            CHILD(pause());
        OK(sigqueue(1, SIGKILL, (union sigval){0}));
        OK(write(ends[1], "x", 1));
        pause();
    });
    OK(close(ends[1]));
    CHECK_EQ(read(ends[0], &(char){0}, 1), 1);
    OK(fcntl(ends[0], F_SETFL, O_NONBLOCK));
    OK(sigqueue(first, SIGKILL, (union sigval){0}));
    KILLED(first, SIGKILL);
    CHECK_EQ(read(ends[0], &(char){0}, 1), 0);
}

HELPER(is_root_by_its_auxv) {
    CHECK(getauxval(AT_UID) == 0 && getauxval(AT_EGID) == 0);
    return 0;
}

CELL_TEST(a_program_starts_with_the_ids_that_it_knows, "--user 1000:1000") {
    enter(0);
    IN_CHILD(exec_helper("is_root_by_its_auxv", NULL));
}

TEST(a_mount_elsewhere_keeps_no_name_from_being_removed) {
    int ends[2];
    OK(pipe(ends));
    OK(mkdir("folder", 0755));
    write_file("file", "");
    write_file("other", "");
    enter(CLONE_NEWNS);
    pid_t child = CHILD({
        OK(unshare(CLONE_NEWNS));
        OK(mount("", "folder", "tmpfs", 0, NULL));
        OK(mount("/dev/null", "file", "", MS_BIND, NULL));
        OK(write(ends[1], "x", 1));
        pause();
    });
    CHECK_EQ(read(ends[0], &(char){0}, 1), 1);
    OK(rmdir("folder"));
    OK(rename("other", "file"));
    char path[40];
    sprintf(path, "/proc/%d/mounts", child);
    CHECK(!strstr(read_file(path), "/folder"));
    OK(kill(child, SIGKILL));
}

TEST(what_was_covered_stays_covered) {
    OK(mkdir("a", 0755));
    OK(mkdir("a/covered", 0755));
    OK(mkdir("b", 0755));
    write_file("a/covered/hidden", "");
    enter(CLONE_NEWNS);
    OK(mount("", "a/covered", "tmpfs", 0, NULL));
    OK(mount("", "/proc/sys", "tmpfs", 0, NULL));
    enter(CLONE_NEWNS | CLONE_NEWPID);
    OK(mount("a", "b", "", MS_BIND | MS_REC, NULL));
    int folder = OK(open("b", O_PATH));
    OK(umount2("b", MNT_DETACH));
    FAILS(openat(folder, "covered/hidden", O_RDONLY), ENOENT);
    IN_CHILD(FAILS(mount("", "b", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL), EPERM));
}

TEST(what_was_covered_stays_covered_when_its_namespace_ends) {
    OK(mkdir("covered", 0755));
    write_file("covered/hidden", "");
    enter(CLONE_NEWNS);
    OK(mount("", "covered", "tmpfs", 0, NULL));
    enter(CLONE_NEWNS);
    int folder = OK(open(".", O_PATH));
    OK(unshare(CLONE_NEWNS));
    FAILS(openat(folder, "covered/hidden", O_RDONLY), ENOENT);
}

CELL_TEST(a_map_takes_the_rights_of_its_opener_too, "") {
    int ends[2];
    OK(pipe(ends));
    pid_t child = CHILD({
        OK(setuid(1000));
        OK(prctl(PR_SET_DUMPABLE, 1));
        enter_unmapped(0);
        OK(write(ends[1], "x", 1));
        pause();
    });
    CHECK_EQ(read(ends[0], &(char){0}, 1), 1);
    char path[40];
    sprintf(path, "/proc/%d/uid_map", child);
    OK(seteuid(1000));
    int map = OK(open(path, O_WRONLY));
    OK(seteuid(0));
    FAILS(write(map, "0 0 65536", 9), EPERM);
}
