//! `cargo xtask test`: every check and test of the project. A step that fails doesn't stop the
//! later ones, and a table at the end says how each went.

pub mod install;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::shell::{self, cargo, workspace};

#[derive(clap::Args)]
pub struct Args {
    /// Install nothing, and use the tools that are there
    #[arg(long)]
    no_install: bool,
    /// Stop after the formatters and linters
    #[arg(long)]
    lint: bool,
}

type Step = (&'static str, fn() -> Result<()>);
type Settings<'a> = &'a [(&'a str, &'a str)];

const DEBUG: Settings = &[("PARACELL_KERNEL_PROFILE", "debug")];

const LINTS: [Step; 6] = [
    ("formatting", formatting),
    ("clippy", clippy),
    ("the C programs that no test builds", other_programs),
    ("shellcheck", shellcheck),
    ("ruff", ruff),
    ("mypy", mypy),
];
const TESTS: [Step; 3] = [
    ("all tests, debug build", debug_tests),
    ("tests through the command, release kernel", release_tests),
    ("the Python package", python_package),
];
const LAB: Step = ("kvm and protection keys, in the lab", lab);

pub fn run(args: Args) -> Result<()> {
    let use_lab = !args.lint && is_debian();
    // Installing and testing both leave the CPUs idle at times, and these two builds fill that in.
    let release_kernel = (!args.lint).then(start_release_kernel).transpose()?;
    thread::scope(|scope| {
        // If it fails, it does so again in its own step.
        (!args.lint).then(|| scope.spawn(|| build(DEBUG)));
        (!args.no_install)
            .then(|| install::all(use_lab))
            .transpose()
    })?;
    let mut steps = LINTS.to_vec();
    steps.extend(TESTS.iter().filter(|_| !args.lint));
    steps.extend(use_lab.then_some(LAB));

    let mut results = Vec::new();
    for (name, step) in steps {
        println!("==== {name}");
        let start = Instant::now();
        let result = step();
        results.push((name, start.elapsed().as_secs(), result));
    }
    release_kernel.map(|mut it| it.wait()).transpose()?;
    println!("==== summary");
    for (name, seconds, result) in &results {
        match result {
            Ok(()) => println!("ok      {seconds:4} s  {name}"),
            Err(error) => println!("FAILED  {seconds:4} s  {name}: {error:#}"),
        }
    }
    if !args.lint && !use_lab {
        println!(
            "SKIPPED         {}: it boots Debian's kernel, and this",
            LAB.0
        );
        println!("                isn't Debian; `cargo xtask lab --kernel BZIMAGE` boots another");
    }
    let failed = results
        .iter()
        .filter(|(.., result)| result.is_err())
        .count();
    ensure!(failed == 0, "{failed} of {} steps failed", results.len());
    Ok(())
}

fn formatting() -> Result<()> {
    shell::run(cargo().args(["fmt", "--all", "--check"]))?;
    let guests = sources(&workspace().join("tests/guest"), "rs")?;
    let flags = ["--check", "--edition=2024"];
    shell::run(Command::new("rustfmt").args(flags).args(guests))
}

fn clippy() -> Result<()> {
    let deny = ["--", "--deny=warnings"];
    let everything = ["clippy", "--locked", "--workspace", "--all-targets"];
    shell::run(cargo().args(everything).args(deny))?;
    // The image is left out of the workspace's build, as it needs its own profile.
    let image = [
        "clippy",
        "--package=paracell-kernel",
        "--profile=kernel-dev",
    ];
    for features in ["--features=image", "--features=fuzz"] {
        shell::run(cargo().args(image).arg(features).args(deny))?;
    }
    // The guest programs are in no package.
    for guest in sources(&workspace().join("tests/guest"), "rs")? {
        let flags = ["--edition=2024", "--deny=warnings", "--emit=metadata"];
        let mut driver = Command::new("clippy-driver");
        driver.args(flags).arg(guest);
        shell::run(driver.arg("--out-dir").arg(shell::target_dir().join("tmp")))?;
    }
    Ok(())
}

fn other_programs() -> Result<()> {
    let mut gcc = Command::new("gcc");
    gcc.args([
        "-fsyntax-only",
        "-Wall",
        "-Werror",
        "host/benches/snapshots/echo.c",
    ]);
    shell::run(gcc.current_dir(workspace()))?;
    crate::scaling::build()?;
    crate::fuzz::build::programs(&shell::target_dir())
}

fn shellcheck() -> Result<()> {
    let mut shellcheck = Command::new("shellcheck");
    shellcheck.current_dir(workspace()).arg(".ci/run");
    shell::run(shellcheck.args(sources(workspace(), "sh")?))
}

fn ruff() -> Result<()> {
    let ruff =
        |args: &[&str]| shell::run(install::tool("ruff").current_dir(workspace()).args(args));
    ruff(&["check"]).and(ruff(&["format", "--check"]))
}

fn mypy() -> Result<()> {
    let mut mypy = install::tool("mypy");
    mypy.arg("--cache-dir")
        .arg(shell::target_dir().join("mypy"));
    shell::run(mypy.current_dir(workspace().join("host/python")))
}

/// It is installed as a user would, but with the command that has been built already.
fn python_package() -> Result<()> {
    let (package, site) = (workspace().join("host/python"), tempfile::tempdir()?);
    let mut pip = install::tool("python3");
    pip.args([
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-build-isolation",
        "--no-index",
        "--target",
    ]);
    shell::run(
        pip.args([site.path(), &package])
            .env("PARACELL_PROGRAM", paracell()),
    )?;
    let mut tests = install::tool("python3");
    tests
        .args(["-B", "-m", "unittest"])
        .current_dir(package.join("tests"));
    shell::run(
        tests
            .env("PYTHONPATH", site.path())
            .env_remove("PARACELL_PROGRAM"),
    )
}

/// In this build the kernel has its assertions and overflow checks.
fn debug_tests() -> Result<()> {
    tests(DEBUG, &[])
}

/// Starts to build, at the lowest priority, what `host/build.rs` will want for [`release_tests`].
fn start_release_kernel() -> Result<Child> {
    let target = shell::target_dir().join("kernel");
    let mut nice = Command::new("nice");
    nice.arg("-n19").arg(cargo().get_program());
    nice.args(["build", "--package=paracell-kernel", "--features=image"]);
    nice.args(["--profile=kernel", "--target=x86_64-unknown-linux-gnu"]);
    nice.arg("--target-dir").arg(&target);
    // With other flags than that script's, it would all be built again.
    nice.env("CARGO_ENCODED_RUSTFLAGS", "-Cforce-frame-pointers=yes");
    nice.env("CARGO_BUILD_BUILD_DIR", &target);
    Ok(nice
        .current_dir(workspace())
        .stderr(Stdio::null())
        .spawn()?)
}

/// Only the kernel is built anew, since optimising the monitor's dependencies takes minutes. The
/// guest cases have run natively and with `--gate trap` already.
fn release_tests() -> Result<()> {
    /// The suites that are mostly about the monitor.
    const LEFT_OUT: [&str; 7] = [
        "boundary", "cli", "images", "kvm", "limits", "network", "oci",
    ];
    let mut targets = Vec::new();
    for entry in fs::read_dir(workspace().join("tests/tests"))? {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default();
        let is_suite = path.is_file() || path.join("main.rs").exists();
        if is_suite && LEFT_OUT.iter().all(|other| name != *other) {
            targets.push(format!("--test={}", name.display()));
        }
    }
    let settings = [
        ("PARACELL_KERNEL_PROFILE", "release"),
        ("PARACELL_TEST_ON", "rewrite"),
    ];
    tests(&settings, &targets)
}

fn paracell() -> PathBuf {
    shell::target_dir().join("debug/paracell")
}

/// The command is built along with the tests, since alone it would ask other features of its
/// dependencies, and build them again.
fn build(settings: Settings) -> Result<()> {
    let everything = ["build", "--workspace", "--bins", "--tests"];
    shell::run(cargo().envs(settings.iter().copied()).args(everything))
}

fn tests(settings: Settings, targets: &[String]) -> Result<()> {
    build(settings)?;
    let mut cargo = cargo();
    cargo.envs(settings.iter().copied());
    cargo.args(["test", "--workspace", "--no-fail-fast"]);
    shell::run(cargo.env("PARACELL", paracell()).args(targets))
}

fn lab() -> Result<()> {
    let mut lab = cargo();
    lab.args(["xtask", "lab", "--paracell"]).arg(paracell());
    lab.args(["--", "sh", "tests/lab/quick.sh"]);
    shell::run(lab.args((!has_protection_keys()).then_some("keys")))
}

fn has_protection_keys() -> bool {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpus.split_whitespace().any(|flag| flag == "ospke")
}

fn is_debian() -> bool {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    release.lines().any(|line| line == "ID=debian")
}

/// The files with this extension beneath a folder, leaving out what is hidden or built.
fn sources(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (name, path) = (entry.file_name(), entry.path());
        if name == "target" || name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if entry.file_type()?.is_dir() {
            found.extend(sources(&path, extension)?);
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    Ok(found)
}
