//! A task's accounts, in the three layouts that Linux has for them: `stat`, `statm` and `status`.

use fs::{Caller, Ids};
use linux_abi::Result;
use linux_abi::mm::PAGE_SIZE;
use linux_abi::task::Resource;
use linux_abi::time::NANOS_PER_SEC;
use task::Thread;

use super::{Subject, Text};
use crate::system::TICKS_PER_SEC;

/// The sizes of an address space, in bytes.
#[derive(Default)]
struct Sizes {
    mapped: u64,
    resident: u64,
    peak_resident: u64,
}

impl Sizes {
    fn of(thread: &Thread) -> Option<Self> {
        let memory = thread.process().memory()?;
        Some(Self {
            mapped: memory
                .regions()
                .iter()
                .map(|region| region.range.len() as u64)
                .sum(),
            resident: memory.resident_bytes(),
            peak_resident: memory.peak_resident_bytes(),
        })
    }
}

fn state(thread: &Thread) -> (char, &'static str) {
    let first_from_here = thread.process().next_thread(thread.tid());
    if first_from_here.is_none_or(|first| first.tid() != thread.tid()) {
        ('Z', "zombie")
    } else if thread.process().is_stopped() {
        ('T', "stopped")
    } else if thread.is_sleeping() {
        ('S', "sleeping")
    } else {
        ('R', "running")
    }
}

fn ticks(nanos: u64) -> u64 {
    nanos / (NANOS_PER_SEC / TICKS_PER_SEC)
}

fn pages(bytes: u64) -> u64 {
    bytes / PAGE_SIZE as u64
}

/// The numbers in the comments are those that proc_pid_stat(5) gives the fields.
pub(super) fn stat(subject: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    let thread = subject.thread()?;
    let process = thread.process();
    let (own, children) = (process.usage(), process.children_usage());
    let cpu_time = if subject.is_thread {
        thread.cpu_time()
    } else {
        own.cpu_time
    };
    let (sizes, scheduling) = (Sizes::of(&thread).unwrap_or_default(), thread.scheduling());
    let program = subject.inspect(caller).ok().and_then(|_| process.program());
    let (args, env) = program.map_or((0..0, 0..0), |program| {
        (program.args.clone(), program.env.clone())
    });
    let signals = thread.signals();

    write!(out, "{} (", thread.tid())?;
    out.push(thread.name().as_bytes())?;
    // 3 to 9.
    let (parent, group, session) = (process.parent_pid(), process.group(), process.session());
    write!(
        out,
        ") {} {parent} {group} {session} 0 -1 0",
        state(&thread).0
    )?;
    // 10 to 17.
    write!(out, " {} {} 0 0", own.faults, children.faults)?;
    write!(out, " {} 0 {} 0", ticks(cpu_time), ticks(children.cpu_time))?;
    // 18 to 22.
    let (nice, threads) = (scheduling.nice, process.thread_count().max(1));
    write!(
        out,
        " {} {nice} {threads} 0 {}",
        20 + nice,
        ticks(thread.start_time())
    )?;
    // 23 to 30.
    let limit = process.limit(Resource::Rss).soft;
    write!(
        out,
        " {} {} {limit} 0 0 0 0 0",
        sizes.mapped,
        pages(sizes.resident)
    )?;
    // 31 to 34, which leave out the real-time signals.
    for set in [
        signals.pending,
        thread.blocked(),
        signals.ignored,
        signals.caught,
    ] {
        write!(out, " {}", set.0 & 0x7fff_ffff)?;
    }
    // 35 to 52.
    write!(out, " 0 0 0 0 0 0 {} 0 0 0 0 0 0", scheduling.policy)?;
    writeln!(
        out,
        " {} {} {} {} 0",
        args.start, args.end, env.start, env.end
    )
}

pub(super) fn statm(subject: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let sizes = Sizes::of(&*subject.thread()?).unwrap_or_default();
    writeln!(
        out,
        "{} {} 0 0 0 0 0",
        pages(sizes.mapped),
        pages(sizes.resident)
    )
}

pub(super) fn status(subject: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let thread = subject.thread()?;
    let (process, who, signals) = (thread.process(), thread.credentials(), thread.signals());

    write!(out, "Name:\t")?;
    thread
        .name()
        .as_bytes()
        .iter()
        .try_for_each(|&byte| match byte {
            b'\n' => out.push(br"\n"),
            b'\\' => out.push(br"\\"),
            _ => out.push(&[byte]),
        })?;
    if let Some(context) = thread.fs_context() {
        write!(out, "\nUmask:\t{:04o}", context.umask())?;
    }
    let (letter, word) = state(&thread);
    writeln!(
        out,
        "\nState:\t{letter} ({word})\nTgid:\t{}\nPid:\t{}",
        process.pid(),
        thread.tid()
    )?;
    writeln!(out, "PPid:\t{}\nTracerPid:\t0", process.parent_pid())?;
    for (
        name,
        Ids {
            real,
            effective,
            saved,
            fs,
        },
    ) in [("Uid", who.user), ("Gid", who.group)]
    {
        writeln!(out, "{name}:\t{real}\t{effective}\t{saved}\t{fs}")?;
    }
    write!(out, "Groups:\t")?;
    who.groups
        .iter()
        .try_for_each(|group| write!(out, "{group} "))?;
    writeln!(out)?;
    if let Some(Sizes {
        mapped,
        resident,
        peak_resident,
    }) = Sizes::of(&thread)
    {
        for (name, bytes) in [
            ("VmSize", mapped),
            ("VmHWM", peak_resident),
            ("VmRSS", resident),
        ] {
            writeln!(out, "{name}:\t{:>8} kB", bytes >> 10)?;
        }
    }
    writeln!(out, "Threads:\t{}", process.thread_count().max(1))?;
    let masks = [
        ("SigPnd", signals.pending.0),
        ("ShdPnd", signals.shared_pending.0),
        ("SigBlk", thread.blocked().0),
        ("SigIgn", signals.ignored.0),
        ("SigCgt", signals.caught.0),
        ("CapInh", who.inheritable.bits()),
        ("CapPrm", who.permitted.bits()),
        ("CapEff", who.effective.bits()),
        ("CapBnd", who.bounding.bits()),
        ("CapAmb", who.ambient.bits()),
    ];
    masks
        .iter()
        .try_for_each(|(name, mask)| writeln!(out, "{name}:\t{mask:016x}"))
}
