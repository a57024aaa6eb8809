//! The fuzz targets. Each is a function of bytes that drives the real code and asserts what must hold
//! of it. `cargo fuzz` feeds one through [`entry!`], and `tests/seeded.rs` feeds each from fixed seeds.
//!
//! They run only in a [`Jail`], so that the fault that one finds can't harm the machine.

mod guest;
mod input;
mod jail;
mod json;
mod observe;
mod targets;

use std::collections::BTreeSet;
use std::env;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Mutex;

use input::Input;
pub use jail::Jail;
pub use targets::TARGETS;

/// One of them.
pub struct Target {
    /// What `cargo fuzz` calls it.
    pub name: &'static str,
    /// How many inputs its seeded run has.
    pub rounds: usize,
    /// What that run must [reach](take_reached), to show that inputs aren't all refused at the door.
    pub goals: &'static str,
    body: fn(&Jail, &mut Input),
}

impl Target {
    /// The one with this name.
    pub fn named(name: &str) -> &'static Self {
        let found = TARGETS.iter().find(|it| it.name == name);
        found.unwrap_or_else(|| panic!("there is no target {name}"))
    }

    /// Panics if these bytes show a fault.
    pub fn run(&self, jail: &Jail, bytes: &[u8]) {
        (self.body)(jail, &mut Input::new(bytes));
    }
}

static REACHED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Notes that a run has got somewhere. libFuzzer has its own counters.
fn reach(goal: impl Display) {
    if !cfg!(fuzzing) {
        REACHED.lock().unwrap().insert(goal.to_string());
    }
}

/// The goals that runs have reached since the last call.
pub fn take_reached() -> BTreeSet<String> {
    std::mem::take(&mut REACHED.lock().unwrap())
}

/// Enters a jail that has what libFuzzer's command line names: its inputs, and the place for its finds.
pub fn jail_for_libfuzzer() -> Jail {
    // Rust's own `main` does this, and the monitor counts on it.
    // SAFETY: it installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    let paths = env::args_os().skip(1).filter_map(|word| {
        let path = match word.as_bytes() {
            [b'-', ..] => word.to_str()?.strip_prefix("-artifact_prefix=")?.into(),
            _ => PathBuf::from(word),
        };
        path.canonicalize().ok()
    });
    Jail::enter(&Vec::from_iter(paths)).expect("a target runs only in namespaces of its own")
}

/// Makes a program of the target with this name.
#[macro_export]
macro_rules! entry {
    ($name:ident) => {
        #[cfg(fuzzing)]
        static JAIL: std::sync::LazyLock<$crate::Jail> =
            std::sync::LazyLock::new($crate::jail_for_libfuzzer);

        // A user namespace has to be made before libFuzzer starts its thread.
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(init: std::sync::LazyLock::force(&JAIL), |bytes: &[u8]| {
            $crate::Target::named(stringify!($name)).run(&JAIL, bytes)
        });

        #[cfg(not(fuzzing))]
        fn main() -> Result<(), &'static str> {
            Err(concat!("run it with `cargo xtask fuzz-targets ", stringify!($name), "`"))
        }
    };
}
