// Runs random file operations from a seed, and prints what each gives. See tests/differential.rs.
//
//     PROGRAM DIRECTORY SEED STEPS WORD...
//
// The words are `xattrs`, which lets those be used, and what to do: `populate` the directory, `run`
// that many steps in it, and `show` it. Root takes a quarter of the steps as another user,
// unless it is told to be `modest`: it then does only what any owner of the tree could.
//
// libc: glibc
#include "operations.h"

#include <grp.h>
#include <signal.h>

#define MUST(...) ((__VA_ARGS__) == -1 ? (perror(#__VA_ARGS__), exit(1)) : (void)0)

// Chooses what a directory starts with. If it isn't `real`, it only learns the paths.
static void populate(const char *directory, int depth, bool real) {
    static const char *const names[] = {"a", "b", "with space", "new\nline", "\xff\xfe", ".wh.a"};
    static char last_file[MAX_PATH];
    for (size_t i = 0; i < COUNT(names); i++) {
        char path[MAX_PATH];
        sprintf(path, "%s%s%s", directory, depth ? "/" : "", names[i]);
        int kind = depth == 0 && i < 2 ? 0 : below(10), mode = ONE_OF(0777, 0777, 0755, 0744);
        long len = ONE_OF(0, 10, 4096, below(20000), below(150000));
        const char *bytes = any_bytes(len + 9), *target = names[below(COUNT(names))];
        bool is_directory = kind < 3 - depth, is_given = one_in(3) && is_root, is_marked = one_in(3);
        struct timespec time = {below(LONG_AGO), 123456789};
        if (kind == 9)
            continue;
        remember(path);
        if (is_directory) {
            MUST(real ? mkdir(path, mode) : 0);
            populate(path, depth + 1, real);
        }
        if (!real)
            continue;
        if (kind == 8) {
            MUST(symlink(target, path));
        } else if (kind == 7 && *last_file) {
            MUST(link(last_file, path));
        } else if (!is_directory) {
            int fd = open(strcpy(last_file, path), O_WRONLY | O_CREAT | O_EXCL, mode);
            MUST(write(fd, bytes, len));
            MUST(close(fd));
        }
        MUST(is_marked && has_xattrs && kind != 8 ? setxattr(path, "user.1", "lower", 5, 0) : 0);
        MUST(is_given ? lchown(path, 1000, 1000) : 0);
        MUST(utimensat(AT_FDCWD, path, (struct timespec[]){time, time}, AT_SYMLINK_NOFOLLOW));
    }
}

static void step(long number) {
    size_t index;
    do
        index = below(COUNT(operations));
    while (below(12) >= operations[index].weight);
    bool as_other = one_in(4) && is_root;
    syscall(SYS_setfsuid, as_other ? 1000 : geteuid());
    syscall(SYS_setfsgid, as_other ? 1000 : getegid());
    printf("%ld %s%s", number, as_other ? "user " : "", operations[index].name);
    operations[index].run();
    forget_if_missing();
    printf("\n");
}

static bool has_word(char **words, const char *word) {
    while (*words && strcmp(*words, word))
        words++;
    return *words;
}

int main(int argc, char **argv) {
    if (argc < 5) {
        fprintf(stderr, "usage: %s DIRECTORY SEED STEPS [xattrs] [modest] [populate] [run] [show]\n", argv[0]);
        return 2;
    }
    char **words = argv + 4;
    bool populates = has_word(words, "populate");
    state = strtoull(argv[2], NULL, 10);
    has_xattrs = has_word(words, "xattrs"), is_root = geteuid() == 0 && !has_word(words, "modest");
    setlinebuf(stdout);
    memset(fds, -1, sizeof fds);
    signal(SIGPIPE, SIG_IGN);
    umask(0);
    MUST(populates ? mkdir(argv[1], 0777) : 0);
    MUST(chdir(argv[1]));
    MUST(is_root ? chroot(".") : 0);
    MUST(is_root ? setgroups(0, NULL) : 0);

    populate("", 0, populates);
    if (has_word(words, "run")) {
        umask(002);
        for (long number = 0, steps = atol(argv[3]); number < steps; number++)
            step(number);
        syscall(SYS_setfsuid, geteuid());
    }
    if (has_word(words, "show"))
        show_tree(".");
    return fflush(stdout);
}
