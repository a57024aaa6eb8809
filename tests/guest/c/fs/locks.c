// Advisory locks.
#include "files.h"

#include <sys/file.h>

static int lock(int fd, int command, short type, off_t start, off_t len) {
    return fcntl(fd, command, &(struct flock){.l_type = type, .l_start = start, .l_len = len});
}

// The lock that covers a byte, as an owner without locks sees it.
static struct flock lock_at(int observer, off_t byte) {
    struct flock found = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    OK(fcntl(observer, F_OFD_GETLK, &found));
    return found;
}

TEST(ranges_split_and_merge_as_in_a_model) {
    enum { BYTES = 24 };
    short model[BYTES], types[] = {F_RDLCK, F_WRLCK, F_UNLCK};
    uint64_t seed = 3;
    int fd = file_with("f", "");
    for (int i = 0; i < BYTES; i++)
        model[i] = F_UNLCK;
    for (int turn = 0; turn < 300; turn++) {
        int start = next_random(&seed) % BYTES, len = 1 + next_random(&seed) % (BYTES - start);
        short type = types[next_random(&seed) % 3];
        OK(turn % 2 ? lock(fd, F_SETLK, type, start, len)
                    : lock(fd, F_SETLK, type, start + len, -len));
        for (int i = start; i < start + len; i++)
            model[i] = type;
        for (int first = 0, end = 0; first < BYTES; first = end) {
            while (end < BYTES && model[end] == model[first])
                end++;
            struct flock found = lock_at(fd, end - 1);
            CHECK_EQ(found.l_type, model[first]);
            if (found.l_type != F_UNLCK)
                CHECK(found.l_start == first && found.l_len == end - first &&
                      found.l_pid == getpid());
        }
    }
}

TEST(a_record_lock_belongs_to_a_process) {
    int fd = file_with("f", "");
    OK(lock(fd, F_SETLK, F_RDLCK, 10, 0));
    IN_CHILD({
        OK(lock(fd, F_SETLK, F_RDLCK, 0, 0));
        OK(lock(fd, F_SETLK, F_WRLCK, 0, 10));
        FAILS(lock(fd, F_SETLK, F_WRLCK, GIB, 1), EAGAIN);
        keep_interrupting(0);
        FAILS(lock(fd, F_SETLKW, F_WRLCK, 0, 0), EINTR);
    });
    CHECK_EQ(lock_at(fd, 0).l_type, F_UNLCK);
    CHECK(lock_at(fd, 10).l_type == F_RDLCK && lock_at(fd, 10).l_len == 0);
    OK(close(OK(open("f", O_RDONLY))));
    CHECK_EQ(lock_at(fd, 10).l_type, F_UNLCK);
    FAILS(lock(OK(open("f", O_RDONLY)), F_SETLK, F_WRLCK, 0, 0), EBADF);
    FAILS(lock(fd, F_SETLK, F_WRLCK, 1, -2), EINVAL);
    FAILS(lock(fd, F_SETLK, F_WRLCK, INT64_MAX, 2), EOVERFLOW);
    FAILS(lock(fd, F_SETLK, 9, 0, 0), EINVAL);
}

TEST(an_open_file_can_own_a_lock) {
    int first = file_with("f", ""), second = OK(open("f", O_RDWR)), copy = OK(dup(first));
    OK(lock(first, F_OFD_SETLK, F_WRLCK, 0, 0));
    OK(close(first));
    FAILS(lock(second, F_OFD_SETLK, F_RDLCK, 0, 0), EAGAIN);
    FAILS(lock(copy, F_SETLK, F_RDLCK, 0, 0), EAGAIN);
    CHECK_EQ(lock_at(second, 0).l_pid, -1);
    OK(close(copy));
    OK(lock(second, F_OFD_SETLK, F_RDLCK, 0, 0));
}

TEST(one_side_of_a_deadlock_is_refused) {
    int ends[2], status, fd = file_with("f", "");
    OK(pipe(ends));
    OK(lock(fd, F_SETLK, F_WRLCK, 0, 1));
    pid_t child = CHILD({
        OK(lock(fd, F_SETLK, F_WRLCK, 1, 1));
        PUT(ends[1], "x");
        _exit(lock(fd, F_SETLKW, F_WRLCK, 0, 1) ? errno : 0);
    });
    GET(ends[0], "x");
    int mine = lock(fd, F_SETLKW, F_WRLCK, 1, 1) ? errno : 0;
    OK(close(fd));
    OK(waitpid(child, &status, 0));
    CHECK_EQ(mine + WEXITSTATUS(status), EDEADLK);
}

TEST(whole_file_locks) {
    int first = file_with("f", ""), second = OK(open("f", O_RDONLY));
    OK(flock(first, LOCK_SH));
    OK(flock(second, LOCK_SH));
    OK(lock(first, F_SETLK, F_WRLCK, 0, 0));
    FAILS(flock(second, LOCK_EX | LOCK_NB), EWOULDBLOCK);
    OK(flock(first, LOCK_EX | LOCK_NB));
    FAILS(flock(first, LOCK_SH | LOCK_EX), EINVAL);
    // The child shares the open file, and so keeps its lock until it ends.
    CHILD(sleep_ms(20), PUT(first, "done"));
    OK(close(first));
    OK(flock(second, LOCK_EX));
    CHECK_STR(read_file("f"), "done");
}
