//! `--strace`: one decoded line for each syscall and each signal.
//!
//! A line is written whole when its call returns, so that the lines of different tasks never mix.
//! What the call reads is decoded before it runs, since `execve` takes the memory away, and what
//! it writes is decoded afterwards. A call that blocks would go unseen, so the service task reports
//! it as unfinished once it has taken a while.

mod names;
mod shape;
mod sockets;
mod text;

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Write;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::task::{Pid, Signal};
use linux_abi::{Errno, Result, Syscall};
use platform::{Lock, Once, clock};
use task::Task;

use self::shape::Shape;
pub(crate) use self::text::show_string;
use crate::args::{Arg, show_address};
use crate::table::{self, Show};

/// How long a call runs before it is reported as unfinished, in nanoseconds.
const PATIENCE: u64 = 200_000_000;

static ENABLED: AtomicBool = AtomicBool::new(false);
static OUTPUT: Once<fn(&[u8])> = Once::new();
/// The calls that are running and haven't been reported, each with the time at which it is due.
static RUNNING: Lock<BTreeMap<Pid, (u64, String)>> = Lock::new(BTreeMap::new());

/// Starts tracing. `output` takes a line at a time.
pub fn enable(output: fn(&[u8])) {
    OUTPUT.get_or_init(|| output);
    ENABLED.store(true, Relaxed);
}

#[inline(always)]
pub(crate) fn is_enabled() -> bool {
    ENABLED.load(Relaxed)
}

/// For the service task: reports the calls that have been running for a while, and says when to
/// look again.
pub fn report_unfinished() -> Option<u64> {
    if !is_enabled() {
        return None;
    }
    let now = clock::monotonic();
    let mut running = RUNNING.lock();
    let late: Vec<_> = running.extract_if(.., |_, call| call.0 <= now).collect();
    drop(running);
    for (tid, (_, call)) in late {
        emit(tid, format_args!("{call} <unfinished ...>"));
    }
    Some(now + PATIENCE)
}

/// Reports that `signal` is being delivered to `task`.
#[inline]
pub(crate) fn signal(task: &Task, signal: Signal) {
    if is_enabled() {
        let mut name = String::new();
        shape::show_signal(signal.number().into(), &mut name);
        emit(task.tid(), format_args!("--- {name} ---"));
    }
}

/// Runs a syscall, and reports it.
#[cold]
#[inline(never)]
pub(crate) fn trace(
    task: &mut Task,
    number: usize,
    run: impl FnOnce(&mut Task) -> Result<usize>,
) -> Result<usize> {
    let tid = task.tid();
    let mut call = Call::enter(task, number);
    if matches!(call.syscall, Some(Syscall::exit | Syscall::exit_group)) {
        emit(tid, format_args!("{} = ?", call.text()));
        return run(task);
    }
    let due = clock::monotonic() + PATIENCE;
    RUNNING.lock().insert(tid, (due, call.text()));
    let result = run(task);
    RUNNING.lock().remove(&tid);
    let outcome = call.leave(result);
    let remark = if table::is_implemented(number) {
        ""
    } else {
        " (unimplemented)"
    };
    emit(tid, format_args!("{} = {outcome}{remark}", call.text()));
    result
}

fn emit(tid: Pid, line: core::fmt::Arguments) {
    if let Some(output) = OUTPUT.get() {
        output(format!("[{tid}] {line}\n").as_bytes());
    }
}

/// A call, as far as it has been decoded.
struct Call {
    syscall: Option<Syscall>,
    name: String,
    raw: [u64; 6],
    args: Vec<String>,
}

impl Call {
    fn enter(task: &Task, number: usize) -> Self {
        let raw = task.context.arguments();
        let (syscall, name) = match Syscall::from_number(number) {
            Some((syscall, name)) => (Some(syscall), name.into()),
            None => (None, format!("syscall_{number:#x}")),
        };
        let shows =
            table::row(number).map_or(&[<u64 as Arg>::show as Show; 6][..], |row| row.shows);
        let args = shows.iter().enumerate().map(|(index, show)| {
            let mut out = String::new();
            match syscall.and_then(|syscall| Shape::of(syscall, index)) {
                Some(shape) => shape.show_before(&raw[index..], &mut out),
                None => show(raw[index], &mut out),
            }
            out
        });
        let mut args: Vec<_> = args.collect();
        if syscall.is_some_and(|syscall| shape::ignores_mode(syscall, &raw)) {
            args.pop();
        }
        Self {
            syscall,
            name,
            raw,
            args,
        }
    }

    /// Decodes what the call wrote, and describes its result.
    fn leave(&mut self, result: Result<usize>) -> String {
        let value = match result {
            Ok(value) => value,
            Err(errno) if errno.number() >= Errno::ERESTARTSYS.number() => {
                return format!("? {errno:?}");
            }
            Err(errno) => return format!("-1 {errno:?}"),
        };
        for (index, arg) in self.args.iter_mut().enumerate() {
            if let Some(shape) = self.syscall.and_then(|syscall| Shape::of(syscall, index)) {
                shape.show_after(self.raw[index], value, arg);
            }
        }
        let mut out = String::new();
        match self.syscall {
            Some(Syscall::mmap | Syscall::mremap | Syscall::brk) => {
                show_address(value as u64, &mut out)
            }
            Some(Syscall::umask) => _ = write!(out, "0{value:02o}"),
            _ => <isize as Arg>::show(value as u64, &mut out),
        }
        out
    }

    fn text(&self) -> String {
        format!("{}({})", self.name, self.args.join(", "))
    }
}
