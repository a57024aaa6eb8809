/* What one operation costs among many objects of a kind, and among ten times as many. */

#include "scaling.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

enum { MOST = 100000, USES = 2000, PAGE = 4096 };

static union {
    int fd;
    pid_t pid;
    char *page;
    timer_t timer;
    struct {
        pthread_t thread;
        sem_t wake;
    };
} objects[MOST];

static void open_descriptor(int at)
{
    CHECK((objects[at].fd = open("/dev/null", O_RDONLY)) >= 0);
}

static void close_descriptor(int at)
{
    CHECK(close(objects[at].fd) == 0);
}

/* The second `open` has to find the end again. */
static void reopen_descriptor(int at)
{
    close_descriptor(at);
    open_descriptor(at);
    CHECK(close(open("/dev/null", O_RDONLY)) == 0);
}

/* Neighbours differ in their rights, so that they don't merge. */
static void map_page(int at)
{
    objects[at].page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(objects[at].page != MAP_FAILED);
    *objects[at].page = 1;
    CHECK(at % 2 || mprotect(objects[at].page, PAGE, PROT_READ) == 0);
}

static void unmap_page(int at)
{
    CHECK(*objects[at].page == 1 && munmap(objects[at].page, PAGE) == 0);
}

static void remap_page(int at)
{
    unmap_page(at);
    map_page(at);
}

static sem_t answered;

static void *answer(void *wake)
{
    for (;;)
        CHECK(sem_post(&answered) == 0 && sem_wait(wake) == 0);
    return NULL;
}

static void start_thread(int at)
{
    pthread_attr_t small;
    CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 64 << 10) == 0);
    CHECK(sem_init(&objects[at].wake, 0, 0) == 0);
    CHECK(pthread_create(&objects[at].thread, &small, answer, &objects[at].wake) == 0);
    CHECK(sem_wait(&answered) == 0);
}

static void wake_thread(int at)
{
    CHECK(sem_post(&objects[at].wake) == 0 && sem_wait(&answered) == 0);
}

static void end_thread(int at)
{
    CHECK(pthread_cancel(objects[at].thread) == 0 && pthread_join(objects[at].thread, NULL) == 0);
}

static void start_process(int at)
{
    pid_t pid = fork();
    CHECK(pid >= 0);
    while (pid == 0)
        pause();
    objects[at].pid = pid;
}

static void end_process(int at)
{
    CHECK(kill(objects[at].pid, SIGKILL) == 0 && waitpid(objects[at].pid, NULL, 0) == objects[at].pid);
}

static void run_process(int unused)
{
    pid_t pid = fork();
    if (pid == 0)
        _exit(0);
    CHECK(pid > 0 && wait(NULL) == pid);
}

static const char *name_of(int at)
{
    static char name[32];
    snprintf(name, sizeof name, "file-%d", at);
    return name;
}

static void make_entry(int at)
{
    CHECK(mknod(name_of(at), S_IFREG | 0600, 0) == 0);
}

/* It also reads on in the directory, and starts again at its end. */
static void find_entry(int at)
{
    static DIR *listing;
    struct stat status;
    CHECK(stat(name_of(at), &status) == 0 && (listing || (listing = opendir("."))));
    if (!readdir(listing))
        rewinddir(listing);
}

static void remove_entry(int at)
{
    CHECK(unlink(name_of(at)) == 0);
}

static int epoll;

static void add_watch(int at)
{
    struct epoll_event event = {EPOLLIN, {.u32 = at}};
    CHECK((objects[at].fd = eventfd(0, 0)) >= 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, objects[at].fd, &event) == 0);
}

static void fire_watch(int at)
{
    struct epoll_event events[8];
    uint64_t count = 1;
    CHECK(write(objects[at].fd, &count, 8) == 8 && epoll_wait(epoll, events, 8, -1) == 1);
    CHECK(events[0].data.u32 == (uint32_t)at && read(objects[at].fd, &count, 8) == 8);
}

static struct itimerspec *far_off(int at)
{
    static struct itimerspec time;
    time.it_value.tv_sec = 1000 + at * 7919L % 1000;
    return &time;
}

static void set_timer(int at)
{
    CHECK(timer_settime(objects[at].timer, 0, far_off(at), NULL) == 0);
}

static void make_timer(int at)
{
    CHECK(timer_create(CLOCK_MONOTONIC, NULL, &objects[at].timer) == 0);
    set_timer(at);
}

static void remove_timer(int at)
{
    CHECK(timer_delete(objects[at].timer) == 0);
}

static void set_timerfd(int at)
{
    CHECK(timerfd_settime(objects[at].fd, 0, far_off(at), NULL) == 0);
}

static void make_timerfd(int at)
{
    CHECK((objects[at].fd = timerfd_create(CLOCK_MONOTONIC, 0)) >= 0);
    set_timerfd(at);
}

static const struct kind {
    const char *name;
    int usual;
    void (*steps[3])(int at);
    const char *titles[3];
} kinds[] = {
    {"descriptors", 1000, {open_descriptor, reopen_descriptor, close_descriptor}, {"open", "reopen", "close"}},
    {"mappings", 5000, {map_page, remap_page, unmap_page}, {"map and touch", "replace", "unmap"}},
    {"threads", 300, {start_thread, wake_thread, end_thread}, {"start", "wake", "end"}},
    {"processes", 200, {start_process, run_process, end_process}, {"start", "run another", "end"}},
    {"directory entries", 10000, {make_entry, find_entry, remove_entry}, {"make", "find and list", "remove"}},
    {"epoll watches", 1000, {add_watch, fire_watch, close_descriptor}, {"add", "fire", "close"}},
    {"timers", 1000, {make_timer, set_timer, remove_timer}, {"make", "set", "delete"}},
    {"timerfds", 1000, {make_timerfd, set_timerfd, close_descriptor}, {"make", "set", "close"}},
};

/* It runs in a new process, so that neither size finds what the other has warmed. */
static void time_steps(const struct kind *kind, int count, double *times)
{
    int status;
    if (fork() == 0) {
        CHECK((epoll = epoll_create1(0)) >= 0 && sem_init(&answered, 0, 0) == 0);
        for (int step = 0; step < 3; step++) {
            long start = now(), turns = step == 1 ? USES : count;
            for (long turn = 0; turn < turns; turn++)
                kind->steps[step](step == 1 ? turn * 7919 % count : turn);
            times[step] = (double)(now() - start) / turns;
        }
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

void measure_growth(const char *prefix)
{
    double *times = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(times != MAP_FAILED);
    for (const struct kind *kind = kinds; kind < kinds + COUNT(kinds); kind++) {
        if (strncmp(kind->name, prefix, strlen(prefix)))
            continue;
        time_steps(kind, kind->usual, times);
        time_steps(kind, 10 * kind->usual, times + 3);
        for (int step = 0; step < 3; step++)
            printf("%d %s: %s\t%.1f\t%.1f\n", kind->usual, kind->name, kind->titles[step], times[step], times[3 + step]);
    }
}
