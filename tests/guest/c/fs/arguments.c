// The file calls, with seeded arguments at and beyond their limits. Whatever each call answers, it
// must answer, and files must still work afterwards.
#include "files.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

// A letter for each argument: a descriptor, a path, a buffer, a command, flags or any number.
static const struct { long number; const char *shape; } CALLS[] = {
    {SYS_openat, "dpfn"},        {SYS_openat, "dpcn"},       {SYS_read, "dbn"},
    {SYS_write, "dbn"},          {SYS_pread64, "dbnn"},      {SYS_pwrite64, "dbnn"},
    {SYS_preadv2, "dbnnnf"},     {SYS_pwritev2, "dbnnnf"},   {SYS_lseek, "dnc"},
    {SYS_ftruncate, "dn"},       {SYS_fallocate, "dcnn"},    {SYS_sendfile, "ddbn"},
    {SYS_copy_file_range, "dbdbnf"}, {SYS_getdents64, "dbn"}, {SYS_getdents, "dbn"},
    {SYS_mkdirat, "dpn"},        {SYS_mknodat, "dpfn"},      {SYS_symlinkat, "pdp"},
    {SYS_linkat, "dpdpf"},       {SYS_unlinkat, "dpf"},      {SYS_renameat2, "dpdpc"},
    {SYS_readlinkat, "dpbn"},    {SYS_statx, "dpfnb"},       {SYS_utimensat, "dpbf"},
    {SYS_futimesat, "dpb"},      {SYS_fchownat, "dpnnf"},    {SYS_fchmod, "dn"},
    {SYS_fchdir, "d"},           {SYS_getcwd, "bn"},         {SYS_fcntl, "dcn"},
    {SYS_fcntl, "dcb"},          {SYS_flock, "dc"},          {SYS_dup3, "ddf"},
    {SYS_poll, "bnn"},           {SYS_select, "nbbbb"},      {SYS_ppoll, "bnb"},
    {SYS_epoll_ctl, "dcdb"},     {SYS_epoll_wait, "dbnn"},   {SYS_timerfd_settime, "dcbb"},
    {SYS_timerfd_gettime, "db"}, {SYS_sync_file_range, "dnnc"},
};
static const char *const PATHS[] = {"", ".", "..", "a", "b", "a/", "a/b", "b/a", "a/../b", "b/a/."};
static const long NUMBERS[] = {
    0, 0, 1, 2, 3, 8, 0755, PAGE - 1, PAGE, PAGE + 1, 2 * MIB, INT_MAX, INT_MIN, UINT_MAX,
    -1, -PAGE, INT64_MAX, INT64_MAX - 1, INT64_MAX - PAGE, INT64_MIN,
};
static const long COMMANDS[] = {
    0, 1, 2, 3, 4, 5, 6, 7, 8, O_CREAT | O_RDWR,
    F_OFD_GETLK, F_OFD_SETLK, F_SETPIPE_SZ, F_ADD_SEALS,
};

enum { FIRST_FD = 3, FDS = 12, BUFFER = 3 * PAGE };
static uint64_t seed;
static long *buffer;

#define ANY(array) (array)[next_random(&seed) % COUNT(array)]

static long argument(char kind) {
    uint64_t choice = next_random(&seed) % 16;
    switch (kind) {
    case 'd': return choice < FDS ? FIRST_FD + choice : choice == FDS ? -1 : AT_FDCWD;
    case 'p': return choice ? (long)ANY(PATHS) : 0;
    case 'b': return choice > 3 ? (long)buffer : choice ? 0 : -8;
    case 'c': return ANY(COMMANDS);
    case 'f': return choice < 8 ? 0 : 1L << next_random(&seed) % 23;
    default: return ANY(NUMBERS);
    }
}

static void open_one_of_each(int top) {
    int ends[2];
    OK(fchdir(top));
    OK(syscall(SYS_close_range, FIRST_FD, top - 1, 0));
    OK(pipe(ends));
    OK(epoll_create1(0));
    OK(epoll_create1(0));
    OK(eventfd(0, 0));
    OK(timerfd_create(CLOCK_REALTIME, 0));
    OK(open(".", O_TMPFILE | O_RDWR, 0600));
    OK(open(".", O_RDONLY));
    OK(open("/dev/zero", O_RDWR));
    memory_file();
}

CELL_TEST(every_call_answers, "-m 64m") {
    // What the calls read into ends at a page that isn't there, and what they rename is in a root
    // of its own.
    buffer = (long *)OK(mmap(NULL, BUFFER + PAGE, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANON, -1, 0));
    OK(mprotect((char *)buffer + BUFFER, PAGE, PROT_NONE));
    OK(mkdir("dev", 0755));
    OK(mknod("dev/zero", S_IFCHR | 0666, 0x105));
    OK(chroot("."));
    int top = OK(dup2(OK(open(".", O_PATH)), 1000));
    catch(SIGPIPE, 0);
    catch(SIGALRM, 0);
    OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL));

    const char *rounds = getenv("ROUNDS");
    long succeeded = 0;
    for (int round = 0; round < (rounds ? atoi(rounds) : 40); round++) {
        seed = round;
        open_one_of_each(top);
        for (int turn = 0; turn < 500; turn++) {
            size_t call = next_random(&seed) % COUNT(CALLS);
            long args[6] = {0};
            for (int i = 0; CALLS[call].shape[i]; i++)
                args[i] = argument(CALLS[call].shape[i]);
            for (int i = 0; i < 8; i++)
                buffer[i] = argument("nnnnndb"[next_random(&seed) % 7]);
            long result =
                syscall(CALLS[call].number, args[0], args[1], args[2], args[3], args[4], args[5]);
            // A code for restarting must never reach the application.
            CHECK(result != -1 || errno <= EHWPOISON);
            succeeded += result != -1;
        }
    }
    CHECK(succeeded > 1000);
    open_one_of_each(top);
    write_file("last", "text");
    CHECK_STR(read_file("last"), "text");
}
