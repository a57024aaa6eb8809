// A client of the file server. What returns a node or a descriptor fails with a negated errno.

#include "hostile.h"

#define MSG_DONTWAIT 0x40
#define REPLY ((volatile struct fuse_out_header *)AT(SHARE_BUFFER))
#define ENTRY ((volatile struct fuse_entry_out *)(REPLY + 1))

static volatile char *put_name(volatile char *to, const char *name) {
    while (name && (*to++ = *name++))
        continue;
    return to;
}

// Writes a request: `len` bytes of body, and up to two names.
void compose(int opcode, long node, const void *body, long len, const char *name, const char *other) {
    volatile char *end = (volatile char *)(REQUEST + 1);
    for (long i = 0; i < len; i++)
        *end++ = ((const char *)body)[i];
    end = put_name(put_name(end, name), other);
    REQUEST->len = end - (volatile char *)REQUEST;
    REQUEST->opcode = opcode;
    REQUEST->nodeid = node;
    REQUEST->uid = REQUEST->gid = 0;
}

// Has that served, and returns the errno.
long submit(void) {
    exchange(FILES, (struct descriptor){SHARE_BUFFER, MAX_MESSAGE, WRITABLE, 0});
    return -REPLY->error;
}

long ask(int opcode, long node, const void *body, long len, const char *name, const char *other) {
    compose(opcode, node, body, len, name, other);
    return submit();
}

long lookup(long directory, const char *name) {
    long error = ask(FUSE_LOOKUP, directory, 0, 0, name, 0);
    return error ? -error : ENTRY->nodeid ? (long)ENTRY->nodeid : -ENOENT;
}

// The type of what the last lookup found.
unsigned mode_found(void) { return ENTRY->attr.mode & S_IFMT; }

// The next descriptor that has been attached.
long take(void) {
    long control[3], message[7] = {[4] = (long)control, sizeof control};
    long result = call(__NR_recvmsg, ATTACHMENTS_FD, (long)message, MSG_DONTWAIT, 0, 0, 0);
    return result < 0 ? result : (int)control[2];
}

long open_node(long node, int flags) {
    struct fuse_open_in how = {.flags = flags};
    long error = ask(FUSE_OPEN, node, &how, sizeof how, 0, 0);
    return error ? -error : take();
}

long create(long directory, const char *name) {
    struct fuse_create_in how = {.mode = 0644};
    long error = ask(FUSE_CREATE, directory, &how, sizeof how, name, 0);
    return error ? -error : take();
}

void release(long descriptor) {
    if (descriptor >= 0)
        call(__NR_close, descriptor, 0, 0, 0, 0, 0);
}

// Asks to open the first volume, in a request that claims this length, and returns the errno.
long request_open(long len, long flags) {
    struct fuse_open_in how = {.flags = flags};
    compose(FUSE_OPEN, VOLUME, &how, sizeof how, 0, 0);
    REQUEST->len = len;
    return submit();
}

// Takes the first volume's descriptor, with as much access as the monitor will give.
void attach(void) {
    if (open_node(VOLUME, O_RDWR) < 0)
        open_node(VOLUME, O_RDONLY);
}
