//! `cargo xtask bench snapshots`: calls, restores and copies, against what each is required to cost.
//! `docs/snapshots.md` explains the method. With `--check` it fails unless all are met.

use std::error::Error;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{self, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use paracell::{Command, Io, Pool, Snapshot};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ROUNDS: usize = 15;
const COPIES: u32 = 100;
/// The imports are those of the benchmark's row for Python's start.
const PYTHON: &str = "import argparse, asyncio, dataclasses, json, logging, pathlib, re, subprocess, typing, os\n\
    os.write(2, b'.'); os.read(0, 1)\n\
    print(json.dumps(re.findall('[0-9]+', str(pathlib.Path('a1', 'b22')))), flush=True)";
const LINE: &[u8; 12] = b"[\"1\", \"22\"]\n";

fn main() -> Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let (program, file) = (folder.path().join("echo"), folder.path().join("snapshot"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/snapshots/echo.c");
    let mut gcc = process::Command::new("gcc");
    if !gcc
        .args(["-O2", "-Wall", "-Werror", "-static", source, "-o"])
        .arg(&program)
        .status()?
        .success()
    {
        return Err("gcc has failed".into());
    }
    println!("| operation | native | ParaCell | ratio | required |\n|---|---|---|---|---|");
    let met = [calls(&program)?, python(&file)?, copies(&program, &file)?];
    match met.contains(&false) && env::args().any(|it| it == "--check") {
        true => Err("a target is missed".into()),
        false => Ok(()),
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**MISSED**" }
}

/// Prints a row, and returns whether it meets what is required.
fn compare(what: &str, native: Duration, own: Duration, required: Option<f64>) -> bool {
    let ratio = own.div_duration_f64(native);
    let is_met = required.is_none_or(|it| ratio <= it);
    let target = required.map_or("none".into(), |it| format!("{it:?}, {}", verdict(is_met)));
    println!("| {what} | {native:.1?} | {own:.1?} | {ratio:.2} | {target} |");
    is_met
}

fn timed_call(pool: &Pool) -> Result<Duration> {
    let start = Instant::now();
    let (reply, time) = (pool.call("hello")?, start.elapsed());
    (reply == b"HELLO")
        .then_some(time)
        .ok_or("the reply is wrong".into())
}

fn calls(program: &Path) -> Result<bool> {
    let (pool, mut forks, mut calls) = (Command::new(program).pool(4)?, Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let native = process::Command::new(program)
            .args(["fork", "200"])
            .output()?;
        for line in String::from_utf8(native.stdout)?.lines() {
            forks.push(Duration::from_nanos(line.parse()?));
        }
        for _ in 0..20 {
            calls.push(timed_call(&pool)?);
            pool.wait_ready()?;
        }
    }
    let fork = median(forks);
    let is_met = compare(
        "a call into a ready pool, beside `fork`, `exit`, `wait`",
        fork,
        median(calls),
        Some(1.0),
    );
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_secs(5) {
        timed_call(&pool)?;
        count += 1;
    }
    pool.wait_ready()?;
    let each = start.elapsed() / count;
    let rate = Duration::from_secs(1).div_duration_f64(each);
    compare(
        &format!("calls one after another, resets included: {rate:.0} a second"),
        fork,
        each,
        None,
    );
    Ok(is_met)
}

/// The times from the start to its output, and to its end.
fn time_python(command: &mut process::Command) -> Result<[Duration; 2]> {
    let (start, mut line) = (Instant::now(), [0; LINE.len()]);
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    child
        .stdout
        .take()
        .ok_or("it has no output")?
        .read_exact(&mut line)?;
    let spoken = start.elapsed();
    let is_right = child.wait()?.success() && line == *LINE;
    is_right
        .then(|| [spoken, start.elapsed()])
        .ok_or("Python has failed".into())
}

/// The same through the library, which has verified the file once and for all.
fn time_copy(snapshot: &Snapshot) -> Result<[Duration; 2]> {
    let (start, mut line) = (Instant::now(), [0; LINE.len()]);
    let mut copy = Command::restore(snapshot).stdout(Io::Piped).spawn()?;
    let output = copy.stdout.as_mut().ok_or("it has no output")?;
    output.read_exact(&mut line)?;
    let spoken = start.elapsed();
    let is_right = copy.wait()?.success() && line == *LINE;
    is_right
        .then(|| [spoken, start.elapsed()])
        .ok_or("Python has failed".into())
}

fn await_byte(pipe: &mut Option<impl Read>) -> Result<()> {
    Ok(pipe
        .as_mut()
        .ok_or("it has no pipe")?
        .read_exact(&mut [0])?)
}

fn restore(file: &Path) -> process::Command {
    let mut command = process::Command::new(env!("CARGO_BIN_EXE_paracell"));
    command.args(["restore", "--quiet"]).arg(file);
    command
}

fn python(file: &Path) -> Result<bool> {
    let mut original = Command::new("/usr/bin/python3")
        .args(["-c", PYTHON])
        .stdin(Io::Piped)
        .stderr(Io::Piped)
        .spawn()?;
    await_byte(&mut original.stderr)?;
    original.snapshot()?.save(file)?;
    drop(original);
    let (snapshot, mut times) = (Snapshot::open(file)?, Vec::new());
    for _ in 0..2 * ROUNDS {
        let native = time_python(
            process::Command::new("/usr/bin/python3")
                .env_clear()
                .args(["-c", PYTHON]),
        )?;
        times.push([
            native,
            time_python(&mut restore(file))?,
            time_copy(&snapshot)?,
        ]);
    }
    let of =
        |runner: usize, moment: usize| median(times.iter().map(|it| it[runner][moment]).collect());
    let is_met = compare(
        "`paracell restore` of Python with its imports, to its first output",
        of(0, 0),
        of(1, 0),
        Some(0.2),
    );
    compare("the same, to its exit", of(0, 1), of(1, 1), None);
    compare(
        "the same from the library, with the snapshot open, to its first output",
        of(0, 0),
        of(2, 0),
        None,
    );
    Ok(is_met)
}

/// What the whole host has in use, apart from its cache of files.
fn host_memory() -> Result<f64> {
    const PARTS: [&str; 6] = [
        "AnonPages:",
        "Shmem:",
        "PageTables:",
        "KernelStack:",
        "Slab:",
        "Percpu:",
    ];
    thread::sleep(Duration::from_secs(2));
    let text = fs::read_to_string("/proc/meminfo")?;
    let lines = text
        .lines()
        .filter(|line| PARTS.iter().any(|it| line.starts_with(it)));
    Ok(lines
        .filter_map(|it| it.split_whitespace().nth(1)?.parse::<f64>().ok())
        .sum::<f64>()
        / 1024.0)
}

fn copies(program: &Path, file: &Path) -> Result<bool> {
    let mut original = Command::new(program)
        .arg("hold")
        .stdin(Io::Piped)
        .stdout(Io::Piped)
        .spawn()?;
    await_byte(&mut original.stdout)?;
    original.remote()?.snapshot_to(file)?;
    drop(original);
    let (before, mut all) = (host_memory()?, Vec::new());
    for _ in 0..COPIES {
        let mut copy = restore(file)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        copy.stdin
            .as_mut()
            .ok_or("it has no pipe")?
            .write_all(b"\n")?;
        await_byte(&mut copy.stdout)?;
        all.push(copy);
    }
    let each = (host_memory()? - before) / f64::from(COPIES);
    all.iter_mut().try_for_each(|it| it.wait().map(drop))?;
    let what = format!("each of {COPIES} copies of 256 MiB, which has read it all");
    println!(
        "| {what} | | {each:.2} MiB | | 5 MiB, {} |",
        verdict(each <= 5.0)
    );
    Ok(each <= 5.0)
}
