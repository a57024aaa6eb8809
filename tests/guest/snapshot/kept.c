// The program in the snapshots of `tests/tests/snapshots/kept`. It sets up a little of everything, says
// `ready`, and goes on at a line of input. It runs from a copy of itself in memory, so that its root and its
// volume need only hold text.

#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), _exit(1)))

static int sockets[2];

static void show(const char *what, int fd)
{
    char text[64];
    ssize_t len = read(fd, text, sizeof text);
    CHECK(len >= 0);
    printf("%s: %.*s\n", what, (int)len, text);
}

static void *echo(void *unused)
{
    char byte;
    CHECK(read(sockets[1], &byte, 1) == 1 && write(sockets[1], "echoed", 6) == 6);
    return unused;
}

static void connect_loopback(void)
{
    struct sockaddr_in address = {AF_INET, htons(80), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    CHECK(connect(sockets[0] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0);
    CHECK((sockets[1] = accept(listener, NULL, NULL)) >= 0);
}

int main(int argc, char **argv)
{
    if (argc == 1) {
        int own = open(argv[0], O_RDONLY | O_CLOEXEC), copy = open("/kept", O_WRONLY | O_CREAT, 0700);
        CHECK(sendfile(copy, own, NULL, 1 << 30) > 0 && close(copy) == 0);
        CHECK(execl("/kept", "kept", "again", NULL) == 0);
    }
    int ends[2], status;
    char line[64];
    uint64_t ticks;
    pthread_t thread;
    int root = open("/text", O_RDONLY), layer = open("/made", O_RDWR | O_CREAT, 0600);
    CHECK(pwrite(layer, "in the layer", 12, 0) == 12 && pipe(ends) == 0);
    char *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (fork() == 0)
        _exit(read(ends[0], shared, 64) != 5);
    connect_loopback();
    CHECK(pthread_create(&thread, NULL, echo, NULL) == 0);
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    CHECK(timerfd_settime(timer, 0, &(struct itimerspec){{0, 20000000}, {0, 20000000}}, NULL) == 0);
    puts("ready");
    fflush(stdout);

    CHECK(fgets(line, sizeof line, stdin));
    printf("input: %s", line);
    show("root", root);
    show("layer", layer);
    show("volume", open("/volume/text", O_RDONLY));
    CHECK(write(sockets[0], "", 1) == 1 && pthread_join(thread, NULL) == 0);
    show("thread", sockets[0]);
    CHECK(write(ends[1], "piped", 5) == 5 && wait(&status) > 0 && status == 0);
    printf("child: %s\n", shared);
    CHECK(read(timer, &ticks, 8) == 8 && read(timer, &ticks, 8) == 8);
    puts("timer: ticks");
    return 7;
}
