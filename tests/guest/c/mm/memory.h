// What the memory tests share: ways to make mappings, to probe them, and to check their contents.
#pragma once

#include "check.h"

#define RW (PROT_READ | PROT_WRITE)
#define ANON (MAP_PRIVATE | MAP_ANONYMOUS)
#define SHARED_ANON (MAP_SHARED | MAP_ANONYMOUS)
#define BLOCK (2 * MIB) // The unit of huge binds, and of copy-on-write.
#define KERNEL_HALF ((char *)0xffff800000000000)

// The C libraries check some arguments themselves, and musl ignores some calls.
#define raw_mmap(address, len, prot, flags, fd, offset)                                            \
    (char *)syscall(SYS_mmap, address, (long)(len), (long)(prot), (long)(flags), (long)(fd),       \
                    (long)(offset))
#define raw_mprotect(address, len, prot) syscall(SYS_mprotect, address, (long)(len), (long)(prot))
#define raw_mremap(old, old_len, new_len, flags, new)                                              \
    (char *)syscall(SYS_mremap, old, (long)(old_len), (long)(new_len), (long)(flags), (void *)(new))

#define POINTER(call) ({ (char *)OK(call); })
#define map_file(len, prot, flags, fd, offset) POINTER(mmap(0, len, prot, flags, fd, offset))
#define map(len) map_file(len, RW, ANON, -1, 0)
#define map_shared(len) map_file(len, RW, SHARED_ANON, -1, 0)
#define map_at(address, len, prot) POINTER(mmap(address, len, prot, ANON | MAP_FIXED, -1, 0))

// Unmapped addresses that start on a block, with more on both sides.
static inline char *free_range(long len) {
    char *all = map_file(len + 3 * BLOCK, PROT_NONE, ANON | MAP_NORESERVE, -1, 0);
    OK(munmap(all, len + 3 * BLOCK));
    return (char *)(((uintptr_t)all + 2 * BLOCK) & -BLOCK);
}

// Anonymous memory that starts on a block, with nothing mapped on either side.
#define map_alone(len) map_at(free_range(len), len, RW)

// An unlinked file in which page i is filled with i + 1.
static inline int numbered_file(long len) {
    int fd = OK(open("numbered", O_RDWR | O_CREAT | O_EXCL, 0600));
    OK(unlink("numbered"));
    for (long at = 0; at < len; at += PAGE) {
        char page[PAGE];
        memset(page, at / PAGE + 1, PAGE);
        OK(write(fd, page, len - at < PAGE ? len - at : PAGE));
    }
    return fd;
}

static inline void set_limit(int resource, rlim_t soft) {
    struct rlimit limit;
    OK(getrlimit(resource, &limit));
    limit.rlim_cur = soft;
    OK(setrlimit(resource, &limit));
}

// Accesses that the compiler can neither drop nor predict.
static inline unsigned char peek(const void *address) {
    __asm__ volatile("" : "+r"(address)::"memory");
    return *(const volatile unsigned char *)address;
}

static inline void poke(void *address, int value) {
    __asm__ volatile("" : "+r"(address)::"memory");
    *(volatile char *)address = value;
}

// Checks that every byte of a range has this value.
#define FILLED(start, len, value)                                                                  \
    ({                                                                                             \
        const char *start_ = (start);                                                              \
        for (long at_ = 0, len_ = (len); at_ < len_; at_++)                                        \
            if (peek(start_ + at_) != (unsigned char)(value))                                      \
                FAIL("byte %#lx of %s is %d, not %d", at_, #start, peek(start_ + at_),             \
                     (unsigned char)(value));                                                      \
    })

// A stamp is a word at each end of a page that tells its place in the range, and a tag.
static inline long stamp_of(long at, long tag) { return tag << 40 | (at + 1); }

static inline void stamp_every(char *start, long len, long step, long tag) {
    for (long at = 0; at < len; at += step) {
        volatile long *page = (long *)(start + at);
        page[0] = page[PAGE / 8 - 1] = stamp_of(at, tag);
    }
}

#define STAMPED_EVERY(start, len, step, tag)                                                       \
    ({                                                                                             \
        for (long at_ = 0; at_ < (len); at_ += (step)) {                                           \
            volatile long *page_ = (long *)((start) + at_);                                        \
            if (page_[0] != stamp_of(at_, tag) || page_[PAGE / 8 - 1] != stamp_of(at_, tag))       \
                FAIL("at %#lx of %s are %#lx and %#lx, not %#lx", at_, #start, page_[0],           \
                     page_[PAGE / 8 - 1], stamp_of(at_, tag));                                     \
        }                                                                                          \
    })

#define stamp(start, len, tag) stamp_every(start, len, PAGE, tag)
#define STAMPED(start, len, tag) STAMPED_EVERY(start, len, PAGE, tag)

// Probes

#define FAULT(signal, code) ((signal) << 8 | (code))

static __thread sigjmp_buf probe_return;
static __thread void *probe_address;

static inline void probe_handler(int signal, siginfo_t *info, void *context) {
    probe_address = info->si_addr;
    siglongjmp(probe_return, FAULT(signal, info->si_code));
}

// Reads a byte, writes it unchanged or calls it, for PROT_READ, PROT_WRITE or PROT_EXEC. Gives 0,
// or the FAULT that followed.
__attribute__((noinline, unused)) static int probe(void *address, int access) {
    struct sigaction action = {.sa_sigaction = probe_handler, .sa_flags = SA_SIGINFO | SA_NODEFER};
    struct sigaction segv, bus;
    OK(sigaction(SIGSEGV, &action, &segv));
    OK(sigaction(SIGBUS, &action, &bus));
    int fault = sigsetjmp(probe_return, 0);
    if (fault)
        CHECK_EQ(probe_address, address);
    else if (access == PROT_READ)
        peek(address);
    else if (access == PROT_WRITE)
        __asm__ volatile("lock orb $0, (%0)" ::"r"(address) : "memory", "cc");
    else
        ((void (*)(void))address)();
    OK(sigaction(SIGSEGV, &segv, NULL));
    OK(sigaction(SIGBUS, &bus, NULL));
    return fault;
}

#define WRITABLE(address) CHECK_EQ(probe(address, PROT_WRITE), 0)
#define UNMAPPED(address) CHECK_EQ(probe(address, PROT_READ), FAULT(SIGSEGV, SEGV_MAPERR))
#define FORBIDDEN(address, access) CHECK_EQ(probe(address, access), FAULT(SIGSEGV, SEGV_ACCERR))
#define READ_ONLY(address) (CHECK_EQ(probe(address, PROT_READ), 0), FORBIDDEN(address, PROT_WRITE))
#define PAST_END(address, access) CHECK_EQ(probe(address, access), FAULT(SIGBUS, BUS_ADRERR))

// A pipe on which one process waits for another.
struct baton {
    int fds[2];
};

static inline struct baton new_baton(void) {
    struct baton baton;
    OK(pipe(baton.fds));
    return baton;
}

static inline void pass(struct baton baton) { CHECK_EQ(write(baton.fds[1], "", 1), 1); }
static inline void take(struct baton baton) { CHECK_EQ(read(baton.fds[0], &(char){0}, 1), 1); }
