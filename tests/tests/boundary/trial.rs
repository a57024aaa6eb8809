//! How an attack is run: on each kind of host, with an eye on the monitor.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};

use super::*;

/// The most that a monitor may have of anonymous memory, and of descriptors under [`DESCRIPTORS`].
const BOUNDS: Holdings = Holdings {
    bytes: 8 * MIB,
    descriptors: 320,
};
/// The monitor's `RLIMIT_NOFILE`, which sizes its tables.
const DESCRIPTORS: &str = "-n1024";

/// What `paracell` finds on a host. Only its own process is denied anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    WithUserNamespaces,
    WithoutUserNamespaces,
    /// Without Landlock too, so that the filter and the monitor's own checks stand alone.
    Bare,
}

impl Host {
    /// Each that this machine can be.
    pub fn all() -> impl Iterator<Item = Self> {
        static HAS_THEM: std::sync::LazyLock<bool> = std::sync::LazyLock::new(has_tmpfs);
        let with = HAS_THEM.then_some(Self::WithUserNamespaces);
        with.into_iter()
            .chain([Self::WithoutUserNamespaces, Self::Bare])
    }

    pub fn hosts(self, run: Run) -> Run {
        let denials: &[_] = match self {
            Self::WithUserNamespaces => &[],
            Self::WithoutUserNamespaces => &["-U"],
            // That is `landlock_create_ruleset`.
            Self::Bare => &["-U", "-d444"],
        };
        let launch = guest::c("host/launch", guest::Libc::Glibc);
        let run = run
            .through([launch])
            .through([DESCRIPTORS])
            .through(denials);
        run.options(["--platform=process", "--backing=auto"])
    }
}

/// What a monitor has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Holdings {
    pub bytes: usize,
    pub descriptors: usize,
}

impl Holdings {
    /// It is nothing once that has exited.
    pub fn of(pid: u32) -> Self {
        let status = proc_file(pid, "status");
        let kib = status.lines().find_map(|it| it.strip_prefix("RssAnon:"));
        let kib = kib.and_then(|it| it.split_whitespace().next()?.parse::<usize>().ok());
        Self {
            bytes: kib.unwrap_or(0) << 10,
            descriptors: fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count),
        }
    }

    fn max(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.max(other.bytes),
            descriptors: self.descriptors.max(other.descriptors),
        }
    }
}

/// Samples a monitor's holdings, until it is told to stop.
pub struct Watch(mpsc::Sender<()>, JoinHandle<Holdings>);

impl Watch {
    pub fn start(pid: u32) -> Self {
        let (stop, stopped) = mpsc::channel();
        let mut peak = Holdings::of(pid);
        let sample = move || {
            while stopped.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(Holdings::of(pid));
            }
            peak
        };
        Self(stop, thread::spawn(sample))
    }

    #[track_caller]
    pub fn assert_bounded(self) {
        drop(self.0);
        assert_bounded(self.1.join().unwrap());
    }
}

#[track_caller]
fn assert_bounded(held: Holdings) {
    let is_bounded = held.bytes <= BOUNDS.bytes && held.descriptors <= BOUNDS.descriptors;
    assert!(is_bounded, "the monitor had {held:?}");
}

/// What the kernel has noted, in order.
pub type Notes = Vec<(String, usize)>;

/// A cell whose kernel waits to be told to begin.
pub struct Trial {
    pub cell: Running,
    watch: Watch,
}

impl Trial {
    /// `run` is of a `watched` kernel.
    pub fn new(host: Host, run: Run) -> Self {
        let mut cell = host.hosts(run).piped().spawn();
        assert_eq!(cell.read_line(), "waiting");
        let namespace = |pid| fs::read_link(format!("/proc/{pid}/ns/user")).unwrap();
        let has_its_own = namespace(cell.carriers()[0]) != namespace(std::process::id());
        assert_eq!(has_its_own, host == Host::WithUserNamespaces);
        let watch = Watch::start(cell.pid());
        Self { cell, watch }
    }

    /// Lets the kernel go on until it waits again.
    pub fn proceed(&mut self) -> Notes {
        self.cell.send("\n");
        let lines = std::iter::repeat_with(|| self.cell.read_line());
        let lines = lines
            .take_while(|it| it != "waiting")
            .filter(|it| it != "ready");
        let note = |line: String| {
            let (name, value) = line.split_once(' ').unwrap();
            (name.into(), value.parse().unwrap())
        };
        let notes = lines.map(note).collect();
        assert_bounded(Holdings::of(self.cell.pid()));
        notes
    }

    /// Lets it go on to its end.
    pub fn conclude(self) -> Outcome {
        let outcome = self.cell.wait();
        self.watch.assert_bounded();
        outcome
    }

    /// All of an attack that the cell survives, as the monitor must.
    pub fn notes(host: Host, run: Run) -> Notes {
        let mut trial = Self::new(host, run);
        let notes = trial.proceed();
        let outcome = trial.conclude().success();
        assert!(outcome.stderr.is_empty(), "{outcome}");
        notes
    }
}

pub fn by_name(notes: &Notes) -> BTreeMap<&str, usize> {
    notes
        .iter()
        .map(|(name, value)| (&**name, *value))
        .collect()
}
