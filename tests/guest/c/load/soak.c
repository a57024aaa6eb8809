// Forks, threads, signals and mappings race one another, and each checks its own data.
//
// Each line of input is a seed and a number of milliseconds. For that long, this process and a
// child each run a crew of threads. Then it is alone and idle again, and prints how many operations
// there were. A race can't be replayed, so the seed only fixes each thread's choices.
#include "mm/memory.h"

#include <spawn.h>

#define CREW 3
#define OWN_PAGES 512

// A crew's threads own the pages of one heap in turn, so that every block has several writers.
struct crew {
    char *heap;
    int64_t deadline;
    pthread_barrier_t barrier;
    struct worker {
        struct crew *crew;
        pthread_t thread;
        uint64_t state;
        atomic_long signals_sent, signals_caught;
        long values[OWN_PAGES];
    } workers[CREW];
};

static __thread struct worker *me;
static atomic_long *operations;
static bool doomed; // In a process that is there to be interrupted. It has no children.

static void run_crew(uint64_t seed, int64_t deadline);
static long below(long limit) { return next_random(&me->state) % limit; }
static long any_length(void) { return PAGE * (1 + below((long[]){4, 32, 256, 2048}[below(4)])); }

// Linux refuses a new thread while another is in execve.
static void start_thread(pthread_t *thread, void *(*job)(void *), void *argument) {
    for (int error; (error = pthread_create(thread, NULL, job, argument));)
        CHECK(error == EAGAIN && doomed);
}

static volatile long *own_page(long index) {
    return (long *)(me->crew->heap + (index * CREW + (me - me->crew->workers)) * PAGE);
}

static void check_heap(void) {
    for (long index = 0; index < OWN_PAGES; index++)
        CHECK_EQ(*own_page(index), me->values[index]);
}

static void change_heap(void) {
    for (long count = below(64); count; count--) {
        long index = below(OWN_PAGES);
        CHECK_EQ(*own_page(index), me->values[index]);
        me->values[index] = below(4) ? next_random(&me->state) : 0;
        if (me->values[index])
            *own_page(index) = me->values[index];
        else
            OK(madvise((void *)own_page(index), PAGE, MADV_DONTNEED));
    }
}

static void map_and_move(void) {
    long len = any_length(), more = any_length(), tag = below(1000);
    char *start = map(len);
    CHECK_EQ(peek(start + below(len)), 0);
    stamp(start, len, tag);
    OK(mprotect(start, len, PROT_READ));
    start = POINTER(mremap(start, len, len + more, MREMAP_MAYMOVE));
    STAMPED(start, len, tag);
    CHECK_EQ(peek(start + len + below(more)), 0);
    OK(munmap(start, len + more));
}

static void map_a_file(void) {
    long len = PAGE * (1 + below(64)), tag = below(1000), word;
    int fd = OK(open(".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    OK(ftruncate(fd, len));
    char *shared = map_file(len, RW, MAP_SHARED, fd, 0);
    char *private = map_file(len, RW, MAP_PRIVATE, fd, 0);
    stamp(shared, len, tag);
    STAMPED(private, len, tag);
    stamp(private, len, tag + 1);
    CHECK_EQ(pread(fd, &word, 8, len - PAGE), 8);
    CHECK_EQ(word, stamp_of(len - PAGE, tag));
    OK(ftruncate(fd, 0) | ftruncate(fd, len));
    CHECK_EQ(peek(shared + below(len)), 0);
    OK(munmap(shared, len) | munmap(private, len) | close(fd));
}

struct tally {
    pthread_mutex_t lock;
    long count;
};

static void *add_to(void *argument) {
    struct tally *tally = argument;
    for (int i = 0; i < 200; i++) {
        pthread_mutex_lock(&tally->lock);
        long count = tally->count;
        if (i % 100 == 0)
            sched_yield();
        tally->count = count + 1;
        pthread_mutex_unlock(&tally->lock);
    }
    return NULL;
}

static void start_threads(void) {
    struct tally tally = {PTHREAD_MUTEX_INITIALIZER};
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT(threads); i++)
        start_thread(&threads[i], add_to, &tally);
    for (size_t i = 0; i < COUNT(threads); i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
    CHECK_EQ(tally.count, 200 * COUNT(threads));
}

static void on_signal(int signal) {
    if (signal == SIGRTMIN)
        me->signals_caught++;
    __asm__ volatile("pcmpeqd %%xmm0, %%xmm0; pcmpeqd %%xmm1, %%xmm1" ::: "xmm0", "xmm1");
}

// Real-time signals are queued, so each must arrive. The sum shows that registers survive them.
static void signal_and_compute(void) {
    struct worker *target = &me->crew->workers[below(CREW)];
    for (long count = below(8); count; count--) {
        target->signals_sent++;
        CHECK_EQ(pthread_kill(target->thread, SIGRTMIN), 0);
    }
    long steps = below(50000);
    double sum = 0;
    for (long step = 0; step < steps; step++)
        sum += 0.5;
    CHECK_EQ(2 * sum, steps);
}

static void fork_and_report(void) {
    long len = PAGE * (1 + below(64));
    char *buffer = map(len);
    struct baton pipe = new_baton();
    pid_t child = CHILD({
        check_heap(), change_heap(), check_heap();
        stamp(buffer, len, 1);
        for (long sent = 0; sent < len;)
            sent += OK(write(pipe.fds[1], buffer + sent, len - sent));
    });
    change_heap();
    for (long got = 0; got < len;)
        got += OK(read(pipe.fds[0], buffer + got, len - got));
    STAMPED(buffer, len, 1);
    EXITS(child, 0);
    OK(munmap(buffer, len) | close(pipe.fds[0]) | close(pipe.fds[1]));
}

HELPER(exit_with_three) { return 3; }

static void spawn_a_program(void) {
    pid_t child;
    char *argv[] = {self_path, "--helper", "exit_with_three", NULL};
    CHECK_EQ(posix_spawn(&child, self_path, NULL, NULL, argv, environ), 0);
    EXITS(child, 3);
}

static void block_the_timer(sigset_t *old) {
    sigset_t alarm;
    sigemptyset(&alarm), sigaddset(&alarm, SIGALRM);
    CHECK_EQ(pthread_sigmask(SIG_BLOCK, &alarm, old), 0);
}

static void *end_the_process(void *by_exec) {
    block_the_timer(NULL); // It goes on after an exec, and the handler does not.
    sleep_ms(2);
    if (by_exec)
        exec_helper("exit_with_three", NULL);
    _exit(3);
}

// A child with a busy crew is stopped and killed, or one of its threads exits or execs.
static void interrupt_a_crew(void) {
    long ending = below(3), seed = next_random(&me->state);
    pid_t child = CHILD({
        pthread_t thread;
        doomed = true;
        if (ending < 2)
            start_thread(&thread, end_the_process, (void *)ending);
        run_crew(seed, INT64_MAX);
    });
    if (ending < 2)
        return EXITS(child, 3);
    int status;
    sleep_ms(below(3));
    OK(kill(child, SIGSTOP));
    CHECK_EQ(waitpid(child, &status, WUNTRACED), child);
    CHECK(WIFSTOPPED(status));
    if (below(2))
        OK(kill(child, SIGCONT)), sleep_ms(below(3));
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}

static void *work(void *worker) {
    static void (*const choices[])(void) = {
        check_heap,         change_heap,     change_heap,     map_and_move,
        map_a_file,         start_threads,   signal_and_compute, signal_and_compute,
        fork_and_report,    fork_and_report, spawn_a_program, interrupt_a_crew,
    };
    me = worker;
    pthread_barrier_wait(&me->crew->barrier);
    while (now_ns() < me->crew->deadline) {
        choices[below(COUNT(choices) - (doomed ? 4 : 0))]();
        ++*operations;
    }
    pthread_barrier_wait(&me->crew->barrier);
    sched_yield(); // A return from the kernel delivers what is still pending.
    CHECK_EQ(me->signals_caught, me->signals_sent);
    check_heap();
    return NULL;
}

static void run_crew(uint64_t seed, int64_t deadline) {
    struct crew crew = {map(CREW * OWN_PAGES * PAGE), deadline};
    CHECK_EQ(pthread_barrier_init(&crew.barrier, NULL, CREW + 1), 0);
    for (struct worker *worker = crew.workers; worker < crew.workers + CREW; worker++) {
        worker->crew = &crew;
        worker->state = next_random(&seed);
        start_thread(&worker->thread, work, worker);
    }
    OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL));
    sigset_t old;
    block_the_timer(&old);
    pthread_barrier_wait(&crew.barrier);
    pthread_barrier_wait(&crew.barrier);
    OK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    for (int i = 0; i < CREW; i++)
        CHECK_EQ(pthread_join(crew.workers[i].thread, NULL), 0);
    OK(munmap(crew.heap, CREW * OWN_PAGES * PAGE));
}

HELPER(rounds) {
    check_enter_directory();
    operations = (atomic_long *)map_shared(PAGE);
    signal(SIGALRM, on_signal);
    signal(SIGRTMIN, on_signal);
    for (long seed, ms; scanf("%ld %ld", &seed, &ms) == 2;) {
        int64_t deadline = now_ns() + ms * 1000000;
        pid_t child = CHILD(run_crew(~seed, deadline));
        run_crew(seed, deadline);
        EXITS(child, 0);
        FAILS(wait(NULL), ECHILD);
        dprintf(1, "%ld\n", atomic_exchange(operations, 0));
    }
    return 0;
}
