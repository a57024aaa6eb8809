//! The syscall table: one row for each call, with its handler and how far it is supported.
//!
//! Each family lists its rows with [`syscalls!`]. They are gathered at compile time into an array
//! of functions, each of which has one handler and the decoding of its arguments inlined, so that
//! dispatch is a bounds check and an indirect call. `docs/compatibility.md` is made from the same rows.

use alloc::string::String;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::{Errno, Result, Syscall};
use task::Task;

use crate::args::{Arg, Return};
use crate::strace;

/// Each family's title and rows.
pub(crate) const FAMILIES: [(&str, &[Row]); 8] = [
    ("Files", crate::fs::ROWS),
    ("Asynchronous I/O", crate::aio::ROWS),
    ("Sockets", crate::socket::ROWS),
    ("Tasks, signals and time", crate::task::ROWS),
    ("Programs", crate::exec::ROWS),
    ("Memory", crate::mm::ROWS),
    ("Shared memory, semaphores and messages", crate::ipc::ROWS),
    ("The system", crate::system::ROWS),
];

/// One more than the highest syscall number.
const LEN: usize = Syscall::ALL[Syscall::ALL.len() - 1].0 as usize + 1;

/// Decodes the arguments from the task's registers, and runs a handler.
type Run = fn(&mut Task) -> Result<usize>;
/// Shows one argument.
pub(crate) type Show = fn(u64, &mut String);

/// How far a call is supported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Support {
    /// It does what Linux does.
    Full,
    /// It does so except as the caveat says.
    Partial,
    /// It always fails with this error.
    Refused(Errno),
}

/// One call.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub call: Syscall,
    pub run: Run,
    /// How to show each of its arguments.
    pub shows: &'static [Show],
    pub support: Support,
    #[cfg_attr(not(test), expect(dead_code, reason = "it is for the manual"))]
    pub caveat: &'static str,
}

/// Defines a family's `ROWS`. A row has one of these forms:
///
/// ```text
/// read => io::read;
/// fsync => io::fsync, note "A remark on a call that is fully supported.";
/// fcntl => fcntl::fcntl, partial "What is missing.";
/// reboot => refused(EPERM) "Why it always fails.";
/// ```
macro_rules! syscalls {
    ($($name:ident => $($handler:ident)::+ $(($errno:ident) $why:literal)?
        $(, $level:ident $caveat:literal)?;)*) => {
        pub(crate) const ROWS: &[$crate::table::Row] = &[$(
            $crate::table::syscalls!(@row $name [$($handler)::+] $($errno $why)? $($level $caveat)?)
        ),*];
    };
    (@row $name:ident [refused] $errno:ident $why:literal) => {
        $crate::table::Row {
            call: ::linux_abi::Syscall::$name,
            run: |task| $crate::table::refuse(task, ::linux_abi::Errno::$errno),
            shows: &[|_, out| out.push_str("...")],
            support: $crate::table::Support::Refused(::linux_abi::Errno::$errno),
            caveat: $why,
        }
    };
    (@row $name:ident [$handler:path]) => {
        $crate::table::syscalls!(@handled $name $handler, Full "")
    };
    (@row $name:ident [$handler:path] note $caveat:literal) => {
        $crate::table::syscalls!(@handled $name $handler, Full $caveat)
    };
    (@row $name:ident [$handler:path] partial $caveat:literal) => {
        $crate::table::syscalls!(@handled $name $handler, Partial $caveat)
    };
    (@handled $name:ident $handler:path, $support:ident $caveat:literal) => {
        $crate::table::Row {
            call: ::linux_abi::Syscall::$name,
            run: |task| $crate::table::Handler::run(&$handler, task),
            shows: $crate::table::shows(&$handler),
            support: $crate::table::Support::$support,
            caveat: $caveat,
        }
    };
}
pub(crate) use syscalls;

/// A function that takes the calling task and the arguments `Args`.
pub(crate) trait Handler<Args> {
    const SHOWS: &'static [Show];

    fn run(&self, task: &mut Task) -> Result<usize>;
}

pub(crate) const fn shows<Args, H: Handler<Args>>(_: &H) -> &'static [Show] {
    H::SHOWS
}

macro_rules! handler {
    ($($arg:ident $register:ident)*) => {
        impl<H, R: Return, $($arg: Arg),*> Handler<($($arg,)*)> for H
        where
            H: Fn(&mut Task, $($arg),*) -> Result<R>,
        {
            const SHOWS: &'static [Show] = &[$($arg::show),*];

            #[inline(always)]
            fn run(&self, task: &mut Task) -> Result<usize> {
                $(let $register = $arg::decode(task.context.regs.$register)?;)*
                self(task, $($register),*).map(R::encode)
            }
        }
    };
}

handler!();
handler!(A rdi);
handler!(A rdi B rsi);
handler!(A rdi B rsi C rdx);
handler!(A rdi B rsi C rdx D r10);
handler!(A rdi B rsi C rdx D r10 E r8);
handler!(A rdi B rsi C rdx D r10 E r8 F r9);

const ROWS: [Option<&Row>; LEN] = {
    let mut table = [None; LEN];
    let mut family = 0;
    while family < FAMILIES.len() {
        let mut rows = FAMILIES[family].1;
        while let [row, rest @ ..] = rows {
            assert!(table[row.call as usize].is_none(), "a syscall has two rows");
            table[row.call as usize] = Some(row);
            rows = rest;
        }
        family += 1;
    }
    table
};

static RUN: [Run; LEN] = {
    let mut table: [Run; LEN] = [|task| refuse(task, Errno::ENOSYS); LEN];
    let mut number = 0;
    while number < LEN {
        if let Some(row) = ROWS[number] {
            table[number] = row.run;
        }
        number += 1;
    }
    table
};

/// The row of the call with this number, if it has one.
pub(crate) fn row(number: usize) -> Option<&'static Row> {
    *ROWS.get(number)?
}

/// Runs a syscall on the arguments in the task's registers. It is for the caller to store the
/// result.
#[inline(always)]
pub(crate) fn dispatch(task: &mut Task, number: usize) -> Result<usize> {
    // Linux ignores the upper half of `rax`.
    let number = number as u32 as usize;
    if strace::is_enabled() {
        return strace::trace(task, number, |task| run(task, number));
    }
    run(task, number)
}

#[inline(always)]
fn run(task: &mut Task, number: usize) -> Result<usize> {
    match RUN.get(number) {
        Some(run) => run(task),
        None => refuse(task, Errno::ENOSYS),
    }
}

/// Whether the call with this number can ever succeed.
pub(crate) fn is_implemented(number: usize) -> bool {
    row(number).is_some_and(|row| !matches!(row.support, Support::Refused(_)))
}

/// Fails a call that isn't implemented, and counts it.
#[cold]
pub(crate) fn refuse(task: &mut Task, errno: Errno) -> Result<usize> {
    let counts = &platform::status().unimplemented;
    let number = (task.context.regs.rax as u32 as usize).min(counts.len() - 1);
    counts[number].fetch_add(1, Relaxed);
    Err(errno)
}
