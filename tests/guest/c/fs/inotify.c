// inotify: which events each deed gives, in what order, and how they are queued and read.

#include "files.h"

#include <dirent.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/sendfile.h>

#define CHANGES (IN_ALL_EVENTS & ~(IN_OPEN | IN_ACCESS | IN_CLOSE))

static int inotify;
static uint32_t cookies[16];

// Watches a path. Descriptors count from 1.
static int watch(const char *path, uint32_t mask) {
    if (!inotify)
        inotify = OK(inotify_init1(IN_NONBLOCK));
    return OK(inotify_add_watch(inotify, path, mask));
}

// The events that wait, each as WD:KIND, then / for a directory, then =NAME.
static const char *events(void) {
    static const char *const kinds[] = {
        "access", "modify", "attrib", "written",     "closed",    "open", "from",    "to",
        "create", "delete", "gone",   "moved", NULL, "unmounted", "lost", "ignored"};
    static char text[4096], bytes[4096] __attribute__((aligned(8)));
    long len = read(inotify, bytes, sizeof bytes);
    CHECK(len > 0 || errno == EAGAIN);
    char *end = text;
    *end = 0;
    for (long at = 0, count = 0; at < len; count++) {
        struct inotify_event *event = (void *)(bytes + at);
        CHECK_EQ(__builtin_popcount(event->mask & ~IN_ISDIR), 1);
        end += sprintf(end, "%s%d:%s%s%s%s", at ? " " : "", event->wd,
                       kinds[__builtin_ctz(event->mask)], event->mask & IN_ISDIR ? "/" : "",
                       event->len ? "=" : "", event->len ? event->name : "");
        cookies[count % COUNT(cookies)] = event->cookie;
        at += sizeof *event + event->len;
    }
    return text;
}

#define EXPECT(text) CHECK_STR(events(), text)

TEST(using_a_file_tells_its_directory_and_then_itself) {
    write_file("a", "text");
    watch(".", IN_ALL_EVENTS);
    watch("a", IN_ALL_EVENTS);
    int fd = OK(open("a", O_RDWR));
    EXPECT("1:open=a 2:open");
    GET(fd, "text");
    EXPECT("1:access=a 2:access");
    GET(fd, "");
    PUT(fd, "");
    OK(close(dup(fd)));
    EXPECT("");
    PUT(fd, "more");
    EXPECT("1:modify=a 2:modify");
    OK(close(fd));
    EXPECT("1:written=a 2:written");
    OK(close(OK(open("a", O_RDONLY))));
    EXPECT("1:open=a 2:open 1:closed=a 2:closed");
}

TEST(each_way_to_change_a_file_is_seen) {
    int fd = file_with("a", "text"), from = file_with("b", "text");
    watch("a", CHANGES);
#define GIVES(call, text) (OK(call), EXPECT(text))
    GIVES(ftruncate(fd, 1), "1:modify");
    GIVES(truncate("a", 2), "1:modify");
    GIVES(open("a", O_WRONLY | O_TRUNC), "1:modify");
    GIVES(fallocate(fd, 0, 0, PAGE), "1:modify");
    GIVES(sendfile(fd, from, NULL, 2), "1:modify");
    GIVES(copy_file_range(from, NULL, fd, NULL, 2, 0), "1:modify");
    GIVES(chmod("a", 0600), "1:attrib");
    GIVES(fchown(fd, getuid(), -1), "1:attrib");
    GIVES(utimensat(AT_FDCWD, "a", NULL, 0), "1:attrib");
    GIVES(futimens(fd, (struct timespec[]){{0, UTIME_OMIT}, {1, 0}}), "1:modify");
    FAILS(ftruncate(fd, -1), EINVAL);
    EXPECT("");
}

TEST(names_come_and_go) {
    watch(".", CHANGES);
    OK(mkdir("d", 0755));
    OK(symlink("x", "l"));
    OK(mkfifo("p", 0600));
    write_file("d/deep", "");
    OK(unlink("d/deep"));
    EXPECT("1:create/=d 1:create=l 1:create=p");
    watch("d", CHANGES);
    OK(rmdir("d"));
    OK(unlink("l"));
    EXPECT("2:gone 2:ignored 1:delete/=d 1:delete=l");
    watch(".", IN_ALL_EVENTS);
    write_file("a new\n\xff", "x");
    EXPECT("1:create=a new\n\xff 1:open=a new\n\xff 1:modify=a new\n\xff 1:written=a new\n\xff");
}

TEST(listing_a_directory_reads_it) {
    OK(mkdir("d", 0755));
    watch(".", IN_ALL_EVENTS);
    DIR *directory = opendir("d");
    CHECK(readdir(directory));
    OK(closedir(directory));
    EXPECT("1:open/=d 1:access/=d 1:closed/=d");
}

TEST(a_watch_follows_the_file_through_its_links) {
    write_file("a", "");
    watch(".", CHANGES);
    watch("a", CHANGES);
    OK(link("a", "b"));
    EXPECT("2:attrib 1:create=b");
    CHECK_EQ(watch("b", CHANGES), 2);
    OK(unlink("a"));
    EXPECT("2:attrib 1:delete=a");
    OK(unlink("b"));
    EXPECT("2:attrib 2:gone 2:ignored 1:delete=b");
    FAILS(inotify_rm_watch(inotify, 2), EINVAL);
}

TEST(an_open_file_goes_when_it_is_closed) {
    int fd = file_with("a", "");
    watch(".", IN_ALL_EVENTS);
    watch("a", IN_ALL_EVENTS);
    OK(unlink("a"));
    EXPECT("2:attrib 1:delete=a");
    PUT(fd, "x");
    EXPECT("1:modify=a 2:modify");
    watch(".", IN_ALL_EVENTS | IN_EXCL_UNLINK);
    PUT(fd, "x");
    EXPECT("2:modify");
    OK(close(fd));
    EXPECT("2:written 2:gone 2:ignored");
}

TEST(the_halves_of_a_move_share_a_cookie) {
    OK(mkdir("d", 0755));
    write_file("a", "");
    write_file("d/b", "");
    const char *paths[] = {".", "d", "a", "d/b"};
    for (size_t i = 0; i < COUNT(paths); i++)
        watch(paths[i], CHANGES);
    OK(rename("a", "d/b"));
    EXPECT("1:from=a 2:to=b 4:attrib 3:moved 4:gone 4:ignored");
    uint32_t first = cookies[0];
    CHECK(first && cookies[1] == first && !cookies[2] && !cookies[3]);
    OK(rename("d", "e"));
    EXPECT("1:from/=d 1:to/=e 2:moved");
    CHECK(cookies[0] != first && cookies[0] == cookies[1]);
    OK(mkfifo("p", 0600));
    OK(syscall(SYS_renameat2, AT_FDCWD, "p", AT_FDCWD, "e/b", 2 /* RENAME_EXCHANGE */));
    EXPECT("1:create=p 1:from=p 2:to=b 2:from=b 1:to=p 3:moved");
    OK(rename("p", "p"));
    EXPECT("");
}

TEST(flags_shape_a_watch) {
    write_file("a", "");
    OK(symlink("a", "l"));
    CHECK_EQ(watch("a", IN_ATTRIB), 1);
    CHECK_EQ(watch("l", IN_MODIFY | IN_MASK_ADD), 1);
    CHECK_EQ(watch("l", IN_ATTRIB | IN_DONT_FOLLOW), 2);
    OK(chmod("a", 0600));
    OK(truncate("a", 1));
    EXPECT("1:attrib 1:modify");
    OK(dup2(inotify, 100));
    CHECK(strstr(read_file("/proc/self/fdinfo/100"), "inotify wd:2 ino:"));
    watch("a", IN_MODIFY | IN_ONESHOT);
    OK(chmod("a", 0644));
    OK(truncate("a", 2));
    OK(truncate("a", 3));
    OK(inotify_rm_watch(inotify, 2));
    EXPECT("1:modify 1:ignored 2:ignored");
    CHECK_EQ(watch("a", IN_OPEN | IN_MASK_CREATE), 3);
    FAILS(inotify_add_watch(inotify, "a", IN_OPEN | IN_MASK_CREATE), EEXIST);
}

TEST(bad_arguments_are_refused) {
    write_file("a", "");
    watch(".", IN_OPEN | IN_ONLYDIR);
    FAILS(inotify_init1(1), EINVAL);
    FAILS(inotify_add_watch(inotify, "a", IN_OPEN | IN_ONLYDIR), ENOTDIR);
    FAILS(inotify_add_watch(inotify, "a", 0), EINVAL);
    FAILS(inotify_add_watch(inotify, "a", IN_OPEN | 0x1000), EINVAL);
    FAILS(inotify_add_watch(inotify, "a", IN_OPEN | IN_MASK_ADD | IN_MASK_CREATE), EINVAL);
    FAILS(inotify_add_watch(inotify, "none", IN_OPEN), ENOENT);
    FAILS(syscall(SYS_inotify_add_watch, inotify, BAD_ADDRESS, IN_OPEN), EFAULT);
    FAILS(inotify_add_watch(memory_file(), "a", IN_OPEN), EINVAL);
    FAILS(inotify_add_watch(999, "a", IN_OPEN), EBADF);
    FAILS(inotify_rm_watch(inotify, -1), EINVAL);
    FAILS(write(inotify, "x", 1), EBADF);
    CHECK_STR(link_text(fd_path(inotify)), "anon_inode:inotify");
    OK(chmod("a", 0200));
    if (geteuid() == 0)
        become(NOBODY);
    FAILS(inotify_add_watch(inotify, "a", IN_OPEN), EACCES);
}

TEST(events_are_read_whole_and_repeats_merge) {
    char bytes[64];
    int waiting, fd = file_with("fifteen letters", ""), other = file_with("sixteen  letters", "");
    watch(".", IN_MODIFY);
    CHECK_EQ(ready(inotify), 0);
    for (int i = 0; i < 4; i++)
        PUT(i == 2 ? other : fd, "x");
    CHECK_EQ(ready(inotify), POLLIN);
    OK(ioctl(inotify, FIONREAD, &waiting));
    CHECK_EQ(waiting, 32 + 48 + 32);
    FAILS(read(inotify, bytes, 31), EINVAL);
    CHECK_EQ(read(inotify, bytes, sizeof bytes), 32);
    EXPECT("1:modify=sixteen  letters 1:modify=fifteen letters");
}

TEST(a_full_queue_says_so_once) {
    long most = atol(read_file("/proc/sys/fs/inotify/max_queued_events"));
    if (most > 100000)
        SKIP("this machine's queues are too long to fill");
    int files[] = {memory_file(), memory_file()}, waiting;
    watch(fd_path(files[0]), IN_ATTRIB);
    watch(fd_path(files[1]), IN_ATTRIB);
    for (long i = 0; i < most + 10; i++)
        OK(fchmod(files[i % 2], 0600));
    long size = most * sizeof(struct inotify_event);
    OK(ioctl(inotify, FIONREAD, &waiting));
    CHECK_EQ(waiting, size + sizeof(struct inotify_event));
    CHECK_EQ(read(inotify, malloc(size), size), size);
    OK(fchmod(files[0], 0600));
    EXPECT("-1:lost 1:attrib");
}

TEST(readers_are_woken) {
    int epoll = OK(epoll_create1(0));
    struct epoll_event event = {EPOLLIN | EPOLLET};
    watch(".", IN_CREATE);
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, inotify, &event));
    pid_t child = CHILD(write_file("a", ""));
    CHECK_EQ(epoll_wait(epoll, &event, 1, -1), 1);
    EXPECT("1:create=a");
    EXITS(child, 0);
    OK(fcntl(inotify, F_SETFL, 0));
    child = CHILD(sleep_ms(5); write_file("b", ""));
    EXPECT("1:create=b");
    EXITS(child, 0);
    keep_interrupting(0);
    FAILS(read(inotify, (char[64]){}, 64), EINTR);
}

TEST(a_mapping_keeps_its_file_open) {
    int fd = file_with("a", "text");
    watch(".", IN_CLOSE);
    void *at = (void *)OK(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    OK(close(fd));
    EXPECT("");
    OK(munmap(at, PAGE));
    EXPECT("1:written=a");
}

CELL_TEST(a_user_has_limits_that_closing_frees, "-m 128m") {
    int most = atoi(read_file("/proc/sys/fs/inotify/max_user_watches"));
    char name[16];
    for (int i = 0; i < most; i++) {
        sprintf(name, "%d", i);
        write_file(name, "");
        CHECK_EQ(watch(name, IN_MODIFY), i + 1);
    }
    int other = OK(inotify_init());
    FAILS(inotify_add_watch(other, ".", IN_MODIFY), ENOSPC);
    for (int left = atoi(read_file("/proc/sys/fs/inotify/max_user_instances")) - 2; left; left--)
        OK(inotify_init());
    FAILS(inotify_init(), EMFILE);
    OK(close(inotify));
    OK(inotify_add_watch(other, ".", IN_MODIFY));
    OK(inotify_init());
}
