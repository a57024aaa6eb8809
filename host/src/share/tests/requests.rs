//! What an honest kernel asks.

use std::os::unix::fs::FileExt;

use libc::{F_RDLCK, F_UNLCK, F_WRLCK, O_RDONLY, O_RDWR, O_TRUNC};

use super::*;

#[test]
fn a_listing_is_whole_whatever_the_size_of_its_parts() {
    let mut bench = Bench::new();
    let mut names: Vec<_> = (0..700)
        .map(|it| format!("{it:0>0$}", it % 200 + 3))
        .collect();
    for name in &names {
        File::create(bench.path("other").join(name)).unwrap();
    }
    names.push("file".into());
    names.sort();
    for size in [2000, u32::MAX] {
        assert_eq!(bench.list(Opcode::Readdir, OTHER, size, |it| it), names);
        let plus = bench.list(Opcode::Readdirplus, OTHER, size, |it: DirentPlus| it.dirent);
        assert_eq!(plus, names);
    }
}

#[test]
fn a_node_lasts_while_it_has_lookups_or_children() {
    let mut bench = Bench::new();
    let (dir, file) = (bench.walk(RW, "dir"), bench.walk(RW, "dir/file"));
    bench.forget(dir, 2);
    assert_eq!(bench.getattr(file, 0).unwrap().attr.size, 6);
    bench.forget(file, 1);
    assert_fails(bench.getattr(file, 0), Errno::STALE);
    assert_fails(bench.getattr(dir, 0), Errno::STALE);
    bench.forget(RW, u64::MAX);
    assert!(bench.walk(RW, "dir") > file);
}

#[test]
fn a_new_file_has_its_mode_and_its_owner() {
    let mut bench = Bench::new();
    let (file, _) = bench.create(RW, "new", 0o666).unwrap();
    let dir = bench.mkdir(RW, "folder").unwrap();
    let link: EntryOut = bench
        .get(Opcode::Symlink, RW, &[], &["link", "new"])
        .unwrap();
    for (entry, mode) in [(file, 0o100666), (dir, 0o40777), (link, 0o120777)] {
        let attr = entry.attr;
        assert_eq!((attr.mode, attr.uid, attr.gid), (mode, USER.uid, USER.gid));
    }
    assert_eq!(
        bench
            .send(Opcode::Readlink, link.nodeid, &[], &[])
            .unwrap()
            .0,
        b"new"
    );
    assert_fails(bench.create(RW, "new", 0), Errno::EXIST);
    let how = SetattrIn {
        uid: 77,
        ..SetattrIn::default()
    };
    let given = bench.setattr(file.nodeid, SetattrIn::UID, how);
    match is_root("give a file away") {
        true => assert_eq!(
            given.map(|it| (it.attr.uid, it.attr.gid)),
            Ok((77, USER.gid))
        ),
        false => assert_fails(given, Errno::PERM),
    }
}

#[test]
fn a_file_with_no_name_is_found_by_its_handle() {
    let mut bench = Bench::new();
    let (entry, file) = bench.create(RW, "new", 0o444).unwrap();
    bench.unlink(RW, "new").unwrap();
    assert_fails(bench.getattr(entry.nodeid, 0), Errno::STALE);
    let attr = bench.truncate(entry.nodeid, handle(&file), 5).unwrap().attr;
    assert_eq!((attr.size, attr.nlink, attr.mode), (5, 0, 0o100444));
    let how = FsyncIn {
        fh: handle(&file),
        ..FsyncIn::default()
    };
    bench
        .send(Opcode::Fsync, entry.nodeid, how.as_bytes(), &[])
        .unwrap();

    let (entry, file) = bench.create(RW, "new", 0o644).unwrap();
    fs::rename(bench.path("rw/new"), bench.path("rw/dir/moved")).unwrap();
    bench.truncate(entry.nodeid, handle(&file), 7).unwrap();
    assert_eq!(file.metadata().unwrap().len(), 7);
}

#[test]
fn a_temporary_file_can_be_given_a_name() {
    let mut bench = Bench::new();
    let how = CreateIn {
        mode: 0o600,
        ..CreateIn::default()
    };
    let (reply, file) = bench
        .send(Opcode::Tmpfile, RW, how.as_bytes(), &[])
        .unwrap();
    let (node, file) = (
        EntryOut::read_from_bytes(&reply).unwrap().nodeid,
        file.unwrap(),
    );
    file.write_all_at(b"kept", 0).unwrap();
    assert_eq!(
        bench.link(node, handle(&file), RW, "new").unwrap().nodeid,
        node
    );
    assert_eq!(fs::read(bench.path("rw/new")).unwrap(), b"kept");
    bench.open(node, O_RDWR | O_TRUNC).unwrap();
    assert_eq!(fs::read(bench.path("rw/new")).unwrap(), b"");
}

#[test]
fn nodes_follow_renames() {
    let mut bench = Bench::new();
    let (inner, outer) = (bench.walk(RW, "dir/file"), bench.walk(RW, "file"));
    bench
        .rename((RW, "dir"), (RW, "file"), libc::RENAME_EXCHANGE)
        .unwrap();
    bench.server.directories.clear();
    assert_eq!(bench.getattr(outer, 0).unwrap().attr.size, 2);
    fs::rename(bench.path("rw/file"), bench.path("rw/again")).unwrap();
    assert_eq!(bench.getattr(inner, 0).unwrap().attr.size, 6);
}

#[test]
fn locks_are_the_hosts() {
    let mut bench = Bench::new();
    let node = bench.walk(RW, "file");
    let request = |owner, kind: i32, start, end, flags| LkIn {
        owner,
        flags,
        lock: FileLock {
            start,
            end,
            kind: kind as u32,
            pid: 0,
        },
        ..LkIn::default()
    };
    let set =
        |bench: &mut Bench, how: LkIn| bench.get::<()>(Opcode::Setlk, node, how.as_bytes(), &[]);
    let (held, wanted) = (
        request(1, F_WRLCK, 10, 19, 0),
        request(2, F_RDLCK, 19, 30, 0),
    );
    set(&mut bench, held).unwrap();
    assert_fails(set(&mut bench, wanted), Errno::AGAIN);
    assert_eq!(
        bench.get(Opcode::Getlk, node, wanted.as_bytes(), &[]),
        Ok(held.lock)
    );
    set(&mut bench, request(1, F_UNLCK, 0, i64::MAX as u64, 0)).unwrap();
    set(&mut bench, wanted).unwrap();

    let file = bench.open(node, O_RDONLY).unwrap();
    set(&mut bench, request(1, F_WRLCK, 0, 0, LkIn::FLOCK)).unwrap();
    assert!(file.try_lock_shared().is_err());
    bench.forget(node, 1);
    file.lock().unwrap();
}

#[test]
fn a_kept_file_outlives_its_name_but_a_directory_that_leaves_is_lost() {
    let mut bench = Bench::new();
    let (removed, moved) = (bench.walk(RW, "file"), bench.walk(RW, "dir"));
    for node in [removed, moved] {
        bench.send(Opcode::Keep, node, &[], &[]).unwrap();
    }
    bench.unlink(RW, "file").unwrap();
    assert_eq!(bench.chmod(removed, 0o600).unwrap().attr.nlink, 0);
    fs::rename(bench.path("rw/dir"), bench.path("outside/taken")).unwrap();
    bench.server.catch_up();
    assert_fails(bench.chmod(moved, 0o700), Errno::STALE);
    assert_fails(bench.send(Opcode::Keep, RO, &[], &[]), Errno::ROFS);
}
