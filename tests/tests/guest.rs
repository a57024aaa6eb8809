//! Makes a test of every C case and every shell script under `tests/guest/`.
//!
//! Linux is the reference. A case runs natively first, so one that expects the wrong thing fails
//! there, and then in a cell with each gate. `PARACELL_TEST_ON` narrows that, with a list such as
//! `native` or `rewrite,musl`. With `PARACELL_TEST_NO_SKIP` set, a case that skips fails.
//! `PARACELL_TEST_TOGETHER` is for hosts on which a cell takes seconds to start.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, OnceLock};
use std::{env, fs};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use paracell_tests::source::{self, CFile, Case};
use paracell_tests::{Gate, Libc, Run, guest};

/// The status with which `check.h` skips a case.
const SKIPPED: i32 = 77;
const PLACES: [&str; 3] = ["native", "rewrite", "trap"];
const LIBCS: [&str; 2] = ["glibc", "musl"];

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for file in CFile::all() {
        for case in &file.cases {
            let (file, case) = (file.clone(), case.clone());
            let name = format!("c/{}::{}", file.name, case.name);
            trials.push(Trial::ignorable_test(name, move || run_case(&file, &case)));
        }
    }
    for script in source::files(&source::root().join("sh"), "sh") {
        let name = format!("sh/{}", source::stem(&script));
        trials.push(Trial::test(name, move || compare_script(&script)));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// Whether `PARACELL_TEST_ON` names this choice, or none of its kind.
fn wanted(choice: &str, kind: &[&str]) -> bool {
    let list = env::var("PARACELL_TEST_ON").unwrap_or_default();
    let named: Vec<_> = list.split(',').filter(|word| !word.is_empty()).collect();
    for word in &named {
        let known = PLACES.contains(word) || LIBCS.contains(word);
        assert!(
            known,
            "PARACELL_TEST_ON: {word} is none of {PLACES:?} and {LIBCS:?}"
        );
    }
    named.contains(&choice) || !kind.iter().any(|other| named.contains(other))
}

fn gates() -> impl Iterator<Item = Gate> {
    Gate::ALL
        .into_iter()
        .filter(|gate| wanted(gate.name(), &PLACES))
}

fn run_case(file: &CFile, case: &Case) -> Result<Completion, Failed> {
    let is_wanted = |libc: &&Libc| file.libcs.len() == 1 || wanted(libc.name(), &LIBCS);
    let libcs = file.libcs.iter().filter(is_wanted);
    let programs: Vec<PathBuf> = libcs.map(|&libc| guest::c(&file.name, libc)).collect();
    if *case == file.cases[0] {
        check_listing(file, file.libcs[0])?;
    }

    let mut runs = Vec::new();
    if case.cell_options.is_none() && wanted("native", &PLACES) {
        runs.extend(
            programs
                .iter()
                .map(|program| ("natively", Run::native(program))),
        );
    }
    for gate in gates() {
        let options = || case.cell_options.iter().flatten();
        let cell = |program| Run::cell(program).gate(gate).options(options());
        // A trap is the same whichever library makes the call.
        let count = if gate == Gate::Trap { 1 } else { LIBCS.len() };
        runs.extend(
            programs
                .iter()
                .take(count)
                .filter(|it| !passes_with_the_others(file, case, it, gate))
                .map(|it| ("in a cell", cell(it))),
        );
    }

    let mut skips = Vec::new();
    if runs.is_empty() && gates().next().is_none() {
        skips.push("left out by PARACELL_TEST_ON".into());
    }
    for (place, run) in runs {
        let outcome = run.args([&case.name]).output();
        match outcome.status {
            // A child that nobody waits for can fail a check too.
            0 if !outcome.stderr.contains("check failed at ") => {}
            SKIPPED if env::var_os("PARACELL_TEST_NO_SKIP").is_none() => {
                let why = outcome.stderr.lines().last().unwrap_or_default();
                skips.push(format!("SKIPPED {place}: {}", why.escape_debug()));
            }
            _ => return Err(format!("{place}: {outcome}").into()),
        }
    }
    skips.dedup();
    Ok(match skips.is_empty() {
        true => Completion::Completed,
        false => Completion::ignored_with(skips.join("; ")),
    })
}

/// With `PARACELL_TEST_TOGETHER`, the cases of a file that need no options first share one cell.
fn passes_with_the_others(file: &CFile, case: &Case, program: &Path, gate: Gate) -> bool {
    type Passed = Arc<OnceLock<String>>;
    static RUNS: Mutex<BTreeMap<(PathBuf, &str), Passed>> = Mutex::new(BTreeMap::new());
    let is_plain = |case: &&Case| case.cell_options.as_ref().is_none_or(Vec::is_empty);
    if env::var_os("PARACELL_TEST_TOGETHER").is_none() || !is_plain(&case) {
        return false;
    }
    let key = (program.to_owned(), gate.name());
    let passed = RUNS.lock().unwrap().entry(key).or_default().clone();
    let passed = passed.get_or_init(|| {
        let names = file.cases.iter().filter(is_plain).map(|case| &case.name);
        let cell = Run::cell(program).gate(gate).options(["--timeout=200s"]);
        cell.args(["--each"]).args(names).output().stderr
    });
    let parts = passed.split_inclusive(" has ended well\n");
    let mut own = parts.filter(|part| part.ends_with(&format!("\n{} has ended well\n", case.name)));
    own.any(|part| !part.contains("check failed at "))
}

/// Guards against a case that is compiled in but not seen in the source, and so never runs.
fn check_listing(file: &CFile, libc: Libc) -> Result<(), Failed> {
    let listing = Run::native(guest::c(&file.name, libc))
        .args(["--list"])
        .output()
        .success();
    let unseen = |name: &&str| file.cases.iter().all(|case| case.name != *name);
    match listing.stdout.lines().find(unseen) {
        Some(name) => Err(format!("the case {name} must start a line of {}.c", file.name).into()),
        None => Ok(()),
    }
}

/// Runs a script with busybox's shell, which runs its own applets. It must succeed, and print the
/// same in a cell as natively.
fn compare_script(script: &Path) -> Result<(), Failed> {
    let text = fs::read_to_string(script)?;
    let shell = Run::native(guest::busybox()).env("PATH", "/nowhere");
    let shell = shell.args(["sh", "-c", &text, source::stem(script)]);
    let native = shell.clone().output();
    if native.status != 0 || native.stdout.is_empty() {
        return Err(format!("natively: {native}").into());
    }
    for gate in gates() {
        let cell = shell.clone().gate(gate).options(["-w", "/tmp"]).output();
        if cell.status != 0 || cell.stdout_bytes != native.stdout_bytes {
            let mut lines = cell
                .stdout
                .lines()
                .chain(["(the end)"])
                .zip(native.stdout.lines());
            let difference = lines.find(|(cell, native)| cell != native);
            return Err(format!("{cell}\nfirst difference (cell, native): {difference:?}").into());
        }
    }
    Ok(())
}
