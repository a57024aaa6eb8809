//! What a cell does to a volume is what the host finds there.

use std::fs;
use std::os::unix::net::UnixListener;

use paracell_tests::scratch;

use crate::{Puppet, pair, volume};

#[test]
fn writes_reach_the_host_at_once() {
    let (_folder, mut host, mut cell) = pair();
    cell.run("f = rw('f'); write(f, b'hello')");
    host.expect("get('f')", "hello");
    cell.run("pwrite(f, b'J', 0); writev(f, [b' wo', b'rld'])");
    host.expect("get('f')", "Jello world");
    cell.run("ftruncate(f, 4); fsync(f); fdatasync(f); call('syncfs', f); sync()");
    cell.run("fsync(os.open('.', O_RDONLY))");
    host.expect("get('f')", "Jell");
    cell.run("write(rw('f', O_TRUNC | O_SYNC), b'a'); pwrite(rw('f', O_DSYNC), b'b', 1)");
    host.expect("get('f')", "ab");
    cell.run("put('big', 'xyz' * 1000000)");
    host.expect("get('big') == 'xyz' * 1000000", "True");
}

#[test]
fn attributes_are_the_hosts() {
    let (_folder, mut host, mut cell) = pair();
    cell.run("put('f', 'text'); mkdir('d', 0o750); symlink('f', 's'); link('f', 'd/g')");
    cell.run("chmod('f', 0o604); utime('f', ns=(-5, 1234567890123456789)); truncate('d/g', 9)");
    cell.run("utime('s', ns=(7, 8), follow_symlinks=False)");
    for name in ["f", "d", "s", "d/g", "."] {
        let fields = "s.st_mode, s.st_ino, s.st_nlink, s.st_size, s.st_blocks, s.st_mtime_ns";
        let line = format!("[({fields}, s.st_ctime_ns) for s in [lstat('{name}')]]");
        assert_eq!(cell.ask(&line), host.ask(&line), "{name}");
    }
    host.expect(
        "oct(stat('f').st_mode), stat('f').st_atime_ns",
        "('0o100604', -5)",
    );
    host.expect("readlink('s'), lstat('s').st_mtime_ns", "('f', 8)");
    let line = "statvfs('.').f_blocks * statvfs('.').f_frsize, statvfs('.').f_namemax";
    assert_eq!(cell.ask(line), host.ask(line));
}

#[test]
fn names_change_as_on_the_host() {
    let (_folder, mut host, mut cell) = pair();
    cell.run("put('a', 'A'); put('b', 'B'); makedirs('d/e')");
    cell.expect("call('renameat2', -100, b'a', -100, b'b', 1)", "EEXIST");
    cell.run("call('renameat2', -100, b'a', -100, b'b', 2)");
    host.expect("get('a') + get('b')", "BA");
    cell.expect("rmdir('d')", "ENOTEMPTY");
    cell.expect("rename('a', '/tmp/a')", "EXDEV");
    cell.run("rename('a', 'd/e/a'); rename('d', 'D'); rename('b', 'D/e/a')");
    host.expect("ls(), get('D/e/a')", "(['D'], 'A')");
    cell.run("unlink('D/e/a'); removedirs('D/e')");
    host.expect("ls()", "[]");
}

#[test]
fn names_are_any_bytes() {
    let (_folder, mut host, mut cell) = pair();
    let names = r"names = [b' a b ', b'line\nbreak', b'\xff\xfe', b'x' * 255]";
    let check = "ls(b'.') == sorted(names) and [get(n) for n in names] == list(map(repr, names))";
    cell.run(&format!("{names}; [put(n, repr(n)) for n in names]"));
    host.run(names);
    host.expect(check, "True");
    host.run(r"[rename(n, b'\x80' + n[1:]) for n in names]; mkdir(b'\n')");
    assert_eq!(cell.ask("ls(b'.')"), host.ask("ls(b'.')"));
    cell.expect("put('x' * 256)", "ENAMETOOLONG");
}

#[test]
fn holes_are_the_hosts() {
    let (_folder, mut host, mut cell) = pair();
    cell.run("f = rw('f'); posix_fallocate(f, 0, 1 << 20); pwrite(f, b'x' * (4 << 20), 0)");
    cell.run("call('fallocate', f, 3, ctypes.c_long(0), ctypes.c_long(2 << 20))");
    cell.run("ftruncate(f, 8 << 20)");
    host.run("f = rw('f')");
    let line = "lseek(f, 0, SEEK_DATA) >> 20, lseek(f, 3 << 20, SEEK_HOLE) >> 20, size(f) >> 20";
    host.expect(line, "(2, 4, 8)");
    cell.expect(line, "(2, 4, 8)");
    cell.expect("lseek(f, 5 << 20, SEEK_DATA)", "ENXIO");
}

#[test]
fn a_file_outlives_its_name() {
    let (_folder, mut host, mut cell) = pair();
    for remover in [None, Some(&mut host)] {
        cell.run("f = rw('f'); write(f, b'still')");
        remover.unwrap_or(&mut cell).run("unlink('f')");
        cell.run("write(f, b' here!'); ftruncate(f, 10); fchmod(f, 0o600); fsync(f)");
        cell.run("flock(f, LOCK_EX); posix_fallocate(f, 0, 10)");
        cell.expect("get(f'/proc/self/fd/{f}')", "still here");
        cell.expect("fstat(f).st_nlink, size(f), ls()", "(0, 10, [])");
    }
}

#[test]
fn an_open_file_outlives_its_move_out_of_the_volume() {
    let ((folder, mut host, mut cell), outside) = (pair(), scratch());
    cell.run("f = rw('f'); write(f, b'still')");
    let moved = outside.path().join("f");
    host.run(&format!("rename('f', '{}')", moved.display()));
    cell.run("write(f, b' here!'); ftruncate(f, 10); fchmod(f, 0o600); fsync(f)");
    cell.run("posix_fallocate(f, 0, 10)");
    cell.expect("get(f'/proc/self/fd/{f}')", "still here");
    assert_eq!(fs::read_to_string(moved).unwrap(), "still here");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_volume_that_the_host_moves_can_still_be_rearranged() {
    let top = scratch();
    let [old, new] = ["old", "new"].map(|it| top.path().join(it));
    fs::create_dir_all(old.join("inner")).unwrap();
    let inner = volume(&old.join("inner"), "/inner:ro");
    let mut cell = Puppet::in_cell(&old, &["-v", &inner]);
    cell.expect("ls()", "['inner']");
    fs::rename(&old, &new).unwrap();
    cell.run("mkdir('a'); mkdir('b'); put('a/f', 'text'); mkfifo('a/p'); symlink('f', 'a/s')");
    cell.run("link('a/f', 'b/g'); rename('a/p', 'b/p'); rename('a/s', 'b/s'); rename('a', 'b/a')");
    cell.run("truncate('b/g', 2)");
    assert_eq!(fs::read_to_string(new.join("b/a/f")).unwrap(), "te");
}

#[test]
fn appends_of_both_sides_are_whole() {
    let (_folder, mut host, mut cell) = pair();
    cell.run("f = rw('log', O_APPEND); write(f, b'first\\n')");
    host.run("f = rw('log', O_APPEND); write(f, b'second\\n')");
    cell.expect("write(f, b'third\\n'), lseek(f, 0, SEEK_CUR)", "(6, 19)");
    host.start("sum(write(f, b'host %d\\n' % n) > 0 for n in range(5000))");
    cell.expect(
        "sum(write(f, b'cell %d\\n' % n) > 0 for n in range(5000))",
        "5000",
    );
    assert_eq!(host.0.read_line(), "5000");
    for side in ["host", "cell"] {
        let mine = format!("[l for l in get('log').splitlines() if l[:4] == '{side}']");
        host.expect(
            &format!("{mine} == [f'{side} {{n}}' for n in range(5000)]"),
            "True",
        );
    }
}

#[test]
fn extended_attributes_are_the_hosts() {
    let (_folder, mut host, mut cell) = pair();
    host.run("put('f')");
    if host.ask("setxattr('f', 'user.host', b'1')") == "ENOTSUP" {
        cell.expect("setxattr('f', 'user.cell', b'2')", "ENOTSUP");
        return eprintln!("SKIPPED in part: the scratch folder has no user attributes");
    }
    cell.expect("getxattr('f', 'user.host')", "b'1'");
    cell.expect("setxattr('f', 'user.host', b'', XATTR_CREATE)", "EEXIST");
    cell.run("setxattr('f', 'user.cell', b'\\0\\xff'); removexattr('f', 'user.host')");
    cell.expect("getxattr('f', 'user.host')", "ENODATA");
    cell.expect("listxattr('f')", "['user.cell']");
    host.expect("getxattr('f', 'user.cell')", r"b'\x00\xff'");
}

#[test]
fn a_file_can_be_a_volume() {
    let (folder, other) = (scratch(), scratch());
    let file = other.path().join("one");
    fs::write(&file, "old").unwrap();
    let mut cell = Puppet::in_cell(folder.path(), &["-v", &volume(&file, "/etc/one")]);
    cell.expect("get('/etc/one')", "old");
    fs::write(&file, "longer").unwrap();
    cell.expect("size('/etc/one'), get('/etc/one')", "(6, 'longer')");
    cell.run("put('/etc/one', 'new'); put('/etc/one', 'er', 'a')");
    assert_eq!(fs::read_to_string(&file).unwrap(), "newer");
    cell.expect("unlink('/etc/one')", "EBUSY");
}

#[test]
fn a_read_only_volume_follows_the_host() {
    let (folder, other) = (scratch(), scratch());
    fs::write(other.path().join("f"), "one").unwrap();
    let mut cell = Puppet::in_cell(folder.path(), &["-v", &volume(other.path(), "/r:ro")]);
    for change in [
        "put('/r/f')",
        "mkdir('/r/d')",
        "unlink('/r/f')",
        "utime('/r/f')",
    ] {
        cell.expect(change, "EROFS");
    }
    cell.run("f = os.open('/r/f', O_RDONLY); flock(f, LOCK_EX); record(f, F_SETLK, F_RDLCK)");
    fs::write(other.path().join("f"), "three").unwrap();
    cell.expect("size(f), get('/r/f')", "(5, 'three')");
}

#[test]
fn special_files_stay_on_their_own_side() {
    let (folder, mut host, mut cell) = pair();
    cell.run("mkfifo('p'); p = rw('p'); write(p, b'inside')");
    host.expect("read(rw('p', O_NONBLOCK), 9)", "EAGAIN");
    cell.expect("read(rw('p'), 9)", "b'inside'");

    cell.run("from socket import *; s = socket(AF_UNIX); s.bind('s'); s.listen()");
    cell.run("c = socket(AF_UNIX); c.connect('s'); c.send(b'hi')");
    cell.expect("s.accept()[0].recv(2)", "b'hi'");
    let _listener = UnixListener::bind(folder.path().join("theirs")).unwrap();
    cell.expect("socket(AF_UNIX).connect('theirs')", "ECONNREFUSED");
    cell.expect("mknod('null', 0o20666, makedev(1, 3))", "EPERM");
    host.expect("ls()", "['p', 's', 'theirs']");
}

#[test]
fn a_program_that_a_cell_wrote_runs_on_the_host() {
    let (_folder, mut host, mut cell) = pair();
    cell.run("open('t', 'wb').write(open('/bin/true', 'rb').read()); chmod('t', 0o755)");
    host.expect("system('./t')", "0");
    cell.run("reader = open('t'); close(rw('t'))");
    host.expect("system('./t')", "0");
    cell.expect("system('./t')", "0");
    host.run("open('t', 'wb').write(open('/bin/false', 'rb').read())");
    cell.expect("system('./t')", "256");
}

#[test]
fn a_removed_file_is_let_go_with_its_last_descriptor() {
    let folder = scratch();
    let mut cell = Puppet::in_cell(folder.path(), &[]);
    let descriptors = format!("/proc/{}/fd", cell.0.pid());
    let is_held = || {
        let entries = fs::read_dir(&descriptors).unwrap().flatten();
        let mut files = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
        files.any(|file| file.ends_with("f (deleted)"))
    };
    cell.run("put('f'); f = os.open('f', O_PATH); unlink('f')");
    assert!(is_held());
    cell.run("close(f)");
    assert!(!is_held());
}
