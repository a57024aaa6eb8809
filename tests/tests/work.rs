//! Real programs do real work: each folder of `tests/guest/work/` has a script, and its output.
//!
//! A job runs natively, which shows that its output is right, and in a cell in each [`Place`]. The
//! ordinary suite has the quick jobs, each in one place; `cargo xtask work` runs them all.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{fs, iter};

use libtest_mimic::{Arguments, Failed, Trial};
use paracell_tests::{Run, guest, scratch, source};

const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

/// Where a job's working directory and home are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Native,
    /// The default root's copy-on-write layer.
    Layer,
    /// Its `/tmp`.
    Tmp,
    Volume,
    /// The layer over `--rootfs /`.
    Rootfs,
}

use Place::*;

/// The quick jobs, and where the ordinary suite runs them.
const QUICK: [(&str, Place); 8] = [
    ("asyncio", Tmp),
    ("dpkg", Layer),
    ("everyday", Layer),
    ("git", Volume),
    ("make", Tmp),
    ("multiprocessing", Layer),
    ("npm", Volume),
    ("sqlite", Volume),
];

/// For jobs whose tools may be in a home folder, the command that says where.
const TOOLCHAINS: [(&str, [&str; 3]); 2] = [
    ("cargo", ["rustc", "--print", "sysroot"]),
    ("go", ["go", "env", "GOROOT"]),
];

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for folder in source::entries(&source::root().join("work")) {
        let job = source::stem(&folder);
        let quick = QUICK.iter().find(|quick| quick.0 == job);
        for place in [Native, Layer, Tmp, Volume, Rootfs] {
            let name = format!("{job}::{place:?}").to_lowercase();
            let folder = folder.clone();
            let trial = Trial::test(name, move || check(&folder, place));
            trials.push(
                match quick.is_some_and(|it| [Native, it.1].contains(&place)) {
                    true => trial,
                    false => trial.with_kind("xtask work").with_ignored_flag(true),
                },
            );
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn check(folder: &Path, place: Place) -> Result<(), Failed> {
    let (shared, toolchain) = (scratch(), toolchain(source::stem(folder)));
    let home = match place {
        Native => shared.path(),
        Layer | Rootfs => Path::new("/var/tmp/paracell-work"),
        Tmp => Path::new("/tmp/work"),
        Volume => Path::new("/work"),
    };
    let path = toolchain
        .iter()
        .map(|top| format!("{}/bin:", top.display()));
    let path: String = path.chain([SYSTEM_PATH.into()]).collect();
    let run = match place {
        Native => Run::native("/bin/sh"),
        Layer | Tmp => Run::cell("sh"),
        Volume => Run::cell("sh").options([format!("-v={}:{}", text(shared.path()), text(home))]),
        Rootfs => Run::cell("sh").options(["--rootfs", "/"]),
    };
    let inputs = iter::once(folder).chain(toolchain.as_deref());
    let outcome = run
        .options(inputs.map(|path| format!("-v={}:ro", text(path))))
        .options(["-w", text(home)])
        .env("PATH", &path)
        .env("HOME", text(home))
        .env("SOURCE", text(folder))
        .args(["-c", r#"cd && exec sh "$SOURCE/run.sh""#])
        .timeout(Duration::from_secs(300))
        .output();

    let expected = fs::read_to_string(folder.join("expected"))?;
    if outcome.status != 0 || outcome.stdout != expected {
        return Err(format!("{outcome}\nexpected:\n{expected}").into());
    }
    Ok(())
}

fn toolchain(job: &str) -> Option<PathBuf> {
    let (_, [program, args @ ..]) = TOOLCHAINS.iter().find(|row| row.0 == job)?;
    let top = guest::tool_output(Command::new(program).args(args));
    Some(top.trim().into())
}

fn text(path: &Path) -> &str {
    path.to_str().expect("the path is UTF-8")
}
