//! What a hostile kernel asks.

use libc::{O_RDONLY, O_RDWR, O_TRUNC, S_IFBLK, S_IFCHR, S_IFIFO, S_IFREG, S_IFSOCK};
use rustix::fs::{CWD, FileType, Mode, XattrFlags, getxattr, makedev, mknodat, setxattr};

use super::*;

#[test]
fn a_name_is_one_component() {
    let mut bench = Bench::new();
    let outside = bench.path("outside");
    for name in [
        "",
        ".",
        "..",
        "../outside",
        "dir/file",
        outside.to_str().unwrap(),
    ] {
        assert_fails(bench.lookup(RW, name), Errno::INVAL);
        assert_fails(bench.mkdir(RW, name), Errno::INVAL);
        assert_fails(bench.rename((RW, "file"), (RW, name), 0), Errno::INVAL);
    }
    assert_fails(bench.lookup(RW, &"x".repeat(256)), Errno::NAMETOOLONG);
}

#[test]
fn no_link_is_followed() {
    let mut bench = Bench::new();
    let (up, far) = (bench.walk(RW, "up"), bench.walk(RW, "far"));
    assert_fails(bench.lookup(up, "file"), Errno::NOTDIR);
    assert_fails(bench.open(far, O_RDONLY), Errno::ACCESS);
    assert_fails(bench.truncate(far, 0, 0), Errno::ACCESS);
    assert_fails(bench.chmod(far, 0), Errno::OPNOTSUPP);
    assert_fails(bench.create(RW, "far", 0), Errno::EXIST);
    assert_eq!(bench.link(far, 0, RW, "twin").unwrap().attr.mode, 0o120777);

    // Nor is one that has taken a directory's place.
    let (dir, file) = (bench.walk(RW, "dir"), bench.walk(RW, "dir/file"));
    fs::remove_dir_all(bench.path("rw/dir")).unwrap();
    symlink("../outside", bench.path("rw/dir")).unwrap();
    assert_fails(bench.lookup(dir, "file"), Errno::STALE);
    assert_fails(bench.open(file, O_RDONLY), Errno::STALE);
}

#[test]
fn a_directory_that_leaves_its_share_is_lost() {
    for refuge in ["outside/moved", "rw/held/moved"] {
        let mut bench = Bench::new();
        let dir = bench.walk(RW, "dir");
        let inner = bench.mkdir(dir, "inner").unwrap().nodeid;
        bench.walk(RW, "held");
        bench.mkdir(inner, "before").unwrap();
        fs::rename(bench.path("rw/dir"), bench.path(refuge)).unwrap();
        assert_fails(bench.mkdir(inner, "after"), Errno::STALE);
    }
}

#[test]
fn so_is_one_that_leaves_beneath_an_unwatched_one() {
    let mut bench = Bench::new();
    let dir = bench.walk(RW, "dir");
    bench.server.watcher.most = 0;
    let outer = bench.mkdir(RW, "outer").unwrap().nodeid;
    let inner = bench.mkdir(outer, "inner").unwrap().nodeid;
    bench.rename((RW, "dir"), (inner, "dir"), 0).unwrap();
    fs::rename(bench.path("rw/outer/inner"), bench.path("outside/inner")).unwrap();
    assert_fails(bench.mkdir(dir, "after"), Errno::STALE);
}

#[test]
fn what_is_read_only_is_so_through_every_share() {
    let mut bench = Bench::new();
    for dir in [
        RO,
        HELD,
        SYSTEM,
        bench.walk(RW, "held"),
        bench.walk(RW, "held/dir"),
    ] {
        let file = bench.walk(dir, "file");
        assert_fails(bench.open(file, O_RDWR), Errno::ROFS);
        assert_fails(bench.chmod(file, 0o777), Errno::ROFS);
        assert_fails(bench.create(dir, "new", 0), Errno::ROFS);
        assert_fails(bench.unlink(dir, "file"), Errno::ROFS);
        assert_fails(bench.link(file, 0, RW, "twin"), Errno::XDEV);
        assert_fails(bench.rename((dir, "file"), (RW, "moved"), 0), Errno::XDEV);
        let opened = bench.open(file, O_RDONLY | O_TRUNC).unwrap();
        assert_ne!(opened.metadata().unwrap().len(), 0);
    }
    assert_fails(bench.rename((RW, "held"), (RW, "moved"), 0), Errno::BUSY);
    assert_fails(
        bench.rename((RW, "dir"), (RW, "held"), libc::RENAME_EXCHANGE),
        Errno::BUSY,
    );
    assert_fails(bench.rename((RW, "file"), (OTHER, "moved"), 0), Errno::XDEV);
}

#[test]
fn a_handle_grants_no_more_than_it_has() {
    let mut bench = Bench::new();
    let (node, other) = (bench.walk(RW, "file"), bench.walk(RO, "file"));
    fs::rename(bench.path("rw/file"), bench.path("ro/moved")).unwrap();
    let moved = bench.walk(RO, "moved");
    for file in [moved, other].map(|it| bench.open(it, O_RDONLY).unwrap()) {
        assert_fails(bench.truncate(node, handle(&file), 0), Errno::STALE);
        assert_fails(bench.link(node, handle(&file), RW, "back"), Errno::STALE);
    }
}

#[test]
fn a_view_hides_names() {
    let mut bench = Bench::new();
    assert_eq!(bench.lookup(SYSTEM, "hidden").unwrap().nodeid, 0);
    let names = bench.list(Opcode::Readdir, SYSTEM, u32::MAX, |it| it);
    assert_eq!(names, ["dir", "far", "file", "up"]);
}

#[test]
fn a_view_withholds_what_is_not_public() {
    let mut bench = Bench::new();
    for name in ["system/file", "system/dir", "ro/file"] {
        bench.set_mode(name, 0o750);
    }
    let (file, dir) = (bench.walk(SYSTEM, "file"), bench.walk(SYSTEM, "dir"));
    assert_fails(bench.open(file, O_RDONLY), Errno::ACCESS);
    assert_eq!(bench.lookup(dir, "file").unwrap().nodeid, 0);
    // A tmpfs has these only from Linux 6.6 on.
    if setxattr(
        bench.path("system/file"),
        "user.a",
        b"x",
        XattrFlags::empty(),
    )
    .is_ok()
    {
        let value = bench.send(Opcode::Getxattr, file, &[0; 16], &["user.a"]);
        assert_fails(value, Errno::NODATA);
        let names = bench.send(Opcode::Listxattr, file, &[0; 16], &[]);
        assert_eq!(names.unwrap().0, b"");
    }
    let names = bench.list(Opcode::Readdir, dir, u32::MAX, |it| it);
    assert!(names.is_empty());
    let on_volume = bench.walk(RO, "file");
    bench.open(on_volume, O_RDONLY).unwrap();

    // The search for a program agrees, so such a one is grafted.
    let view = View::Only(&[("*", Some(View::All))]);
    let share = Share::open(&bench.path("system"), Kind::Constant(view)).unwrap();
    let tree = crate::root::tree::Tree::new(share, view);
    let exists = |path: &str| tree.find(path.as_ref()).unwrap().exists();
    let paths = ["/file", "/dir/file", "/hidden/file"];
    assert_eq!(paths.map(exists), [false, false, true]);
}

#[test]
fn special_files_are_never_opened_and_devices_never_made() {
    let mut bench = Bench::new();
    for format in [S_IFCHR, S_IFBLK, 0] {
        assert_fails(bench.mknod("new", format | 0o666), Errno::PERM);
    }
    assert_fails(
        bench.rename((RW, "file"), (RW, "new"), libc::RENAME_WHITEOUT),
        Errno::INVAL,
    );
    let made = [("fifo", S_IFIFO), ("socket", S_IFSOCK)];
    let mut nodes = made
        .map(|(name, it)| bench.mknod(name, it | 0o666).unwrap().nodeid)
        .to_vec();
    let (path, kind) = (bench.path("rw/null"), FileType::CharacterDevice);
    if is_root("make a device") && mknodat(CWD, path, kind, Mode::RUSR, makedev(1, 3)).is_ok() {
        let device = bench.walk(RW, "null");
        assert_fails(bench.chmod(device, 0o666), Errno::PERM);
        assert_fails(bench.link(device, 0, RW, "twin"), Errno::PERM);
        nodes.push(device);
    }
    for node in nodes {
        assert_fails(bench.open(node, O_RDONLY), Errno::ACCESS);
        assert_fails(bench.open(node, O_RDWR), Errno::ACCESS);
        assert_fails(
            bench.send(Opcode::Fsync, node, &[0; 16], &[]),
            Errno::ACCESS,
        );
        assert_fails(
            bench.send(Opcode::Setlk, node, &[0; 48], &[]),
            Errno::ACCESS,
        );
    }
}

#[test]
fn no_file_is_left_setuid() {
    let mut bench = Bench::new();
    let node = bench.create(RW, "new", 0o6755).unwrap().0.nodeid;
    bench.mknod("plain", S_IFREG | 0o6755).unwrap();
    assert_eq!([bench.mode("rw/new"), bench.mode("rw/plain")], [0o755; 2]);
    for mode in [0o4755, 0o2755, 0o2644] {
        assert_fails(bench.chmod(node, mode), Errno::PERM);
        bench.set_mode("rw/new", mode);
        assert_fails(bench.link(node, 0, RW, "twin"), Errno::PERM);
        bench.open(node, O_RDWR).unwrap();
        assert_eq!(bench.mode("rw/new"), mode & 0o777);
    }
}

#[test]
fn only_user_attributes_are_shared() {
    const CAPABILITIES: &str = "security.capability";
    let mut bench = Bench::new();
    let (node, path) = (bench.walk(RW, "file"), bench.path("rw/file"));
    let set = |bench: &mut Bench, name| bench.send(Opcode::Setxattr, node, &[0; 16], &[name, "x"]);
    for name in [
        CAPABILITIES,
        "trusted.overlay.opaque",
        "system.posix_acl_access",
    ] {
        assert_fails(set(&mut bench, name), Errno::OPNOTSUPP);
    }
    // Version 2, with no capability in it.
    let none = [0x0200_0000u32, 0, 0, 0, 0];
    if is_root("set a file's capabilities")
        && setxattr(&path, CAPABILITIES, none.as_bytes(), XattrFlags::empty()).is_ok()
    {
        assert_fails(
            bench.send(Opcode::Getxattr, node, &[0; 16], &[CAPABILITIES]),
            Errno::NODATA,
        );
        assert_eq!(
            bench
                .send(Opcode::Listxattr, node, &[0; 16], &[])
                .unwrap()
                .0,
            b""
        );
        assert_fails(bench.link(node, 0, RW, "twin"), Errno::PERM);
        // What can't be linked can't be kept either.
        bench.send(Opcode::Keep, node, &[], &[]).unwrap();
        fs::rename(&path, bench.path("outside/taken")).unwrap();
        assert_fails(bench.open(node, O_RDWR), Errno::STALE);
        fs::rename(bench.path("outside/taken"), &path).unwrap();
        bench.open(node, O_RDWR).unwrap();
        assert_fails(getxattr(&path, CAPABILITIES, &mut [0; 32]), Errno::NODATA);
    }
    // A tmpfs has these only from Linux 6.6 on.
    if set(&mut bench, "user.a").err() != Some(Errno::OPNOTSUPP) {
        assert_eq!(
            bench
                .send(Opcode::Getxattr, node, &[0; 16], &["user.a"])
                .unwrap()
                .0,
            b"x\0"
        );
        assert_eq!(
            bench
                .send(Opcode::Listxattr, node, &[0; 16], &[])
                .unwrap()
                .0,
            b"user.a\0"
        );
    }
}

#[test]
fn descriptors_are_bounded() {
    let mut bench = Bench::new();
    let first = bench.mkdir(RW, "deep").unwrap().nodeid;
    let held = |bench: &Bench| {
        let files = fs::read_dir("/proc/self/fd").unwrap().flatten();
        let paths = files.filter_map(|it| fs::read_link(it.path()).ok());
        paths.filter(|it| it.starts_with(bench.tree.path())).count()
    };
    bench.server.directories = crate::share::resolve::Anchors::new(8);
    bench.server.locks = crate::share::locks::Locks::new(8);
    let last = (0..100).fold(first, |it, _| bench.mkdir(it, "d").unwrap().nodeid);
    bench.server.directories.clear();
    let file = bench.create(last, "file", 0o600).unwrap().0.nodeid;
    for owner in 0..20 {
        let how = LkIn {
            owner,
            ..LkIn::default()
        };
        let result = bench.get::<()>(Opcode::Setlk, file, how.as_bytes(), &[]);
        assert_eq!(result, if owner < 8 { Ok(()) } else { Err(Errno::NOLCK) });
    }
    assert!(held(&bench) <= bench.server.shares.len() + 8 + 8);
}

#[test]
fn locked_ranges_are_bounded() {
    let mut bench = Bench::new();
    let file = bench.walk(RO, "file");
    bench.server.locks.spare_edges = 4;
    let mut set = |kind: i32, start, end| {
        let mut how = LkIn::default();
        (how.lock.kind, how.lock.start, how.lock.end) = (kind as u32, start, end);
        bench.get::<()>(Opcode::Setlk, file, how.as_bytes(), &[])
    };
    set(libc::F_RDLCK, 0, 4).unwrap();
    // A range that has been unlocked costs nothing.
    for start in 10..20 {
        set(libc::F_RDLCK, start, start).unwrap();
        assert_fails(set(libc::F_RDLCK, 30, 30), Errno::NOLCK);
        assert_fails(set(libc::F_UNLCK, 2, 2), Errno::NOLCK);
        set(libc::F_UNLCK, start, start).unwrap();
    }
    set(libc::F_RDLCK, 10, u64::MAX).unwrap();
    set(libc::F_RDLCK, 5, 9).unwrap();
    assert_eq!(bench.server.locks.spare_edges, 2);
    bench.forget(file, 1);
    assert_eq!(bench.server.locks.spare_edges, 4);
}

/// Its ranges would otherwise be counted for one owner, and split by another.
#[test]
fn a_description_of_the_cells_serves_one_owner_at_a_time() {
    if crate::process::landlock::version().is_err() {
        return eprintln!("SKIPPED: this host has no Landlock");
    }
    let mut bench = Bench::new();
    let file = bench.walk(RO, "file");
    let cells = File::open(bench.path("ro/file")).unwrap();
    let mut set = |owner, kind: i32| {
        let mut how = LkIn::default();
        (how.fh, how.owner) = (cells.as_raw_fd() as u64, owner);
        (how.lock.kind, how.lock.end) = (kind as u32, u64::MAX);
        bench.get::<()>(Opcode::Setlk, file, how.as_bytes(), &[])
    };
    let confined = || {
        crate::process::landlock::deny_all().unwrap();
        set(1, libc::F_RDLCK).unwrap();
        assert_fails(set(2, libc::F_RDLCK), Errno::NOLCK);
        set(1, libc::F_UNLCK).unwrap();
        set(2, libc::F_RDLCK).unwrap();
    };
    std::thread::scope(|scope| _ = scope.spawn(confined));
}
