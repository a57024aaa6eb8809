// What the tests of System V IPC share. Natively its objects are the machine's, so each test makes
// its own, and a watcher removes them however the test ends.
#pragma once

#include "../fs/files.h"

#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

// Runs `removal` once this process and its children have ended.
#define AT_END(removal)                                                                            \
    ({                                                                                             \
        int ends_[2];                                                                              \
        OK(pipe(ends_));                                                                           \
        CHILD(close(ends_[1]); OK(read(ends_[0], ends_, 1)); removal);                             \
    })

// A key that nobody else has.
static inline key_t own_key(void) { return 0x50000000 + getpid(); }
