// Checks that its standard streams are open, as Rust's runtime does, and reads nothing. With an
// argument, it first waits for input with `poll` and reads once.
// libc: musl

#include <poll.h>
#include <unistd.h>

int main(int count, char **arguments) {
    char line[64];
    struct pollfd streams[] = {{.fd = 0}, {.fd = 1}, {.fd = 2}}, input = {0, POLLIN, 0};
    if (poll(streams, 3, 0) < 0)
        return 1;
    if (count > 1 && (poll(&input, 1, -1) != 1 || read(0, line, sizeof line) <= 0))
        return 2;
    return usleep(200000);
}
