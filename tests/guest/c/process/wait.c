// How a process ends, and what its parent learns.
#include "tasks.h"

#include <sys/times.h>

TEST(exit_code_is_one_byte) {
    EXITS(CHILD(_exit(0x1234)), 0x34);
    EXITS(CHILD(syscall(SYS_exit, 9)), 9);
}

TEST(no_children) {
    FAILS(wait(NULL), ECHILD);
    FAILS(waitpid(getpid(), NULL, WNOHANG), ECHILD);
    FAILS(waitpid(-1, NULL, WEXITED), EINVAL);
    FAILS(waitid(P_ALL, 0, &(siginfo_t){0}, WNOHANG), EINVAL);
    FAILS(waitid(P_PID, 0, &(siginfo_t){0}, WEXITED), EINVAL);
}

TEST(nohang_and_nowait) {
    struct cue cue = new_cue();
    pid_t child = CHILD(await(cue); _exit(7));
    siginfo_t info = {.si_signo = 1};
    CHECK_EQ(waitpid(child, NULL, WNOHANG), 0);
    OK(waitid(P_PID, child, &info, WEXITED | WNOHANG));
    CHECK(info.si_signo == 0 && info.si_pid == 0);
    give(cue);
    OK(waitid(P_ALL, 0, &info, WEXITED | WNOWAIT));
    CHECK(info.si_signo == SIGCHLD && info.si_code == CLD_EXITED && info.si_status == 7);
    CHECK(info.si_pid == child && info.si_uid == getuid());
    OK(kill(child, SIGKILL));
    FAILS(waitid(P_PID, child, &info, WSTOPPED), ECHILD);
    EXITS(child, 7);
    FAILS(kill(child, 0), ESRCH);
}

TEST(by_group) {
    pid_t inside = CHILD(hang()), outside = CHILD(hang());
    OK(setpgid(outside, outside));
    OK(kill(-outside, SIGTERM));
    OK(waitid(P_PGID, outside, &(siginfo_t){0}, WEXITED | WNOWAIT));
    CHECK_EQ(waitpid(0, NULL, WNOHANG), 0);
    CHECK_EQ(waitpid(-outside, NULL, 0), outside);
    OK(kill(inside, SIGTERM));
    CHECK_EQ(waitpid(0, NULL, 0), inside);
}

TEST(many_children) {
    long sum = 0;
    for (int i = 0; i < 100; i++)
        CHILD(_exit(i));
    for (int status; wait(&status) > 0;)
        sum += WEXITSTATUS(status);
    CHECK_EQ(errno, ECHILD);
    CHECK_EQ(sum, 4950);
}

TEST(sigchld_describes_the_child) {
    mask(SIG_BLOCK, SIGCHLD);
    pid_t child = CHILD(raise(SIGUSR1));
    siginfo_t info = take(SIGCHLD);
    CHECK(info.si_pid == child && info.si_code == CLD_KILLED && info.si_status == SIGUSR1);
    KILLED(child, SIGUSR1);
}

TEST(sigchld_does_not_interrupt_the_wait_for_it) {
    handle(SIGCHLD, note, 0);
    for (int i = 0; i < 200; i++) {
        pid_t child = CHILD();
        CHECK_EQ(wait(NULL), child);
        EVENTUALLY(notes == i + 1);
    }
}

TEST(no_zombies_when_unwanted) {
    signal(SIGCHLD, SIG_IGN);
    CHILD(sleep_ms(10));
    FAILS(wait(NULL), ECHILD);
    handle(SIGCHLD, note, SA_NOCLDWAIT | SA_RESTART);
    CHILD(sleep_ms(10));
    FAILS(wait(NULL), ECHILD);
    EVENTUALLY(notes == 1);
}

TEST(files_are_closed_before_the_wait_ends) {
    int ends[2];
    OK(pipe2(ends, O_NONBLOCK));
    pid_t child = CHILD();
    OK(close(ends[1]));
    EXITS(child, 0);
    CHECK_EQ(read(ends[0], &(char){0}, 1), 0);
}

TEST(orphans_go_to_the_subreaper) {
    IN_CHILD({
        pid_t reaper = getpid(), *ids = shared_page();
        OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
        IN_CHILD({
            pid_t living = CHILD(EVENTUALLY(getppid() == reaper); _exit(3));
            pid_t zombie = CHILD(_exit(4));
            OK(waitid(P_PID, zombie, &(siginfo_t){0}, WEXITED | WNOWAIT));
            ids[0] = living;
            ids[1] = zombie;
        });
        EXITS(ids[0], 3);
        EXITS(ids[1], 4);
    });
}

CELL_TEST(orphans_go_to_the_first_process, "") {
    CHECK(getpid() == 1 && getppid() == 0);
    IN_CHILD(CHILD(EVENTUALLY(getppid() == 1); _exit(5)));
    int status;
    OK(wait(&status));
    CHECK_EQ(status, 5 << 8);
}

TEST(parent_death_signal) {
    OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
    struct cue cue = new_cue();
    IN_CHILD(CHILD(OK(prctl(PR_SET_PDEATHSIG, SIGUSR2)); give(cue); hang()); await(cue));
    int status;
    OK(wait(&status));
    CHECK_EQ(status, SIGUSR2);
}

TEST(usage_includes_grandchildren) {
    struct rusage usage, children;
    pid_t child = CHILD(IN_CHILD({
        fill(16 * MIB);
        burn_ms(60);
    }));
    CHECK_EQ(wait4(child, NULL, 0, &usage), child);
    OK(getrusage(RUSAGE_CHILDREN, &children));
    struct timeval total;
    timeradd(&usage.ru_utime, &usage.ru_stime, &total);
    CHECK(total.tv_sec > 0 || total.tv_usec >= 55000);
    CHECK(usage.ru_maxrss >= 15 * KIB && usage.ru_minflt > 0);
    CHECK_EQ(children.ru_maxrss, usage.ru_maxrss);
    struct tms ticks;
    OK(times(&ticks));
    CHECK(ticks.tms_cutime + ticks.tms_cstime >= 4);
}

TEST(pidfd) {
    pid_t child = CHILD(hang());
    struct pollfd watched = {OK(syscall(SYS_pidfd_open, child, O_NONBLOCK)), POLLIN};
    siginfo_t info;
    CHECK_EQ(poll(&watched, 1, 0), 0);
    FAILS(waitid(P_PIDFD, watched.fd, &info, WEXITED), EAGAIN);
    OK(syscall(SYS_pidfd_send_signal, watched.fd, SIGTERM, NULL, 0));
    CHECK_EQ(poll(&watched, 1, -1), 1);
    OK(waitid(P_PIDFD, watched.fd, &info, WEXITED));
    CHECK(info.si_pid == child && info.si_status == SIGTERM);
    FAILS(syscall(SYS_pidfd_send_signal, watched.fd, 0, NULL, 0), ESRCH);
}
