//! inotify on each side hears of both sides' changes, once.

use crate::{Puppet, pair};

/// Steps whose events don't merge, however late they are read.
const DEEDS: [&str; 7] = [
    "put('a', 'text')",
    "chmod('a', 0o600)",
    "put('a', 'more', 'a')",
    "rename('a', 'b')",
    "put('t', 'new'); rename('t', 'b')",
    "unlink('b')",
    "mkdir('end')",
];
const HEARD: &str = "CREATE a, MODIFY a, CLOSE_WRITE a, ATTRIB a, MODIFY a, CLOSE_WRITE a, \
    MOVED_FROM a 1, MOVED_TO b 1, CREATE t, MODIFY t, CLOSE_WRITE t, MOVED_FROM t 2, MOVED_TO b 2, \
    DELETE b, CREATE end";

fn do_deeds(puppet: &mut Puppet) {
    DEEDS.iter().for_each(|deed| puppet.run(deed));
}

#[test]
fn a_cell_hears_the_host() {
    let (_folder, mut host, mut cell) = pair();
    host.run("put('earlier'); w = watch('.')");
    cell.run("w = watch('.')");
    cell.start("events(w, 'CREATE end')");
    do_deeds(&mut host);
    assert_eq!(cell.0.read_line(), HEARD);
    host.expect("events(w, 'CREATE end')", HEARD);
}

#[test]
fn a_read_that_does_not_wait_has_what_the_host_finished() {
    let (folder, _host, mut cell) = pair();
    cell.run("w = watch('.'); set_blocking(w, False)");
    for number in 0..50 {
        std::fs::create_dir(folder.path().join(number.to_string())).unwrap();
        cell.expect("len(read(w, 4096))", "32");
    }
}

#[test]
fn locks_and_links_bring_no_events_of_the_monitors() {
    let (_folder, mut host, mut cell) = pair();
    cell.run("f = rw('f'); w = watch('f'); lockf(f, LOCK_EX); lockf(f, LOCK_UN)");
    cell.run("posix_fallocate(f, 0, 9); link('f', 'g'); ftruncate(f, 1); unlink('g')");
    host.run("rename('f', 'h')");
    cell.expect(
        "events(w, 'MOVE_SELF')",
        "MODIFY, ATTRIB, MODIFY, ATTRIB, MOVE_SELF",
    );
}

#[test]
fn a_cell_hears_itself_once() {
    let (_folder, mut host, mut cell) = pair();
    cell.run("w = watch('.')");
    do_deeds(&mut cell);
    host.run("mkdir('over')");
    cell.expect("events(w, 'CREATE over')", &format!("{HEARD}, CREATE over"));
}

#[test]
fn the_host_hears_a_cell() {
    let (_folder, mut host, mut cell) = pair();
    host.run("w = watch('.')");
    cell.run("put('a', 'text'); rename('a', 'b'); unlink('b')");
    let heard = "CREATE a, MODIFY a, CLOSE_WRITE a, MOVED_FROM a 1, MOVED_TO b 1, DELETE b";
    host.expect("events(w, 'DELETE b')", heard);
}

#[test]
fn a_watch_follows_a_file_to_its_end() {
    let (_folder, mut host, mut cell) = pair();
    host.run("put('f')");
    cell.run("get('f'); w = watch('f')");
    host.run("rename('f', 'g'); put('g', 'text', 'a')");
    cell.expect("events(w, 'CLOSE_WRITE')", "MOVE_SELF, MODIFY, CLOSE_WRITE");
    cell.run("put('g', 'mine', 'a'); chmod('g', 0o600); rename('g', 'h')");
    host.run("unlink('h')");
    let heard = "MODIFY, CLOSE_WRITE, ATTRIB, MOVE_SELF, ATTRIB, DELETE_SELF, IGNORED";
    cell.expect("events(w, 'IGNORED')", heard);
}

#[test]
fn the_hosts_write_is_heard_beside_the_cells_own() {
    let (_folder, mut host, mut cell) = pair();
    cell.run("f = rw('f'); w = watch('.')");
    host.run("f = rw('f')");
    for _ in 0..20 {
        cell.expect("write(f, b'x') and events(w, 'MODIFY f')", "MODIFY f");
        host.run("write(f, b'y')");
        cell.expect("events(w, 'MODIFY f')", "MODIFY f");
    }
}
