// The copy-on-write layer, over files that every host's /usr has.
#include "files.h"

#include <dirent.h>
#include <sys/mount.h>

#define LOWER "/usr/bin/env"

static char *mapping(int fd, int protection, int flags) {
    return (char *)OK(mmap(NULL, PAGE, protection, flags, fd, 0));
}

// Looks at up to `limit` names beneath a directory, which it closes. Returns how many it saw.
static long walk(int fd, long limit) {
    DIR *directory = fdopendir(fd);
    long count = 0;
    for (struct dirent *entry; count < limit && (entry = readdir(directory));) {
        struct stat status;
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
            continue;
        count++;
        // The user who runs the cell may be barred from some directories.
        if (fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == -1) {
            CHECK_EQ(errno, EACCES);
        } else if (S_ISDIR(status.st_mode)) {
            count += walk(OK(openat(fd, entry->d_name, O_RDONLY)), limit - count);
        }
    }
    OK(closedir(directory));
    return count;
}

CELL_TEST(a_write_reaches_open_files_and_mappings, "") {
    struct stat before = STAT(LOWER);
    int reader = OK(open(LOWER, O_RDONLY)), writer = OK(open(LOWER, O_RDWR));
    char *shared = mapping(reader, PROT_READ, MAP_SHARED), bytes[4];
    CHECK_MEM(shared, "\177ELF", 4);
    CHECK_EQ(FSTAT(writer).st_mtime, before.st_mtime);
    CHECK_EQ(pwrite(writer, "e", 1, 1), 1);
    CHECK_MEM(shared, "\177eLF", 4);
    mapping(writer, PROT_WRITE, MAP_SHARED)[2] = 'l';
    CHECK_EQ(read(reader, bytes, 4), 4);
    CHECK_MEM(bytes, "\177elF", 4);
    struct stat after = STAT(LOWER);
    CHECK(after.st_ino == before.st_ino && after.st_dev == before.st_dev);
    CHECK(after.st_size == before.st_size && after.st_mtime > before.st_mtime);
}

CELL_TEST(a_mapping_past_the_end_sees_the_file_grow, "") {
    int reader = OK(open(LOWER, O_RDONLY));
    long len = FSTAT(reader).st_size;
    volatile char *shared = (char *)OK(mmap(NULL, len + MIB, PROT_READ, MAP_SHARED, reader, 0));
    (void)shared[len - 1];
    CHECK_EQ(pwrite(OK(open(LOWER, O_WRONLY)), "x", 1, len + PAGE), 1);
    CHECK_EQ(shared[len + PAGE], 'x');
}

CELL_TEST(a_shared_mapping_is_the_first_write, "") {
    mapping(OK(open(LOWER, O_RDWR)), PROT_WRITE, MAP_SHARED)[1] = 'e';
    CHECK_MEM(read_file(LOWER), "\177eLF", 4);
}

CELL_TEST(truncation_keeps_the_start, "") {
    OK(truncate(LOWER, 4));
    CHECK_STR(read_file(LOWER), "\177ELF");
    write_file("/usr/bin/ls", "new");
    CHECK_STR(read_file("/usr/bin/ls"), "new");
}

CELL_TEST(the_root_is_one_filesystem, "") {
    ino_t number = STAT("/usr/bin").st_ino;
    int fd = OK(open(LOWER, O_RDONLY));
    FAILS(rmdir("/usr/bin"), ENOTEMPTY);
    OK(rename("/usr/bin", "/root/moved"));
    CHECK_EQ(STAT("/root/moved").st_ino, number);
    CHECK_STR(link_text(fd_path(fd)), "/root/moved/env");
    OK(mkdir("/usr/bin", 0755));
    FAILS(access(LOWER, F_OK), ENOENT);
    CHECK_EQ(walk(OK(open("/usr/bin", O_RDONLY)), 1), 0);
    OK(link("/root/moved/env", LOWER));
    CHECK_EQ(STAT(LOWER).st_ino, FSTAT(fd).st_ino);
    int nameless = OK(open("/usr", O_TMPFILE | O_RDWR, 0600));
    OK(linkat(AT_FDCWD, fd_path(nameless), AT_FDCWD, "/usr/named", AT_SYMLINK_FOLLOW));
    CHECK_EQ(STAT("/usr/named").st_dev, FSTAT(fd).st_dev);
}

CELL_TEST(changes_outlast_the_cache, "-m 16m") {
    OK(chmod(LOWER, 0701));
    OK(unlink("/usr/bin/ls"));
    write_file("/usr/share/added", "text");
    ino_t number = STAT("/usr/bin/cat").st_ino;
    // The cache holds about 4,000 names.
    CHECK(walk(OK(open("/usr", O_RDONLY)), 12000) > 4000);
    CHECK_EQ(MODE(LOWER), 0701);
    FAILS(access("/usr/bin/ls", F_OK), ENOENT);
    CHECK_STR(read_file("/usr/share/added"), "text");
    CHECK_EQ(STAT("/usr/bin/cat").st_ino, number);
}

CELL_TEST(a_read_only_root_stays_so, "--read-only") {
    FAILS(open(LOWER, O_WRONLY), EROFS);
    FAILS(unlink(LOWER), EROFS);
    FAILS(chmod(LOWER, 0700), EROFS);
    FAILS(mkdir("/root/new", 0755), EROFS);
    FAILS(mount(NULL, "/", NULL, MS_REMOUNT, NULL), EPERM);
    OK(mkdir("bound", 0755));
    OK(mount("/usr", "bound", NULL, MS_BIND, NULL));
    FAILS(mount(NULL, "bound", NULL, MS_REMOUNT | MS_BIND, NULL), EPERM);
    FAILS(mkdir("bound/new", 0755), EROFS);
    write_file("/dev/shm/file", "text");
}
