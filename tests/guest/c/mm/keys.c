// Protection keys that a program allocates for itself.
#include "memory.h"

enum { NO_ACCESS = 1, NO_WRITE = 2 };
#define SHUT FAULT(SIGSEGV, SEGV_PKUERR)

static unsigned rights(int key) {
    unsigned value;
    __asm__ volatile("rdpkru" : "=a"(value) : "c"(0) : "rdx");
    return value >> 2 * key & 3;
}

// Every key but 0 and this one is shut.
static void set_rights(int key, unsigned value) {
    __asm__ volatile("wrpkru" ::"a"((0x55555554 & ~(3u << 2 * key)) | value << 2 * key), "c"(0), "d"(0) : "memory");
}

static int new_key(long first_rights) {
    int key = syscall(SYS_pkey_alloc, 0L, first_rights);
    if (key == -1 && (errno == ENOSPC || errno == EINVAL))
        SKIP("no key can be had here; `--platform kvm --isolation address-space` has them in the lab");
    return OK(key);
}

TEST(bad_arguments_are_refused) {
    FAILS(syscall(SYS_pkey_alloc, 1L, 0L), EINVAL);
    FAILS(syscall(SYS_pkey_alloc, 0L, 1L << 20), EINVAL);
    for (int key = 5; key < 1000; key *= 4) {
        FAILS(syscall(SYS_pkey_free, key), EINVAL);
        FAILS(syscall(SYS_pkey_mprotect, map(PAGE), PAGE, RW, key), EINVAL);
    }
    OK(syscall(SYS_pkey_mprotect, map(PAGE), PAGE, PROT_READ, -1));
}

TEST(there_are_fifteen) {
    CHECK_EQ(new_key(NO_WRITE), 1);
    CHECK_EQ(rights(1), NO_WRITE);
    for (int key = 2; key < 16; key++)
        CHECK_EQ(new_key(0), key);
    FAILS(syscall(SYS_pkey_alloc, 0L, 0L), ENOSPC);
    OK(syscall(SYS_pkey_free, 7));
    IN_CHILD(CHECK_EQ(new_key(0), 7));
}

TEST(a_key_stays_with_its_pages) {
    int key = new_key(0);
    char *pages = map(3 * PAGE);
    stamp(pages, 2 * PAGE, 1);
    OK(syscall(SYS_pkey_mprotect, pages + PAGE, 2 * PAGE, RW, key));
    STAMPED(pages, 2 * PAGE, 1);
    OK(mprotect(pages, 3 * PAGE, PROT_READ));
    for (int i = 0; i < 3; i++) {
        set_rights(key, NO_ACCESS);
        IN_CHILD(CHECK_EQ(probe(pages + i * PAGE, PROT_READ), i ? SHUT : 0));
        CHECK_EQ(probe(pages + i * PAGE, PROT_READ), i ? SHUT : 0);
    }
    char *moved = POINTER(mremap(pages + PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, map(PAGE)));
    OK(mprotect(moved, PAGE, RW));
    set_rights(key, NO_WRITE);
    CHECK_EQ(probe(moved, PROT_READ), 0);
    CHECK_EQ(probe(moved, PROT_WRITE), SHUT);
}

static int own_key;
static char *own_page;

static void take_the_key_off(int signal, siginfo_t *info, void *context) {
    CHECK_EQ(info->si_pkey, own_key);
    CHECK_EQ(rights(own_key), NO_ACCESS);
    OK(syscall(SYS_pkey_mprotect, own_page, PAGE, RW, 0));
}

TEST(a_handler_has_the_default_rights_until_it_returns) {
    own_key = new_key(NO_WRITE), own_page = map(PAGE);
    OK(syscall(SYS_pkey_mprotect, own_page, PAGE, RW, own_key));
    OK(sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = take_the_key_off, .sa_flags = SA_SIGINFO}, NULL));
    poke(own_page, 1);
    CHECK_EQ(rights(own_key), NO_WRITE);
}
