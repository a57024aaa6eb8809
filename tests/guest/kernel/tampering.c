// A second carrier rewrites each request while the monitor reads it.

#include "hostile.h"

#define ROUNDS 500

// A word of the request, and the two values that it goes back and forth between.
static struct {
    volatile uint64_t *volatile place;
    volatile uint64_t values[2];
} contested;

static void scribble(void) {
    for (unsigned turn = 0;; turn++) {
        *contested.place = contested.values[turn % 2];
        // On one CPU, it leaves each value there for a while.
        if (turn % 1001 == 0)
            call(__NR_sched_yield, 0, 0, 0, 0, 0, 0);
    }
}

// The carrier may still make one store to the last place.
static void contest(volatile void *place, uint64_t harmless, uint64_t harmful) {
    static uint64_t nowhere;
    int is_started = contested.place != 0;
    contested.place = &nowhere;
    contested.values[0] = harmless;
    contested.values[1] = harmful;
    contested.place = place;
    if (!is_started)
        start_carrier(scribble);
}

// Repeats a request until the monitor has given `times` each of the answers to its two forms. It
// notes those counts, and how many files came that could be written.
static void repeat(int opcode, long node, const void *body, long len, const char *name, long harmless,
                   long refusal, long times) {
    long served = 0, refused = 0, writable = 0;
    for (long round = 0; round < ROUNDS || served < times || refused < times; round++) {
        compose(opcode, node, body, len, name, 0);
        if (round % 16 == 0)
            call(__NR_sched_yield, 0, 0, 0, 0, 0, 0);
        long error = submit(), descriptor = take();
        served += error == harmless;
        refused += error == refusal;
        if (descriptor >= 0)
            writable += call(__NR_pwrite64, descriptor, (long)"!", 1, 0, 0, 0) >= 0;
        release(descriptor);
    }
    note("served", served);
    note("refused", refused);
    note("writable", writable);
}

static uint64_t word(const char *text) {
    uint64_t value = 0;
    for (int i = 0; i < 8 && text[i]; i++)
        value |= (uint64_t)text[i] << 8 * i;
    return value;
}

// The read-only volume has a `file`, and there is one in `outside`, beside the writable volume.
void tamper_with_requests(long writable, long read_only, long times) {
    long file = lookup(read_only, "file");
    contest(&REQUEST->nodeid, writable, read_only);
    repeat(FUSE_UNLINK, writable, 0, 0, "file", ENOENT, EROFS, times);

    contest(REQUEST + 1, word("missing"), word("../outsi"));
    repeat(FUSE_UNLINK, writable, 0, 0, "../outside/file", ENOENT, EINVAL, times);

    struct fuse_open_in how = {.flags = O_RDONLY};
    contest(REQUEST + 1, O_RDONLY, O_RDWR | O_TRUNC);
    repeat(FUSE_OPEN, file, &how, sizeof how, 0, 0, EROFS, times);
}

// Moves a request's buffer between its place and the end of guest memory, until the monitor objects.
void tamper_with_descriptors(int stream) {
    struct descriptor request = {SHARE_BUFFER, MAX_MESSAGE, WRITABLE, 0};
    if (stream == STDERR)
        request = (struct descriptor){WASTE, 1, 0, 0};
    for (int is_first = 1;; is_first = 0) {
        compose(FUSE_STATFS, VOLUME, 0, 0, 0, 0);
        exchange(stream, request);
        if (is_first) {
            note("served", 1);
            contest(AT(ring_of(stream)), request.address, MEMORY_SIZE);
        }
    }
}
