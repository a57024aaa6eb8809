// With no argument, the small program that the benchmark calls. With `fork`, it times what a call is
// compared with, and with `hold`, it fills 256 MiB and reads all of that at each line of input.

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static int time_forks(int count)
{
    while (count--) {
        long start = nanoseconds();
        pid_t child = fork();
        if (child == 0)
            _exit(0);
        if (waitpid(child, NULL, 0) != child)
            return 1;
        printf("%ld\n", nanoseconds() - start);
    }
    return 0;
}

static int hold(void)
{
    const long words = (256 << 20) / sizeof(long);
    long *heap = malloc(256 << 20);
    for (long index = 0; index < words; index++)
        heap[index] = index;
    for (char byte = '\n'; write(1, &byte, 1) == 1 && read(0, &byte, 1) == 1;)
        for (long index = 0; index < words; index += 512)
            if (((volatile long *)heap)[index] != index)
                return 1;
    return 0;
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return strcmp(argv[1], "fork") == 0 ? time_forks(atoi(argv[2])) : hold();
    char bytes[256];
    int call = open("/dev/call", O_RDWR);
    ssize_t len = read(call, bytes, sizeof bytes);
    for (ssize_t index = 0; index < len; index++)
        bytes[index] ^= ' ';
    return write(call, bytes, len) != len || fsync(call);
}
