//! Which share of the kernel's basic blocks has run.
//!
//! Each block starts with a call to sancov's callback, which the disassembly shows. The cells have
//! saved a byte for each four of the image, set if such a call has returned there.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell;

const CALLBACK: &str = "__sanitizer_cov_trace_pc";
/// Parts of the names of the functions that start a panic.
const PANICS: [&str; 6] = [
    "core::panicking::",
    "_fail",
    "::panic_already_",
    "handle_alloc_error",
    "raw_vec::handle_error",
    "capacity_overflow",
];

struct Instruction<'a> {
    address: usize,
    function: &'a str,
    step: Step<'a>,
}

enum Step<'a> {
    Next,
    Call(&'a str),
    Jump(usize),
    /// A return, or a jump that depends on something.
    Fork,
}

fn hex(text: &str) -> Option<usize> {
    usize::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
}

/// `slots` says where the words point through which calls may go.
fn parse<'a>(listing: &'a str, slots: &HashMap<usize, usize>) -> Vec<Instruction<'a>> {
    let heading = |line: &'a str| {
        let (address, name) = line.strip_suffix(">:")?.split_once(" <")?;
        Some((hex(address)?, name))
    };
    let names: HashMap<_, _> = listing.lines().filter_map(heading).collect();
    let mut function = "";
    let instructions = listing.lines().filter_map(|line| {
        function = heading(line).map_or(function, |it| it.1);
        let (address, text) = line.split_once(":\t")?;
        let (name, operand) = text.split_once(' ').unwrap_or((text, ""));
        let target = match operand.split_once("# ") {
            Some((_, slot)) => hex(slot.split(' ').next()?).and_then(|it| slots.get(&it).copied()),
            None => operand.split_whitespace().find_map(hex),
        };
        let step = match (name, target) {
            ("call" | "addr32", _) => {
                Step::Call(target.and_then(|it| names.get(&it)).unwrap_or(&""))
            }
            ("jmp", Some(target)) => Step::Jump(target),
            _ if name.starts_with('j') || name == "ret" => Step::Fork,
            _ => Step::Next,
        };
        Some(Instruction {
            address: hex(address)?,
            function,
            step,
        })
    });
    instructions.collect()
}

/// Whether all that can follow the instruction at `index` is a panic.
fn only_panics(code: &[Instruction], mut index: usize) -> bool {
    for _ in 0..200 {
        match code.get(index).map(|it| &it.step) {
            Some(Step::Call(name)) if PANICS.iter().any(|it| name.contains(it)) => return true,
            Some(Step::Next | Step::Call(_)) => index += 1,
            Some(Step::Jump(target)) => index = code.partition_point(|it| it.address < *target),
            Some(Step::Fork) | None => break,
        }
    }
    false
}

/// The crate that a function belongs to. A generic one of Rust's own libraries is `core`'s.
fn owner(function: &str) -> &str {
    let name = function.trim_start_matches(['<', '&']);
    match name.split_once("::").map_or("", |it| it.0) {
        "alloc" | "" => "core",
        name if name.contains(' ') => "core",
        name => name.trim_start_matches("paracell_"),
    }
}

/// Prints the shares, and lists the blocks that haven't run in `missed.txt`.
pub fn report(work: &Path) -> Result<()> {
    let dump = |flags: &[&str]| {
        shell::output(Command::new("objdump").args(flags).arg(work.join("kernel")))
    };
    let slot = |line: &str| {
        let (slot, target) = line.split_once(" R_X86_64_RELATIVE")?;
        hex(slot).zip(hex(target.split_once('+')?.1))
    };
    let slots = dump(&["--dynamic-reloc"])?
        .lines()
        .filter_map(slot)
        .collect();
    let listing = dump(&["--disassemble", "--demangle", "--no-show-raw-insn"])?;
    let code = parse(&listing, &slots);
    let maps = fs::read_dir(work.join("blocks"))?.map(|it| fs::read(it?.path()));
    let maps = maps.collect::<Result<Vec<_>, _>>()?;

    let (mut shares, mut panics, mut missed) = (BTreeMap::new(), 0, String::new());
    for (index, pair) in code.windows(2).enumerate() {
        let (
            call,
            Instruction {
                address, function, ..
            },
        ) = (&pair[0].step, &pair[1]);
        if !matches!(call, Step::Call(CALLBACK)) || function.contains("::fuzz::") {
            continue;
        }
        let has_run = maps.iter().any(|it| it.get(address / 4) == Some(&1));
        if !has_run && only_panics(&code, index + 1) {
            panics += 1;
            continue;
        } else if !has_run {
            writeln!(missed, "{address:#x} {function}")?;
        }
        let share: &mut [usize; 2] = shares.entry(owner(function)).or_default();
        *share = [share[0] + usize::from(has_run), share[1] + 1];
    }
    fs::write(work.join("missed.txt"), missed)?;
    let show = |name: &str, [run, all]: [usize; 2]| {
        let percent = 100.0 * run as f64 / all as f64;
        println!("{name:<40}{run:>7} of {all:>7} {percent:5.1}%");
    };
    let [run, all] = [0, 1].map(|index| shares.values().map(|it| it[index]).sum());
    ensure!(run != 0, "no coverage was saved: see cells.log");
    (shares.into_iter().filter(|it| it.1[1] >= 200)).for_each(|(name, share)| show(name, share));
    show("blocks, but for those that only panic", [run, all]);
    show("all blocks", [run, all + panics]);
    Ok(())
}
