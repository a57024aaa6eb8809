// Which files execve and execveat will run, scripts included.

#include "exec.h"

static int run(const char *path) { return execve(path, LIST("zero", "one"), ECHO); }

static long run_at(int directory, const char *path, int flags) {
    return syscall(SYS_execveat, directory, path, LIST("zero", "one"), ECHO, flags);
}

static void write_script(const char *path, const char *text) { write_program(path, text, strlen(text)); }

TEST(only_executable_regular_files_run) {
    FAILS(run("missing"), ENOENT);
    FAILS(run(""), ENOENT);
    FAILS(run("."), EACCES);
    FAILS(run("/dev/null"), EACCES);
    write_file("plain", "#!/bin/sh\n");
    FAILS(run("plain"), EACCES);
    FAILS(run("plain/below"), ENOTDIR);
    OK(mkfifo("fifo", 0755));
    FAILS(run("fifo"), EACCES);
    write_script("text", "echo hello\n");
    FAILS(run("text"), ENOEXEC);
    write_script("empty", "");
    FAILS(run("empty"), ENOEXEC);
}

HELPER(write_self) {
    FAILS(open("copy", O_WRONLY), ETXTBSY);
    return 0;
}

TEST(a_file_is_not_both_run_and_written) {
    copy_self("copy");
    int writer = OK(open("copy", O_WRONLY));
    FAILS(run("copy"), ETXTBSY);
    OK(close(writer));
    OUTPUT(execv("copy", LIST("copy", "--helper", "write_self")));
    OK(open("copy", O_WRONLY));
}

TEST(a_script_gets_its_interpreter_and_one_argument) {
    OK(symlink(self_path, "echo"));
    write_script("bare", "#!echo");
    CHECK_STR(OUTPUT(run("./bare")), "<echo><./bare><one>");
    write_script("spaced", "#! \t./echo  -a  -b \t\nsecond line\n");
    CHECK_STR(OUTPUT(run("spaced")), "<./echo><-a  -b><spaced><one>");
}

TEST(scripts_nest_five_deep) {
    OK(symlink(self_path, "0"));
    for (char name[] = "1", line[] = "#!0\n"; name[0] <= '6'; name[0]++, line[2]++)
        write_script(name, line);
    CHECK_STR(OUTPUT(run("5")), "<0><1><2><3><4><5><one>");
    FAILS(run("6"), ELOOP);
}

TEST(a_bad_script_line_is_an_error) {
    OK(symlink(self_path, "echo"));
    write_script("script", "#!missing\n");
    FAILS(run("script"), ENOENT);
    write_script("script", "#!echo\r\n");
    FAILS(run("script"), ENOENT);
    write_script("script", "#! \n");
    FAILS(run("script"), ENOEXEC);
    char line[400] = "#!";
    memset(line + 2, '/', 300);
    write_script("script", line);
    FAILS(run("script"), ENOEXEC);
}

TEST(execveat_starts_from_a_descriptor) {
    OK(mkdir("bin", 0755));
    OK(symlink(self_path, "bin/echo"));
    int directory = OK(open("bin", O_RDONLY)), program = OK(open(self_path, O_PATH | O_CLOEXEC));
    CHECK_STR(OUTPUT(run_at(directory, "echo", 0)), "<zero><one>");
    CHECK_STR(OUTPUT(run_at(program, "", AT_EMPTY_PATH)), "<zero><one>");
    CHECK_STR(OUTPUT(run_at(-1, self_path, 0)), "<zero><one>");
    FAILS(run_at(directory, "echo", AT_SYMLINK_NOFOLLOW), ELOOP);
    FAILS(run_at(directory, "echo", 1), EINVAL);
    FAILS(run_at(program, "", 0), ENOENT);
    FAILS(run_at(-1, "echo", 0), EBADF);
}

TEST(a_script_by_descriptor_is_named_under_dev_fd) {
    OK(symlink(self_path, "echo"));
    write_script("script", "#!echo\n");
    OK(dup2(OK(open(".", O_RDONLY)), 20));
    OK(dup2(OK(open("script", O_RDONLY)), 21));
    CHECK_STR(OUTPUT(run_at(20, "script", 0)), "<echo></dev/fd/20/script><one>");
    CHECK_STR(OUTPUT(run_at(21, "", AT_EMPTY_PATH)), "<echo></dev/fd/21><one>");
    OK(fcntl(21, F_SETFD, FD_CLOEXEC));
    FAILS(run_at(21, "", AT_EMPTY_PATH), ENOENT);
}

TEST(a_deleted_program_still_runs) {
    copy_self("copy");
    int program = OK(open("copy", O_RDONLY));
    OK(unlink("copy"));
    CHECK_STR(OUTPUT(run_at(program, "", AT_EMPTY_PATH)), "<zero><one>");
    CHECK_STR(OUTPUT(run("/proc/self/exe")), "<zero><one>");
}
