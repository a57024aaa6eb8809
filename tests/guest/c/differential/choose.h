// Random arguments. Each is printed as it is chosen, so that a line says what was tried.
//
// Paths mostly come from those that have been made, so that most calls find a file. No choice looks
// at the tree, which would warm a cache that is being tested.
#pragma once

#include "describe.h"

#define MAX_PATH 1024

static uint64_t state;
// Root is confined to the tree by chroot, so only it is given paths that lead upwards.
static bool is_root;
static char known[96][MAX_PATH];
static size_t known_count;
// The one that this step started from first, if any.
static char *first_used;

// SplitMix64.
static uint64_t below(uint64_t limit) {
    uint64_t z = state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (z ^ z >> 31) % limit;
}

static bool one_in(int count) { return below(count) == 0; }

static long shown(const char *format, long value) {
    printf(" "), printf(format, value);
    return value;
}

#define ONE_OF(...) ({ const long all_[] = {__VA_ARGS__}; all_[below(COUNT(all_))]; })

static const char *any_name(void) {
    static const char *const names[] = {
        "a", "b", "c", "A", "with space", " ", "new\nline", "\xff\xfe", "caf\xc3\xa9", "-", ".wh.a", "...",
    };
    static char longest[257];
    if (!one_in(30))
        return names[below(COUNT(names))];
    memset(longest, 'n', 256);
    return longest + !one_in(4);
}

static void remember(const char *path) {
    for (size_t i = 0; i < known_count; i++)
        if (!strcmp(known[i], path))
            return;
    if (strlen(path) < MAX_PATH / 2 && path[strlen(path) - 1] != '/')
        strcpy(known[known_count < COUNT(known) ? known_count++ : below(COUNT(known))], path);
}

// Ends a step. A path that has led nowhere is mostly not used again.
static void forget_if_missing(void) {
    if (first_used && (last_error == ENOENT || last_error == ELOOP) && known_count > 8 && !one_in(4))
        memmove(first_used, known[--known_count], MAX_PATH);
    first_used = NULL, last_error = 0;
}

// What a path is likely to name.
enum likely { OLD, NEW, DIRECTORY };

// It lasts for two more calls.
static char *any_path(enum likely likely) {
    static char paths[3][MAX_PATH];
    static int turn;
    char *used = known[below(known_count)], *path = strcpy(paths[turn++ % 3], used);
    char *slash = strrchr(path, '/');
    first_used = first_used ? first_used : used;
    if (likely == NEW ? !one_in(8) : one_in(15)) {
        if (one_in(5))
            strcat(path, "/");
        else
            *(slash ? slash + 1 : path) = 0;
        strcat(path, any_name());
    } else if (slash && slash > path && one_in(likely == DIRECTORY ? 2 : 15)) {
        *slash = 0;
    }
    if (one_in(25))
        strcat(path, (const char *[]){"/", "/.", "//", "/.."}[below(3 + is_root)]);
    show_text(path);
    return path;
}

static const char *any_target(void) {
    static char target[MAX_PATH + 8];
    const char *start = is_root ? (const char *[]){"", "/", "/", "../"}[below(4)] : "";
    strcpy(target, start);
    strcat(target, one_in(2) ? any_name() : known[below(known_count)]);
    show_text(target);
    return target;
}

// An offset or a length: small, near the edge of a page, or large.
static long any_size(void) {
    long base = ONE_OF(0, 0, 0, 4090, 8190, 32760, below(150000));
    return shown("%ld", one_in(10) ? 0 : base + below(12));
}

static const void *any_bytes(long len) {
    static unsigned char bytes[160000];
    for (long i = 0, step = 1 + 2 * below(100); i < len; i++)
        bytes[i] = 1 + i * step % 251;
    return bytes;
}

// A volume takes no set-id bits. Only root could clear away what its owner can't enter.
static mode_t any_mode(void) {
    mode_t mode = ONE_OF(0777, 0777, 0755, 0666, 0644, 0770, 0711, 0555, 0600, 0);
    return shown("%04lo", is_root ? mode : mode | 0700);
}

static long any_owner(long own) {
    long id = shown("%ld", is_root ? ONE_OF(-1, 0, 1000, 1000, 2000) : ONE_OF(-1, 0));
    return id ? id : own;
}

static struct timespec any_time(void) {
    long nanoseconds = shown("%ld", ONE_OF(UTIME_NOW, UTIME_OMIT, 0, below(1000000000)));
    return (struct timespec){shown("%ld", below(LONG_AGO)), nanoseconds};
}
