//! A cell sees what the host has finished, whatever it had cached.

use paracell_tests::{Libc, Run, guest, paracell, scratch};

use crate::{Puppet, pair, volume};

#[test]
fn cached_names_follow_the_host() {
    let (_folder, host, cell) = pair();
    follow_names(host, cell);
}

#[test]
fn names_follow_a_host_that_has_no_inotify_to_spare() {
    let folder = scratch();
    let no_inotify = format!("-d{}", libc::SYS_inotify_init1);
    let run = Run::native(guest::c("host/launch", Libc::Glibc)).args([no_inotify]);
    let cell = Puppet::launched(run.args([paracell()]), folder.path());
    follow_names(Puppet::on_host(folder.path()), cell);
}

fn follow_names(mut host: Puppet, mut cell: Puppet) {
    cell.expect("path.exists('f'), ls()", "(False, [])");
    host.run("put('f', 'one'); mkdir('d'); symlink('f', 's')");
    cell.expect("get('s'), ls(), ls('d')", "('one', ['d', 'f', 's'], [])");
    host.run("put('d/g', 'two'); unlink('s'); symlink('d/g', 's'); unlink('f')");
    cell.expect("get('s'), ls(), ls('d')", "('two', ['d', 's'], ['g'])");
    cell.expect("stat('f')", "ENOENT");
    host.run("put('new', 'three'); rename('new', 'd/g')");
    cell.expect("get('s')", "three");
    host.run("rename('d', 'e'); put('d', 'a file now')");
    cell.expect("get('d'), get('e/g')", "('a file now', 'three')");
    host.run("unlink('e/g'); rmdir('e'); mkdir('e'); put('e/h')");
    cell.expect("ls('e')", "['h']");
}

#[test]
fn cached_attributes_follow_the_host() {
    let (_folder, mut host, mut cell) = pair();
    host.run("put('f', 'one')");
    cell.run("f = rw('f'); stat('f'); stat('.')");
    host.run("put('f', ' two', 'a')");
    cell.expect("lseek(f, 0, SEEK_END), size(f), size('f')", "(7, 7, 7)");
    host.run("truncate('f', 2); chmod('f', 0o600); utime('f', (1, 2)); mkdir('d')");
    cell.expect(
        "pread(f, 9, 0), oct(fstat(f).st_mode)",
        "(b'on', '0o100600')",
    );
    for line in [
        "stat('f').st_mtime_ns",
        "stat('.').st_mtime_ns",
        "stat('.').st_nlink",
    ] {
        assert_eq!(cell.ask(line), host.ask(line), "{line}");
    }
    cell.run("write(f, b'mine')");
    let line = "stat('f').st_mtime_ns";
    assert_eq!(cell.ask(line), host.ask(line));
}

#[test]
fn a_working_directory_survives_the_hosts_renames() {
    let (_folder, mut host, mut cell) = pair();
    cell.run("makedirs('a/b'); chdir('a/b'); put('f', 'one')");
    host.run("rename('a', 'c'); put('c/b/g', 'two')");
    cell.expect("get('f'), get('g'), ls()", "('one', 'two', ['f', 'g'])");
    cell.run("put('h', 'three')");
    cell.expect("get('/v/c/b/h'), path.exists('/v/a')", "('three', False)");
    host.run("[unlink('c/b/' + name) for name in 'fgh']; rmdir('c/b')");
    cell.expect("put('i')", "ENOENT");
}

#[test]
fn a_flag_in_a_files_bytes_orders_what_came_before_it() {
    let (_folder, mut host, mut cell) = pair();
    let wait =
        "wait = lambda n: any(pread(f, 1, 0) == bytes([n]) or sched_yield() for _ in iter(int, 1))";
    host.run(&format!("f = rw('flag'); {wait}"));
    cell.run(&format!("f = rw('flag'); ls(); {wait}"));
    let turns = "for n in range(0, 100, 2)";
    let post = "put(str(n), 'x'), pwrite(f, bytes([n]), 0), wait(n + 1)";
    host.start(&format!("len([({post}) {turns}])"));
    let check = "(wait(n), size(str(n)), path.exists(str(n + 2)), pwrite(f, bytes([n + 1]), 0))";
    cell.expect(&format!("{{{check} {turns}}}"), "{(True, 1, False, 1)}");
}

#[test]
fn a_file_that_is_being_replaced_is_always_there() {
    let (_folder, mut host, mut cell) = pair();
    host.run("put('f', 'text')");
    cell.run("stat('f')");
    host.start("any(put('t', 'text') or rename('t', 'f') for _ in iter(lambda: path.exists('stop'), True))");
    cell.expect(
        "{(get('f'), size('f')) for _ in range(1000)}",
        "{('text', 4)}",
    );
    cell.run("put('stop')");
}

#[test]
fn links_from_outside_are_followed() {
    let (_folder, mut host, mut cell) = pair();
    let outside = scratch();
    host.run(&format!("out = '{}/f'", outside.path().display()));
    host.run("put(out, 'one'); link(out, 'f'); link(out, 'g')");
    cell.expect("size('f'), path.samefile('f', 'g')", "(3, True)");
    host.run("put(out, 'longer'); unlink('g')");
    cell.expect("size('f'), get('f')", "(6, 'longer')");
}

#[test]
fn more_changes_than_the_host_can_queue_are_seen() {
    let (_folder, mut host, mut cell) = pair();
    cell.run("mkdir('d'); ls(); ls('d'); put('f')");
    host.run("[(mkdir('x'), rmdir('x')) for _ in range(40000)]; put('d/last'); put('f', 'new')");
    cell.expect("ls(), ls('d'), size('f')", "(['d', 'f'], ['last'], 3)");
}

#[test]
fn a_folder_that_is_shared_twice_agrees_with_itself() {
    let folder = scratch();
    let mut cell = Puppet::in_cell(folder.path(), &["-v", &volume(folder.path(), "/w")]);
    cell.expect("ls('/w'), put('f', 'one'), size('/w/f')", "([], None, 3)");
    cell.expect("rename('/w/f', '/w/g'), ls()", "(None, ['g'])");
}

#[test]
fn shared_mappings_are_one_memory() {
    let (_folder, mut host, mut cell) = pair();
    host.run("from mmap import mmap; f = rw('f'); ftruncate(f, 8192); m = mmap(f, 8192)");
    cell.run("from mmap import mmap; m = mmap(rw('f'), 8192); m[4096] = 1");
    host.run("m[0] = m[4096] + 1");
    cell.expect("m[0], m.flush()", "(2, None)");

    // As a database does: a large mapping of a file that another process makes grow.
    cell.run("LIBC.mmap.restype = ctypes.c_void_p; at = LIBC.mmap(0, 1 << 20, 1, 1, rw('f'), 0)");
    host.run("pwrite(f, b'grown', 1 << 19)");
    cell.expect("ctypes.string_at(at + (1 << 19))", "b'grown'");
}

#[test]
fn sqlite_shares_a_write_ahead_log_with_the_host() {
    let (_folder, mut host, mut cell) = pair();
    let open = "import sqlite3; db = sqlite3.connect('db', timeout=60, isolation_level=None)";
    host.run(&format!("{open}; db.execute('pragma journal_mode=wal')"));
    host.run("db.executescript('create table t(n); insert into t values(0)')");
    cell.run(open);
    let count = "len([db.execute('insert into t select max(n) + 1 from t') for _ in range(300)])";
    host.start(count);
    cell.expect(count, "300");
    assert_eq!(host.0.read_line(), "300");
    for side in [&mut host, &mut cell] {
        side.expect(
            "db.execute('select max(n), count(*) from t').fetchone()",
            "(600, 601)",
        );
        side.expect("db.execute('pragma integrity_check').fetchone()", "('ok',)");
    }
}
