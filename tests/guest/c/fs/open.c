// Opening files, and the table of descriptors.
#include "files.h"

TEST(creating) {
    int fd = OK(open("f", O_CREAT | O_EXCL | O_RDWR, 0066));
    CHECK_EQ(MODE("f"), 0044);
    PUT(fd, "text");
    OK(chmod("f", 0644));
    FAILS(open("f", O_CREAT | O_EXCL | O_RDWR, 0644), EEXIST);
    CHECK_EQ(FSTAT(OK(open("f", O_CREAT | O_RDWR, 0))).st_size, 4);
    CHECK_EQ(FSTAT(OK(open("f", O_TRUNC | O_WRONLY))).st_size, 0);
    FAILS(open("new/", O_CREAT | O_RDWR, 0644), EISDIR);
    FAILS(open(".", O_CREAT | O_RDONLY, 0644), EISDIR);
    FAILS(open(".", O_WRONLY), EISDIR);
    FAILS(open("f", O_DIRECTORY), ENOTDIR);
    CHECK_EQ(umask(0777), 022);
    CHECK_EQ(FSTAT(OK(creat("masked", 0777))).st_mode, S_IFREG);
}

TEST(creating_through_a_link) {
    OK(mkdir("d", 0755));
    OK(symlink("target", "d/link"));
    FAILS(open("d/link", O_CREAT | O_EXCL | O_WRONLY, 0644), EEXIST);
    FAILS(open("d/link", O_CREAT | O_NOFOLLOW | O_WRONLY, 0644), ELOOP);
    write_file("d/link", "text");
    CHECK_STR(read_file("d/target"), "text");
    FAILS(open("d/link", O_NOFOLLOW), ELOOP);
}

TEST(a_file_without_a_name) {
    int fd = open(".", O_TMPFILE | O_RDWR, 0600);
    if (fd == -1 && errno == EOPNOTSUPP && !in_cell())
        SKIP("TMPDIR has no O_TMPFILE");
    PUT(fd, "text");
    CHECK_EQ(FSTAT(fd).st_nlink, 0);
    OK(linkat(AT_FDCWD, fd_path(fd), AT_FDCWD, "named", AT_SYMLINK_FOLLOW));
    CHECK_EQ(STAT("named").st_nlink, 1);
    CHECK_STR(read_file("named"), "text");
    fd = OK(open(".", O_TMPFILE | O_RDWR | O_EXCL, 0600));
    FAILS(linkat(AT_FDCWD, fd_path(fd), AT_FDCWD, "never", AT_SYMLINK_FOLLOW), ENOENT);
    FAILS(open(".", O_TMPFILE | O_RDONLY, 0600), EINVAL);
}

TEST(a_path_descriptor_only_names) {
    char text[8] = "";
    OK(symlink("target", "link"));
    int fd = OK(open("link", O_PATH | O_NOFOLLOW | O_RDWR));
    CHECK(S_ISLNK(FSTAT(fd).st_mode));
    OK(readlinkat(fd, "", text, sizeof text));
    CHECK_STR(text, "target");
    CHECK_EQ(fcntl(OK(dup(fd)), F_GETFL), O_PATH | O_NOFOLLOW);
    FAILS(read(fd, text, 1), EBADF);
    FAILS(syscall(SYS_fchmod, fd, 0), EBADF);
    FAILS(fcntl(fd, F_SETFL, 0), EBADF);
    CHECK_EQ(ready(fd), POLLNVAL);
}

TEST(the_lowest_descriptor_is_used) {
    OK(syscall(SYS_close_range, 3, ~0u, 0));
    int first = OK(dup(1));
    for (int i = 1; i < 200; i++)
        CHECK_EQ(dup(1), first + i);
    OK(close(first + 130));
    OK(close(first + 5));
    FAILS(close(first + 5), EBADF);
    FAILS(close(-1), EBADF);
    CHECK_EQ(fcntl(1, F_DUPFD, first + 6), first + 130);
    CHECK_EQ(dup(1), first + 5);
    CHECK_EQ(dup(1), first + 200);
}

TEST(duplicates_share_a_position_and_flags) {
    int fd = file_with("f", "abcdef");
    CHECK_EQ(dup3(fd, 100, O_CLOEXEC), 100);
    OK(lseek(fd, 4, SEEK_SET));
    GET(100, "ef");
    OK(fcntl(100, F_SETFL, O_APPEND | O_WRONLY));
    CHECK_EQ(fcntl(fd, F_GETFL) & (O_APPEND | O_ACCMODE), O_APPEND | O_RDWR);
    CHECK_EQ(fcntl(fd, F_GETFD), 0);
    CHECK_EQ(dup2(100, 100), 100);
    CHECK_EQ(fcntl(100, F_GETFD), FD_CLOEXEC);
    CHECK_EQ(dup2(fd, 100), 100);
    CHECK_EQ(fcntl(100, F_GETFD), 0);
    OK(ioctl(100, FIOCLEX));
    CHECK_EQ(fcntl(100, F_GETFD), FD_CLOEXEC);
    FAILS(dup3(fd, fd, 0), EINVAL);
    FAILS(dup2(99, 100), EBADF);
    FAILS(dup2(fd, -1), EBADF);
    FAILS(fcntl(fd, 12345), EINVAL);
    FAILS(ioctl(fd, TIOCGWINSZ, &(struct winsize){}), ENOTTY);
}

TEST(the_limit_on_descriptors) {
    OK(syscall(SYS_close_range, 3, ~0u, 0));
    int ends[2], last = OK(dup(1));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){last + 2, last + 2}));
    FAILS(pipe(ends), EMFILE);
    CHECK_EQ(dup(1), last + 1);
    FAILS(open("f", O_CREAT | O_WRONLY, 0644), EMFILE);
    FAILS(access("f", F_OK), ENOENT);
    FAILS(dup2(1, last + 2), EBADF);
    FAILS(fcntl(1, F_DUPFD, last + 2), EINVAL);
}

HELPER(only_the_even_ones_are_open) {
    for (int fd = 50; fd < 60; fd++)
        CHECK_EQ(fcntl(fd, F_GETFD), fd % 2 ? -1 : 0);
    return 0;
}

TEST(exec_closes_what_is_marked) {
    for (int fd = 50; fd < 60; fd++)
        OK(dup3(1, fd, fd % 2 ? O_CLOEXEC : 0));
    IN_CHILD(exec_helper("only_the_even_ones_are_open", NULL));
    CHECK_EQ(fcntl(51, F_GETFD), FD_CLOEXEC);
}

TEST(closing_a_range) {
    for (int fd = 50; fd < 54; fd++)
        OK(dup2(1, fd));
    OK(syscall(SYS_close_range, 50, 50, 4));
    OK(syscall(SYS_close_range, 52, ~0u, 0));
    CHECK_EQ(fcntl(50, F_GETFD), FD_CLOEXEC);
    CHECK_EQ(fcntl(51, F_GETFD), 0);
    FAILS(fcntl(52, F_GETFD), EBADF);
    FAILS(fcntl(53, F_GETFD), EBADF);
    FAILS(syscall(SYS_close_range, 2, 1, 0), EINVAL);
}

HELPER(write_own_program) {
    FAILS(open("program", O_WRONLY), ETXTBSY);
    FAILS(truncate("program", 0), ETXTBSY);
    return 0;
}

TEST(a_program_is_written_or_run_but_not_both) {
    char bytes[PAGE];
    int from = OK(open(self_path, O_RDONLY)), to = OK(creat("program", 0755));
    for (long len; (len = OK(read(from, bytes, sizeof bytes)));)
        CHECK_EQ(write(to, bytes, len), len);
    self_path = "./program";
    FAILS(execl(self_path, self_path, NULL), ETXTBSY);
    OK(close(to));
    IN_CHILD(exec_helper("write_own_program", NULL));
}
