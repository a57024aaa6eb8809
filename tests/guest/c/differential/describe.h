// Prints files in a form that is the same on every filesystem: no inode numbers, blocks or sizes of
// directories, names in order, and of the times only those that the program has set. Its own ids
// are shown as 0.
#pragma once

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
// Every time that the program sets is before this.
#define LONG_AGO 1000000000

static bool has_xattrs;
static int last_error;

static void show_text(const char *text) {
    printf(" \"");
    for (const unsigned char *at = (const void *)text; *at; at++) {
        size_t run = strspn((const char *)at, (char[]){*at, 0});
        printf(*at >= ' ' && *at < 0x7f ? "%c" : "\\x%02x", *at);
        if (run > 9)
            printf("{%zu}", run), at += run - 1;
    }
    printf("\"");
}

// Prints a call's result, and yields whether it succeeded.
static bool show_result(long result) {
    if (result == -1)
        printf(" = %s", strerrorname_np(last_error = errno));
    else
        printf(" = %ld", result);
    return result != -1;
}

static void show_bytes(const void *bytes, long len) {
    uint32_t hash = 0x811c9dc5;
    for (long i = 0; i < len; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x1000193;
    printf(" #%08x", hash);
}

static void show_status(const struct stat *status) {
    printf(" %06o %d:%d", status->st_mode, status->st_uid == geteuid() ? 0 : status->st_uid,
           status->st_gid == getegid() ? 0 : status->st_gid);
    if (!S_ISDIR(status->st_mode))
        printf(" links %ld size %ld", status->st_nlink, status->st_size);
    else if (status->st_nlink == 0)
        printf(" removed");
    // Whether traffic through a FIFO changes its time depends on the version of Linux.
    if (!S_ISFIFO(status->st_mode) && status->st_mtime < LONG_AGO)
        printf(" time %ld.%09ld", status->st_mtime, status->st_mtim.tv_nsec);
}

struct names {
    size_t count;
    char *names[256];
};

static int by_name(const void *a, const void *b) { return strcmp(*(char **)a, *(char **)b); }

static void show_names(struct names *list) {
    qsort(list->names, list->count, sizeof *list->names, by_name);
    for (size_t i = 0; i < list->count; i++)
        show_text(list->names[i]);
}

// Prints the attributes of the user's, from what listxattr gave.
static void show_xattr_names(char *text, long len) {
    struct names list = {};
    for (char *name = text; name < text + len; name += strlen(name) + 1)
        if (!strncmp(name, "user.", 5))
            list.names[list.count++] = name;
    show_names(&list);
}

// Lists a directory in small pieces. If it is to be `checked` against stat, a mismatch is printed.
static struct names show_directory(int fd, bool checked) {
    struct names list = {};
    struct stat status;
    _Alignas(8) char bytes[320];
    long len, directories = 0;
    lseek(fd, 0, SEEK_SET);
    while ((len = syscall(SYS_getdents64, fd, bytes, sizeof bytes)) > 0) {
        for (struct dirent *entry = (void *)bytes; (char *)entry < bytes + len;
             entry = (void *)entry + entry->d_reclen) {
            list.names[list.count++] = strdup(entry->d_name);
            directories += entry->d_type == DT_DIR;
            if (checked && strcmp(entry->d_name, "..") &&
                !fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) &&
                (status.st_ino != entry->d_ino || IFTODT(status.st_mode) != entry->d_type))
                printf(" STAT DISAGREES ON"), show_text(entry->d_name);
        }
    }
    // The position at the end depends on the filesystem.
    if (len == 0)
        lseek(fd, 0, SEEK_SET);
    // Some filesystems don't count a directory's links.
    if (show_result(len) && checked && !fstat(fd, &status) && status.st_nlink != 1 &&
        status.st_nlink != directories)
        printf(" %ld LINKS FOR %ld DIRECTORIES", status.st_nlink, directories);
    show_names(&list);
    return list;
}

// Prints a line for a file, and for each file beneath it.
static void show_tree(const char *path) {
    static char bytes[1 << 20];
    struct stat status;
    struct names list = {};
    printf("file"), show_text(path);
    if (!show_result(lstat(path, &status)))
        status.st_mode = 0;
    else
        show_status(&status);
    if (has_xattrs) {
        char names[1024];
        long len = llistxattr(path, names, sizeof names);
        show_xattr_names(names, len);
        for (char name[] = "user.0"; name[5] < '3'; name[5]++)
            show_bytes(bytes, lgetxattr(path, name, bytes, sizeof bytes));
    }
    if (S_ISLNK(status.st_mode))
        show_bytes(bytes, readlink(path, bytes, sizeof bytes));
    if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) {
        int fd = open(path, O_RDONLY);
        if (S_ISDIR(status.st_mode))
            list = show_directory(fd, true);
        else
            show_bytes(bytes, read(fd, bytes, sizeof bytes));
        close(fd);
    }
    printf("\n");
    for (size_t i = 0; i < list.count; i++) {
        char *inner;
        if (strcmp(list.names[i], ".") && strcmp(list.names[i], "..") &&
            asprintf(&inner, "%s/%s", path, list.names[i]) > 0)
            show_tree(inner);
    }
}
