// The queues, and what the test and the kernel tell each other by them.

#include "hostile.h"

struct queue_registers {
    uint64_t descriptors, driver_area, device_area;
    uint32_t size;
} __attribute__((aligned(64)));

void stop(long status) { call(__NR_exit, status, 0, 0, 0, 0, 0); }

// Sleeps for this many seconds, or for ever if it is negative.
void rest(long seconds) {
    long timeout[2] = {seconds, 0};
    call(__NR_futex, (long)&timeout[1], 0, 0, seconds < 0 ? 0 : (long)timeout, 0, 0);
}

// Offers `count` requests, all for the one descriptor, on a queue of this size at this place.
void offer(int stream, long size, long table, struct descriptor request, long count) {
    long ring = ring_of(stream);
    *(struct descriptor *)AT(ring) = request;
    ((volatile uint16_t *)AT(ring + PAGE))[1] = count;
    volatile struct queue_registers *registers = (struct queue_registers *)AT(DEVICES) + stream;
    registers->descriptors = table;
    registers->driver_area = ring + PAGE;
    registers->device_area = ring + 2 * PAGE;
    registers->size = size;
    volatile uint32_t *doorbell = AT(BELLS + 64 * (1 + stream));
    *doorbell = 1;
    call(__NR_futex, (long)doorbell, 1, 1, 0, 0, 0);
    if (stream == FILES)
        call(__NR_sched_yield, TO_MONITOR, 0, 0, 0, 0, 0);
}

static void post(int stream, struct descriptor request) {
    volatile uint16_t *available = AT(ring_of(stream) + PAGE);
    offer(stream, 8, ring_of(stream), request, (uint16_t)(available[1] + 1));
}

// Offers one more request, and waits until it has been served.
void exchange(int stream, struct descriptor request) {
    volatile uint16_t *available = AT(ring_of(stream) + PAGE), *used = AT(ring_of(stream) + 2 * PAGE);
    post(stream, request);
    for (long pause[2] = {0, 200000}, word = 0; used[1] != available[1];) {
        if (stream == FILES)
            call(__NR_sched_yield, TO_MONITOR, 0, 0, 0, 0, 0);
        if (used[1] != available[1])
            call(__NR_futex, (long)&word, 0, 0, (long)pause, 0, 0);
    }
}

static struct descriptor filled(int stream, const char *bytes, unsigned len) {
    long buffer = ring_of(stream) + 3 * PAGE;
    for (unsigned i = 0; i < len; i++)
        ((volatile char *)AT(buffer))[i] = bytes[i];
    return (struct descriptor){buffer, len, 0, 0};
}

// It doesn't wait.
void send(int stream, const char *bytes, unsigned len) { post(stream, filled(stream, bytes, len)); }

// Prints a name and a number that isn't negative, as one line.
void note(const char *name, long value) {
    char line[64];
    unsigned len = 0;
    while (*name)
        line[len++] = *name++;
    line[len++] = ' ';
    long power = 1;
    while (power <= value / 10)
        power *= 10;
    for (; power; power /= 10)
        line[len++] = '0' + value / power % 10;
    line[len++] = '\n';
    exchange(STDOUT, filled(STDOUT, line, len));
}

// Says that it is waiting, and does so until it gets a byte of input, or the end of it.
void await_word(void) {
    exchange(STDOUT, filled(STDOUT, "waiting\n", 8));
    exchange(STDIN, (struct descriptor){ring_of(STDIN) + 3 * PAGE, 1, WRITABLE, 0});
}

void report_exit(long code) {
    char exited[MESSAGE_SIZE] = {0, code};
    send(REPORTS, exited, sizeof exited);
}

void finish(long code) {
    report_exit(code);
    stop(1);
}
