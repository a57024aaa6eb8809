//! Each suite's list of tests, and how it wants one to be run.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::case::Case;
use crate::shell;

fn strings<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).into()
}

pub fn ltp(folder: &Path) -> Result<Vec<Case>> {
    const TCONF: i32 = 32;
    /// Those that it expects any system to have.
    const ACCOUNTS: &str = r"printf '%s:/:/bin/false\n' daemon:x:1:1: bin:x:2:2: sys:x:3:3: >>/etc/passwd
        printf '%s:\n' daemon:x:1 bin:x:2 sys:x:3 users:x:100 >>/etc/group";
    let list = fs::read_to_string(folder.join("runtest/syscalls"));
    let list = list.with_context(|| {
        format!(
            "{} has no runtest/syscalls: name the prefix at which LTP is installed",
            folder.display()
        )
    })?;
    let options = strings([
        "--timeout=200s",
        "--env=LTP_RUNTIME_MUL=0.2",
        &format!("--volume={}:/ltp:ro", folder.canonicalize()?.display()),
        &format!(
            "--volume={}:/kconfig:ro",
            shell::workspace()
                .join("tests/conformance/kconfig")
                .display()
        ),
        "--env=KCONFIG_PATH=/kconfig",
        "--env=LTPROOT=/ltp",
        "--env=PATH=/ltp/testcases/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    ]);
    let entries = list
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with('#'));
    let case = |(name, script): (&str, &str)| Case {
        name: name.into(),
        options: options.clone(),
        script: format!("{ACCOUNTS}\n{script}"),
        skips: &[TCONF],
    };
    Ok(entries
        .filter_map(|line| line.split_once([' ', '\t']))
        .map(case)
        .collect())
}

pub fn cpython() -> Result<Vec<Case>> {
    const PYTHON: &str = "/usr/bin/python3.11";
    const NO_TESTS_RAN: i32 = 4;
    let is_installed = Path::new("/usr/lib/python3.11/test/test_os.py").exists();
    ensure!(
        is_installed,
        "CPython's tests are missing: install libpython3.11-testsuite"
    );
    let list = shell::output(Command::new(PYTHON).args(["-m", "test", "--list-tests"]))?;
    let case = |name: &str| Case {
        name: name.into(),
        options: strings(["--timeout=15m", "--user=nobody", "--env=HOME=/tmp"]),
        script: format!("{PYTHON} -m test --verbose3 {name}"),
        skips: &[NO_TESTS_RAN],
    };
    Ok(list.lines().map(case).collect())
}

pub fn stress_ng() -> Result<Vec<Case>> {
    const NO_RESOURCE: i32 = 3;
    const NOT_IMPLEMENTED: i32 = 4;
    const REFUSE_ROOT: [&str; 3] = ["bad-ioctl", "exec", "spawn"];
    let program = shell::which("stress-ng").context("stress-ng is not on PATH: install it")?;
    let list = shell::output(Command::new(&program).arg("--stressors"))?;
    let case = |name: &str| Case {
        name: name.into(),
        options: strings([
            "--timeout=90s",
            "--pids-limit=2000",
            if REFUSE_ROOT.contains(&name) {
                "--user=nobody"
            } else {
                "--user=root"
            },
        ]),
        // It exits with 0 when it has skipped a stressor too.
        script: format!(
            "setsid --wait {} --{name} 1 --verify --pathological --timeout 1 >log 2>&1; status=$?; cat log\n\
             ! grep -qi 'skipp' log || [ $status != 0 ] || status={NOT_IMPLEMENTED}; (exit $status)",
            program.display()
        ),
        skips: &[NO_RESOURCE, NOT_IMPLEMENTED],
    };
    Ok(list.split_whitespace().map(case).collect())
}
