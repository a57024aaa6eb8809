/* What the two halves of `cargo xtask scaling` share. `docs/scaling.md` has the method. */

#pragma once

#define _GNU_SOURCE
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) (__builtin_expect(!!(condition), 1) ? (void)0 : (perror(#condition), _exit(1)))
#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline long now(void)
{
    struct timespec time;
    CHECK(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Each prints a line for each row whose name starts so: its title, and two times in nanoseconds, between tabs. */
void measure_growth(const char *prefix);
void measure_cores(const char *prefix);
