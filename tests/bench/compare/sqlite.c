/* The benchmark's SQLite row, with the library linked in. Each statement is a transaction on tmpfs,
 * with the default rollback journal. */

#include "compare.h"

#include <sqlite3.h>
#include <string.h>

static sqlite3 *database;
static long items;

/* It stands in for the C library's, which is of no use in a static program. No extension is loaded. */
void *__wrap_dlopen(const char *path, int flags)
{
    return NULL;
}

static void execute(const char *text)
{
    CHECK(sqlite3_exec(database, text, NULL, NULL, NULL) == SQLITE_OK);
}

static void expect(const char *query, const char *answer)
{
    sqlite3_stmt *statement;
    CHECK(sqlite3_prepare_v2(database, query, -1, &statement, NULL) == SQLITE_OK);
    CHECK(sqlite3_step(statement) == SQLITE_ROW);
    const char *text = (const char *)sqlite3_column_text(statement, 0);
    CHECK(text && strcmp(text, answer) == 0);
    CHECK(sqlite3_finalize(statement) == SQLITE_OK);
}

static void create(void)
{
    enter_tmpfs();
    CHECK(sqlite3_open("data.db", &database) == SQLITE_OK);
    execute("CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT)");
}

static void transact(long turns)
{
    while (turns--) {
        char text[96];
        items++;
        sprintf(text, "INSERT INTO items VALUES (%ld, 'item %ld')", items, items);
        execute(text);
    }
}

static void check(void)
{
    char answer[64];
    sprintf(answer, "%ld %ld", items, items * (items + 1) / 2);
    expect("PRAGMA integrity_check", "ok");
    expect("SELECT count(*) || ' ' || sum(id) FROM items WHERE name = 'item ' || id", answer);
    CHECK(sqlite3_close(database) == SQLITE_OK);
    leave_tmpfs();
}

const struct row sqlite_rows[] = {
    {.name = "sqlite", .setup = create, .run = transact, .finish = check},
    {0},
};
