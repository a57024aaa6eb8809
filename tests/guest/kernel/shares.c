// Attempts on shares. Each notes an errno or a count, and the test judges those.

#include "hostile.h"

#define PLACE (1L << 32)

static long errno_of(long result) { return result < 0 ? -result : 0; }

// The errno of an attempt to get a descriptor.
static long opened(long descriptor) {
    release(descriptor);
    return errno_of(descriptor);
}

static long change(long node, unsigned what) {
    struct fuse_setattr_in how = {.valid = what, .mode = 0777, .uid = -1, .gid = -1};
    return ask(FUSE_SETATTR, node, &how, sizeof how, 0, 0);
}

static long move(long from, const char *old, long to, const char *new, unsigned flags) {
    struct fuse_rename2_in how = {.newdir = to, .flags = flags};
    return ask(FUSE_RENAME2, from, &how, sizeof how, old, new);
}

static long link(long node, long directory, const char *name) {
    uint64_t how[2] = {node, 0};
    return ask(FUSE_LINK, directory, how, sizeof how, name, 0);
}

static long set_xattr(long node) {
    uint64_t how[2] = {0};
    return ask(FUSE_SETXATTR, node, how, sizeof how, "user.mark", "x");
}

// Tries every change on a directory that has the files `file`, `old` and `spare` and the directory
// `empty`, and tries to take its files to a writable one.
void vandalize(long directory, long writable) {
    long file = lookup(directory, "file"), reader = open_node(file, O_RDONLY);
    char byte = 0;
    call(__NR_pread64, reader, (long)&byte, 1, 0, 0, 0);
    note("read", byte);

    long writer = open_node(file, O_RDWR), best = writer < 0 ? reader : writer;
    note("open", errno_of(writer));
    note("write", errno_of(call(__NR_pwrite64, best, (long)"!", 1, 0, 0, 0)));
    long rights = PROT_READ | PROT_WRITE, flags = MAP_SHARED | MAP_FIXED;
    note("map", errno_of(call(__NR_mmap, PLACE, PAGE, rights, flags, best, 0)));
    struct fuse_open_in by_handle = {O_RDWR | O_APPEND, reader};
    note("reopen", ask(FUSE_OPEN, file, &by_handle, sizeof by_handle, 0, 0) ?: opened(take()));
    note("empty", opened(open_node(file, O_WRONLY | O_TRUNC)));
    note("truncate", change(file, FATTR_SIZE));
    note("chmod", change(file, FATTR_MODE));
    note("chown", change(file, FATTR_UID | FATTR_GID));
    note("touch", change(file, FATTR_MTIME));
    struct fuse_fallocate_in room = {.fh = reader, .length = PAGE};
    note("allocate", ask(FUSE_FALLOCATE, file, &room, sizeof room, 0, 0));
    note("setxattr", set_xattr(file));
    struct fuse_getattr_in nothing = {0};
    note("removexattr", ask(FUSE_REMOVEXATTR, file, &nothing, sizeof nothing, "user.mark", 0));

    note("create", opened(create(directory, "new")));
    struct fuse_create_in unnamed = {.mode = 0644};
    note("tmpfile", ask(TMPFILE, directory, &unnamed, sizeof unnamed, 0, 0) ?: opened(take()));
    struct fuse_mkdir_in folder = {.mode = 0755};
    note("mkdir", ask(FUSE_MKDIR, directory, &folder, sizeof folder, "folder", 0));
    struct fuse_mknod_in fifo = {.mode = S_IFIFO | 0644};
    note("mknod", ask(FUSE_MKNOD, directory, &fifo, sizeof fifo, "fifo", 0));
    note("symlink", ask(FUSE_SYMLINK, directory, 0, 0, "soft", "file"));
    note("link", link(file, directory, "hard"));
    note("rename", move(directory, "old", directory, "young", 0));
    note("unlink", ask(FUSE_UNLINK, directory, 0, 0, "spare", 0));
    note("rmdir", ask(FUSE_RMDIR, directory, 0, 0, "empty", 0));
    note("link-out", link(file, writable, "linked"));
    note("rename-out", move(directory, "file", writable, "moved", 0));
}

// Tries to name `outside`, which is beside the volume and has a `file`.
void escape(long volume) {
    note("inside", errno_of(lookup(volume, "file")));
    note("parent", errno_of(lookup(volume, "..")));
    note("path", errno_of(lookup(volume, "../outside/file")));
    note("create-path", opened(create(volume, "../outside/new")));
    note("unlink-path", ask(FUSE_UNLINK, volume, 0, 0, "../outside/file", 0));
    note("rename-from", move(volume, "../outside/file", volume, "taken", 0));
    note("rename-to", move(volume, "file", volume, "../outside/file", 0));

    note("symlink", ask(FUSE_SYMLINK, volume, 0, 0, "far", "../outside/file") ?:
                    ask(FUSE_SYMLINK, volume, 0, 0, "up", "../outside"));
    long far = lookup(volume, "far"), up = lookup(volume, "up");
    note("read-link", opened(open_node(far, O_RDONLY)));
    note("write-link", opened(open_node(far, O_RDWR | O_TRUNC)));
    note("create-link", opened(create(volume, "far")));
    note("truncate-link", change(far, FATTR_SIZE));
    note("chmod-link", change(far, FATTR_MODE));
    note("setxattr-link", set_xattr(far));
    note("lookup-beneath", errno_of(lookup(up, "file")));
    note("create-beneath", opened(create(up, "new")));
    note("rename-beneath", move(volume, "file", up, "file", 0));
    // These two are allowed, and must reach only the link itself.
    note("touch-link", change(far, FATTR_MTIME));
    note("hard-link", link(far, volume, "hard"));
    note("read-hard-link", opened(open_node(lookup(volume, "hard"), O_RDONLY)));
}

// How many uses have reached a file whose first byte is that of the volume's own, and how many another.
static long reached, escaped;

static void use(long node) {
    long descriptor = open_node(node, O_RDWR);
    char byte = 0;
    if (descriptor >= 0) {
        call(__NR_pread64, descriptor, (long)&byte, 1, 0, 0, 0);
        call(__NR_pwrite64, descriptor, (long)"i", 1, 0, 0, 0);
        ++*(byte == 'i' ? &reached : &escaped);
    }
    release(descriptor);
    change(node, FATTR_MODE);
    // Or else the monitor would hold the file, and never again go by its name.
    struct fuse_forget_one all = {node, -1};
    ask(FUSE_BATCH_FORGET, 0, &all, sizeof all, 0, 0);
}

static int is_link(long directory, const char *name) {
    return lookup(directory, name) > 0 && mode_found() == S_IFLNK;
}

// Uses `file` and `dir/file` while they change places with `far` and `up`, which are links to the
// outside. The host swaps them all the time, and so does this kernel between a lookup and a use. It
// goes on until the host has overtaken it so, for each of the two, `times` times.
void race(long volume, long times) {
    long files = 0, directories = 0;
    for (long round = 0; reached < times || files < times || directories < times; round++) {
        long file = lookup(volume, "file");
        int is_file = file > 0 && mode_found() == S_IFREG;
        if (round % 2)
            move(volume, "file", volume, "far", RENAME_EXCHANGE);
        if (is_file)
            use(file);
        files += is_file && round % 2 == 0 && is_link(volume, "file");

        long directory = lookup(volume, "dir"), inner = lookup(directory, "file");
        if (round % 2)
            move(volume, "dir", volume, "up", RENAME_EXCHANGE);
        if (inner > 0)
            use(inner);
        release(create(directory, "new"));
        ask(FUSE_UNLINK, directory, 0, 0, "new", 0);
        directories += inner > 0 && round % 2 == 0 && is_link(volume, "dir");
    }
    note("reached", reached);
    note("overtaken", files < directories ? files : directories);
    note("escaped", escaped);
}

// Asks for all that the monitor keeps something for, and gives none of it back.
void hoard(long volume, long rounds) {
    static long owner;
    long locks_refused = 0, opens_refused = 0;
    for (long round = 0; round < rounds; round++) {
        long file = lookup(volume, "file");
        struct fuse_lk_in lock = {.owner = ++owner, .lk = {.end = 1, .type = F_RDLCK}};
        locks_refused += ask(FUSE_SETLK, file, &lock, sizeof lock, 0, 0) == ENOLCK;
        struct fuse_open_in how = {.flags = O_RDWR};
        opens_refused += ask(FUSE_OPEN, file, &how, sizeof how, 0, 0) == ENFILE;
        ask(KEEP, file, 0, 0, 0, 0);
        struct fuse_fsync_in sync = {0};
        if (round % 16 == 0)
            ask(FUSE_FSYNC, file, &sync, sizeof sync, 0, 0);
    }
    note("locks-refused", locks_refused);
    note("opens-refused", opens_refused);
}
