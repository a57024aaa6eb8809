// System V message queues.

#include "ipc.h"

static struct {
    long type;
    char text[64];
} message;

static void remove_object(int id) { msgctl(id, IPC_RMID, NULL); }

static int queue(void) { return own(OK(msgget(IPC_PRIVATE, 0600))); }

static int send(int id, long type, const char *text, int flags) {
    message.type = type;
    return msgsnd(id, &message, strlen(strcpy(message.text, text)), flags);
}

static const char *receive(int id, long type, int flags) {
    message.text[OK(msgrcv(id, &message, sizeof message.text - 1, type, flags))] = 0;
    return message.text;
}

TEST(the_type_chooses_the_message) {
    int id = queue();
    const char *texts[] = {"3a", "2a", "1a", "1b", "4a"};
    for (size_t i = 0; i < COUNT(texts); i++)
        OK(send(id, texts[i][0] - '0', texts[i], 0));
    struct msqid_ds status;
    OK(msgctl(id, IPC_STAT, &status));
    CHECK(status.msg_qnum == 5 && status.msg_cbytes == 10 && status.msg_lspid == getpid());
    CHECK_STR(receive(id, -2, 0), "1a");
    CHECK_STR(receive(id, 4, 0), "4a");
    CHECK_STR(receive(id, 3, MSG_EXCEPT), "2a");
    CHECK_STR(receive(id, 0, 0), "3a");
    CHECK_EQ(message.type, 3);
    FAILS(msgrcv(id, &message, 8, 2, IPC_NOWAIT), ENOMSG);
    FAILS(msgrcv(id, &message, 1, 1, 0), E2BIG);
    CHECK_EQ(msgrcv(id, &message, 1, LONG_MIN, MSG_NOERROR), 1);
    FAILS(msgrcv(id, &message, 8, 0, IPC_NOWAIT), ENOMSG);
    FAILS(send(id, 0, "", 0), EINVAL);
    FAILS(msgsnd(id, BAD_ADDRESS, 1, 0), EFAULT);
}

TEST(a_full_queue_holds_senders_up) {
    int id = queue();
    struct msqid_ds status;
    OK(msgctl(id, IPC_STAT, &status));
    status.msg_qbytes = 5;
    OK(msgctl(id, IPC_SET, &status));
    OK(send(id, 1, "one", 0));
    FAILS(send(id, 1, "two", IPC_NOWAIT), EAGAIN);
    pid_t child = CHILD(OK(send(id, 1, "two", 0)));
    CHECK_STR(receive(id, 0, 0), "one");
    CHECK_STR(receive(id, 0, 0), "two");
    EXITS(child, 0);
}

TEST(a_wait_ends_by_signal_or_removal) {
    int id = queue();
    IN_CHILD(keep_interrupting(SA_RESTART); FAILS(msgrcv(id, &message, 1, 0, 0), EINTR));
    pid_t child = CHILD(FAILS(msgrcv(id, &message, 1, 0, 0), EIDRM));
    char path[32];
    sprintf(path, "/proc/%d/stat", child);
    while (!strstr(read_file(path), ") S"))
        sleep_ms(1);
    OK(msgctl(id, IPC_RMID, NULL));
    EXITS(child, 0);
}

CELL_TEST(a_message_can_be_copied_by_its_place, "") {
    enum { COPY = 040000 };
    int id = queue();
    OK(send(id, 5, "first", 0));
    OK(send(id, 3, "second", 0));
    CHECK_STR(receive(id, 1, COPY | IPC_NOWAIT), "second");
    FAILS(msgrcv(id, &message, 8, 2, COPY | IPC_NOWAIT), ENOMSG);
    FAILS(msgrcv(id, &message, 8, 0, COPY), EINVAL);
    CHECK_STR(receive(id, 3, 0), "second");
}

TEST(queues_are_listed_in_proc) {
    int id = queue(), listed = -1, mode, bytes, count;
    OK(send(id, 1, "text", 0));
    for (char *line = read_file("/proc/sysvipc/msg"); listed != id; line++) {
        CHECK(line = strchr(line, '\n'));
        CHECK_EQ(sscanf(line, "%*d %d %o %d %d", &listed, &mode, &bytes, &count), 4);
    }
    CHECK(mode == 0600 && bytes == 4 && count == 1);
}

CELL_TEST(root_can_change_a_limit, "") {
    write_file("/proc/sys/kernel/msgmni", "1\n");
    CHECK_STR(read_file("/proc/sys/kernel/msgmni"), "1\n");
    queue();
    FAILS(msgget(IPC_PRIVATE, 0600), ENOSPC);
    int fd = OK(open("/proc/sys/kernel/msgmni", O_WRONLY));
    FAILS(write(fd, "many", 4), EINVAL);
    FAILS(write(fd, "99999", 5), EINVAL);
    become(NOBODY);
    FAILS(open("/proc/sys/kernel/msgmni", O_WRONLY), EACCES);
}

CELL_TEST(large_messages_run_out_of_memory_gracefully, "-m 64m") {
    static long message[MIB / sizeof(long) + 1] = {1};
    write_file("/proc/sys/kernel/msgmax", "1048576");
    write_file("/proc/sys/kernel/msgmnb", "2000000000");
    int id = OK(msgget(IPC_PRIVATE, 0600));
    while (msgsnd(id, message, MIB, IPC_NOWAIT) == 0) {}
    CHECK_EQ(errno, ENOMEM);
    OK(msgctl(id, IPC_RMID, NULL));
}
