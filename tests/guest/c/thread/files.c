// Threads share descriptors, so each sees at once what another does to one that it has just used.

#include "check.h"

#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>

static int ends[2], other[2];

static void *closes(void *unused) {
    OK(close(ends[1]));
    return NULL;
}

static void *closes_a_range(void *unused) {
    OK(syscall(SYS_close_range, ends[1], ends[1], 0));
    return NULL;
}

static void *replaces(void *unused) {
    OK(dup2(other[1], ends[1]));
    return NULL;
}

static void *waits(void *unused) {
    pause();
    return NULL;
}

// Returns another descriptor for the end that the thread has taken away.
static int use_and_then(void *(*change)(void *)) {
    pthread_t idle, busy;
    CHECK(pthread_create(&idle, NULL, waits, NULL) == 0);
    OK(pipe(ends));
    OK(pipe2(other, O_NONBLOCK));
    int spare = OK(dup(ends[1]));
    CHECK(write(ends[1], "a", 1) == 1 && write(ends[1], "b", 1) == 1);
    CHECK(pthread_create(&busy, NULL, change, NULL) == 0 && pthread_join(busy, NULL) == 0);
    return spare;
}

static void expect_the_end(int spare) {
    char bytes[4];
    OK(close(spare));
    CHECK(read(ends[0], bytes, 4) == 2 && read(ends[0], bytes, 4) == 0);
}

TEST(a_descriptor_that_another_has_closed_is_gone) {
    for (int way = 0; way < 2; way++) {
        int spare = use_and_then(way ? closes : closes_a_range);
        FAILS(write(ends[1], "c", 1), EBADF);
        expect_the_end(spare);
    }
}

TEST(one_that_another_has_replaced_is_the_new_file) {
    int spare = use_and_then(replaces);
    char byte;
    CHECK(write(ends[1], "c", 1) == 1 && read(other[0], &byte, 1) == 1 && byte == 'c');
    expect_the_end(spare);
}

static void *reopens(void *unused) {
    OK(close(ends[1]));
    CHECK_EQ(dup(other[1]), ends[1]);
    return NULL;
}

TEST(so_is_one_whose_number_another_has_used_again) {
    int spare = use_and_then(reopens);
    char byte;
    CHECK(write(ends[1], "c", 1) == 1 && read(other[0], &byte, 1) == 1 && byte == 'c');
    expect_the_end(spare);
}

TEST(a_table_of_its_own_owes_nothing_to_the_old_one) {
    pthread_t idle;
    char byte;
    CHECK(pthread_create(&idle, NULL, waits, NULL) == 0);
    OK(pipe(ends));
    OK(pipe2(other, O_NONBLOCK));
    // Whichever number of changes the two tables have seen.
    for (int changes = 0; changes < 8; changes++) {
        OK(unshare(CLONE_FILES));
        CHECK(pthread_create(&idle, NULL, waits, NULL) == 0);
        int fd = OK(dup(ends[1]));
        for (int count = 0; count < changes; count++)
            OK(close(dup(0)));
        CHECK(write(fd, "a", 1) == 1);
        OK(unshare(CLONE_FILES));
        CHECK(pthread_create(&idle, NULL, waits, NULL) == 0);
        OK(dup2(other[1], fd));
        CHECK(write(fd, "b", 1) == 1 && read(other[0], &byte, 1) == 1);
    }
}
