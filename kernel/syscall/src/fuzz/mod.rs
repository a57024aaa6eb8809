//! How a fuzzing build watches syscalls, and the files by which it is driven: `/sys/kernel/debug`, and
//! two in `/proc/PID`.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use fs::Caller;
use linux_abi::{Errno, Result};
use platform::clock;
use platform::fuzz::{coverage, faults};

use task::{Departure, Task};

use crate::strace;
use crate::synthetic::{Entry, Subject, Text};

mod kcov;

/// Runs a syscall with its task's coverage and faults. Some are then decoded as for `--strace`,
/// which reads their arguments too, though the line goes nowhere.
pub(crate) fn observe(
    task: &mut Task,
    syscall: fn(&mut Task) -> Option<Departure>,
) -> Option<Departure> {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let number = task.context.regs.rax as usize;
    let departure = platform::fuzz::observe(|| syscall(task));
    if departure.is_none() && !strace::is_enabled() && CALLS.fetch_add(1, Relaxed) % 31 == 30 {
        let result = usize::try_from(task.context.regs.rax as i64).or(Err(Errno::EINVAL));
        _ = strace::trace(task, number, |_| result);
    }
    departure
}

pub(crate) const DEBUG: Entry = Entry::directory(
    "debug",
    &[
        Entry::file("audit", audit).mode(0o400),
        Entry::file("blocks", blocks).mode(0o400),
        Entry::directory("failslab", &[IGNORE_WAITING]),
        Entry::special("kcov", kcov::open),
    ],
);

/// Any allocation that may fail is made to, whether or not it could wait.
const IGNORE_WAITING: Entry = Entry::setting(
    "ignore-gfp-wait",
    |_, _, out| writeln!(out, "N"),
    |_, _, text| {
        (text.trim_ascii() == b"N")
            .then_some(())
            .ok_or(Errno::EINVAL)
    },
);

pub(crate) const FAIL_NTH: Entry = Entry::setting(
    "fail-nth",
    |subject, caller, out| {
        writeln!(
            out,
            "{}",
            own(subject, caller).map(|()| faults::countdown())?
        )
    },
    |subject, caller, text| own(subject, caller).and(number(text)).map(faults::fail_nth),
);

pub(crate) const MAKE_IT_FAIL: Entry = Entry::setting(
    "make-it-fail",
    |subject, caller, out| {
        own(subject, caller)?;
        writeln!(out, "{}", u8::from(faults::fails_all()))
    },
    |subject, caller, text| {
        let number = own(subject, caller).and(number(text));
        number.map(|number| faults::fail_all(number != 0))
    },
);

/// A task can ask only for its own allocations to fail.
fn own(subject: &Subject, caller: &dyn Caller) -> Result<()> {
    let is_own = subject.thread()?.tid() == caller.tid();
    is_own.then_some(()).ok_or(Errno::EPERM)
}

fn number(text: &[u8]) -> Result<u32> {
    let text = str::from_utf8(text.trim_ascii()).or(Err(Errno::EINVAL))?;
    text.parse().or(Err(Errno::EINVAL))
}

/// Only the first process can know that the others are idle, as an audit needs.
fn audit(_: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    const PAUSE: u64 = 50_000_000;
    if caller.pid() != task::FIRST_PID {
        return Err(Errno::EPERM);
    }
    let audit = pager::fuzz::audit(|| {
        let end = clock::monotonic() + PAUSE;
        while platform::park_uninterruptible(Some(end)).is_ok() {}
    });
    pager::drain();
    out.pairs(&[
        ("used_bytes", pager::usage().used),
        ("heap_bytes", audit.heap_bytes as u64),
        ("objects", audit.objects as u64),
    ])
}

/// A byte for each four of the image: 1 if a block whose callback returns there has run.
fn blocks(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let blocks = coverage::blocks_run();
    let bytes = out.grow(blocks.len())?.iter_mut();
    (bytes.zip(blocks)).for_each(|(byte, has_run)| *byte = has_run.into());
    Ok(())
}
