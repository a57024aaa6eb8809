// What the tests of execve share.
#pragma once

#include "check.h"

#include <elf.h>
#include <sys/auxv.h>

extern char **environ;

#define LIST(...) ((char *[]){__VA_ARGS__, NULL})

static inline void write_program(const char *path, const void *bytes, size_t len) {
    unlink(path);
    int fd = OK(open(path, O_WRONLY | O_CREAT | O_EXCL, 0755));
    CHECK_EQ(write(fd, bytes, len), len);
    OK(close(fd));
}

static inline void copy_self(const char *path) {
    struct stat status;
    int fd = OK(open(self_path, O_RDONLY));
    OK(fstat(fd, &status));
    void *bytes = (void *)OK(mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0));
    write_program(path, bytes, status.st_size);
    OK(munmap(bytes, status.st_size));
    OK(close(fd));
}

// Runs a block, which is to exec, in a child that must succeed. Yields what that printed.
#define OUTPUT(...)                                                                                \
    ({                                                                                             \
        IN_CHILD({                                                                                 \
            OK(dup2(OK(open("output", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)), 1));       \
            __VA_ARGS__;                                                                           \
            FAIL("%s returned: %s", #__VA_ARGS__, strerror(errno));                                \
        });                                                                                        \
        read_file("output");                                                                       \
    })

// With ECHO as its whole environment, the program prints its arguments, whatever they are.
#define ECHO LIST("ECHO=1")

__attribute__((constructor)) static void echo_if_asked(void) {
    if (!getenv("ECHO"))
        return;
    // argv ends just below envp, and argc is just below it.
    char **argv = environ - 1;
    while ((long)argv[-1] != environ - 1 - argv)
        argv--;
    for (; *argv; argv++)
        dprintf(1, "<%s>", *argv);
    _exit(0);
}
