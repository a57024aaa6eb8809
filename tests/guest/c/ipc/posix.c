// POSIX message queues.

#include "ipc.h"

#include <mqueue.h>

static char name[32], bytes[8];

static void remove_object(int id) { mq_unlink(name); }

// A new queue for three messages of eight bytes.
static mqd_t queue(int flags) {
    sprintf(name, "/paracell-test-%d", getpid());
    struct mq_attr shape = {.mq_maxmsg = 3, .mq_msgsize = 8};
    return own(OK(mq_open(name, O_RDWR | O_CREAT | O_EXCL | flags, 0600, &shape)));
}

static const char *receive(mqd_t from, unsigned *priority) {
    static char text[9];
    text[OK(mq_receive(from, text, 8, priority))] = 0;
    return text;
}

TEST(the_oldest_of_the_most_urgent_comes_first) {
    mqd_t mq = queue(O_NONBLOCK);
    struct mq_attr now;
    unsigned priority;
    CHECK_EQ(ready(mq), POLLOUT);
    OK(mq_send(mq, "low", 3, 1));
    OK(mq_send(mq, "first", 5, 9));
    OK(mq_send(mq, "second", 6, 9));
    FAILS(mq_send(mq, "", 0, 0), EAGAIN);
    CHECK_EQ(ready(mq), POLLIN);
    OK(mq_getattr(mq, &now));
    CHECK(now.mq_curmsgs == 3 && now.mq_msgsize == 8 && now.mq_flags == O_NONBLOCK);
    CHECK_STR(receive(mq, &priority), "first");
    CHECK_EQ(priority, 9);
    CHECK_STR(receive(mq, NULL), "second");
    CHECK_STR(receive(mq, NULL), "low");
    FAILS(mq_receive(mq, bytes, 8, NULL), EAGAIN);
    FAILS(mq_receive(mq, bytes, 7, NULL), EMSGSIZE);
    FAILS(mq_send(mq, "too long!", 9, 0), EMSGSIZE);
    FAILS(mq_send(mq, "", 0, 32768), EINVAL);
    FAILS(mq_send(memory_file(), "", 0, 0), EBADF);
}

TEST(a_name_finds_its_queue_until_it_is_unlinked) {
    mqd_t mq = queue(0), reading = OK(mq_open(name, O_RDONLY));
    FAILS(mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, NULL), EEXIST);
    FAILS(mq_open("/a/b", O_RDWR), EACCES);
    FAILS(mq_send(reading, "", 0, 0), EBADF);
    if (geteuid() == 0)
        IN_CHILD(become(NOBODY); FAILS(mq_open(name, O_RDONLY), EACCES);
                 FAILS(mq_unlink(name), EACCES));
    OK(mq_unlink(name));
    FAILS(mq_open(name, O_RDONLY), ENOENT);
    FAILS(mq_open(name, O_RDWR | O_CREAT, 0600, &(struct mq_attr){.mq_msgsize = 8}), EINVAL);
    OK(mq_send(mq, "still", 5, 0));
    CHECK_STR(receive(reading, NULL), "still");
}

TEST(both_sides_wait) {
    mqd_t mq = queue(O_NONBLOCK);
    OK(mq_setattr(mq, &(struct mq_attr){}, NULL));
    FAILS(mq_timedreceive(mq, bytes, 8, NULL, &(struct timespec){1, 0}), ETIMEDOUT);
    IN_CHILD(keep_interrupting(0); FAILS(mq_receive(mq, bytes, 8, NULL), EINTR));
    pid_t child = CHILD(for (char c = 'a'; c <= 'z'; c++) OK(mq_send(mq, &c, 1, 0)));
    for (char c = 'a'; c <= 'z'; c++)
        CHECK_EQ(*receive(mq, NULL), c);
    EXITS(child, 0);
}

TEST(one_process_is_told_of_a_first_message) {
    mqd_t mq = queue(0);
    sigset_t set;
    siginfo_t info;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    OK(sigprocmask(SIG_BLOCK, &set, NULL));
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1,
                             .sigev_value = {7}};
    OK(mq_notify(mq, &event));
    pid_t child = CHILD(FAILS(mq_notify(mq, &event), EBUSY); OK(mq_send(mq, "", 0, 0)));
    CHECK_EQ(sigwaitinfo(&set, &info), SIGUSR1);
    CHECK(info.si_code == SI_MESGQ && info.si_pid == child && info.si_value.sival_int == 7);
    EXITS(child, 0);
    OK(mq_notify(mq, &event));
    OK(mq_send(mq, "", 0, 0));
    FAILS(sigtimedwait(&set, NULL, &(struct timespec){}), EAGAIN);
    OK(mq_notify(mq, NULL));
    OK(mq_notify(mq, &event));
}

static int bell[2];

static void ring(union sigval value) { OK(write(bell[1], &value.sival_int, sizeof(int))); }

TEST(a_first_message_can_start_a_thread) {
    mqd_t it = queue(0);
    int value;
    OK(pipe(bell));
    struct sigevent event = {
        .sigev_notify = SIGEV_THREAD, .sigev_notify_function = ring, .sigev_value.sival_int = 42};
    OK(mq_notify(it, &event));
    OK(mq_send(it, "a", 1, 0));
    OK(read(bell[0], &value, sizeof value));
    CHECK_EQ(value, 42);
}

CELL_TEST(a_privileged_queue_may_be_longer, "--cap-add SYS_RESOURCE") {
    struct mq_attr longer = {.mq_maxmsg = 11, .mq_msgsize = 8};
    OK(mq_open("/long", O_RDWR | O_CREAT, 0600, &longer));
    become(NOBODY);
    FAILS(mq_open("/other", O_RDWR | O_CREAT, 0600, &longer), EINVAL);
}
