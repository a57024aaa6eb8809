// The operations. Each prints its arguments and its result. Arguments are chosen in statements of
// their own, since C leaves the order within a call open.
#pragma once

#include "choose.h"

#include <sys/mman.h>

#define MAPPED (160 << 10)

static int fds[12];
static char buffer[160000];

// A mapping, and a descriptor of its file.
static struct {
    char *bytes;
    int fd;
    bool writable;
} maps[3];

static int any_fd(void) { return fds[shown("fd%ld", below(COUNT(fds)))]; }

static bool is_regular(int fd) {
    struct stat status;
    return !fstat(fd, &status) && S_ISREG(status.st_mode);
}

// One that is a regular file's, or else none: filesystems differ in what they say of the others.
static int any_regular(void) {
    int fd = any_fd();
    if (!is_regular(fd))
        fd = any_fd();
    return is_regular(fd) ? fd : -1;
}

static void made(long result, const char *path) {
    if (show_result(result))
        remember(path);
}

static void do_open(void) {
    int *slot = &fds[shown("fd%ld", below(COUNT(fds)))];
    int flags = ONE_OF(O_RDONLY, O_WRONLY, O_RDWR, O_RDWR, O_RDWR);
    flags |= ONE_OF(0, 0, 0, O_CREAT, O_CREAT, O_CREAT | O_EXCL, O_DIRECTORY, O_PATH);
    flags |= ONE_OF(0, 0, 0, 0, O_TRUNC, O_APPEND, O_NOFOLLOW);
    shown("%#lo", flags);
    const char *path = any_path(flags & O_DIRECTORY ? DIRECTORY : flags & O_CREAT && one_in(2) ? NEW : OLD);
    int fd = open(path, flags | O_NONBLOCK, any_mode());
    made(fd == -1 ? -1 : 0, path);
    if (fd != -1)
        close(*slot), *slot = fd;
}

// The directory may have been moved or removed since it was opened.
static void do_at(void) {
    int fd = any_fd(), what = shown("%ld", below(3));
    const char *name = any_name();
    show_text(name);
    if (what == 0)
        show_result(mkdirat(fd, name, 0777));
    else
        show_result(what == 1 ? unlinkat(fd, name, 0) : mknodat(fd, name, S_IFREG | 0766, 0));
}

static void do_read(void) {
    int fd = any_fd();
    long len = any_size(), got = one_in(2) ? read(fd, buffer, len) : pread(fd, buffer, len, any_size());
    show_result(got), show_bytes(buffer, got);
}

static void do_write(void) {
    int fd = any_fd();
    long len = any_size();
    const void *bytes = any_bytes(len);
    show_result(one_in(2) ? write(fd, bytes, len) : pwrite(fd, bytes, len, any_size()));
}

static void do_seek(void) {
    int fd = any_regular(), whence = shown("%ld", below(3));
    show_result(lseek(fd, whence == SEEK_SET ? any_size() : -any_size(), whence));
}

static void do_copy(void) {
    int from = any_regular(), to = any_regular();
    long len = any_size();
    off_t source = any_size(), target = any_size();
    show_result(copy_file_range(from, &source, to, &target, len, 0));
}

// Whether a truncation by name to the same length changes the time depends on the filesystem.
static void do_truncate(void) {
    struct stat status;
    const char *path = any_path(OLD);
    long len = any_size();
    show_result(truncate(path, len + (!stat(path, &status) && status.st_size == len)));
}

static void do_ftruncate(void) {
    int fd = any_fd();
    show_result(ftruncate(fd, any_size()));
}

// Filesystems differ in what changes the time, so it is then set by the file's owner.
static void settle_time(int fd) {
    syscall(SYS_setfsuid, geteuid());
    futimens(fd, (struct timespec[]){{1}, {1}});
}

static void do_fallocate(void) {
    int fd = any_regular(), keep = FALLOC_FL_KEEP_SIZE;
    int mode = shown("%ld", ONE_OF(0, keep, keep | FALLOC_FL_PUNCH_HOLE));
    long offset = any_size();
    if (show_result(fallocate(fd, mode, offset, any_size())))
        settle_time(fd);
}

static void do_mmap(void) {
    typeof(*maps) *map = &maps[shown("map%ld", below(COUNT(maps)))];
    int fd = any_regular();
    bool shared = shown("%ld", !one_in(4)), writable = shown("%ld", shared && one_in(2));
    char *bytes = mmap(NULL, MAPPED, PROT_READ | (writable ? PROT_WRITE : 0),
                       shared ? MAP_SHARED : MAP_PRIVATE, fd, 0);
    if (!show_result(bytes == MAP_FAILED ? -1 : 0))
        return;
    if (map->bytes)
        munmap(map->bytes, MAPPED), close(map->fd);
    *map = (typeof(*map)){bytes, dup(fd), writable};
}

static void do_touch(void) {
    typeof(*maps) *map = &maps[shown("map%ld", below(COUNT(maps)))];
    long offset = any_size(), end = offset + any_size();
    struct stat status;
    if (!map->bytes || fstat(map->fd, &status))
        return;
    end = end < status.st_size ? end : status.st_size;
    end = end < MAPPED ? end : MAPPED;
    show_bytes(map->bytes + offset, end - offset);
    if (map->writable && end > offset) {
        memcpy(map->bytes + offset, any_bytes(end - offset), end - offset);
        settle_time(map->fd);
    }
}

// Whether one may link another's file is a setting of the host's.
static void do_link(void) {
    syscall(SYS_setfsuid, geteuid());
    const char *old = any_path(OLD), *new = any_path(NEW);
    int flags = shown("%#lx", ONE_OF(0, AT_SYMLINK_FOLLOW));
    made(linkat(AT_FDCWD, old, AT_FDCWD, new, flags), new);
}

static void do_symlink(void) {
    const char *target = any_target(), *path = any_path(NEW);
    made(symlink(target, path), path);
}

static void do_readlink(void) {
    long len = readlink(any_path(OLD), buffer, sizeof buffer);
    show_result(len), show_bytes(buffer, len);
}

static bool has_slash(const char *path) { return path[strlen(path) - 1] == '/'; }

static void do_rename(void) {
    int flags = shown("%ld", ONE_OF(0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE));
    const char *old = any_path(OLD), *new = any_path(flags != RENAME_EXCHANGE && one_in(2) ? NEW : OLD);
    int result = renameat2(AT_FDCWD, old, AT_FDCWD, new, flags);
    // Versions of Linux differ in whether they notice a stray slash before a rename into itself.
    if (result == -1 && (errno == ENOTEMPTY || errno == EINVAL) && (has_slash(old) || has_slash(new)))
        errno = ENOTDIR;
    made(result, new);
}

static void do_unlink(void) { show_result(unlink(any_path(OLD))); }

static void do_rmdir(void) { show_result(rmdir(any_path(one_in(3) ? DIRECTORY : OLD))); }

static void do_mkdir(void) {
    const char *path = any_path(NEW);
    made(mkdir(path, any_mode()), path);
}

static void do_mknod(void) {
    const char *path = any_path(NEW);
    mode_t kind = shown("%#lo", ONE_OF(S_IFREG, S_IFIFO, S_IFSOCK));
    made(mknod(path, kind | any_mode(), 0), path);
}

static void do_chmod(void) {
    mode_t mode = any_mode();
    show_result(one_in(3) ? fchmod(any_fd(), mode) : chmod(any_path(OLD), mode));
}

static void do_chown(void) {
    uid_t user = any_owner(geteuid()), group = any_owner(getegid());
    if (one_in(3))
        show_result(fchown(any_fd(), user, group));
    else
        show_result((shown("%ld", below(2)) ? chown : lchown)(any_path(OLD), user, group));
}

static void do_utimens(void) {
    struct timespec times[2];
    times[0] = any_time(), times[1] = any_time();
    int flags = shown("%#lx", ONE_OF(0, AT_SYMLINK_NOFOLLOW));
    if (one_in(3))
        show_result(futimens(any_fd(), times));
    else
        show_result(utimensat(AT_FDCWD, any_path(OLD), times, flags));
}

static void do_xattr(void) {
    int what = shown("%ld", below(6)), flags = shown("%ld", below(3)), fd = -1;
    char name[] = "user.0";
    name[5] += shown("user.%ld", below(3));
    long len = shown("%ld", below(200)), got;
    const char *path = one_in(3) ? (fd = any_fd(), NULL) : any_path(OLD);
    if (!has_xattrs)
        return;
    if (what < 3) {
        const void *value = any_bytes(len);
        show_result(path ? setxattr(path, name, value, len, flags) : fsetxattr(fd, name, value, len, flags));
    } else if (what == 3) {
        show_result(path ? removexattr(path, name) : fremovexattr(fd, name));
    } else if (what == 4) {
        got = path ? lgetxattr(path, name, buffer, len) : fgetxattr(fd, name, buffer, len);
        show_result(got), show_bytes(buffer, len ? got : 0);
    } else {
        got = path ? listxattr(path, buffer, 4096) : flistxattr(fd, buffer, 4096);
        show_result(got == -1 ? -1 : 0), show_xattr_names(buffer, got);
    }
}

static void do_stat(void) {
    struct stat status, other;
    if (!show_result(one_in(3) ? fstat(any_fd(), &status)
                               : (shown("%ld", below(2)) ? stat : lstat)(any_path(OLD), &status)))
        return;
    show_status(&status);
    for (size_t i = 0; i < COUNT(fds); i++)
        if (!fstat(fds[i], &other) && other.st_ino == status.st_ino && other.st_dev == status.st_dev)
            printf(" is fd%zu", i);
}

static void do_access(void) {
    const char *path = any_path(OLD);
    show_result(syscall(SYS_faccessat2, AT_FDCWD, path, shown("%ld", below(8)), AT_EACCESS));
}

static void do_list(void) {
    bool checked = shown("%ld", below(2)), kept = one_in(3);
    int fd = kept ? any_fd() : open(any_path(DIRECTORY), O_RDONLY | O_DIRECTORY);
    if (show_result(fd == -1 && !kept ? -1 : 0))
        show_directory(fd, checked);
    if (!kept)
        close(fd);
}

#define OPERATION(name, weight) {#name, do_##name, weight}

static const struct {
    const char *name;
    void (*run)(void);
    int weight;
} operations[] = {
    OPERATION(open, 12),  OPERATION(at, 2),       OPERATION(read, 6),     OPERATION(write, 8),
    OPERATION(seek, 2),   OPERATION(copy, 2),     OPERATION(truncate, 2), OPERATION(ftruncate, 2),
    OPERATION(mmap, 2),   OPERATION(touch, 4),    OPERATION(link, 3),     OPERATION(fallocate, 3),
    OPERATION(rename, 8), OPERATION(readlink, 1), OPERATION(symlink, 2),  OPERATION(unlink, 4),
    OPERATION(rmdir, 4),  OPERATION(mkdir, 4),    OPERATION(mknod, 1),    OPERATION(chmod, 3),
    OPERATION(chown, 3),  OPERATION(utimens, 4),  OPERATION(xattr, 6),    OPERATION(stat, 10),
    OPERATION(access, 2), OPERATION(list, 4),
};
