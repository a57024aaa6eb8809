// Names that change in several directories at once.
#include "files.h"

#include <dirent.h>

enum { TURNS = 4000 };

// Runs `body` on so many threads, each with its number.
static void together(int count, void *(*body)(void *)) {
    pthread_t threads[8];
    for (long i = 0; i < count; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, body, (void *)i), 0);
    for (int i = 0; i < count; i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
}

#define PATH(...) ({ static __thread char text_[64]; snprintf(text_, sizeof text_, __VA_ARGS__); text_; })

static int count_names(const char *path) {
    DIR *listing = opendir(path);
    int count = -2;
    CHECK(listing);
    while (readdir(listing))
        count++;
    OK(closedir(listing));
    return count;
}

static ino_t numbers[4][TURNS];

// Each keeps every fourth of its files, and now and then looks at its neighbour's.
static void *fill_own(void *own) {
    long id = (long)own;
    for (int i = 0; i < TURNS; i++) {
        int fd = OK(open(PATH("%ld/%d", id, i), O_WRONLY | O_CREAT | O_EXCL, 0600));
        numbers[id][i] = FSTAT(fd).st_ino;
        if (i % 4) {
            OK(unlink(PATH("%ld/%d", id, i)));
            FAILS(access(PATH("%ld/%d", id, i), F_OK), ENOENT);
            CHECK_EQ(FSTAT(fd).st_nlink, 0);
        }
        OK(close(fd));
        if (i % 16 == 0)
            OK(access(PATH("%ld/stays", (id + 1) % 4), F_OK));
        if (i % 512 == 0)
            CHECK(count_names(PATH("%ld", (id + 1) % 4)) >= 1);
    }
    return NULL;
}

static int by_number(const void *a, const void *b) {
    return (*(ino_t *)a > *(ino_t *)b) - (*(ino_t *)a < *(ino_t *)b);
}

TEST(each_directory_ends_with_its_own_files) {
    static ino_t kept[TURNS];
    for (int id = 0; id < 4; id++) {
        OK(mkdir(PATH("%d", id), 0755));
        write_file(PATH("%d/stays", id), "");
    }
    together(4, fill_own);
    for (int id = 0; id < 4; id++) {
        CHECK_EQ(count_names(PATH("%d", id)), 1 + TURNS / 4);
        for (int i = 0; i < TURNS; i += 4) {
            CHECK_EQ(STAT(PATH("%d/%d", id, i)).st_ino, numbers[id][i]);
            kept[i + id] = numbers[id][i];
        }
    }
    qsort(kept, TURNS, sizeof *kept, by_number);
    for (int i = 1; i < TURNS; i++)
        CHECK(kept[i] != kept[i - 1]);
}

TEST(an_unlinked_file_shows_as_deleted) {
    write_file("first", "");
    int fd = file_with("second", "");
    OK(unlink("second"));
    CHECK(strstr(link_text(fd_path(fd)), "/second (deleted)"));
}

static void *link_and_unlink(void *own) {
    for (int i = 0; i < TURNS; i++) {
        OK(link("file", PATH("%ld/link", (long)own)));
        OK(unlink(PATH("%ld/link", (long)own)));
    }
    return NULL;
}

TEST(links_are_counted_from_every_directory) {
    write_file("file", "");
    for (int id = 0; id < 4; id++)
        OK(mkdir(PATH("%d", id), 0755));
    together(4, link_and_unlink);
    CHECK_EQ(STAT("file").st_nlink, 1);
}

// A file that could be made must then be found, so its directory can't have gone.
static void *make_or_remove(void *own) {
    for (int i = 0; i < 4 * TURNS; i++) {
        if ((long)own == 0) {
            CHECK(mkdir("a", 0755) == 0 || errno == EEXIST);
            CHECK(rmdir("a") == 0 || errno == ENOTEMPTY);
        } else if ((long)own == 1) {
            CHECK(mkdir("b", 0755) == 0 || errno == EEXIST);
            CHECK(rename("b", "a") == 0 || errno == ENOTEMPTY);
        } else if (mknod(PATH("a/%ld", (long)own), S_IFREG | 0600, 0) == 0) {
            OK(unlink(PATH("a/%ld", (long)own)));
        } else {
            CHECK_EQ(errno, ENOENT);
        }
    }
    return NULL;
}

TEST(a_directory_with_a_file_is_never_removed_or_replaced) {
    together(4, make_or_remove);
    CHECK_EQ(STAT(".").st_nlink, 2 + count_names("."));
}

static atomic_int made, gone;

static void *make_move_or_unlink(void *own) {
    const char *here = (long)own % 2 ? "a/file" : "b/file", *there = (long)own % 2 ? "b/file" : "a/file";
    for (int i = 0; i < TURNS; i++) {
        made += mknod(here, S_IFREG | 0600, 0) == 0;
        syscall(SYS_renameat2, AT_FDCWD, here, AT_FDCWD, there, 1 /* RENAME_NOREPLACE */);
        gone += unlink(i % 2 ? here : there) == 0;
    }
    return NULL;
}

TEST(a_file_that_moves_is_neither_lost_nor_doubled) {
    OK(mkdir("a", 0755));
    OK(mkdir("b", 0755));
    together(4, make_move_or_unlink);
    CHECK(made > 0);
    CHECK_EQ(count_names("a") + count_names("b"), made - gone);
}
