// A program to call. The request's first word says what to do.

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

static char request[17 << 20];
static int calls;

static size_t read_all(int fd)
{
    size_t len = 0;
    for (ssize_t got; (got = read(fd, request + len, sizeof request - 1 - len)) > 0;)
        len += got;
    request[len] = 0;
    return len;
}

static int starts(const char *word)
{
    return strncmp(request, word, strlen(word)) == 0;
}

int main(void)
{
    int call = open("/dev/call", O_RDWR);
    size_t len = read_all(call);
    calls++;
    if (starts("crash")) {
        dprintf(call, "half a reply");
        abort();
    } else if (starts("fail")) {
        dprintf(call, "half a reply");
        close(call);
        return 3;
    } else if (starts("exit")) {
        dprintf(call, "by exiting");
        return 0;
    } else if (starts("spin")) {
        for (;;)
            ;
    } else if (starts("grow")) {
        for (;;) {
            void *block = memset(malloc(1 << 20), calls, 1 << 20);
            __asm__ volatile("" : : "r"(block) : "memory");
        }
    } else if (starts("mark")) {
        int is_new = open("/tmp/mark", O_WRONLY | O_CREAT | O_EXCL, 0600) >= 0;
        dprintf(call, "call %d, %s file", calls, is_new ? "new" : "old");
    } else if (starts("random")) {
        if (getrandom(request, 16, 0) != 16 || write(call, request, 16) != 16)
            return 1;
    } else if (starts("host ")) {
        int host = open("/dev/hostcall", O_RDWR);
        if (write(host, request + 5, len - 5) < 0)
            return 1;
        errno = 0;
        read_all(host);
        dprintf(call, "%s", errno == ENOSYS ? "ENOSYS" : errno == EIO ? "EIO" : request);
    } else if (starts("flood")) {
        int is_refused = write(call, request, sizeof request) < 0 && errno == EMSGSIZE;
        dprintf(call, "%s", is_refused ? "EMSGSIZE" : "taken");
    } else if (write(call, request, len) != (ssize_t)len) {
        return 1;
    }
    fsync(call);
    // The call has returned, so this is never seen.
    puts("after the call");
}
