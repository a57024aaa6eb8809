// Asynchronous I/O.

#include "files.h"

#include <linux/aio_abi.h>
#include <sys/eventfd.h>

static aio_context_t context;
static struct io_event events[4];

static void set_up(int count) {
    NEED_CALL(SYS_io_setup);
    context = 0;
    OK(syscall(SYS_io_setup, count, &context));
}

static long submit(struct iocb *request) { return syscall(SYS_io_submit, context, 1, &request); }

static long collect(long least, struct timespec *timeout) {
    return syscall(SYS_io_getevents, context, least, COUNT(events), events, timeout);
}

static struct iocb request(int opcode, int fd, const void *buffer, long len, long offset) {
    return (struct iocb){.aio_data = 77, .aio_lio_opcode = opcode, .aio_fildes = fd,
                         .aio_buf = (long)buffer, .aio_nbytes = len, .aio_offset = offset};
}

static long perform(struct iocb it) {
    CHECK_EQ(submit(&it), 1);
    CHECK_EQ(collect(1, NULL), 1);
    CHECK(events[0].data == 77 && events[0].obj == (long)&it);
    return events[0].res;
}

TEST(each_request_gives_an_event) {
    int fd = file_with("file", "abcdef");
    char bytes[8] = "";
    struct iovec halves[] = {{bytes, 2}, {bytes + 2, 5}};
    set_up(4);
    CHECK_EQ(perform(request(IOCB_CMD_PWRITE, fd, "XY", 2, 1)), 2);
    CHECK_EQ(perform(request(IOCB_CMD_FDSYNC, fd, NULL, 0, 0)), 0);
    CHECK_EQ(perform(request(IOCB_CMD_PREADV, fd, halves, 2, 1)), 5);
    CHECK_STR(bytes, "XYdef");
    CHECK_EQ(perform(request(IOCB_CMD_PREAD, fd, BAD_ADDRESS, 2, 0)), -EFAULT);
    CHECK_EQ(collect(1, &(struct timespec){0, 1000000}), 0);
    GET(fd, "aXYdef");
}

TEST(a_bad_request_is_not_submitted) {
    write_file("file", "");
    int fd = OK(open("file", O_RDONLY));
    struct iocb good = request(IOCB_CMD_PREAD, fd, events, 1, 0), bad = good, *both[] = {&good, &bad};
    set_up(4);
    bad.aio_lio_opcode = 99;
    FAILS(submit(&bad), EINVAL);
    bad.aio_lio_opcode = IOCB_CMD_PWRITE;
    FAILS(submit(&bad), EBADF);
    CHECK_EQ(syscall(SYS_io_submit, context, 2, both), 1);
    FAILS(syscall(SYS_io_setup, 1, &context), EINVAL);
    IN_CHILD(FAILS(submit(&good), EINVAL));
    OK(syscall(SYS_io_destroy, context));
    FAILS(submit(&good), EINVAL);
}

TEST(a_full_ring_refuses_until_it_is_read) {
    struct iocb it = request(IOCB_CMD_PREAD, file_with("file", "a"), &(char){0}, 1, 0);
    it.aio_flags = IOCB_FLAG_RESFD, it.aio_resfd = OK(eventfd(0, 0));
    set_up(8);
    uint64_t submitted = 0, rung;
    while (submit(&it) == 1)
        submitted++;
    CHECK(errno == EAGAIN && submitted >= 8);
    OK(read(it.aio_resfd, &rung, 8));
    CHECK_EQ(rung, submitted);
    // A library may take events by moving the head itself.
    ((volatile unsigned *)context)[2]++;
    for (long got; (got = OK(collect(0, NULL)));)
        submitted -= got;
    CHECK_EQ(submitted, 1);
    CHECK_EQ(submit(&it), 1);
}
