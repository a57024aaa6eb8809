// Path resolution: dots, slashes, symbolic links, the working directory and the root.
#include "files.h"

static struct stat status;

TEST(dots_and_slashes) {
    OK(mkdir("d", 0755));
    write_file("d/f", "");
    CHECK_EQ(STAT(".//d/./../d///f").st_ino, STAT("d/f").st_ino);
    CHECK_EQ(STAT("/../..").st_ino, STAT("/").st_ino);
    CHECK_EQ(STAT("d//").st_ino, STAT("d").st_ino);
    FAILS(stat("", &status), ENOENT);
    FAILS(stat("d/f/", &status), ENOTDIR);
    FAILS(stat("d/f/.", &status), ENOTDIR);
    FAILS(stat("d/f/../f", &status), ENOTDIR);
    FAILS(stat("missing/../d", &status), ENOENT);
    FAILS(syscall(SYS_stat, BAD_ADDRESS, &status), EFAULT);
    FAILS(syscall(SYS_stat, "d", BAD_ADDRESS), EFAULT);
}

TEST(dot_dot_leaves_a_mount) {
    CHECK(STAT("/dev/shm").st_dev != STAT("/").st_dev);
    CHECK_EQ(STAT("/dev/shm/..").st_dev, STAT("/dev").st_dev);
    CHECK_EQ(STAT("/dev/shm/../..").st_dev, STAT("/").st_dev);
    CHECK_EQ(STAT("/proc/self/../..").st_ino, STAT("/").st_ino);
    OK(chdir("/dev/shm"));
    CHECK_STR(getcwd(NULL, 0), "/dev/shm");
}

TEST(long_names_and_paths) {
    static char path[PATH_MAX + 1];
    memset(path, 'n', NAME_MAX);
    OK(mkdir(path, 0755));
    path[NAME_MAX] = 'n';
    FAILS(mkdir(path, 0755), ENAMETOOLONG);
    FAILS(stat(path, &status), ENAMETOOLONG);
    memset(path, '/', PATH_MAX - 1);
    OK(stat(path, &status));
    path[PATH_MAX - 1] = '/';
    FAILS(stat(path, &status), ENAMETOOLONG);
}

TEST(symbolic_links) {
    OK(mkdir("a", 0755));
    OK(mkdir("a/b", 0755));
    write_file("a/f", "text");
    OK(symlink("a/b", "down"));
    OK(symlink("../f", "a/b/up"));
    OK(symlink("nowhere", "dangling"));
    CHECK_STR(read_file("down/up"), "text");
    CHECK_STR(read_file("down/../f"), "text");
    CHECK_EQ(LSTAT("down").st_mode, S_IFLNK | 0777);
    CHECK_EQ(LSTAT("down").st_size, 3);
    CHECK(S_ISDIR(LSTAT("down/").st_mode));
    FAILS(stat("down/up/", &status), ENOTDIR);
    FAILS(stat("dangling", &status), ENOENT);
    FAILS(symlink("", "empty"), ENOENT);
    FAILS(symlink("a", "dangling"), EEXIST);

    char text[4] = "xxx";
    CHECK_EQ(readlink("dangling", text, 2), 2);
    CHECK_STR(text, "nox");
    FAILS(readlink("a", text, 2), EINVAL);
    FAILS(readlink("", text, 2), ENOENT);
    FAILS(syscall(SYS_readlink, "down", text, 0), EINVAL);
}

TEST(forty_links_and_no_more) {
    char name[8], target[8];
    write_file("0", "");
    for (int i = 1; i <= 41; i++) {
        snprintf(name, sizeof name, "%d", i);
        snprintf(target, sizeof target, "%d", i - 1);
        OK(symlink(target, name));
    }
    OK(stat("40", &status));
    FAILS(stat("41", &status), ELOOP);
    OK(open("40", O_CREAT | O_WRONLY, 0644));
    FAILS(open("41", O_CREAT | O_WRONLY, 0644), ELOOP);
    OK(symlink("self/x", "self"));
    FAILS(stat("self", &status), ELOOP);
}

TEST(paths_from_a_descriptor) {
    OK(mkdir("d", 0755));
    int directory = OK(open("d", O_PATH)), file = file_with("d/f", "abc");
    OK(rename("d", "e"));
    OK(fstatat(directory, "f", &status, 0));
    CHECK_EQ(status.st_size, 3);
    OK(fstatat(file, "", &status, AT_EMPTY_PATH));
    CHECK_EQ(status.st_size, 3);
    OK(fstatat(999, "/", &status, 0));
    FAILS(fstatat(999, "f", &status, 0), EBADF);
    FAILS(fstatat(file, "f", &status, 0), ENOTDIR);
    FAILS(fstatat(file, "", &status, 0), ENOENT);
    FAILS(mkdirat(file, "x", 0755), ENOTDIR);
    FAILS(syscall(SYS_newfstatat, directory, "f", &status, 1), EINVAL);
}

TEST(the_working_directory_follows_renames) {
    char *top = getcwd(NULL, 0), want[PATH_MAX];
    OK(mkdir("a", 0755));
    OK(mkdir("b", 0755));
    OK(chdir("a"));
    OK(rename("../a", "../b/c"));
    snprintf(want, sizeof want, "%s/b/c", top);
    CHECK_STR(getcwd(NULL, 0), want);
    FAILS(syscall(SYS_getcwd, want, strlen(want)), ERANGE);
    OK(rmdir("../c"));
    FAILS(syscall(SYS_getcwd, want, sizeof want), ENOENT);
    FAILS(mkdir("x", 0755), ENOENT);
    CHECK_EQ(STAT(".").st_nlink, 0);
    OK(chdir("../.."));
    CHECK_STR(getcwd(NULL, 0), top);
    FAILS(fchdir(file_with("f", "")), ENOTDIR);
}

TEST(a_new_root_holds_paths_in) {
    NEED_ROOT();
    char path[PATH_MAX];
    OK(mkdir("jail", 0755));
    write_file("jail/f", "inside");
    OK(symlink("/../f", "jail/link"));
    OK(chroot("jail"));
    OK(syscall(SYS_getcwd, path, sizeof path));
    CHECK_MEM(path, "(unreachable)/", 14);
    OK(chdir("/.."));
    CHECK_STR(getcwd(NULL, 0), "/");
    CHECK_STR(read_file("../link"), "inside");
    become(NOBODY);
    FAILS(chroot("/"), EPERM);
}

// Each removed directory is kept by the one below it, so that the last close frees them all.
CELL_TEST(a_very_deep_tree, "") {
    enum { DEPTH = 50000 };
    char path[PATH_MAX];
    for (int i = 0; i < DEPTH; i++) {
        OK(mkdir("d", 0755));
        OK(chdir("d"));
    }
    FAILS(syscall(SYS_getcwd, path, sizeof path), ENAMETOOLONG);
    int deepest = OK(open(".", O_RDONLY));
    FAILS(readlink(fd_path(deepest), path, sizeof path), ENAMETOOLONG);
    for (int i = 0; i < DEPTH; i++) {
        OK(chdir(".."));
        OK(rmdir("d"));
    }
    OK(close(deepest));
    CHECK_EQ(STAT(".").st_nlink, 2);
}
