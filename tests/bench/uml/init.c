/* User-Mode Linux's first process: mounts /dev/shm, runs its arguments, and powers off. The exit
 * status cannot leave the guest, so it is printed. */

#include <stdio.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

static int run(char **command)
{
    if (mkdir("/dev/shm", 01777) != 0 || mount("shm", "/dev/shm", "tmpfs", 0, NULL) != 0) {
        perror("init: /dev/shm");
        return 125;
    }
    pid_t child = fork();
    if (child == 0) {
        execv(command[0], command);
        perror("init: execv");
        _exit(127);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child)
        return 125;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int main(int argc, char **argv)
{
    printf("exited %d\n", argc > 1 ? run(argv + 1) : 125);
    fflush(stdout);
    tcdrain(STDOUT_FILENO);
    return reboot(RB_POWER_OFF);
}
