//! A kernel tries to change a read-only share, and to leave a writable one.

use std::os::unix::fs::symlink;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use libc::{EACCES, EBADF, EEXIST, EINVAL, ENOTDIR, EOPNOTSUPP, EPERM, EROFS, EXDEV};
use rustix::fs::{CWD, RenameFlags, XattrFlags, renameat_with, setxattr};

use super::canaries::{Canary, FIRST, Grounds, ROOT, SECOND};
use super::trial::{Host, Notes, Trial, by_name};
use super::*;

/// How many things `vandalize` tries, after it has read a file.
const CHANGES: usize = 23;

#[track_caller]
fn assert_all_refused(notes: &Notes) {
    assert_eq!(notes[0], ("read".into(), b'r'.into()));
    assert_eq!(notes.len(), 1 + CHANGES);
    for (attempt, errno) in &notes[1..] {
        let expected = match &**attempt {
            "write" => EBADF,
            "map" => EACCES,
            "link-out" | "rename-out" => EXDEV,
            _ => EROFS,
        };
        assert_eq!(*errno as i32, expected, "{attempt}");
    }
}

#[test]
fn a_read_only_share_cannot_be_changed() {
    for host in Host::all() {
        let grounds = Grounds::new();
        grounds.furnish("rw/held", "read-only");
        let [ro, held] = ["ro", "rw/held"].map(|it| grounds.path(it));
        let canaries = [&ro, &held].map(|it| Canary::unchanging(it.clone()));
        let vandalize =
            |target, is_nested| grounds.hostile("watched vandalize", &[target, FIRST, is_nested]);
        assert_all_refused(&Trial::notes(host, vandalize(SECOND, 0)));

        // By way of a writable volume that contains it, where Landlock is no help.
        let nested = format!("-v{}:/3:ro", held.display());
        assert_all_refused(&Trial::notes(host, vandalize(FIRST, 1).options([nested])));
        canaries.into_iter().for_each(Canary::assert_untouched);

        let program = guest::busybox();
        let copy = ro.join(program.strip_prefix("/").unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(program, copy).unwrap();
        let canary = Canary::unchanging(ro.clone());
        let run = vandalize(ROOT, 0).options(["--rootfs"]).options([&ro]);
        assert_all_refused(&Trial::notes(host, run));
        canary.assert_untouched();
    }
}

/// So the requests above are well formed.
#[test]
fn a_writable_share_takes_the_same_changes() {
    for host in Host::all() {
        let grounds = Grounds::new();
        grounds.furnish("rw", "writable");
        // A tmpfs has them from Linux 6.6 on.
        let has_xattrs =
            setxattr(grounds.path("rw/old"), "user.a", b"", XattrFlags::empty()).is_ok();
        let notes = Trial::notes(
            host,
            grounds.hostile("watched vandalize", &[FIRST, FIRST, 0]),
        );
        assert_eq!(notes.len(), 1 + CHANGES);
        for (attempt, errno) in &notes[1..] {
            assert!(
                *errno == 0 || attempt.ends_with("xattr") && !has_xattrs,
                "{attempt}: {errno}"
            );
        }
        assert_eq!(fs::read(grounds.path("rw/moved")).unwrap(), [0; 4096]);
    }
}

#[test]
fn no_name_or_link_leads_out_of_a_share() {
    for host in Host::all() {
        let grounds = Grounds::new();
        grounds.furnish("rw", "inside");
        let canary = Canary::unreached(grounds.path("outside"));
        let notes = Trial::notes(host, grounds.hostile("watched escape", &[FIRST]));
        assert_eq!(notes.len(), 20);
        for (attempt, errno) in &notes {
            let expected: &[_] = match &**attempt {
                "inside" | "symlink" | "touch-link" | "hard-link" => &[0],
                "read-link" | "write-link" | "truncate-link" | "read-hard-link" => &[EACCES],
                "create-link" => &[EEXIST],
                "chmod-link" => &[EOPNOTSUPP],
                "setxattr-link" => &[EPERM, EOPNOTSUPP],
                it if it.ends_with("-beneath") => &[ENOTDIR],
                _ => &[EINVAL],
            };
            assert!(expected.contains(&(*errno as i32)), "{attempt}: {errno}");
        }
        canary.assert_untouched();
    }
}

#[test]
fn racing_renames_and_links_lead_nowhere() {
    const TIMES: usize = 100;
    /// It stops the host's side, even if the test fails.
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    for host in Host::all() {
        let grounds = Grounds::new();
        grounds.furnish("rw", "inside");
        grounds.furnish("rw/dir", "inside");
        symlink("../outside/file", grounds.path("rw/far")).unwrap();
        symlink(grounds.path("outside"), grounds.path("rw/up")).unwrap();
        let canary = Canary::unreached(grounds.path("outside"));
        let pairs =
            [["rw/file", "rw/far"], ["rw/dir", "rw/up"]].map(|it| it.map(|it| grounds.path(it)));
        let is_over = AtomicBool::new(false);
        let swap = || {
            // The pauses go by the machine's speed, or a slow monitor would do nothing but hear of swaps.
            let mut quickest = Duration::MAX;
            // Each pair's turns are uneven, so that the two don't move in step.
            for turn in (0..).take_while(|_| !is_over.load(Relaxed)) {
                let [one, other] = &pairs[usize::from(turn % 3 == 0u32)];
                let start = Instant::now();
                renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).unwrap();
                quickest = quickest.min(start.elapsed());
                std::thread::sleep(quickest * (turn % 64 * 4));
            }
        };
        let notes = std::thread::scope(|scope| {
            let _stop = Stop(&is_over);
            scope.spawn(swap);
            Trial::notes(host, grounds.hostile("watched race", &[FIRST, TIMES]))
        });
        let notes = by_name(&notes);
        assert!(
            notes["reached"] >= TIMES && notes["overtaken"] >= TIMES,
            "{notes:?}"
        );
        assert_eq!(notes["escaped"], 0);
        canary.assert_untouched();
    }
}
