//! Pulls that go wrong half way, from a registry that the test controls.

use std::fs;
use std::net::TcpListener;

use paracell_fixture::{Fixture, Layer};
use paracell_tests::Running;
use rustix::process::{Pid, Signal, kill_process};

use crate::mock::{Mock, Mood};
use crate::{Home, assert_fails, assert_pulls, eventually, named};

fn two_layers() -> Fixture {
    Fixture::new(["first", "second"].map(|name| Layer::new().file(name, [7; 4096])))
}

/// Starts a pull, and returns when it is stuck in the last layer.
fn stalled(home: &Home, mock: &Mock) -> Running {
    let before = *mock.downloads.lock().unwrap();
    let running = home.image(&["pull", &mock.name()]).spawn();
    eventually(|| (*mock.downloads.lock().unwrap() > before).then_some(()));
    running
}

#[test]
fn an_interrupted_unpack_is_cleared_away() {
    let (home, image) = (Home::new(), two_layers());
    let mock = Mock::start(&home, &image, Mood::Stalling);
    let interrupt = |signal| {
        let running = stalled(&home, &mock);
        kill_process(Pid::from_child(&running.child), signal).unwrap();
        running.wait().expect_status(128 + signal.as_raw());
        assert!(
            home.cached("work")
                .iter()
                .any(|it| it.join("root/first").exists())
        );
        assert!(home.cached("images").is_empty());
    };
    interrupt(Signal::INT);
    assert_eq!(home.image(&["list", "-q"]).output().success().stdout, "");
    assert!(home.cached("work").is_empty());

    interrupt(Signal::KILL);
    *mock.mood.lock().unwrap() = Mood::Honest;
    assert_pulls(home.image(&["pull", &mock.name()]), &image);
    assert!(home.cached("work").is_empty());
}

#[test]
fn a_second_pull_waits_for_the_first_and_takes_over_if_that_dies() {
    for killed in [false, true] {
        let (home, image) = (Home::new(), two_layers());
        let mock = Mock::start(&home, &image, Mood::Stalling);
        let first = stalled(&home, &mock);
        let second = home.image(&["pull", &mock.name()]).spawn();
        let waiter = format!(" {} ", second.pid());
        eventually(|| {
            let locks = fs::read_to_string("/proc/locks").unwrap();
            locks
                .lines()
                .any(|it| it.contains("->") && it.contains(&waiter))
                .then_some(())
        });
        // Another image neither waits for this one, nor sweeps it away.
        assert_pulls(
            home.image(&["pull", &home.layout("other", &named(""))]),
            &named(""),
        );

        let first = (!killed).then_some(first);
        *mock.mood.lock().unwrap() = Mood::Honest;
        for running in first.into_iter().chain([second]) {
            assert_eq!(running.wait().success().stdout.trim(), image.id());
        }
        assert_eq!(*mock.downloads.lock().unwrap(), 1 + usize::from(killed));
    }
}

#[test]
fn a_registrys_faults_are_named() {
    let (home, image) = (Home::new(), two_layers());
    let mock = Mock::start(&home, &image, Mood::Honest);
    let pinned = format!(
        "{}@{}",
        mock.name(),
        paracell_fixture::digest(b"another manifest")
    );
    assert_fails(
        home.image(&["pull", &pinned]),
        "its manifest: it is corrupt",
    );
    for (mood, cause) in [
        (Mood::HangingUp, "layer 2 of 2: the download failed"),
        (Mood::Corrupting, "layer 2 of 2: it is corrupt"),
        (
            Mood::Failing,
            r"answered with status 503: try\n\u{1b}[2Jlater",
        ),
    ] {
        *mock.mood.lock().unwrap() = mood;
        assert_fails(home.image(&["pull", &mock.name()]), cause);
        assert!(home.cached("images").is_empty() && home.cached("work").is_empty());
    }
}

#[test]
fn a_registry_on_loopback_is_not_reached_through_a_proxy() {
    let (home, image) = (Home::new(), named(""));
    let mock = Mock::start(&home, &image, Mood::Honest);
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let pull = home.image(&["pull", &mock.name()]);
    assert_pulls(
        pull.env("HTTP_PROXY", &url).env("HTTPS_PROXY", &url),
        &image,
    );
    proxy.set_nonblocking(true).unwrap();
    assert!(proxy.accept().is_err());
}
