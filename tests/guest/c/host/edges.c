// Copies its input as an event loop does: it waits for edges, and takes a short read to mean that
// nothing is left.
// libc: musl

#include <sys/epoll.h>
#include <unistd.h>

int main(void) {
    static char buffer[1 << 20];
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    int epoll = epoll_create1(0);
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, 0, &event))
        return 1;
    while (epoll_wait(epoll, &event, 1, -1) == 1) {
        ssize_t len = read(0, buffer, sizeof buffer);
        if (len <= 0)
            return len < 0;
        if (write(1, buffer, len) != len)
            return 2;
    }
    return 3;
}
