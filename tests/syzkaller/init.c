// The first process of a cell that syzkaller fuzzes. It runs the executor, whose standard input is a
// socket that it joins to its own input and output. When the executor ends, or at SIGTERM, it ends
// all other processes and has the kernel audit itself. Without arguments it only exits.

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// In seconds.
enum { SAVE_EVERY = 30, PATIENCE = 30 };

static long must(long result, const char *what) {
    if (result < 0) {
        fprintf(stderr, "FATAL ERROR: %s: %s\n", what, strerror(errno));
        exit(1);
    }
    return result;
}
#define MUST(call) must(call, #call)

static void copy_file(int to, const char *from) {
    static char bytes[1 << 16];
    int file = MUST(open(from, O_RDONLY));
    for (long len; (len = read(file, bytes, sizeof bytes)) > 0;)
        MUST(write(to, bytes, len));
    close(file);
}

// Bytes on their way from one descriptor to another.
struct stream {
    int from, to;
    long start, end;
    char bytes[1 << 16];
};

static struct pollfd awaited(const struct stream *it) {
    return it->start == it->end ? (struct pollfd){it->from, POLLIN, 0}
                                : (struct pollfd){it->to, POLLOUT, 0};
}

// Returns 0 once either side has hung up.
static int advance(struct stream *it) {
    if (it->start == it->end) {
        it->start = 0;
        if ((it->end = read(it->from, it->bytes, sizeof it->bytes)) <= 0)
            return 0;
    }
    long len = write(it->to, it->bytes + it->start, it->end - it->start);
    it->start += len > 0 ? len : 0;
    return len > 0 || errno == EAGAIN;
}

static void save_blocks(int file) {
    MUST(lseek(file, 0, SEEK_SET));
    copy_file(file, "/sys/kernel/debug/blocks");
}

static void relay(int socket, int stop, int blocks) {
    static struct stream in, out;
    in.to = out.from = socket;
    out.to = STDOUT_FILENO;
    MUST(fcntl(socket, F_SETFL, O_NONBLOCK));
    for (time_t saved = time(0);;) {
        struct pollfd fds[] = {awaited(&in), awaited(&out), {stop, POLLIN, 0}};
        poll(fds, 3, 1000 * SAVE_EVERY);
        if ((fds[0].revents && !advance(&in)) || (fds[1].revents && !advance(&out)) || fds[2].revents)
            return;
        if (time(0) >= saved + SAVE_EVERY) {
            save_blocks(blocks);
            saved = time(0);
        }
    }
}

static void end_the_others(void) {
    for (time_t start = time(0); time(0) < start + PATIENCE; usleep(1000)) {
        kill(-1, SIGKILL);
        long child;
        while ((child = waitpid(-1, 0, __WALL | WNOHANG)) > 0) {}
        if (child < 0)
            return;
    }
    fprintf(stderr, "panic: a process has outlived SIGKILL\n");
}

static void audit(const char *when) {
    fprintf(stderr, "audit %s\n", when);
    copy_file(STDERR_FILENO, "/sys/kernel/debug/audit");
}

int main(int count, char **words) {
    if (count < 2)
        return 0;
    char name[] = "/out/XXXXXX";
    int blocks = MUST(mkostemp(name, O_CLOEXEC)), ends[2];
    MUST(mkdir("/dev/binderfs/file2", 0777));
    MUST(mount("/layer", "/dev/binderfs/file2", 0, MS_BIND, 0));
    MUST(mount(0, "/sys", 0, MS_REMOUNT | MS_BIND, 0));
    // Or a program would change the executor's mode through /proc/self/exe, and no more could start.
    MUST(mount(words[1], words[1], 0, MS_BIND, 0));
    MUST(mount(0, words[1], 0, MS_REMOUNT | MS_BIND | MS_RDONLY, 0));
    audit("before");
    MUST(mount("work", "/tmp", "tmpfs", 0, 0));
    MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    if (MUST(fork()) == 0) {
        MUST(chdir("/tmp"));
        MUST(dup2(ends[1], STDIN_FILENO));
        MUST(dup2(STDERR_FILENO, STDOUT_FILENO));
        MUST(execv(words[1], words + 1));
    }
    close(ends[1]);
    signal(SIGPIPE, SIG_IGN);
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, 0);
    relay(ends[0], MUST(signalfd(-1, &stop, 0)), blocks);

    end_the_others();
    close(ends[0]);
    MUST(umount2("/tmp", MNT_DETACH));
    save_blocks(blocks);
    sleep(1);
    audit("after");
}
