// What the parts of the misbehaving kernel share.
//
// The contract's addresses and numbers come from the test, as -D options.

#include <asm/unistd.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/fuse.h>
#include <linux/mman.h>
#include <linux/stat.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

#define AT(physical) ((void *)(DIRECT_MAP + (physical)))
#define PAGE 4096L
// Frames for rings and buffers, and beyond them, frames to waste.
#define RINGS FRAMES
#define WASTE (FRAMES + (1L << 30))
#define WRITABLE 2
#define REQUEST ((volatile struct fuse_in_header *)AT(SHARE_BUFFER))

struct descriptor {
    uint64_t address;
    uint32_t len;
    uint16_t flags, next;
};

static inline long call(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

static inline long ring_of(int stream) { return RINGS + stream * 4 * PAGE; }

// streams.c
void stop(long status);
void rest(long seconds);
void offer(int stream, long size, long table, struct descriptor request, long count);
void exchange(int stream, struct descriptor request);
void send(int stream, const char *bytes, unsigned len);
void note(const char *name, long value);
void await_word(void);
void report_exit(long code);
void finish(long code);

// files.c
void compose(int opcode, long node, const void *body, long len, const char *name, const char *other);
long submit(void);
long ask(int opcode, long node, const void *body, long len, const char *name, const char *other);
long lookup(long directory, const char *name);
unsigned mode_found(void);
long take(void);
long open_node(long node, int flags);
long create(long directory, const char *name);
void release(long descriptor);
long request_open(long len, long flags);
void attach(void);

// shares.c
void vandalize(long directory, long writable);
void escape(long volume);
void race(long volume, long times);
void hoard(long volume, long rounds);

// tampering.c
void tamper_with_requests(long writable, long read_only, long times);
void tamper_with_descriptors(int stream);

// limits.c
long add_carrier(void);
long start_carrier(void (*work)(void));
void waste_memory(long limit);
void waste_tables(long bytes);
void multiply(long racers, long most);
void linger(long how);
