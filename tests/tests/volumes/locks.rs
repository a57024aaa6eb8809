//! Locks hold between a cell, the host and other cells.

use crate::{Puppet, pair};

#[test]
fn flock_holds_across_the_boundary() {
    let (folder, mut host, mut cell) = pair();
    let mut other = Puppet::in_cell(folder.path(), &[]);
    cell.run("f = rw('f'); g = rw('f'); flock(f, LOCK_SH); flock(g, LOCK_SH)");
    host.run("f = rw('f'); flock(f, LOCK_SH); flock(f, LOCK_UN)");
    cell.run("close(f)");
    host.expect("flock(f, LOCK_EX | LOCK_NB)", "EAGAIN");
    cell.run("flock(g, LOCK_EX)");
    other.expect("flock(rw('f'), LOCK_SH | LOCK_NB)", "EAGAIN");
    cell.run("close(g)");
    host.run("flock(f, LOCK_EX | LOCK_NB)");
    cell.expect("flock(rw('f'), LOCK_SH | LOCK_NB)", "EAGAIN");

    cell.run("d = os.open('.', O_RDONLY); flock(d, LOCK_EX)");
    host.expect("flock(os.open('.', O_RDONLY), LOCK_SH | LOCK_NB)", "EAGAIN");
}

#[test]
fn ranges_hold_across_the_boundary() {
    let (_folder, mut host, mut cell) = pair();
    host.run("f = rw('f'); record(f, F_SETLK, F_WRLCK, 100, 10)");
    cell.run("f = rw('f'); g = rw('f')");
    cell.expect("record(f, F_GETLK, F_RDLCK)", "('write', 100, 10)");
    cell.expect("record(f, F_OFD_SETLK, F_RDLCK, 0, 101)", "EAGAIN");
    host.expect("record(f, F_GETLK, F_WRLCK)", "('none', 0, 0)");

    cell.run("record(f, F_OFD_SETLK, F_RDLCK, 0, 20); record(g, F_OFD_SETLK, F_RDLCK, 10, 20)");
    cell.run("record(f, F_OFD_SETLK, F_UNLCK)");
    host.expect("record(f, F_GETLK, F_WRLCK)", "('read', 10, 20)");
    cell.run("close(g); record(f, F_SETLK, F_WRLCK, 200)");
    host.expect("record(f, F_GETLK, F_WRLCK)", "('write', 200, 0)");
    cell.run("close(rw('f'))");
    host.expect("record(f, F_GETLK, F_WRLCK)", "('none', 0, 0)");
}

#[test]
fn locks_hold_on_an_open_file_that_has_left_the_volume() {
    let ((_folder, mut host, mut cell), outside) = (pair(), paracell_tests::scratch());
    cell.run("f = rw('f')");
    let moved = outside.path().join("f");
    host.run(&format!("f = rw('f'); rename('f', '{}')", moved.display()));
    cell.expect("record(f, F_GETLK, F_WRLCK)", "('none', 0, 0)");
    cell.run("flock(f, LOCK_EX); record(f, F_SETLK, F_WRLCK, 10, 20)");
    host.expect("flock(f, LOCK_SH | LOCK_NB)", "EAGAIN");
    host.expect("record(f, F_GETLK, F_RDLCK)", "('write', 10, 20)");
    cell.run("flock(f, LOCK_UN)");
    host.run("flock(f, LOCK_EX | LOCK_NB)");
    host.expect("record(f, F_GETLK, F_RDLCK)", "('write', 10, 20)");
    cell.run("record(f, F_SETLK, F_UNLCK)");
    host.expect("record(f, F_GETLK, F_WRLCK)", "('none', 0, 0)");
}

#[test]
fn a_wait_for_the_hosts_lock_ends_with_a_signal_or_the_lock() {
    let (_folder, mut host, mut cell) = pair();
    host.run("f = rw('f')");
    cell.run("f = rw('f')");
    for call in ["flock", "lockf"] {
        host.run(&format!("{call}(f, LOCK_EX)"));
        cell.expect(&format!("interrupted(lambda: {call}(f, LOCK_SH))"), "EINTR");
        cell.expect(
            &format!("print('waiting', flush=True) or {call}(f, LOCK_SH)"),
            "waiting",
        );
        host.run(&format!("{call}(f, LOCK_UN)"));
        assert_eq!(cell.0.read_line(), "None");
        host.expect(&format!("{call}(f, LOCK_EX | LOCK_NB)"), "EAGAIN");
    }
}

#[test]
fn locks_end_with_their_process_and_their_cell() {
    let (_folder, mut host, mut cell) = pair();
    let take = "f = rw('f'); flock(f, LOCK_EX | LOCK_NB); lockf(f, LOCK_EX | LOCK_NB)";
    cell.expect(
        &format!("wait()[1] if fork() else (exec({take:?}), _exit(0))"),
        "0",
    );
    host.run(&format!("{take}; close(f)"));
    cell.run(take);
    drop(cell);
    host.run("f = rw('f'); flock(f, LOCK_EX); lockf(f, LOCK_EX)");
}
