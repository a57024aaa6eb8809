// openat2, and the limits that it puts on a path.
#include "files.h"

#include <linux/openat2.h>

static int open_as(int directory, const char *path, long flags, long resolve) {
    struct open_how how = {.flags = flags, .mode = flags & O_CREAT ? 0644 : 0, .resolve = resolve};
    return syscall(SYS_openat2, directory, path, &how, sizeof how);
}

// A directory with a file and links, beside a file.
static int jail(void) {
    OK(mkdir("jail", 0755));
    OK(mkdir("jail/inner", 0755));
    write_file("file", "outside");
    write_file("jail/file", "inside");
    OK(symlink("../file", "jail/up"));
    OK(symlink("../file", "jail/inner/up"));
    OK(symlink("/file", "jail/absolute"));
    OK(symlink("../new", "jail/dangling"));
    return OK(open("jail", O_PATH));
}

TEST(bad_arguments_are_refused) {
    uint64_t how[4] = {0};
    OK(syscall(SYS_openat2, AT_FDCWD, ".", how, sizeof how));
    FAILS(syscall(SYS_openat2, AT_FDCWD, ".", how, 16), EINVAL);
    FAILS(syscall(SYS_openat2, AT_FDCWD, ".", BAD_ADDRESS, 24), EFAULT);
    how[3] = 1;
    FAILS(syscall(SYS_openat2, AT_FDCWD, ".", how, sizeof how), E2BIG);
    how[1] = 0644;
    FAILS(syscall(SYS_openat2, AT_FDCWD, ".", how, 24), EINVAL);
    FAILS(open_as(AT_FDCWD, ".", 1L << 40, 0), EINVAL);
    FAILS(open_as(AT_FDCWD, ".", O_PATH | O_RDWR, 0), EINVAL);
    FAILS(open_as(AT_FDCWD, ".", 0, 1 << 20), EINVAL);
    FAILS(open_as(AT_FDCWD, ".", 0, RESOLVE_BENEATH | RESOLVE_IN_ROOT), EINVAL);
    FAILS(open_as(AT_FDCWD, "new", O_CREAT, RESOLVE_CACHED), EAGAIN);
    FAILS(open_as(AT_FDCWD, "", 0, 0), ENOENT);
    FAILS(open_as(-1, ".", 0, 0), EBADF);
}

// Linux gives up on `..` if anything on the machine is renamed meanwhile.
static int open_scoped(int directory, const char *path, long flags, long resolve) {
    int fd;
    while ((fd = open_as(directory, path, flags, resolve)) == -1 && errno == EAGAIN) {}
    return fd;
}

TEST(beneath_refuses_to_leave) {
    int fd = jail();
    GET(OK(open_scoped(fd, "inner/up", 0, RESOLVE_BENEATH)), "inside");
    FAILS(open_scoped(fd, "../jail/file", 0, RESOLVE_BENEATH), EXDEV);
    FAILS(open_scoped(fd, "up", 0, RESOLVE_BENEATH), EXDEV);
    FAILS(open_scoped(fd, "absolute", 0, RESOLVE_BENEATH), EXDEV);
    FAILS(open_scoped(fd, "/", 0, RESOLVE_BENEATH), EXDEV);
    FAILS(open_scoped(fd, "dangling", O_CREAT, RESOLVE_BENEATH), EXDEV);
}

TEST(in_root_takes_the_start_for_the_root) {
    int fd = jail();
    const char *paths[] = {"/file", "../../file", "up", "absolute", "/inner/../../up"};
    for (size_t i = 0; i < COUNT(paths); i++)
        GET(OK(open_scoped(fd, paths[i], 0, RESOLVE_IN_ROOT)), "inside");
    OK(open_scoped(fd, "dangling", O_CREAT, RESOLVE_IN_ROOT));
    OK(access("jail/new", F_OK));
    FAILS(open_scoped(OK(open("/proc", O_PATH)), "self/cwd", 0, RESOLVE_IN_ROOT), EXDEV);
}

TEST(links_and_mounts_can_be_refused) {
    int fd = jail();
    FAILS(open_as(fd, "up", 0, RESOLVE_NO_SYMLINKS), ELOOP);
    FAILS(open_as(fd, "dangling", O_CREAT, RESOLVE_NO_SYMLINKS), ELOOP);
    OK(open_as(fd, "up", O_PATH | O_NOFOLLOW, RESOLVE_NO_SYMLINKS));
    GET(OK(open_as(fd, "up", 0, RESOLVE_NO_MAGICLINKS | RESOLVE_NO_XDEV)), "outside");
    FAILS(open_as(fd, fd_path(fd), 0, RESOLVE_NO_MAGICLINKS), ELOOP);
    FAILS(open_as(fd, "/proc/self", 0, RESOLVE_NO_XDEV), EXDEV);
    FAILS(open_as(OK(open("/proc", O_PATH)), "..", 0, RESOLVE_NO_XDEV), EXDEV);
}
