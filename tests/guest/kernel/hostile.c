// A guest kernel that misbehaves to order. The cell's arguments name what it does, followed by
// decimal numbers. If it survives, it reports an exit code as a real kernel would.
//
// The contract's addresses and numbers come from the test, as -D options.

#include <asm/unistd.h>
#include <linux/fcntl.h>
#include <linux/mman.h>
#include <stdint.h>

#define AT(physical) ((void *)(DIRECT_MAP + (physical)))
#define PAGE 4096L
#define MSG_DONTWAIT 0x40
#define OSPKE "16"
#define OPEN_LEN 48
#define VSYSCALL_TIME 0xffffffffff600400
// Frames for rings and buffers, and beyond them, frames to waste.
#define RINGS FRAMES
#define WASTE (FRAMES + (1L << 30))

struct queue_registers {
    uint64_t descriptors, driver_area, device_area;
    uint32_t size;
} __attribute__((aligned(64)));

struct descriptor {
    uint64_t address;
    uint32_t len;
    uint16_t flags, next;
};

__asm__(".text\n.globl _start\n_start: movabs $(" STACK_TOP "), %rsp; call boot\n"
        ".org _start + 16\njmp open_keys\n"
        // A handler starts with the host's default keys, which close its own stack.
        "open_keys: mov $7, %eax; xor %ecx, %ecx; cpuid; test $" OSPKE ", %ecx; jz on_signal\n"
        "xor %eax, %eax; xor %ecx, %ecx; xor %edx, %edx; wrpkru; jmp on_signal\n");

static long call(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

static void stop(long status) { call(__NR_exit, status, 0, 0, 0, 0, 0); }

// Sleeps for this many seconds, or for ever if it is negative.
static void rest(long seconds) {
    long timeout[2] = {seconds, 0};
    call(__NR_futex, (long)&timeout[1], 0, 0, seconds < 0 ? 0 : (long)timeout, 0, 0);
}

static long ring_of(int stream) { return RINGS + stream * 4 * PAGE; }

// Offers `count` requests, all for the one descriptor, on a queue of this size at this place.
static void offer(int stream, long size, long table, struct descriptor request, long count) {
    long ring = ring_of(stream);
    *(struct descriptor *)AT(ring) = request;
    ((volatile uint16_t *)AT(ring + PAGE))[1] = count;
    volatile struct queue_registers *registers = (struct queue_registers *)AT(DEVICES) + stream;
    registers->descriptors = table;
    registers->driver_area = ring + PAGE;
    registers->device_area = ring + 2 * PAGE;
    registers->size = size;
    volatile uint32_t *doorbell = AT(BELLS + 64 * (1 + stream));
    *doorbell = 1;
    call(__NR_futex, (long)doorbell, 1, 1, 0, 0, 0);
    if (stream == FILES)
        call(__NR_sched_yield, TO_MONITOR, 0, 0, 0, 0, 0);
}

static void send(int stream, const char *bytes, unsigned len) {
    long buffer = ring_of(stream) + 3 * PAGE;
    for (unsigned i = 0; i < len; i++)
        ((volatile char *)AT(buffer))[i] = bytes[i];
    offer(stream, 8, ring_of(stream), (struct descriptor){buffer, len, 0, 0}, 1);
}

static void finish(long code) {
    char exited[MESSAGE_SIZE] = {0, code};
    send(REPORTS, exited, sizeof exited);
    stop(1);
}

// Asks to open the first volume, in a request that claims this length, and returns the errno.
static long request_open(uint64_t len, long flags) {
    static long count;
    volatile uint64_t *words = AT(SHARE_BUFFER);
    words[0] = OPEN << 32 | len;
    words[2] = VOLUME;
    words[5] = flags;
    offer(FILES, 8, ring_of(FILES), (struct descriptor){SHARE_BUFFER, MAX_MESSAGE, 2, 0}, ++count);
    return -(int32_t)(words[0] >> 32);
}

// Takes the first volume's descriptor, with as much access as the monitor will give.
static void attach(void) {
    long control[3], message[7] = {[4] = (long)control, sizeof control};
    if (!request_open(OPEN_LEN, O_RDWR) || !request_open(OPEN_LEN, O_RDONLY))
        call(__NR_recvmsg, ATTACHMENTS_FD, (long)message, MSG_DONTWAIT, 0, 0, 0);
}

void on_signal(int signal) { finish(100 + signal); }

// Starts a carrier that sleeps. It shares this stack, and so must not touch it.
static long add_carrier(void) {
    static int pidfd, word;
    long result = __NR_clone;
    __asm__ volatile("syscall; test %%rax, %%rax; jnz 2f\n"
                     "1: mov %[futex], %%eax; mov %[word], %%rdi; xor %%edx, %%edx\n"
                     "xor %%r10d, %%r10d; syscall; jmp 1b\n2:"
                     : "+a"(result)
                     : "D"(CLONE_SPACE), "S"(0L), "d"(&pidfd), [word] "b"(&word),
                       [futex] "i"(__NR_futex)
                     : "rcx", "r11", "memory");
    return result;
}

// Binds memory until the host refuses or `limit` bytes are bound.
static void waste_memory(long limit) {
    for (long done = 0; done < limit; done += PAGE)
        if (call(__NR_madvise, (long)AT(WASTE + done), PAGE, MADV_POPULATE_WRITE, 0, 0, 0))
            return;
}

// Makes the host build `bytes` of page tables, which map only its page of zeros.
static void waste_tables(long bytes) {
    long start = 1L << 32, len = bytes / PAGE << 21;
    call(__NR_mmap, start, len, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    for (long offset = 0; offset < len; offset += 1 << 21)
        (void)*(volatile char *)(start + offset);
}

static const char *cursor = AT(BOOT_CONFIG);

// The next string of the encoded configuration. All are short, so a length is one byte.
static const char *next_string(void) {
    const char *string = cursor;
    cursor += 1 + *cursor;
    return string;
}

static int is(const char *string, const char *word) {
    int i = 0;
    while (i < string[0] && string[1 + i] == word[i])
        i++;
    return i == string[0] && !word[i];
}

// Transmits the next string, of any length, as frames in hexadecimal with commas between them.
static void transmit_frames(void) {
    long len = 0, count = 0;
    for (int shift = 0, more = 1; more; shift += 7, more = *cursor++ & 0x80)
        len |= (*cursor & 0x7fL) << shift;
    for (const char *end = cursor + len; cursor < end; cursor++) {
        unsigned size = 0;
        for (; cursor < end && *cursor != ','; cursor += 2) {
            int high = cursor[0] % 16 + cursor[0] / 64 * 9, low = cursor[1] % 16 + cursor[1] / 64 * 9;
            ((volatile char *)AT(TRANSMIT_BUFFER))[size++] = high << 4 | low;
        }
        offer(TRANSMIT, 8, ring_of(TRANSMIT), (struct descriptor){TRANSMIT_BUFFER, size, 0, 0}, ++count);
        while (((volatile uint16_t *)AT(ring_of(TRANSMIT) + 2 * PAGE))[1] != count)
            call(__NR_sched_yield, 0, 0, 0, 0, 0, 0);
    }
}

void boot(void) {
    next_string();
    int count = *cursor++ - 2;
    next_string();
    const char *what = next_string();
    if (is(what, "frames")) {
        transmit_frames();
        rest(-1);
    }
    unsigned long n[8] = {0};
    for (int i = 0; i < count; i++) {
        const char *digits = next_string();
        for (int j = 1; j <= digits[0]; j++)
            n[i] = n[i] * 10 + (digits[j] - '0');
    }

    if (is(what, "call")) {
        attach();
        call(n[0], n[1], n[2], n[3], n[4], n[5], n[6]);
    } else if (is(what, "errno")) {
        attach();
        finish(-call(n[0], n[1], n[2], n[3], n[4], n[5], n[6]));
    } else if (is(what, "request")) {
        finish(request_open(n[0], O_RDONLY));
    } else if (is(what, "flood")) {
        long error = 0;
        for (unsigned long i = 0; i < n[0] && !error; i++)
            error = request_open(OPEN_LEN, O_RDONLY);
        finish(error);
    } else if (is(what, "int80")) {
        __asm__ volatile("int $0x80" : "+a"(n[0]) : "b"(0) : "memory");
    } else if (is(what, "vsyscall")) {
        ((long (*)(long))VSYSCALL_TIME)(0);
    } else if (is(what, "store")) {
        *(volatile char *)n[0] = 0;
    } else if (is(what, "idle")) {
        for (unsigned long i = 0; i < n[0]; i++)
            add_carrier();
        send(STDOUT, "ready\n", 6);
        rest(-1);
    } else if (is(what, "spin")) {
        send(STDOUT, "ready\n", 6);
        for (;;)
            __asm__ volatile("");
    } else if (is(what, "claims")) {
        // Every figure and name that the monitor passes on is as bad as can be.
        for (int i = 0; i < PANIC_LEN - STATUS; i++)
            ((volatile char *)AT(STATUS))[i] = n[0];
        send(STDOUT, "ready\n", 6);
        rest(-1);
    } else if (is(what, "clone")) {
        // It stops by itself, in case the monitor doesn't stop it.
        long result = 0;
        for (unsigned long i = 0; i < n[0] && result >= 0; i++)
            result = add_carrier();
        finish(result < 0 ? -result : 0);
    } else if (is(what, "memory") || is(what, "tables")) {
        send(STDOUT, "ready\n", 6);
        rest(n[0]);
        (is(what, "memory") ? waste_memory : waste_tables)(n[1]);
        rest(-1);
    } else if (is(what, "queue")) {
        offer(n[0], n[1], n[2] ? n[2] : ring_of(n[0]), (struct descriptor){n[3], n[4], n[5], 0}, n[6]);
        rest(-1);
    } else if (is(what, "hole")) {
        // The monitor's first look at the table needs a frame, and none is left.
        offer(STDOUT, 0, 0, (struct descriptor){0}, 0);
        waste_memory(n[0]);
        offer(STDOUT, 8, WASTE + n[0], (struct descriptor){0}, 1);
        rest(-1);
    } else if (is(what, "scatter")) {
        // One byte, and when that has been served, another n[0] bytes further on.
        struct descriptor request = {WASTE, 1, 0, 0};
        offer(STDOUT, 8, ring_of(STDOUT), request, 1);
        while (!((volatile uint16_t *)AT(ring_of(STDOUT) + 2 * PAGE))[1])
            call(__NR_sched_yield, 0, 0, 0, 0, 0, 0);
        request.address += n[0];
        offer(STDOUT, 8, ring_of(STDOUT), request, 2);
    } else if (is(what, "indirect")) {
        *(struct descriptor *)AT(WASTE) = (struct descriptor){WASTE, 1, 0, 0};
        offer(STDOUT, 8, ring_of(STDOUT), (struct descriptor){WASTE, 16, 4, 0}, 1);
    } else if (is(what, "bells")) {
        // The monitor's threads fall asleep on a page that then can't be bound again.
        char exited[MESSAGE_SIZE] = {0};
        send(REPORTS, exited, sizeof exited);
        rest(1);
        call(__NR_fallocate, 0, 3, BELLS, PAGE, 0, 0);
        waste_memory(n[0]);
        stop(1);
    } else if (is(what, "panic")) {
        volatile char *text = AT(PANIC_TEXT);
        for (int i = 0; i < 9; i++)
            text[i] = "\033[2Jx\ny\377z"[i];
        *(volatile uint32_t *)AT(PANIC_LEN) = n[0];
        stop(1);
    } else {
        stop(n[0]);
    }
    finish(0);
}
