// Modes, owners and times, and the permissions that follow from them.
#include "files.h"

#include <linux/magic.h>
#include <sys/statfs.h>
#include <utime.h>

static int64_t nanos(struct timespec time) { return time.tv_sec * 1000000000L + time.tv_nsec; }

TEST(the_mode_decides) {
    NEED_ROOT();
    write_file("owner", "");
    write_file("group", "");
    write_file("other", "");
    OK(mkdir("closed", 0744));
    OK(chown("owner", NOBODY, 0));
    OK(chown("group", 0, 77));
    OK(chmod("owner", 0077));
    OK(chmod("group", 0060));
    OK(chmod("other", 0664));
    OK(syscall(SYS_setgroups, 2, (gid_t[]){99, 77}));
    OK(setresgid(NOBODY, NOBODY, NOBODY));
    OK(setresuid(NOBODY, NOBODY, NOBODY));
    FAILS(open("owner", O_RDONLY), EACCES);
    OK(open("group", O_RDWR));
    OK(open("other", O_RDONLY));
    FAILS(open("other", O_RDONLY | O_TRUNC), EACCES);
    FAILS(open("other", O_RDONLY | O_NOATIME), EPERM);
    OK(open("closed/", O_RDONLY));
    FAILS(access("closed/.", F_OK), EACCES);
    FAILS(chdir("closed"), EACCES);
    FAILS(mkdir("new", 0755), EACCES);
    FAILS(unlink("owner"), EACCES);
    FAILS(chmod("other", 0777), EPERM);
    FAILS(chown("owner", 0, -1), EPERM);
    FAILS(chown("owner", -1, 78), EPERM);
    OK(chown("owner", NOBODY, 77));
    FAILS(utimes("other", NULL), EACCES);
    OK(utimes("group", NULL));
    FAILS(utime("group", &(struct utimbuf){1, 1}), EPERM);
}

TEST(access_asks_for_the_real_user) {
    NEED_ROOT();
    write_file("f", "");
    OK(chmod("f", 0));
    OK(access("f", R_OK | W_OK));
    FAILS(access("f", X_OK), EACCES);
    FAILS(access("f", 8), EINVAL);
    OK(setresuid(NOBODY, 0, 0));
    FAILS(access("f", R_OK), EACCES);
    OK(syscall(SYS_faccessat2, AT_FDCWD, "f", R_OK, AT_EACCESS));
}

TEST(a_sticky_directory_guards_its_names) {
    NEED_ROOT();
    OK(chmod(".", 01777));
    write_file("theirs", "");
    become(NOBODY);
    write_file("mine", "");
    CHECK_EQ(STAT("mine").st_uid, NOBODY);
    FAILS(unlink("theirs"), EPERM);
    FAILS(rename("theirs", "x"), EPERM);
    FAILS(rename("mine", "theirs"), EPERM);
    FAILS(mknod("null", S_IFCHR | 0666, 0x103), EPERM);
    OK(unlink("mine"));
}

TEST(set_id_bits) {
    NEED_ROOT();
    OK(chown(".", 0, 77));
    OK(chmod(".", 02777));
    OK(mkdir("d", 0755));
    CHECK_EQ(MODE("d"), 02755);
    write_file("f", "");
    CHECK_EQ(STAT("f").st_gid, 77);
    OK(chmod("f", 06777));
    OK(chown("f", NOBODY, -1));
    CHECK_EQ(MODE("f"), 0777);
    OK(chmod("f", 06777));
    become(NOBODY);
    PUT(OK(open("f", O_WRONLY)), "x");
    CHECK_EQ(MODE("f"), 0777);
    OK(chmod("f", 06755));
    CHECK_EQ(MODE("f"), 04755);
}

TEST(times_can_be_set) {
    int fd = file_with("f", "");
    OK(futimens(fd, (struct timespec[]){{-5, 1}, {2000000000, 999999999}}));
    CHECK(STAT("f").st_atim.tv_sec == -5 && STAT("f").st_atim.tv_nsec == 1);
    OK(utimensat(AT_FDCWD, "f", (struct timespec[]){{7, 0}, {0, UTIME_OMIT}}, 0));
    CHECK_EQ(nanos(STAT("f").st_atim), 7000000000);
    CHECK_EQ(nanos(STAT("f").st_mtim), 2000000000999999999);
    OK(syscall(SYS_utimes, "f", (struct timeval[]){{1, 2}, {3, 4}}));
    CHECK_EQ(nanos(STAT("f").st_mtim), 3000004000);
    FAILS(futimens(fd, (struct timespec[]){{0, 1000000000}, {0, 0}}), EINVAL);
    OK(symlink("f", "link"));
    OK(utimensat(AT_FDCWD, "link", (struct timespec[]){{9, 0}, {9, 0}}, AT_SYMLINK_NOFOLLOW));
    CHECK(LSTAT("link").st_mtime == 9 && STAT("link").st_mtime == 3);
}

TEST(times_follow_use) {
    struct timespec old[] = {{1, 0}, {2, 0}};
    int fd = memory_file();
    OK(futimens(fd, old));
    PUT(fd, "x");
    CHECK(FSTAT(fd).st_atime == 1 && FSTAT(fd).st_mtime > 2);
    OK(pread(fd, &(char){0}, 1, 0));
    CHECK(FSTAT(fd).st_atime > 2);
    int64_t before = nanos(FSTAT(fd).st_ctim), modified = nanos(FSTAT(fd).st_mtim);
    sleep_ms(30);
    OK(fchmod(fd, 0600));
    CHECK(nanos(FSTAT(fd).st_ctim) > before && nanos(FSTAT(fd).st_mtim) == modified);
    OK(utimensat(AT_FDCWD, ".", old, 0));
    write_file("f", "");
    CHECK(STAT(".").st_mtime > 2);
}

TEST(statx_agrees_with_stat) {
    // Not every libc has the struct.
    union { uint64_t wide[32]; uint32_t narrow[64]; } out;
    write_file("f", "text");
    OK(syscall(SYS_statx, AT_FDCWD, "f", 0, 0x7ff, &out));
    CHECK_EQ(out.narrow[0] & 0x7ff, 0x7ff);
    CHECK_EQ(out.narrow[7], S_IFREG | 0644);
    CHECK_EQ(out.wide[4], STAT("f").st_ino);
    CHECK_EQ(out.wide[5], 4);
    CHECK_EQ(out.wide[14], STAT("f").st_mtime);
    OK(syscall(SYS_statx, AT_FDCWD, "/dev/zero", 0, 0x7ff, &out));
    CHECK(out.narrow[32] == 1 && out.narrow[33] == 5);
    FAILS(syscall(SYS_statx, AT_FDCWD, "f", 0, 1u << 31, &out), EINVAL);
}

TEST(statfs_names_the_filesystem) {
    struct statfs status;
    int ends[2];
    OK(statfs("/dev/shm", &status));
    CHECK_EQ(status.f_type, TMPFS_MAGIC);
    CHECK(status.f_bsize == PAGE && status.f_namelen == NAME_MAX);
    CHECK(status.f_bfree > 0 && status.f_bfree <= status.f_blocks);
    OK(pipe(ends));
    OK(fstatfs(ends[0], &status));
    CHECK_EQ(status.f_type, PIPEFS_MAGIC);
}
