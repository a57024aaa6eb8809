// System V shared memory, and the keys and permissions that all three kinds of object share.

#include "ipc.h"

#define STATUS(id) ({ struct shmid_ds status_; OK(shmctl(id, IPC_STAT, &status_)); status_; })
#define ATTACH(...) ((char *)OK(shmat(__VA_ARGS__)))

static void remove_object(int id) { shmctl(id, IPC_RMID, NULL); }

// A key that nobody else has.
static key_t own_key(void) { return 0x50000000 + getpid(); }

static int segment(key_t key, size_t size, int mode) {
    return own(OK(shmget(key, size, IPC_CREAT | IPC_EXCL | mode)));
}

TEST(a_key_finds_its_segment) {
    key_t key = own_key();
    FAILS(shmget(key, 1, 0), ENOENT);
    FAILS(shmget(key, 0, IPC_CREAT), EINVAL);
    int id = segment(key, 100, 0640);
    CHECK_EQ(shmget(key, 0, 0), id);
    CHECK_EQ(shmget(key, 100, IPC_CREAT), id);
    FAILS(shmget(key, 101, 0), EINVAL);
    FAILS(shmget(key, 100, IPC_CREAT | IPC_EXCL), EEXIST);
    CHECK(segment(IPC_PRIVATE, 1, 0600) != segment(IPC_PRIVATE, 1, 0600));
    struct shmid_ds status = STATUS(id);
    CHECK(status.shm_segsz == 100 && status.shm_cpid == getpid() && status.shm_perm.mode == 0640);
    CHECK(status.shm_nattch == 0 && status.shm_atime == 0 && status.shm_ctime != 0);
    OK(shmctl(id, IPC_RMID, NULL));
    FAILS(shmget(key, 1, 0), ENOENT);
    FAILS(shmat(id, NULL, 0), EINVAL);
    CHECK(segment(key, 1, 0600) != id);
}

HELPER(count_attachments) { return STATUS(atoi(argv[1])).shm_nattch; }

// PostgreSQL tells by this count whether an old server's processes still run.
TEST(attachments_are_counted_through_fork_and_exec) {
    char name[16];
    int id = segment(IPC_PRIVATE, 56, 0600);
    sprintf(name, "%d", id);
    char *at = ATTACH(id, NULL, 0);
    IN_CHILD({
        CHECK_EQ(STATUS(id).shm_nattch, 2);
        strcpy(ATTACH(id, NULL, 0), "shared");
    });
    CHECK_STR(at, "shared");
    EXITS(CHILD(exec_helper("count_attachments", name, NULL)), 1);
    CHECK(strstr(read_file("/proc/self/maps"), " /SYSV00000000 (deleted)\n"));
    OK(shmdt(at));
    CHECK(STATUS(id).shm_nattch == 0 && STATUS(id).shm_lpid == getpid() && STATUS(id).shm_dtime);
    FAILS(shmdt(at), EINVAL);
    DIES(SIGSEGV, *(volatile char *)at = 1);
    CHECK_STR(ATTACH(id, NULL, 0), "shared");
}

TEST(a_removed_segment_stays_while_it_is_mapped) {
    int id = segment(own_key(), 3 * PAGE, 0600);
    char *at = ATTACH(id, NULL, 0);
    OK(shmctl(id, IPC_RMID, NULL));
    FAILS(shmget(own_key(), 0, 0), ENOENT);
    CHECK_EQ(STATUS(id).shm_perm.mode, SHM_DEST | 0600);
    char *again = ATTACH(id, NULL, SHM_RDONLY);
    at[PAGE] = 7;
    CHECK_EQ(again[PAGE], 7);
    FAILS(mprotect(again, PAGE, PROT_WRITE), EACCES);
    OK(mprotect(at + PAGE, PAGE, PROT_NONE));
    FAILS(shmdt(at + PAGE), EINVAL);
    OK(shmdt(at));
    CHECK_EQ(STATUS(id).shm_nattch, 1);
    OK(munmap(again, 3 * PAGE));
    FAILS(shmctl(id, IPC_STAT, &(struct shmid_ds){}), EINVAL);
}

TEST(a_removed_segment_does_not_outlive_the_remapping_of_its_last_area) {
    int id = segment(IPC_PRIVATE, 2 * PAGE, 0600);
    char *memory = shmat(id, NULL, 0);
    OK(syscall(SYS_remap_file_pages, memory, 2 * PAGE, 0L, 0L, 0L));
    OK(shmctl(id, IPC_RMID, NULL));
    CHECK(syscall(SYS_remap_file_pages, memory, 2 * PAGE, 0L, 0L, 0L) == -1);
    CHECK(errno == EINVAL || errno == EIDRM);
}

TEST(an_address_can_be_chosen) {
    int id = segment(IPC_PRIVATE, PAGE, 0600);
    char *at = (char *)OK(mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    FAILS(shmdt(at), EINVAL);
    FAILS(shmat(id, at, 0), EINVAL);
    FAILS(shmat(id, NULL, SHM_REMAP), EINVAL);
    CHECK(ATTACH(id, at, SHM_REMAP) == at);
    OK(shmdt(at));
    FAILS(shmat(id, at + 1, 0), EINVAL);
    CHECK(ATTACH(id, at + 1, SHM_RND) == at);
}

TEST(the_mode_and_the_owner_say_who_may) {
    NEED_ROOT();
    key_t key = own_key();
    int id = segment(key, 1, 0604);
    struct shmid_ds status = STATUS(id);
    IN_CHILD({
        become(NOBODY);
        OK(shmat(id, NULL, SHM_RDONLY));
        FAILS(shmat(id, NULL, 0), EACCES);
        FAILS(shmget(key, 1, 0200), EACCES);
        FAILS(shmctl(id, IPC_SET, &status), EPERM);
        FAILS(shmctl(id, IPC_RMID, NULL), EPERM);
    });
    status.shm_perm.uid = NOBODY;
    OK(shmctl(id, IPC_SET, &status));
    IN_CHILD(become(NOBODY); OK(shmat(id, NULL, 0)); OK(shmctl(id, IPC_RMID, NULL)));
}

TEST(segments_can_be_listed) {
    int id = segment(IPC_PRIVATE, 12345, 0600), found = 0;
    struct shm_info usage;
    struct shmid_ds status;
    for (int index = OK(shmctl(0, SHM_INFO, (void *)&usage)); index >= 0; index--)
        found += shmctl(index, SHM_STAT, &status) == id && status.shm_segsz == 12345;
    CHECK(found == 1 && usage.used_ids >= 1 && usage.shm_tot >= 4);
}

CELL_TEST(the_last_exit_frees_a_removed_segment, "-m 64m") {
    for (int round = 0; round < 4; round++)
        IN_CHILD({
            int id = OK(shmget(IPC_PRIVATE, 32 * MIB, 0600));
            memset(ATTACH(id, NULL, 0), 1, 32 * MIB);
            OK(shmctl(id, IPC_RMID, NULL));
        });
    for (int left = atoi(read_file("/proc/sys/kernel/shmmni")); left; left--)
        OK(shmget(IPC_PRIVATE, 1, 0600));
    FAILS(shmget(IPC_PRIVATE, 1, 0600), ENOSPC);
}
