// Uses and frees memory as it is told, so that a test on the host can watch what the cell holds.
//
// Each line of input is a verb and a number of MiB. It answers "done" to each, and to its start.
// libc: musl
#include "mm/memory.h"

static char *start;
static int file;
static pid_t child;

static void *use_stack(void *barrier) {
    char frame[MIB];
    stamp(frame, MIB, 1);
    pthread_barrier_wait(barrier);
    return NULL;
}

static void run_threads(long count) {
    pthread_t threads[count];
    pthread_attr_t large;
    pthread_barrier_t barrier;
    pthread_attr_init(&large);
    pthread_attr_setstacksize(&large, 2 * MIB);
    pthread_barrier_init(&barrier, NULL, count);
    for (long i = 0; i < count; i++)
        CHECK_EQ(pthread_create(&threads[i], &large, use_stack, &barrier), 0);
    for (long i = 0; i < count; i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
}

static void obey(const char *verb, long len) {
#define IS(name) !strcmp(verb, name)
    if (IS("map"))
        start = map(len);
    else if (IS("map-shared"))
        start = map_shared(len);
    else if (IS("brk"))
        CHECK_EQ(syscall(SYS_brk, (start = sbrk(0)) + len), start + len);
    else if (IS("write"))
        stamp(start, len, 1);
    else if (IS("scatter"))
        stamp_every(start, len, 256 * KIB, 1);
    else if (IS("read"))
        for (long at = 0; at < len; at += PAGE)
            peek(start + at);
    else if (IS("unmap"))
        OK(munmap(start, len));
    else if (IS("unbrk"))
        CHECK_EQ(syscall(SYS_brk, start), start);
    else if (IS("discard"))
        OK(madvise(start, len, MADV_DONTNEED));
    else if (IS("discard-odd"))
        for (long at = PAGE; at < len; at += 2 * PAGE)
            OK(madvise(start + at, PAGE, MADV_DONTNEED));
    else if (IS("read-even"))
        STAMPED_EVERY(start, len, 2 * PAGE, 1);
    else if (IS("file"))
        file = numbered_file(len);
    else if (IS("truncate"))
        OK(ftruncate(file, len));
    else if (IS("close"))
        OK(close(file));
    else if (IS("fork")) {
        struct baton written = new_baton();
        child = CHILD(stamp(start, len, 2), pass(written), pause());
        take(written);
    } else if (IS("kill"))
        OK(kill(child, SIGKILL)), KILLED(child, SIGKILL);
    else if (IS("threads"))
        run_threads(len / MIB);
    else
        FAIL("no verb is called %s", verb);
}

HELPER(obey) {
    check_enter_directory();
    char verb[16];
    for (long mib; dprintf(1, "done\n") > 0 && scanf("%15s %ld", verb, &mib) == 2;)
        obey(verb, mib * MIB);
    return 0;
}
