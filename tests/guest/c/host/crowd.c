// More threads than the file server has buffers use the working directory at once, with slow
// requests among the quick ones, while signals interrupt their waits. Each must get its own file.
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

enum { THREADS = 12, ROUNDS = 40 };

static void ignore(int signal) {}

static void *work(void *index) {
    for (int round = 0; round < ROUNDS; round++) {
        char name[32], contents[32] = "";
        struct stat status;
        int len = sprintf(name, "%ld-%d", (long)index, round);
        int writer = open(name, O_CREAT | O_EXCL | O_WRONLY, 0444);
        assert(write(writer, name, len) == len && fsync(writer) == 0 && close(writer) == 0);
        int reader = open(name, O_RDONLY);
        assert(read(reader, contents, len) == len && strcmp(contents, name) == 0);
        assert(unlink(name) == 0 && fstat(reader, &status) == 0 && status.st_nlink == 0);
        assert(close(reader) == 0);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    sigset_t alarms;
    signal(SIGALRM, ignore);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    for (long i = 0; i < THREADS; i++)
        assert(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    sigemptyset(&alarms);
    sigaddset(&alarms, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &alarms, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}
