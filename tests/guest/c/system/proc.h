// What the tests of /proc and /sys share.
#pragma once

#include "check.h"

#include <dirent.h>

__attribute__((format(printf, 1, 2))) static inline char *format(const char *pattern, ...) {
    char *text;
    va_list args;
    va_start(args, pattern);
    OK(vasprintf(&text, pattern, args));
    va_end(args);
    return text;
}

static inline char *target(const char *link) {
    char *text = calloc(PATH_MAX, 1);
    OK(readlink(link, text, PATH_MAX - 1));
    return text;
}

static inline bool lists(const char *path, int number) {
    DIR *directory = opendir(path);
    CHECK(directory);
    bool found = false;
    for (struct dirent *entry; (entry = readdir(directory));)
        found |= !strcmp(entry->d_name, format("%d", number));
    closedir(directory);
    return found;
}

// What follows the first `name` in a file, up to the end of its line.
static inline char *field(const char *path, const char *name) {
    char *text = strstr(read_file(path), name);
    if (!text)
        FAIL("%s has no %s", path, name);
    text += strlen(name);
    text += strspn(text, " \t");
    return strsep(&text, "\n");
}
