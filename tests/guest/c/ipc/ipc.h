// What the tests of IPC objects share. Natively such objects are the machine's and outlive their
// maker, so a test removes those that it made, and takes a namespace of its own if it may.
#pragma once

#include "../fs/files.h"

#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

static int owned[16], owned_count;

// Each file says how to remove its kind of object.
static void remove_object(int id);

static inline int own(int id) { return owned[owned_count++] = id; }

__attribute__((constructor)) static void isolate(void) {
    // A helper stays with the test that ran it.
    if (!getenv("IPC_TEST") && !in_cell())
        unshare(CLONE_NEWIPC);
    setenv("IPC_TEST", "1", 1);
}

__attribute__((destructor)) static void remove_owned(void) {
    while (owned_count)
        remove_object(owned[--owned_count]);
}
