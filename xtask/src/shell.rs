//! What the subcommands share: where the workspace is, and running other programs so that a
//! failure names the command that failed.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Chooses the package of the suites.
pub const TESTS: &str = "--package=paracell-tests";

/// The workspace's top directory.
pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().expect("xtask is inside the workspace")
}

/// Where Cargo puts what it builds.
pub fn target_dir() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// A `cargo` command that runs in the workspace.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(workspace());
    command
}

/// Builds the `paracell` command, and returns its path.
pub fn build_paracell(release: bool) -> Result<PathBuf> {
    let flags = ["build", "--package", "paracell"];
    run(cargo().args(flags).args(release.then_some("--release")))?;
    let profile = if release { "release" } else { "debug" };
    Ok(target_dir().join(profile).join("paracell"))
}

/// Builds the executable of a suite.
pub fn build_tests(name: &str) -> Result<PathBuf> {
    let json = "--message-format=json-render-diagnostics";
    let messages = output(cargo().args(["test", TESTS, "--test", name, "--no-run", json]))?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo didn't name the tests' executable")
}

/// Runs a command to its end, and fails unless it succeeds.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| cannot_start(command))?;
    ensure!(status.success(), "`{}` failed: {status}", show(command));
    Ok(())
}

/// Like [`run`], but returns the command's standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| cannot_start(command))?;
    let status = output.status;
    ensure!(status.success(), "`{}` failed: {status}", show(command));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Finds a program on `PATH`.
pub fn which(name: &str) -> Option<PathBuf> {
    let executable = |path: &PathBuf| {
        let metadata = path.metadata();
        metadata.is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    env::split_paths(&env::var_os("PATH")?)
        .map(|directory| directory.join(name))
        .find(executable)
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

/// A command's words, with spaces between them.
pub fn show(command: &Command) -> String {
    let words = [command.get_program()].into_iter();
    let words = words.chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    words.join(" ")
}
