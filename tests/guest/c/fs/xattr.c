// Extended attributes: their values, their names and who may use them.

#include "files.h"

#include <sys/inotify.h>
#include <sys/xattr.h>

#define SET(path, name, text) setxattr(path, name, text, strlen(text), 0)

static const char *value(const char *path, const char *name) {
    static char text[64];
    text[OK(getxattr(path, name, text, sizeof text - 1))] = 0;
    return text;
}

// How many of a file's names start with `prefix`. The host may have labels of its own.
static int count_names(const char *path, const char *prefix) {
    char names[1024];
    long len = OK(listxattr(path, names, sizeof names));
    CHECK_EQ(listxattr(path, NULL, 0), len);
    int count = 0;
    for (char *name = names; name < names + len; name += strlen(name) + 1)
        count += !strncmp(name, prefix, strlen(prefix));
    return count;
}

static int new_file(const char *path) {
    int fd = file_with(path, "");
    if (!in_cell() && fremovexattr(fd, "user.x") == -1 && errno == EOPNOTSUPP)
        SKIP("the temporary directory has no user attributes");
    return fd;
}

TEST(values_are_kept_with_the_file) {
    int fd = new_file("a");
    CHECK_EQ(count_names("a", "user."), 0);
    FAILS(getxattr("a", "user.x", NULL, 0), ENODATA);
    OK(SET("a", "user.x", "one"));
    OK(fsetxattr(fd, "user.\xff y", "a\0b", 3, 0));
    OK(lsetxattr("a", "user.empty", NULL, 0, 0));
    OK(link("a", "b"));
    OK(rename("a", "c"));
    CHECK_STR(value("b", "user.x"), "one");
    CHECK_STR(value("c", "user.empty"), "");
    CHECK_EQ(fgetxattr(fd, "user.\xff y", NULL, 0), 3);
    CHECK_MEM(value("c", "user.\xff y"), "a\0b", 3);
    CHECK_EQ(count_names("b", "user."), 3);
    CHECK_EQ(flistxattr(fd, NULL, 0), llistxattr("b", NULL, 0));
    OK(removexattr("b", "user.x"));
    OK(fremovexattr(fd, "user.empty"));
    FAILS(lremovexattr("b", "user.x"), ENODATA);
    CHECK_EQ(count_names("c", "user."), 1);
}

TEST(flags_say_whether_it_must_exist) {
    new_file("a");
    FAILS(setxattr("a", "user.x", "1", 1, XATTR_REPLACE), ENODATA);
    OK(setxattr("a", "user.x", "2", 1, XATTR_CREATE));
    FAILS(setxattr("a", "user.x", "3", 1, XATTR_CREATE), EEXIST);
    CHECK_STR(value("a", "user.x"), "2");
    OK(setxattr("a", "user.x", "four", 4, XATTR_REPLACE));
    CHECK_STR(value("a", "user.x"), "four");
    FAILS(setxattr("a", "user.x", "", 0, 4), EINVAL);
}

TEST(names_and_sizes_are_checked) {
    static char name[257] = "user.", bytes[64 * KIB + 1];
    new_file("a");
    memset(name + 5, 'n', 250);
    OK(SET("a", name, "text"));
    FAILS(getxattr("a", name, bytes, 3), ERANGE);
    FAILS(listxattr("a", bytes, 255), ERANGE);
    FAILS(syscall(SYS_getxattr, "a", name, BAD_ADDRESS, 4), EFAULT);
    FAILS(syscall(SYS_setxattr, "a", name, BAD_ADDRESS, 4, 0), EFAULT);
    FAILS(setxattr("a", name, bytes, sizeof bytes, 0), E2BIG);
    FAILS(SET("a", strcat(name, "n"), ""), ERANGE);
    FAILS(SET("a", "", ""), ERANGE);
    FAILS(SET("a", "user.", ""), EINVAL);
    FAILS(SET("a", "user", ""), EOPNOTSUPP);
    FAILS(getxattr("a", "other.x", NULL, 0), EOPNOTSUPP);
    FAILS(SET("none", "user.x", ""), ENOENT);
    FAILS(fgetxattr(OK(open("a", O_PATH)), "user.x", NULL, 0), EBADF);
    FAILS(getxattr("/proc/uptime", "user.x", NULL, 0), EOPNOTSUPP);
    CHECK_EQ(listxattr("/proc/uptime", NULL, 0), 0);
}

TEST(only_files_and_directories_have_user_attributes) {
    new_file("a");
    OK(symlink("a", "l"));
    OK(mkfifo("p", 0600));
    OK(SET(".", "user.x", "directory"));
    OK(SET("l", "user.x", "file"));
    CHECK_STR(value("a", "user.x"), "file");
    FAILS(lgetxattr("l", "user.x", NULL, 0), ENODATA);
    FAILS(lsetxattr("l", "user.x", "", 0, 0), EPERM);
    FAILS(SET("p", "user.x", ""), EPERM);
}

TEST(the_mode_and_the_namespace_say_who_may) {
    NEED_ROOT();
    const char *files[] = {"open", "readable", "closed"};
    for (size_t i = 0; i < COUNT(files); i++) {
        new_file(files[i]);
        OK(SET(files[i], "user.x", "1"));
        OK(chmod(files[i], (int[]){0666, 0644, 0600}[i]));
    }
    OK(chmod(".", 01777));
    become(NOBODY);
    OK(SET("open", "user.x", "2"));
    CHECK_STR(value("readable", "user.x"), "1");
    FAILS(removexattr("readable", "user.x"), EACCES);
    FAILS(getxattr("closed", "user.x", NULL, 0), EACCES);
    CHECK_EQ(count_names("closed", "user."), 1);
    FAILS(SET(".", "user.x", ""), EPERM);
    FAILS(SET("open", "trusted.x", ""), EPERM);
    FAILS(getxattr("open", "trusted.x", NULL, 0), ENODATA);
    FAILS(SET("open", "security.x", ""), EPERM);
    FAILS(getxattr("closed", "security.capability", NULL, 0), ENODATA);
}

TEST(a_change_is_a_change_of_attributes) {
    struct inotify_event event;
    int fd = new_file("a"), inotify = OK(inotify_init1(IN_NONBLOCK));
    struct stat before = FSTAT(fd);
    OK(inotify_add_watch(inotify, "a", IN_ALL_EVENTS));
    for (long i = 0; FSTAT(fd).st_ctim.tv_nsec == before.st_ctim.tv_nsec; i++)
        OK(fsetxattr(fd, "user.x", &i, sizeof i, 0));
    CHECK_EQ(FSTAT(fd).st_mtim.tv_nsec, before.st_mtim.tv_nsec);
    CHECK_EQ(read(inotify, &event, sizeof event), sizeof event);
    CHECK_EQ(event.mask, IN_ATTRIB);
}

CELL_TEST(there_are_no_access_control_lists, "") {
    new_file("a");
    FAILS(getxattr("a", "system.posix_acl_access", NULL, 0), EOPNOTSUPP);
    FAILS(setxattr(".", "system.posix_acl_default", "\2\0\0", 4, 0), EOPNOTSUPP);
}

CELL_TEST(attributes_can_fill_the_disk_but_not_the_memory, "-m 32m") {
    static char bytes[64 * KIB];
    char name[16];
    int fd = new_file("a"), count = 0;
    do
        sprintf(name, "user.%d", count++);
    while (fsetxattr(fd, name, bytes, sizeof bytes, 0) == 0);
    CHECK(errno == ENOSPC && count > 100);
    OK(close(fd));
    OK(unlink("a"));
    OK(fsetxattr(new_file("b"), name, bytes, sizeof bytes, 0));
}

CELL_TEST(a_file_of_the_host_takes_them_in_the_layer, "") {
    struct inotify_event event;
    int inotify = OK(inotify_init1(IN_NONBLOCK));
    OK(inotify_add_watch(inotify, self_path, IN_ATTRIB));
    FAILS(removexattr(self_path, "user.x"), ENODATA);
    OK(SET(self_path, "user.x", "layered"));
    CHECK_STR(value(self_path, "user.x"), "layered");
    CHECK_EQ(count_names(self_path, "user."), 1);
    CHECK_EQ(read(inotify, &event, sizeof event), sizeof event);
}

TEST(the_at_calls_take_a_folder_or_a_descriptor) {
    enum { SET_AT = 463, GET_AT, LIST_AT, REMOVE_AT };
    NEED_CALL(SET_AT);
    int fd = file_with("file", ""), here = OK(open(".", O_PATH));
    char text[16] = "";
    uint64_t given[] = {(long)"value", 5}, taken[] = {(long)text, sizeof text};
    OK(syscall(SET_AT, here, "file", 0, "user.a", given, sizeof given));
    CHECK_EQ(syscall(GET_AT, fd, NULL, AT_EMPTY_PATH, "user.a", taken, sizeof taken), 5);
    CHECK_STR(text, "value");
    FAILS(syscall(GET_AT, here, "file", 0, "user.a", taken, 8L), EINVAL);
    CHECK_EQ(syscall(LIST_AT, here, "file", 0, text, sizeof text), sizeof "user.a");
    OK(syscall(REMOVE_AT, fd, "", AT_EMPTY_PATH, "user.a"));
    FAILS(getxattr("file", "user.a", text, sizeof text), ENODATA);
}
