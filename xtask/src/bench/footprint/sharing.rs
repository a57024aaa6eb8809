//! Eight sandboxes read one file. The first to read it is short of memory: it then reaches its limit,
//! and at last exits. What matters is whom the file is charged to, and how much of it the other seven
//! would have to fetch from the disk again.

use std::fs::File;
use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::libc;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use serde_json::Value;

use super::{Bench, MIB, WITH_VOLUME, mib, print_head, print_row};
use crate::bench::runner::Runner;
use crate::shell;

const SANDBOXES: usize = 8;
const FILE: u64 = 512 * MIB;
/// The limits of the first, and of the others.
const SHORT: u64 = 256 * MIB;
const AMPLE: u64 = 1024 * MIB;

pub fn run(bench: &mut Bench) -> Result<()> {
    let path = bench.stage.volume().join("data");
    let mut file = File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .open(&path)?;
    io::copy(&mut io::repeat(b'x').take(FILE), &mut file)?;
    file.sync_all()?;
    let rows = bench.each(&[Runner::Cell, Runner::Runc], |bench, runner| {
        measure(bench, runner, &file)
    })?;
    println!(
        "A file of {} MiB. The first reader's limit is {} MiB.\n",
        FILE / MIB,
        SHORT / MIB
    );
    print_head(&[
        "",
        "charged to the first",
        "to each of the others",
        "missing once it has read the file",
        "once it has reached its limit",
        "once it has exited",
    ]);
    rows.into_iter()
        .for_each(|(runner, row)| print_row([runner.title().into()].into_iter().chain(row)));
    Ok(std::fs::remove_file(path)?)
}

fn measure(bench: &mut Bench, runner: Runner, file: &File) -> Result<[String; 5]> {
    posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
    ensure!(
        missing(file)? > 99.0,
        "the host keeps the file in memory: is it on a tmpfs?"
    );
    let (mut runs, mut after_reading) = (Vec::new(), 0.0);
    for number in 0..SANDBOXES {
        (bench.stage.number, bench.stage.limit) =
            (number, Some(if number == 0 { SHORT } else { AMPLE }));
        runs.push(bench.start(runner, Some(&WITH_VOLUME), &["--serve", "sharing"])?);
        if number == 0 {
            after_reading = missing(file)?;
        }
    }
    let mut charges = Vec::new();
    for (number, run) in runs.iter().enumerate() {
        bench.stage.number = number;
        charges.push(mib(
            charge(bench, runner, run.child.id()).context("it reports no usage")?
        ));
    }
    let mut first = runs.remove(0);
    first.resume()?;
    first.next_pause()?;
    let at_limit = missing(file)?;
    first.resume()?;
    first.finish()?;
    let after_exit = missing(file)?;
    for (number, mut run) in (1..).zip(runs) {
        bench.stage.number = number;
        run.child.kill()?;
        bench.stage.clean_up_after(runner);
    }
    let [least, most] =
        [f64::min, f64::max].map(|pick| charges[1..].iter().copied().fold(charges[1], pick));
    let [a, b, c] = [after_reading, at_limit, after_exit].map(|it| format!("{it:.1}%"));
    Ok([
        format!("{:.0} MiB", charges[0]),
        format!("{least:.0} to {most:.0} MiB"),
        a,
        b,
        c,
    ])
}

/// The file cache that the runner's own command reports for a sandbox.
fn charge(bench: &Bench, runner: Runner, pid: u32) -> Option<u64> {
    let mut tool = bench.stage.tool(runner);
    if runner.is_cell() {
        let lines = shell::output(tool.args(["stats", "--json"])).ok()?;
        let mut cells = lines.lines().flat_map(serde_json::from_str::<Value>);
        return cells.find(|cell| cell["pid"] == pid)?["shared_bytes"].as_u64();
    }
    let event =
        shell::output(tool.args(["events", "--stats", &bench.stage.container_name()])).ok()?;
    serde_json::from_str::<Value>(&event).ok()?["data"]["memory"]["cache"]
        .as_u64()
        .or(Some(0))
}

/// How much of the file isn't in the host's cache, in percent.
fn missing(file: &File) -> Result<f64> {
    let len = FILE as usize;
    let mut flags = vec![0; len / 4096];
    // SAFETY: the mapping is new and is never read, and `flags` has a byte for each of its pages.
    unsafe {
        let start = mmap(
            None,
            len.try_into()?,
            ProtFlags::PROT_NONE,
            MapFlags::MAP_SHARED,
            file,
            0,
        )?;
        libc::mincore(start.as_ptr(), len, flags.as_mut_ptr());
        munmap(start, len)?;
    }
    Ok(flags.iter().filter(|&&flag| flag & 1 == 0).count() as f64 * 100.0 / flags.len() as f64)
}
