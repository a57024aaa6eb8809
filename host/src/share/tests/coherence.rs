//! What the kernel hears of the host's changes.

use libc::*;

use super::*;

fn events(bench: &mut Bench) -> Vec<(u64, u32, String)> {
    let mut events = Vec::new();
    loop {
        let how = EventsIn::default();
        let (reply, _) = bench.send(Opcode::Events, 0, how.as_bytes(), &[]).unwrap();
        let text = |name| String::from_utf8_lossy(name).into_owned();
        events.extend(Event::all(&reply).map(|(it, name)| (it.nodeid, it.mask, text(name))));
        if !bench.announced.load(SeqCst) {
            return events;
        }
    }
}

#[test]
fn a_change_by_the_host_is_reported() {
    let mut bench = Bench::new();
    let dir = bench.walk(RW, "dir");
    let miss = bench.lookup(dir, "new").unwrap();
    assert_eq!((miss.nodeid, miss.entry_valid), (0, FOREVER));
    fs::create_dir(bench.path("rw/dir/new")).unwrap();
    bench.set_mode("rw/file", 0o600);
    bench.getattr(RW, 0).unwrap();
    assert!(bench.announced.load(SeqCst));
    let expected = [
        (dir, IN_CREATE | IN_ISDIR, "new".into()),
        (RW, IN_ATTRIB, "file".into()),
    ];
    assert_eq!(events(&mut bench), expected);
    bench.forget(dir, 1);
    fs::remove_dir(bench.path("rw/dir/new")).unwrap();
    assert_eq!(events(&mut bench), []);
}

#[test]
fn the_kernels_own_changes_are_not() {
    let mut bench = Bench::new();
    let dir = bench.mkdir(RW, "new").unwrap().nodeid;
    let (file, _open) = bench.create(dir, "a", 0o666).unwrap();
    bench.chmod(dir, 0o700).unwrap();
    bench.truncate(file.nodeid, 0, 1).unwrap();
    bench.link(file.nodeid, 0, dir, "b").unwrap();
    bench.rename((RW, "new"), (RW, "newer"), 0).unwrap();
    bench.rename((dir, "a"), (RW, "file"), 0).unwrap();
    bench.unlink(dir, "b").unwrap();
    bench.send(Opcode::Rmdir, RW, &[], &["newer"]).unwrap();
    assert_eq!(events(&mut bench), []);
}

#[test]
fn they_are_to_another_share_of_the_same_directory() {
    let mut bench = Bench::new();
    let held = bench.walk(RW, "held");
    bench.getattr(HELD, 0).unwrap();
    fs::remove_file(bench.path("rw/held/file")).unwrap();
    let expected = [held, HELD].map(|node| (node, IN_DELETE, "file".into()));
    assert_eq!(events(&mut bench), expected);
}

#[test]
fn what_would_change_unheard_is_not_to_be_kept() {
    let mut bench = Bench::new();
    assert_eq!(bench.lookup(RW, "file").unwrap().attr_valid, FOREVER);
    fs::hard_link(bench.path("rw/file"), bench.path("outside/twin")).unwrap();
    let entry = bench.lookup(RW, "file").unwrap();
    assert_eq!((entry.entry_valid, entry.attr_valid), (FOREVER, 0));

    bench.server.watcher = crate::share::watch::Watcher::new(false, Box::new(drop));
    let entry = bench.lookup(RW, "dir").unwrap();
    assert_eq!((entry.entry_valid, entry.attr_valid), (0, 0));
    assert_eq!(bench.lookup(SYSTEM, "dir").unwrap().attr_valid, FOREVER);
    fs::rename(bench.path("rw/dir"), bench.path("outside/dir")).unwrap();
    assert_fails(bench.lookup(entry.nodeid, "file"), Errno::STALE);
}

#[test]
fn too_many_events_become_an_overflow() {
    let mut bench = Bench::new();
    bench.getattr(RW, 0).unwrap();
    for round in 0..10_000 {
        bench.set_mode("rw/file", 0o600);
        bench.set_mode("rw/dir", 0o700);
        if round % 1000 == 0 {
            bench.server.catch_up();
        }
    }
    let events = events(&mut bench);
    assert!(events.len() < 20_000 && events.contains(&(0, IN_Q_OVERFLOW, String::new())));
}

#[test]
fn an_overflow_may_hide_the_end_of_a_watch() {
    let mut bench = Bench::new();
    bench.walk(RW, "dir");
    bench.server.directories.clear();
    for _ in 0..10_000 {
        bench.set_mode("rw/file", 0o600);
        bench.set_mode("rw/held", 0o700);
    }
    // On ext4, the new directory gets the number of the old.
    fs::remove_dir_all(bench.path("rw/dir")).unwrap();
    fs::create_dir(bench.path("rw/dir")).unwrap();
    assert!(events(&mut bench).contains(&(0, IN_Q_OVERFLOW, String::new())));
    let dir = bench.walk(RW, "dir");
    assert_eq!(bench.lookup(dir, "new").unwrap().entry_valid, FOREVER);
    fs::create_dir(bench.path("rw/dir/new")).unwrap();
    assert!(events(&mut bench).contains(&(dir, IN_CREATE | IN_ISDIR, "new".into())));
}
