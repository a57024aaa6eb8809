// Making, moving, removing and listing names.
#include "files.h"

#include <dirent.h>

enum { NOREPLACE = 1, EXCHANGE = 2 };

static long move(const char *old, const char *new, int flags) {
    return syscall(SYS_renameat2, AT_FDCWD, old, AT_FDCWD, new, flags);
}

TEST(directories) {
    OK(mkdir("d/", 0777));
    CHECK_EQ(STAT("d").st_mode, S_IFDIR | 0755);
    OK(mkdir("d/e", 0700));
    CHECK_EQ(STAT("d").st_nlink, 3);
    write_file("f", "");
    OK(symlink("d/e", "link"));
    FAILS(mkdir("d", 0777), EEXIST);
    FAILS(mkdir("d/.", 0777), EEXIST);
    FAILS(mkdir("/", 0777), EEXIST);
    FAILS(mkdir("x/y", 0777), ENOENT);
    FAILS(mkdir("f/y", 0777), ENOTDIR);
    FAILS(rmdir("d"), ENOTEMPTY);
    FAILS(rmdir("d/e/."), EINVAL);
    FAILS(rmdir("d/e/.."), ENOTEMPTY);
    FAILS(rmdir("f"), ENOTDIR);
    FAILS(rmdir("link/"), ENOTDIR);
    FAILS(unlink("d"), EISDIR);
    FAILS(unlink("f/"), ENOTDIR);
    FAILS(unlinkat(AT_FDCWD, "f", 1), EINVAL);
    OK(rmdir("d/e/"));
    CHECK_EQ(STAT("d").st_nlink, 2);
}

TEST(hard_links) {
    int fd = file_with("a", "text");
    OK(link("a", "b"));
    CHECK_EQ(STAT("b").st_ino, STAT("a").st_ino);
    CHECK_EQ(STAT("b").st_nlink, 2);
    FAILS(link("a", "b"), EEXIST);
    FAILS(link("a", "c/"), ENOENT);
    FAILS(link(".", "c"), EPERM);
    OK(symlink("a", "s"));
    OK(link("s", "same"));
    CHECK(S_ISLNK(LSTAT("same").st_mode));
    OK(linkat(AT_FDCWD, "s", AT_FDCWD, "followed", AT_SYMLINK_FOLLOW));
    CHECK_EQ(LSTAT("followed").st_nlink, 3);
    OK(unlink("a"));
    OK(unlink("b"));
    OK(unlink("followed"));
    CHECK_EQ(FSTAT(fd).st_nlink, 0);
    GET(fd, "text");
    CHECK(strstr(link_text(fd_path(fd)), "/a (deleted)"));
    FAILS(linkat(AT_FDCWD, fd_path(fd), AT_FDCWD, "back", AT_SYMLINK_FOLLOW), ENOENT);
}

TEST(rename_replaces) {
    int old = file_with("b", "old");
    write_file("a", "new");
    OK(rename("a", "b"));
    CHECK_STR(read_file("b"), "new");
    FAILS(access("a", F_OK), ENOENT);
    CHECK_EQ(FSTAT(old).st_nlink, 0);
    OK(link("b", "c"));
    OK(rename("b", "c"));
    CHECK_EQ(STAT("b").st_nlink, 2);

    OK(mkdir("d", 0755));
    OK(mkdir("e", 0755));
    OK(mkdir("e/empty", 0755));
    OK(rename("d/", "e/empty/"));
    CHECK_EQ(STAT(".").st_nlink, 3);
    CHECK_EQ(STAT("e").st_nlink, 3);
    CHECK_EQ(STAT("e/empty/..").st_ino, STAT("e").st_ino);
}

TEST(rename_refuses) {
    write_file("f", "");
    OK(mkdir("d", 0755));
    OK(mkdir("d/e", 0755));
    OK(mkdir("empty", 0755));
    FAILS(rename("missing", "x"), ENOENT);
    FAILS(rename("f", "empty"), EISDIR);
    FAILS(rename("d", "f"), ENOTDIR);
    FAILS(rename("f", "x/"), ENOTDIR);
    FAILS(rename("empty", "d"), ENOTEMPTY);
    FAILS(rename("d", "d/e/x"), EINVAL);
    FAILS(rename("d/e", "d"), ENOTEMPTY);
    FAILS(rename("d/.", "x"), EBUSY);
    FAILS(rename("f", "/proc/f"), EXDEV);
}

TEST(rename_with_flags) {
    write_file("f", "file");
    OK(mkdir("p", 0755));
    OK(mkdir("p/d", 0755));
    write_file("p/d/inner", "inner");
    FAILS(move("f", "p/d/inner", NOREPLACE), EEXIST);
    FAILS(move("f", "x", EXCHANGE), ENOENT);
    FAILS(move("f", "p", EXCHANGE | NOREPLACE), EINVAL);
    FAILS(move("p/d", "p", EXCHANGE), EINVAL);
    OK(move("f", "p/d", EXCHANGE));
    CHECK_STR(read_file("p/d"), "file");
    CHECK_STR(read_file("f/inner"), "inner");
    CHECK_EQ(STAT("p").st_nlink, 2);
    CHECK_EQ(STAT(".").st_nlink, 4);
    OK(move("f", "g", NOREPLACE));
}

TEST(nodes) {
    OK(mknod("plain", 0666, 0));
    OK(mknod("socket", S_IFSOCK | 0666, 0));
    CHECK_EQ(STAT("plain").st_mode, S_IFREG | 0644);
    CHECK_EQ(STAT("socket").st_mode, S_IFSOCK | 0644);
    FAILS(open("socket", O_RDONLY), ENXIO);
    FAILS(mknod("x", S_IFDIR, 0), EPERM);
    FAILS(mknod("x", S_IFLNK, 0), EINVAL);
}

static void make_files(int count) {
    char name[16];
    for (int i = 0; i < count; i++) {
        snprintf(name, sizeof name, "%d", i);
        write_file(name, "");
    }
}

TEST(a_listing_has_numbers_and_types) {
    OK(mkdir("directory", 0755));
    OK(mkfifo("fifo", 0644));
    OK(symlink("x", "link"));
    write_file("file", "");
    DIR *listing = opendir(".");
    int count = 0;
    for (struct dirent *entry; (entry = readdir(listing)); count++) {
        CHECK_EQ(entry->d_type, IFTODT(LSTAT(entry->d_name).st_mode));
        if (strcmp(entry->d_name, ".."))
            CHECK_EQ(entry->d_ino, LSTAT(entry->d_name).st_ino);
    }
    CHECK_EQ(count, 6);

    char bytes[64];
    int fd = OK(open("directory", O_RDONLY));
    FAILS(syscall(SYS_getdents64, fd, bytes, 8), EINVAL);
    FAILS(syscall(SYS_getdents64, fd, BAD_ADDRESS, 64), EFAULT);
    FAILS(syscall(SYS_getdents64, OK(open("file", O_RDONLY)), bytes, 64), ENOTDIR);
    FAILS(read(fd, bytes, 1), EISDIR);
    CHECK_EQ(syscall(SYS_getdents, fd, bytes, 64), 48);
    CHECK(bytes[18] == '.' && bytes[23] == DT_DIR);
    OK(rmdir("directory"));
    FAILS(syscall(SYS_getdents64, fd, bytes, 64), ENOENT);
}

TEST(a_listing_survives_removals) {
    enum { FILES = 3000 };
    make_files(FILES);
    DIR *listing = opendir(".");
    int count = 0;
    for (struct dirent *entry; (entry = readdir(listing));)
        if (entry->d_name[0] != '.')
            count += OK(unlink(entry->d_name)) == 0;
    CHECK_EQ(count, FILES);
}

TEST(a_listing_can_be_resumed) {
    make_files(20);
    DIR *listing = opendir(".");
    for (int i = 0; i < 10; i++)
        CHECK(readdir(listing));
    long place = telldir(listing);
    char *name = strdup(readdir(listing)->d_name);
    while (readdir(listing)) {}
    seekdir(listing, place);
    CHECK_STR(readdir(listing)->d_name, name);
}

static void *replace_again_and_again(void *name) {
    for (int i = 0; i < 2000; i++) {
        write_file(name, "whole");
        OK(rename(name, "shared"));
    }
    return NULL;
}

TEST(a_name_that_is_replaced_is_never_missing) {
    pthread_t threads[2];
    write_file("shared", "whole");
    CHECK_EQ(pthread_create(&threads[0], NULL, replace_again_and_again, "a"), 0);
    CHECK_EQ(pthread_create(&threads[1], NULL, replace_again_and_again, "b"), 0);
    for (int i = 0; i < 20000; i++)
        CHECK_EQ(STAT("shared").st_size, 5);
    for (int i = 0; i < 2; i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
}

CELL_TEST(names_run_out_of_space, "-m 16m") {
    char name[16];
    int count = 0;
    do
        snprintf(name, sizeof name, "%d", count++);
    while (mkdir(name, 0755) == 0);
    CHECK_EQ(errno, ENOSPC);
    CHECK(count > 10000);
    for (count -= 2; count >= 0; count--) {
        snprintf(name, sizeof name, "%d", count);
        OK(rmdir(name));
    }
    write_file("f", "there is room again");
}
