/* What a row of the benchmark is, and the helpers that rows share. */

#pragma once

#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

/* Only `run` is timed. Every step checks its results, and all the others are optional. */
struct row {
    const char *name;
    /* Makes its inputs in the working directory: once, and outside any sandbox. */
    void (*prepare)(void);
    /* The other end of a row that has one outside the sandbox. It pauses once it is listening. It is
     * all there is of a row of `cargo xtask footprint`, which pauses after each of its stages. */
    void (*serve)(void);
    void (*setup)(void);
    void (*run)(long turns);
    void (*finish)(void);
    /* How many pages a turn covers, in a row that is measured per page. */
    long pages;
    /* It runs one turn, with no warm-up. */
    bool once;
};

/* Each ends with a row that has no name. */
extern const struct row syscall_rows[], memory_rows[], process_rows[], program_rows[], volume_rows[],
    network_rows[], footprint_rows[];

/* Where that other end is. */
extern const char *server_address, *server_port;

#define TEXT(number) QUOTE(number)
#define QUOTE(number) #number

/* Reports how many operations have been timed so far, and waits for a line. */
void pause_at(long operations);

_Noreturn void fail(const char *file, int line, const char *condition);

#define CHECK(condition) (__builtin_expect(!!(condition), 1) ? (void)0 : fail(__FILE__, __LINE__, #condition))

/* Waits for a child, and checks that it exited with this status. */
void reap(pid_t child, int status);

/* Makes a folder on tmpfs, and works there. Leaving removes it. */
void enter_tmpfs(void);
void leave_tmpfs(void);

__attribute__((format(printf, 1, 2))) FILE *new_file(const char *format, ...);

/* Runs a program, which must succeed. */
#define RUN(...) run_command((const char *[]){__VA_ARGS__, NULL})
void run_command(const char *const *words);

/* Starts one, and waits until it has printed some text. */
#define START(text, ...) start_command(text, (const char *[]){__VA_ARGS__, NULL})
pid_t start_command(const char *text, const char *const *words);

/* What programs have printed in the folder on tmpfs, since it was last taken. */
char *take_output(void);
void expect_output(const char *expected);
