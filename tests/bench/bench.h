/* What a row of the benchmark is, and the helpers that rows share. */

#pragma once

#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Only `run` is timed. Every step checks its results, and `setup` and `finish` are optional. */
struct row {
    const char *name;
    void (*setup)(void);
    void (*run)(long turns);
    void (*finish)(void);
    /* How many pages a turn covers, in a row that is measured per page. */
    long pages;
    /* The turn uses up what `setup` made, so it runs once and has no warm-up. */
    bool once;
};

/* Each ends with a row that has no name. */
extern const struct row syscall_rows[], memory_rows[], process_rows[];

_Noreturn void fail(const char *file, int line, const char *condition);

#define CHECK(condition) (__builtin_expect(!!(condition), 1) ? (void)0 : fail(__FILE__, __LINE__, #condition))

/* Waits for a child, and checks that it exited with this status. */
void reap(pid_t child, int status);
