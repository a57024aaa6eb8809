// A guest kernel that misbehaves to order. The cell's arguments name what it does, followed by
// decimal numbers. If it survives, it reports an exit code as a real kernel would. With `watched`
// before the name, it waits for the test both before and after.

#include "hostile.h"

#define OSPKE "16"
#define OPEN_LEN 48
#define PUNCH_HOLE 3
#define VSYSCALL_TIME 0xffffffffff600400

__asm__(".text\n.globl _start\n_start: movabs $(" STACK_TOP "), %rsp; call boot\n"
        ".org _start + 16\njmp open_keys\n"
        // A handler starts with the host's default keys, which close its own stack.
        "open_keys: mov $7, %eax; xor %ecx, %ecx; cpuid; test $" OSPKE ", %ecx; jz on_signal\n"
        "xor %eax, %eax; xor %ecx, %ecx; xor %edx, %edx; wrpkru; jmp on_signal\n");

void on_signal(int signal) { finish(100 + signal); }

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

// Kicks whatever its descriptors may lead to, but for itself.
static void kick_others(void) {
    attach();
    long sent = 0, refused = 0;
    for (long descriptor = 0; descriptor < 64; descriptor++)
        if (descriptor != BOOT_PIDFD)
            ++*(call(__NR_pidfd_send_signal, descriptor, KICK_SIGNAL, 0, 0, 0, 0) ? &refused : &sent);
    note("sent", sent);
    note("refused", refused);
}

void boot(void) {
    next_string();
    int count = *cursor++ - 2;
    next_string();
    const char *what = next_string();
    int is_watched = is(what, "watched");
    if (is_watched) {
        await_word();
        what = next_string();
        count--;
    }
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
    } else if (is(what, "vandalize")) {
        vandalize(n[2] ? lookup(n[0], "held") : (long)n[0], n[1]);
    } else if (is(what, "escape")) {
        escape(n[0]);
    } else if (is(what, "race")) {
        race(n[0], n[1]);
    } else if (is(what, "hoard")) {
        hoard(n[0], n[1]);
        await_word();
        hoard(n[0], n[1]);
    } else if (is(what, "tamper")) {
        tamper_with_requests(n[0], n[1], n[2]);
    } else if (is(what, "displace")) {
        tamper_with_descriptors(n[0]);
    } else if (is(what, "kick")) {
        kick_others();
    } else if (is(what, "multiply")) {
        multiply(n[0], n[1]);
    } else if (is(what, "linger")) {
        linger(n[0]);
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
        if (!is_watched)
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
        call(__NR_fallocate, 0, PUNCH_HOLE, BELLS, PAGE, 0, 0);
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
    if (is_watched) {
        await_word();
        // The report needs frames.
        call(__NR_fallocate, 0, PUNCH_HOLE, WASTE, MEMORY_SIZE - WASTE, 0, 0);
    }
    finish(0);
}
