// Files with no name, and the newer seals. `contents.c` has the older ones.

#include "files.h"

enum { FUTURE_WRITE = 0x10, EXEC = 0x20, NOEXEC_SEAL = 8, MAY_EXEC = 0x10 };

HELPER(answer) { return 42; }

TEST(a_program_can_run_from_one) {
    int program = OK(open(self_path, O_RDONLY)), fd = OK(memfd_create("program", MFD_CLOEXEC));
    static char bytes[64 * KIB];
    for (long len; (len = OK(read(program, bytes, sizeof bytes)));)
        CHECK_EQ(write(fd, bytes, len), len);
    char *argv[] = {"zero", "--helper", "answer", NULL};
    EXITS(CHILD(OK(fexecve(fd, argv, environ))), 42);
}

TEST(a_seal_on_future_writes_spares_old_mappings) {
    int fd = memory_file();
    OK(ftruncate(fd, PAGE));
    char *old = (char *)OK(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    OK(fcntl(fd, F_ADD_SEALS, FUTURE_WRITE));
    FAILS(write(fd, "x", 1), EPERM);
    FAILS(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1), EPERM);
    FAILS(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, fd, 0), EPERM);
    char *new = (char *)OK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0));
    FAILS(mprotect(new, PAGE, PROT_WRITE), EACCES);
    strcpy(old, "text");
    CHECK_STR(new, "text");
    FAILS(fcntl(OK(open(fd_path(fd), O_RDONLY)), F_ADD_SEALS, F_SEAL_GROW), EPERM);
    FAILS(fcntl(fd, F_ADD_SEALS, 0x100), EINVAL);
}

TEST(the_right_to_run_can_be_sealed) {
    int fd = memfd_create("data", NOEXEC_SEAL);
    if (fd == -1 && !in_cell())
        SKIP("needs Linux 6.3");
    CHECK_EQ(FSTAT(fd).st_mode & 0777, 0666);
    FAILS(fchmod(fd, 0766), EPERM);
    OK(fchmod(fd, 0600));
    FAILS(memfd_create("", NOEXEC_SEAL | MAY_EXEC), EINVAL);
    fd = OK(memfd_create("program", MAY_EXEC | MFD_ALLOW_SEALING));
    OK(fcntl(fd, F_ADD_SEALS, EXEC));
    CHECK_EQ(fcntl(fd, F_GET_SEALS),
             EXEC | FUTURE_WRITE | F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK);
}
