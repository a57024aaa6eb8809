// Mounting, binding, moving and unmounting.
#include "files.h"

#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#define BIND(from, to, flags) mount(from, to, NULL, MS_BIND | (flags), NULL)
#define REMOUNT(at, flags, options) mount(NULL, at, NULL, MS_REMOUNT | (flags), options)
#define VFS(path) ({ struct statvfs status_; OK(statvfs(path, &status_)); status_; })

static void directories(const char *names) {
    for (; *names; names++)
        OK(mkdir((char[]){*names, 0}, 0755));
}

static void tmpfs_on(const char *path, const char *options) {
    OK(mount("test", path, "tmpfs", 0, options));
}

// Works in a new tmpfs, with a directory for each letter. On Linux no other process sees it.
static void start(const char *names) {
    NEED_ROOT();
    if (!in_cell() && unshare(CLONE_NEWNS) == -1)
        SKIP("can't make a mount namespace");
    OK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    OK(mkdir("top", 0755));
    tmpfs_on("top", "mode=755");
    OK(chdir("top"));
    directories(names);
}

TEST(a_tmpfs_covers_a_directory_until_it_is_unmounted) {
    start("a");
    write_file("a/under", "");
    tmpfs_on("a", "mode=710,uid=5,gid=6");
    CHECK(MODE("a") == 0710 && STAT("a").st_uid == 5 && STAT("a").st_gid == 6);
    CHECK(STAT("a").st_dev != STAT(".").st_dev);
    CHECK_EQ(STAT("a/..").st_dev, STAT(".").st_dev);
    FAILS(access("a/under", F_OK), ENOENT);
    write_file("a/first", "");
    FAILS(rename("a/first", "first"), EXDEV);
    FAILS(link("a/first", "first"), EXDEV);
    FAILS(rmdir("a"), EBUSY);
    FAILS(rename("a", "b"), EBUSY);
    tmpfs_on("a", NULL);
    CHECK_EQ(MODE("a"), 01777);
    OK(umount("a"));
    OK(access("a/first", F_OK));
    OK(umount("a"));
    OK(access("a/under", F_OK));
    FAILS(umount("a"), EINVAL);
}

TEST(bad_mounts_are_refused) {
    start("ab");
    write_file("file", "");
    FAILS(mount("x", "a", "no such type", 0, NULL), ENODEV);
    FAILS(mount("x", "a", NULL, 0, NULL), EINVAL);
    FAILS(mount("x", "a", "tmpfs", 0, "colour=red"), EINVAL);
    FAILS(mount("x", "missing", "tmpfs", 0, NULL), ENOENT);
    FAILS(mount("x", "file", "tmpfs", 0, NULL), ENOTDIR);
    FAILS(mount("x", BAD_ADDRESS, "tmpfs", 0, NULL), EFAULT);
    FAILS(BIND("file", "a", 0), ENOTDIR);
    FAILS(BIND("a", "file", 0), ENOTDIR);
    FAILS(BIND("", "a", 0), EINVAL);
    FAILS(BIND(fd_path(memory_file()), "file", 0), EINVAL);
    FAILS(REMOUNT("a", 0, NULL), EINVAL);
    FAILS(mount("a", "b", NULL, MS_MOVE, NULL), EINVAL);
    FAILS(mount(NULL, "a", NULL, MS_PRIVATE, NULL), EINVAL);
    FAILS(mount(NULL, ".", NULL, MS_PRIVATE | MS_SLAVE, NULL), EINVAL);
    FAILS(umount2(".", 0x100), EINVAL);
    tmpfs_on("b", NULL);
    become(NOBODY);
    FAILS(mount("x", "a", "tmpfs", 0, NULL), EPERM);
    FAILS(umount("b"), EPERM);
}

TEST(a_tmpfs_keeps_to_its_limits) {
    static char bytes[5 * PAGE];
    start("a");
    tmpfs_on("a", "size=16k,nr_inodes=3");
    int fd = file_with("a/one", "");
    CHECK_EQ(write(fd, bytes, sizeof bytes), 4 * PAGE);
    CHECK(VFS("a").f_blocks == 4 && VFS("a").f_bfree == 0);
    FAILS(write(fd, bytes, 1), ENOSPC);
    CHECK_EQ(pwrite(fd, bytes, 2 * PAGE, 1), 2 * PAGE);
    int other = file_with("a/two", "");
    FAILS(fallocate(other, 0, 0, PAGE), ENOSPC);
    FAILS(mkdir("a/three", 0755), ENOSPC);
    FAILS(REMOUNT("a", 0, "size=8k"), EINVAL);
    OK(REMOUNT("a", 0, "size=20k"));
    CHECK_EQ(write(other, bytes, sizeof bytes), PAGE);
    OK(ftruncate(fd, PAGE));
    CHECK_EQ(VFS("a").f_bfree, 3);
    OK(unlink("a/one"));
    OK(close(fd));
    CHECK_EQ(VFS("a").f_bfree, 4);
    OK(mkdir("a/three", 0755));
}

TEST(a_mount_in_use_is_only_unmounted_lazily) {
    start("a");
    tmpfs_on("a", NULL);
    OK(mkdir("a/inner", 0755));
    tmpfs_on("a/inner", NULL);
    FAILS(umount("a"), EBUSY);
    OK(umount("a/inner"));
    OK(chdir("a/inner"));
    FAILS(umount(".."), EBUSY);
    OK(chdir("../.."));
    int fd = file_with("a/file", "text"), directory = OK(open("a/inner", O_RDONLY));
    FAILS(umount("a"), EBUSY);
    OK(umount2("a", MNT_DETACH));
    FAILS(access("a/file", F_OK), ENOENT);
    GET(fd, "text");
    OK(faccessat(directory, "../../../file", F_OK, 0));
    OK(rmdir("a"));
}

TEST(a_mount_that_is_used_after_it_is_detached_goes_with_its_last_user) {
    start("a");
    tmpfs_on("a", "size=16k");
    write_file("a/file", "a page");
    write_file("point", "");
    OK(BIND("a/file", "point", 0));
    int fd = OK(open("point", O_RDONLY));
    OK(umount2("point", MNT_DETACH));
    OK(close(OK(open(fd_path(fd), O_RDONLY))));
    OK(close(fd));
    OK(unlink("a/file"));
    CHECK_EQ(VFS("a").f_bfree, 4);
}

static void *open_a_file(void *flags) {
    return (void *)OK(open("a/file", (long)flags | O_CREAT, 0600));
}

static int open_on_a_thread(long flags) {
    pthread_t thread;
    void *fd;
    CHECK(pthread_create(&thread, NULL, open_a_file, (void *)flags) == 0 && pthread_join(thread, &fd) == 0);
    return (long)fd;
}

TEST(a_mount_is_in_use_until_any_thread_closes_its_last_file) {
    start("a");
    tmpfs_on("a", NULL);
    int writer = open_on_a_thread(O_WRONLY), reader = open_on_a_thread(O_RDONLY);
    FAILS(REMOUNT("a", MS_RDONLY, NULL), EBUSY);
    OK(close(writer));
    OK(REMOUNT("a", MS_RDONLY, NULL));
    FAILS(umount("a"), EBUSY);
    OK(close(reader));
    OK(close(open_on_a_thread(O_RDONLY)));
    OK(umount("a"));
}

TEST(a_bind_mount_shows_the_same_files) {
    start("ab");
    OK(mkdir("a/inner", 0755));
    OK(BIND("a/inner", "b", 0));
    write_file("b/file", "text");
    CHECK_EQ(STAT("a/inner/file").st_ino, STAT("b/file").st_ino);
    CHECK_EQ(STAT("b/..").st_ino, STAT(".").st_ino);
    FAILS(rename("b/file", "a/file"), EXDEV);
    // What is mounted on one of the two isn't on the other.
    OK(mkdir("b/point", 0755));
    tmpfs_on("b/point", NULL);
    CHECK_EQ(STAT("a/inner/point").st_dev, STAT(".").st_dev);
    FAILS(rmdir("a/inner/point"), EBUSY);
    write_file("alias", "under");
    OK(BIND("b/file", "alias", 0));
    OK(unlink("b/file"));
    CHECK_STR(read_file("alias"), "text");
    FAILS(unlink("alias"), EBUSY);
    OK(umount("alias"));
    CHECK_STR(read_file("alias"), "under");
}

TEST(dot_dot_does_not_escape_a_bind_mount) {
    start("abc");
    OK(mkdir("a/inner", 0755));
    OK(BIND("a", "b", 0));
    int fd = OK(open("b/inner", O_RDONLY));
    OK(rename("a/inner", "c/inner"));
    FAILS(openat(fd, "..", O_RDONLY), ENOENT);
}

TEST(a_recursive_bind_takes_the_mounts_beneath) {
    start("abcd");
    OK(mkdir("a/inner", 0755));
    tmpfs_on("a/inner", NULL);
    tmpfs_on("d", NULL);
    write_file("a/inner/file", "");
    OK(BIND("a", "b", 0));
    FAILS(access("b/inner/file", F_OK), ENOENT);
    OK(BIND("a", "c", MS_REC));
    OK(umount("a/inner"));
    OK(access("c/inner/file", F_OK));
    OK(umount("c/inner"));
    OK(umount("c"));
}

TEST(each_mount_has_its_own_flags) {
    start("ab");
    tmpfs_on("a", NULL);
    OK(BIND("a", "b", MS_RDONLY)); // A new bind mount ignores flags.
    OK(mknod("a/null", S_IFCHR | 0666, 0x103));
    int fd = file_with("b/file", "");
    OK(fchmod(fd, 0755));
    FAILS(REMOUNT("b", MS_BIND | MS_RDONLY, NULL), EBUSY);
    FAILS(REMOUNT("a", MS_RDONLY, NULL), EBUSY);
    OK(close(fd));
    OK(REMOUNT("b", MS_BIND | MS_RDONLY | MS_NOEXEC | MS_NODEV, NULL));
    CHECK_EQ(VFS("b").f_flag & 15, ST_RDONLY | ST_NOEXEC | ST_NODEV);
    FAILS(open("b/file", O_WRONLY), EROFS);
    FAILS(access("b/file", X_OK), EACCES);
    FAILS(open("b/null", O_RDONLY), EACCES);
    write_file("a/file", "text");
    OK(REMOUNT("b", MS_BIND, NULL));
    write_file("b/file", "more");
    OK(REMOUNT("a", MS_RDONLY, NULL));
    FAILS(mkdir("b/directory", 0755), EROFS);
    OK(REMOUNT("a", 0, NULL));
    OK(mkdir("b/directory", 0755));
}

TEST(noatime_outlasts_a_remount) {
    start("a");
    OK(mount("test", "a", "tmpfs", MS_NOATIME, NULL));
    OK(REMOUNT("a", MS_NOSUID, NULL));
    write_file("a/file", "text");
    OK(utimes("a/file", (struct timeval[]){{1}, {2}}));
    read_file("a/file");
    CHECK_EQ(STAT("a/file").st_atime, 1);
    OK(REMOUNT("a", MS_RELATIME, NULL));
    read_file("a/file");
    CHECK(STAT("a/file").st_atime > 2);
}

TEST(a_mount_moves_with_what_is_in_it) {
    start("ab");
    tmpfs_on("a", NULL);
    OK(mkdir("a/inner", 0755));
    tmpfs_on("a/inner", NULL);
    int fd = file_with("a/inner/file", "");
    FAILS(mount("a", "a/inner", NULL, MS_MOVE, NULL), ELOOP);
    OK(mount("a", "b", NULL, MS_MOVE, NULL));
    OK(rmdir("a"));
    CHECK(strstr(link_text(fd_path(fd)), "/top/b/inner/file"));
    CHECK(strstr(read_file("/proc/self/mounts"), "/top/b/inner tmpfs rw"));
}

TEST(proc_can_be_mounted_and_covered) {
    start("a");
    OK(mount("proc", "a", "proc", 0, NULL));
    OK(access("a/self/status", R_OK));
    write_file("mask", "masked");
    OK(BIND("mask", "a/sys/kernel/ostype", 0));
    CHECK_STR(read_file("a/sys/kernel/ostype"), "masked");
    CHECK_STR(read_file("/proc/sys/kernel/ostype"), "Linux\n");
    OK(umount("a/sys/kernel/ostype"));
    CHECK_STR(read_file("a/sys/kernel/ostype"), "Linux\n");
    OK(umount("a"));
}

TEST(a_mount_in_proc_cannot_move_onto_itself) {
    start("a");
    OK(mount("proc", "a", "proc", 0, NULL));
    OK(chdir("a/sys"));
    tmpfs_on("../sys", NULL);
    FAILS(mount("../sys", ".", NULL, MS_MOVE, NULL), ELOOP);
    OK(umount("../sys"));
}

TEST(the_root_can_be_pivoted) {
    start("a");
    tmpfs_on("a", NULL);
    OK(mkdir("a/old", 0755));
    write_file("a/mark", "");
    FAILS(syscall(SYS_pivot_root, "a/old", "a/old"), EINVAL);
    FAILS(syscall(SYS_pivot_root, "a", "."), EINVAL);
    OK(syscall(SYS_pivot_root, "a", "a/old"));
    OK(chdir("/"));
    OK(access("/mark", F_OK));
    OK(access("/old/dev/null", F_OK));
    OK(umount2("/old", MNT_DETACH));
    OK(rmdir("/old"));
}

TEST(the_root_can_be_pivoted_in_place) {
    start("a");
    tmpfs_on("a", NULL);
    OK(chdir("a"));
    write_file("mark", "");
    OK(syscall(SYS_pivot_root, ".", "."));
    OK(umount2(".", MNT_DETACH));
    OK(access("/../mark", F_OK));
    FAILS(access("/dev", F_OK), ENOENT);
}

CELL_TEST(nothing_propagates_and_mounts_are_bounded, "") {
    start("a");
    FAILS(mount(NULL, ".", NULL, MS_SHARED, NULL), EINVAL);
    int doublings = 0;
    for (; BIND(".", "a", MS_REC) == 0; doublings++) {}
    CHECK_EQ(errno, ENOSPC);
    CHECK_EQ(doublings, 9);
}

CELL_TEST(unmounting_frees_the_files, "-m 32m") {
    start("a");
    for (int round = 0; round < 8; round++) {
        tmpfs_on("a", NULL);
        OK(mkdir("a/directory", 0755));
        int fd = file_with("a/directory/file", "");
        OK(fallocate(fd, 0, 0, 12 * MIB));
        OK(umount2("a", MNT_DETACH));
        OK(close(fd));
    }
}
