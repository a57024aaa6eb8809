//! The cache, tested against a tmpfs: the same steps must give the same results on a mock store,
//! beneath the layer or written through. The cache holds about a dozen names, so it keeps evicting.

mod mock;
mod steps;

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};

use linux_abi::Errno;
use linux_abi::fs::{OpenFlags, RenameFlags};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::mock::Mock;
use self::steps::{Step, additions, list, path, read, steps, survey};
use crate::vfs::{Mount, Tree};
use crate::{Caller, FOREVER, Follow, Privileged, open, resolve, tmpfs};

/// There is one cache, and some tests count on what stays in it.
fn alone() -> MutexGuard<'static, ()> {
    static CACHE: Mutex<()> = Mutex::new(());
    let guard = CACHE.lock().unwrap_or_else(|error| error.into_inner());
    crate::vfs::reclaim();
    evict_all();
    guard
}

fn evict_all() {
    (0..8).for_each(|_| Tree::write().shrink());
}

/// Checks that two trees look the same, and that each file has a number of its own that it keeps.
fn compare(reference: &Privileged, subject: &Privileged, numbers: &mut HashMap<u64, u64>) {
    let (want, got) = (survey(reference), survey(subject));
    assert_eq!(Vec::from_iter(got.keys()), Vec::from_iter(want.keys()));
    for ((at, got), want) in got.iter().zip(want.values()) {
        assert_eq!(got.1, want.1, "{at}");
        assert_eq!(*numbers.entry(want.0).or_insert(got.0), got.0, "{at}");
        assert_eq!(numbers.values().filter(|&&it| it == got.0).count(), 1);
    }
}

/// A tmpfs and a store that `start` has made alike.
fn twins(start: &[Step], expires: u64) -> (Privileged, std::sync::Arc<Mock>) {
    let (reference, mock) = (
        Privileged::new(Mount::first(tmpfs(0o755))),
        Mock::new(expires),
    );
    for step in start {
        assert_eq!(step.take(&mock.host), step.take(&reference));
    }
    (reference, mock)
}

/// Has the host take a step, and announce each name and file that it has changed.
fn take_on_host(mock: &Mock, step: &Step) -> linux_abi::Result<String> {
    let names = || {
        let all = survey(&mock.host);
        let top = mock.host.context().root().inode().number();
        let named = all.iter().map(|(at, file)| {
            let (directory, name) = at.rsplit_once('/').unwrap();
            let directory = all.get(directory).map_or(top, |it| it.0);
            ((directory, name.to_owned()), file.clone())
        });
        let top = (
            (top, String::new()),
            (top, Step::Stat("/".into()).take(&mock.host).unwrap()),
        );
        named.chain([top]).collect::<HashMap<_, _>>()
    };
    let (before, result, after) = (names(), step.take(&mock.host), names());
    for key in before.keys().chain(after.keys()) {
        let (old, new, (directory, name)) = (before.get(key), after.get(key), key.clone());
        match old.zip(new).filter(|(old, new)| old.0 == new.0) {
            Some(_) if old == new => {}
            Some((&(id, _), _)) => mock.announce(move |it| it.invalidate_file(id, false)),
            None => mock.announce(move |it| it.invalidate_name(directory, name.as_bytes())),
        }
    }
    result
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_layer_acts_as_a_tmpfs(start in vec(additions(), 0..80), steps in vec(steps(), 120)) {
        let _alone = alone();
        let (reference, mock) = twins(&start, FOREVER);
        let (before, subject, mut numbers) = (survey(&mock.host), mock.mount(true), HashMap::new());
        for (index, step) in steps.iter().enumerate() {
            prop_assert_eq!(step.take(&subject), step.take(&reference), "step {}", index);
            if index % 40 == 39 {
                compare(&reference, &subject, &mut numbers);
                evict_all();
            }
        }
        prop_assert_eq!(survey(&mock.host), before);
    }

    #[test]
    fn a_volume_acts_as_a_tmpfs(
        start in vec(additions(), 0..80),
        steps in vec(steps(), 120),
        expires in prop_oneof![3 => Just(FOREVER), 1 => Just(0)],
    ) {
        let _alone = alone();
        let (reference, mock) = twins(&start, expires);
        let (subject, mut numbers) = (mock.mount(false), HashMap::new());
        for (index, step) in steps.iter().enumerate() {
            prop_assert_eq!(step.take(&subject), step.take(&reference), "step {}", index);
        }
        compare(&reference, &subject, &mut numbers);
        compare(&reference, &mock.host, &mut numbers);
        subject.context().set_cwd(subject.context().root());
        evict_all();
        prop_assert_eq!(mock.remembered(), 1);
    }

    #[test]
    fn a_volume_follows_the_host(
        start in vec(additions(), 0..40),
        steps in vec((steps(), prop::bool::weighted(0.3)), 100),
    ) {
        let _alone = alone();
        let (reference, mock) = twins(&start, FOREVER);
        let subject = mock.mount(false);
        for (index, (step, by_host)) in steps.iter().enumerate() {
            let got = match step {
                Step::Chdir(_) => continue,
                _ if *by_host => take_on_host(&mock, step),
                _ => step.take(&subject),
            };
            prop_assert_eq!(got, step.take(&reference), "step {}", index);
        }
        compare(&reference, &subject, &mut HashMap::new());
    }
}

fn files(directory: &str, count: usize) -> Vec<Step> {
    let file = |index| Step::Open(format!("{directory}/{index}"), OpenFlags::CREAT);
    let all = [Step::Mkdir(directory.into())].into_iter();
    all.chain((0..count).map(file)).collect()
}

fn stat(who: &Privileged, at: &str) -> Result<(), Errno> {
    resolve(who, path(at), Follow::Yes)?.stat().map(drop)
}

#[test]
fn what_is_known_costs_no_request() {
    for layered in [true, false] {
        let _alone = alone();
        let mock = twins(&files("d", 2), FOREVER).1;
        let subject = mock.mount(layered);
        let look = || {
            assert_eq!(stat(&subject, "d/0"), Ok(()));
            assert_eq!(stat(&subject, "missing"), Err(Errno::ENOENT));
            assert_eq!(list(&subject, "d").unwrap().len(), 2);
        };
        look();
        let requests = mock.requests();
        look();
        assert_eq!(stat(&subject, "d/never asked for"), Err(Errno::ENOENT));
        assert_eq!(mock.requests(), requests);
    }
}

#[test]
fn a_walk_of_many_files_remembers_few() {
    let _alone = alone();
    let mock = twins(&files("d", 1000), FOREVER).1;
    let subject = mock.mount(true);
    let names = list(&subject, "d").unwrap();
    assert_eq!(names.len(), 1000);
    for (name, ..) in names {
        stat(&subject, &format!("d/{name}")).unwrap();
        assert!(mock.remembered() < 40);
    }
}

#[test]
fn a_listing_gives_each_name_once_while_names_change() {
    for layered in [true, false] {
        let _alone = alone();
        let subject = twins(&files("d", 300), FOREVER).1.mount(layered);
        let directory = open(&subject, path("d"), OpenFlags::DIRECTORY, 0).unwrap();
        let mut seen = Vec::new();
        while let [(name, ..)] = &read(&subject, &directory, 1).unwrap()[..] {
            let (at, index) = (format!("d/{name}"), name.parse::<usize>().unwrap());
            if index % 2 == 0 {
                Step::Unlink(at).take(&subject).unwrap();
            } else {
                // What an editor does, to a name that has yet to be listed.
                let next = format!("d/{}", index - 1);
                Step::Open("new".into(), OpenFlags::CREAT)
                    .take(&subject)
                    .unwrap();
                let replace = Step::Rename("new".into(), next, RenameFlags::empty());
                replace.take(&subject).unwrap();
            }
            seen.push(index);
        }
        seen.sort();
        assert_eq!(seen, Vec::from_iter(0..300));
    }
}

#[test]
fn a_working_directory_follows_the_hosts_moves() {
    let _alone = alone();
    let mock = twins(
        &[Step::Mkdir("a".into()), Step::Mkdir("a/b".into())],
        FOREVER,
    )
    .1;
    let (subject, top) = (
        mock.mount(false),
        mock.host.context().root().inode().number(),
    );
    Step::Chdir("a/b".into()).take(&subject).unwrap();
    let rename = |old: &str, new: &str| Step::Rename(old.into(), new.into(), RenameFlags::empty());

    rename("a", "c").take(&mock.host).unwrap();
    mock.announce(move |it| it.invalidate_move((top, b"a"), (top, b"c")));
    assert_eq!(subject.context().cwd_path().unwrap(), b"/c/b");

    // Without word of where it went, it is found again when its new name is looked up.
    rename("c", "d").take(&mock.host).unwrap();
    mock.announce(|it| it.invalidate_all());
    assert_eq!(stat(&subject, "/c"), Err(Errno::ENOENT));
    assert_eq!(stat(&subject, "/d"), Ok(()));
    assert_eq!(subject.context().cwd_path().unwrap(), b"/d/b");
}

#[test]
fn hard_links_to_a_symbolic_link_are_one_file() {
    let _alone = alone();
    let mock = twins(&[Step::Symlink("target".into(), "a".into())], FOREVER).1;
    let subject = mock.mount(false);
    let find = |at| resolve(&subject, path(at), Follow::No).unwrap();
    let first = find("a");
    first.read_link(&subject).unwrap();
    // A new name changes the time of change, once the clock has ticked.
    let born = platform::clock::timestamp();
    while platform::clock::timestamp() == born {}
    Step::Link("a".into(), "b".into()).take(&subject).unwrap();
    assert!(std::sync::Arc::ptr_eq(find("b").inode(), first.inode()));
}

#[test]
fn a_directory_that_has_left_the_clock_is_evicted() {
    let _alone = alone();
    let mock = twins(&files("d", 1), 0).1;
    let subject = mock.mount(false);
    let directory = open(&subject, path("d"), OpenFlags::DIRECTORY, 0).unwrap();
    stat(&subject, "d/0").unwrap();
    evict_all();
    read(&subject, &directory, 1).unwrap();
    drop(directory);
    evict_all();
    assert_eq!(mock.remembered(), 1);
}
