// Works the parts of a C library that lean on the kernel: stdio, directories, malloc, threads,
// signals and child processes. Its output depends only on its argument, a number of rounds.
#include "check.h"

#include <dirent.h>
#include <spawn.h>

static long files(void) {
    char name[16], line[64];
    for (int i = 0; i < 200; i++) {
        snprintf(name, sizeof name, "%d", i);
        FILE *file = fopen("draft", "w");
        CHECK(file);
        for (int number = 0; number < i * 5; number++)
            fprintf(file, "%d\n", number);
        CHECK_EQ(fclose(file), 0);
        OK(rename("draft", name));
    }
    long sum = 0;
    DIR *folder = opendir(".");
    CHECK(folder);
    for (struct dirent *entry; (entry = readdir(folder));) {
        struct stat status;
        OK(stat(entry->d_name, &status));
        if (!S_ISREG(status.st_mode))
            continue;
        FILE *file = fopen(entry->d_name, "r");
        CHECK(file);
        while (fgets(line, sizeof line, file))
            sum += atol(line);
        CHECK_EQ(fclose(file), 0);
        OK(unlink(entry->d_name));
    }
    OK(closedir(folder));
    return sum;
}

static long heap(void) {
    uint64_t state = 1;
    long *blocks[64] = {0}, sum = 0;
    for (int i = 0; i < 1000; i++) {
        long **block = &blocks[next_random(&state) % COUNT(blocks)];
        sum += *block ? **block : 0;
        CHECK(*block = realloc(*block, 8L << next_random(&state) % 18));
        **block = i;
    }
    for (size_t i = 0; i < COUNT(blocks); i++)
        free(blocks[i]);
    return sum;
}

static void *send_numbers(void *fd) {
    for (int number = 0; number < 500; number++)
        CHECK_EQ(write((long)fd, &number, sizeof number), sizeof number);
    return NULL;
}

static long threads(void) {
    int fds[2];
    pthread_t senders[4];
    OK(pipe(fds));
    for (int i = 0; i < 4; i++)
        CHECK_EQ(pthread_create(&senders[i], NULL, send_numbers, (void *)(long)fds[1]), 0);
    long sum = 0;
    for (int i = 0, number; i < 4 * 500; i++, sum += number) {
        CHECK_EQ(poll(&(struct pollfd){fds[0], POLLIN}, 1, -1), 1);
        CHECK_EQ(read(fds[0], &number, sizeof number), sizeof number);
    }
    for (int i = 0; i < 4; i++)
        CHECK_EQ(pthread_join(senders[i], NULL), 0);
    OK(close(fds[0]) | close(fds[1]));
    return sum;
}

static volatile sig_atomic_t caught;

static void count_signal(int signal) { caught++; }

static long signals(void) {
    signal(SIGUSR1, count_signal);
    for (int i = 0; i < 200; i++)
        raise(SIGUSR1);
    return caught;
}

HELPER(exit_with_three) { return 3; }

static void children(void) {
    pid_t child;
    char *argv[] = {self_path, "--helper", "exit_with_three", NULL};
    CHECK_EQ(posix_spawn(&child, self_path, NULL, NULL, argv, environ), 0);
    EXITS(child, 3);
    DIES(SIGTERM, raise(SIGTERM));
}

HELPER(rounds) {
    check_enter_directory();
    for (int round = atoi(argv[1]); round; round--) {
        printf("files: %ld\n", files());
        printf("heap: %ld\n", heap());
        printf("threads: %ld\n", threads());
        printf("signals: %ld\n", signals());
        children();
    }
    return 0;
}
