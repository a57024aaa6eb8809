//! A task's accounts, in the three layouts that Linux has for them: `stat`, `statm` and `status`.

use alloc::vec::Vec;

use fs::{Caller, IdKind, Pids, Users};
use linux_abi::Result;
use linux_abi::mm::{PAGE_SIZE, Prot};
use linux_abi::task::{Resource, Signal};
use task::Thread;

use crate::synthetic::{Subject, Text};
use crate::sysfs::cpus::{List, Mask};
use crate::system::ticks;
use crate::task::nominal_cpu;

/// The sizes of an address space, in bytes.
#[derive(Default)]
struct Sizes {
    mapped: u64,
    locked: u64,
    /// What is private and writable, but for the stack.
    data: u64,
    stack: u64,
    /// What is executable in the program, and elsewhere.
    text: u64,
    libraries: u64,
    /// Where the program's text starts.
    text_start: usize,
    heap_start: usize,
    resident: u64,
    peak_resident: u64,
}

impl Sizes {
    fn of(thread: &Thread) -> Option<Self> {
        let (memory, program) = (thread.process().memory()?, thread.process().program()?);
        let mut sizes = Self {
            resident: memory.resident_bytes(),
            peak_resident: memory.peak_resident_bytes(),
            locked: memory.locked_with(0..0) as u64,
            heap_start: memory.heap().start,
            ..Self::default()
        };
        for region in memory.regions().iter().rev() {
            let len = region.range.len() as u64;
            let is_program = (region.file.as_deref())
                .is_some_and(|file| core::ptr::addr_eq(file, &raw const *program.file));
            sizes.mapped += len;
            if region.range.contains(&program.stack) {
                sizes.stack += len;
            } else if region.prot.contains(Prot::WRITE) {
                sizes.data += if region.shared { 0 } else { len };
            } else if region.prot.contains(Prot::EXEC) && is_program {
                (sizes.text, sizes.text_start) = (sizes.text + len, region.range.start);
            } else if region.prot.contains(Prot::EXEC) {
                sizes.libraries += len;
            }
        }
        Some(sizes)
    }
}

fn state(thread: &Thread) -> (char, &'static str) {
    let first_from_here = thread.process().next_thread(thread.tid());
    if first_from_here.is_none_or(|first| first.tid() != thread.tid()) {
        ('Z', "zombie")
    } else if thread.is_trapped() {
        ('t', "tracing stop")
    } else if thread.process().is_stopped() {
        ('T', "stopped")
    } else if thread.is_sleeping() {
        ('S', "sleeping")
    } else {
        ('R', "running")
    }
}

fn pages(bytes: u64) -> u64 {
    bytes / PAGE_SIZE as u64
}

fn columns(out: &mut Text, numbers: &[u64]) -> Result<()> {
    (numbers.iter()).try_for_each(|number| write!(out, " {number}"))
}

/// The numbers in the comments are those that proc_pid_stat(5) gives the fields.
pub(super) fn stat(subject: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    let thread = subject.thread()?;
    let (process, state) = (thread.process(), state(&thread).0);
    let (own, children) = (process.usage(), process.children_usage());
    let cpu_time = match subject.is_thread {
        true => thread.cpu_time(),
        false => own.cpu_time,
    };
    let (sizes, scheduling) = (Sizes::of(&thread).unwrap_or_default(), thread.scheduling());
    // Addresses are only for those who may look inside.
    let program = subject.inspect(caller).ok().and_then(|_| process.program());
    let addresses = program.map_or([0; 8], |program| {
        let (args, env, text) = (&program.args, &program.env, sizes.text_start);
        let (text_end, heap) = (text + sizes.text as usize, sizes.heap_start);
        let stack = program.stack;
        [
            text, text_end, stack, heap, args.start, args.end, env.start, env.end,
        ]
        .map(|it| it as u64)
    });
    let (terminal, foreground) = process.terminal().map_or((0, -1), |terminal| {
        let group = subject
            .pids
            .show(terminal.control().foreground().unwrap_or(0));
        (terminal.device(), i64::from(group))
    });
    let signals = thread.signals();

    write!(out, "{} (", subject.pids.show(thread.tid()))?;
    out.push(thread.name().as_bytes())?;
    // 3 to 9.
    let [parent, group, session] =
        [process.parent_pid(), process.group(), process.session()].map(|it| subject.pids.show(it));
    write!(
        out,
        ") {state} {parent} {group} {session} {terminal} {foreground} 0"
    )?;
    // 10 to 17.
    columns(out, &[own.faults, children.faults, 0, 0])?;
    columns(out, &[ticks(cpu_time), 0, ticks(children.cpu_time), 0])?;
    // 18 to 22.
    write!(out, " {} {}", 20 + scheduling.nice, scheduling.nice)?;
    let threads = process.thread_count().max(1) as u64;
    columns(out, &[threads, 0, ticks(thread.start_time())])?;
    // 23 to 28.
    let limit = process.limit(Resource::Rss).soft;
    columns(out, &[sizes.mapped, pages(sizes.resident), limit])?;
    columns(out, &addresses[..3])?;
    // 29 to 34, which leave out the real-time signals.
    let sets = [
        signals.pending,
        thread.blocked(),
        signals.ignored,
        signals.caught,
    ];
    columns(out, &[0, 0])?;
    columns(out, &sets.map(|set| set.0 & 0x7fff_ffff))?;
    // 35 to 46.
    let exit_signal = match thread.tid() == process.pid() {
        true => process.exit_signal().map_or(0, Signal::number).into(),
        false => -1i64,
    };
    let (cpu, policy) = (nominal_cpu(&thread), scheduling.policy);
    write!(out, " 0 0 0 {exit_signal} {cpu} 0 {policy} 0 0 0 0 0")?;
    // 47 to 52.
    columns(out, &addresses[3..])?;
    writeln!(out, " 0")
}

pub(super) fn statm(subject: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let sizes = Sizes::of(&*subject.thread()?).unwrap_or_default();
    let data = sizes.data + sizes.stack;
    write!(out, "{}", pages(sizes.mapped))?;
    columns(out, &[sizes.resident, 0, sizes.text, 0, data, 0].map(pages))?;
    writeln!(out)
}

pub(super) fn status(subject: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    let thread = subject.thread()?;
    write!(out, "Name:\t")?;
    for &byte in thread.name().as_bytes() {
        match byte {
            b'\n' => out.push(br"\n"),
            b'\\' => out.push(br"\\"),
            _ => out.push(&[byte]),
        }?;
    }
    if let Some(context) = thread.fs_context() {
        write!(out, "\nUmask:\t{:04o}", context.umask())?;
    }
    let (letter, word) = state(&thread);
    writeln!(out, "\nState:\t{letter} ({word})")?;
    identity(&thread, &subject.pids, &caller.credentials().users, out)?;
    if let Some(sizes) = Sizes::of(&thread) {
        memory(&sizes, out)?;
    }
    let threads = thread.process().thread_count().max(1);
    writeln!(out, "Threads:\t{threads}")?;
    masks(&thread, out)
}

fn identity(thread: &Thread, pids: &Pids, users: &Users, out: &mut Text) -> Result<()> {
    let (process, who) = (thread.process(), thread.credentials());
    let ids = [
        process.pid(),
        thread.tid(),
        process.parent_pid(),
        thread.tracer().unwrap_or(0),
    ];
    let [pid, tid, parent, tracer] = ids.map(|it| pids.show(it));
    writeln!(
        out,
        "Tgid:\t{pid}\nPid:\t{tid}\nPPid:\t{parent}\nTracerPid:\t{tracer}"
    )?;
    for (name, kind, ids) in [
        ("Uid", IdKind::User, who.user),
        ("Gid", IdKind::Group, who.group),
    ] {
        let [real, effective, saved, fs] =
            [ids.real, ids.effective, ids.saved, ids.fs].map(|it| users.show(kind, it));
        writeln!(out, "{name}:\t{real}\t{effective}\t{saved}\t{fs}")?;
    }
    let slots = thread.files().map_or(0, |files| files.extent());
    write!(out, "FDSize:\t{slots}\nGroups:\t")?;
    (who.groups.iter())
        .try_for_each(|&group| write!(out, "{} ", users.show(IdKind::Group, group)))?;
    let levels = Vec::from_iter(who.pids.lineage().take_while(|it| it.is_within(pids)));
    for (name, id) in [
        ("tgid", process.pid()),
        ("pid", thread.tid()),
        ("pgid", process.group()),
        ("sid", process.session()),
    ] {
        write!(out, "\nNS{name}:")?;
        (levels.iter().rev()).try_for_each(|level| write!(out, "\t{}", level.show(id)))?;
    }
    writeln!(out)
}

fn memory(sizes: &Sizes, out: &mut Text) -> Result<()> {
    let lines = [
        ("VmSize:\t", sizes.mapped),
        ("VmLck:\t", sizes.locked),
        ("VmHWM:\t", sizes.peak_resident),
        ("VmRSS:\t", sizes.resident),
        ("RssAnon:\t", sizes.resident),
        ("VmData:\t", sizes.data),
        ("VmStk:\t", sizes.stack),
        ("VmExe:\t", sizes.text),
        ("VmLib:\t", sizes.libraries),
        ("VmSwap:\t", 0),
    ];
    (lines.iter()).try_for_each(|&(name, bytes)| out.kilobytes(name, 0, bytes))
}

fn masks(thread: &Thread, out: &mut Text) -> Result<()> {
    let (who, signals) = (thread.credentials(), thread.signals());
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
    (masks.iter()).try_for_each(|(name, mask)| writeln!(out, "{name}:\t{mask:016x}"))?;
    let scheduling = thread.scheduling();
    let allows = |cpu| scheduling.allows(cpu);
    let (mask, list) = (Mask(allows), List(allows));
    let (no_new_privileges, (mode, filters)) =
        (u8::from(thread.has_no_new_privileges()), thread.seccomp());
    writeln!(
        out,
        "NoNewPrivs:\t{no_new_privileges}\nSeccomp:\t{mode}\nSeccomp_filters:\t{filters}"
    )?;
    writeln!(out, "Cpus_allowed:\t{mask}\nCpus_allowed_list:\t{list}")?;
    writeln!(out, "Mems_allowed:\t00000001\nMems_allowed_list:\t0")
}
