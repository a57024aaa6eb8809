//! The task loop: run the application, do what it asks, and run it again.
//!
//! The path of a syscall checks only whether anyone watches it. Signals, exits and moves all interrupt the task,
//! and so show up as an event of their own before the application runs again.

use alloc::boxed::Box;

use linux_abi::task::Signal;
use linux_abi::{Errno, general};
use mm::{Event, Exception};
use task::{Departure, Task};

use crate::{strace, table};

/// Runs a task until it ends, or moves to another carrier.
pub fn run(mut task: Box<Task>) {
    loop {
        if let Some(departure) = step(&mut task) {
            #[cfg(feature = "fuzz")]
            platform::fuzz::reset();
            return task.depart(departure, run);
        }
    }
}

#[inline(always)]
fn step(task: &mut Task) -> Option<Departure> {
    match task.resume() {
        #[cfg(feature = "fuzz")]
        Event::Syscall => return crate::fuzz::observe(task, syscall),
        #[cfg(not(feature = "fuzz"))]
        Event::Syscall => return syscall(task),
        Event::Interrupted => return task.attend(None, strace::signal),
        Event::Exception(exception) => task.fault(exception),
        Event::OutOfMemory => task.out_of_memory(),
        Event::Overdrawn => task.repay_overdraft(),
        Event::Vsyscall(number) => vsyscall(task, number),
    }
    None
}

#[inline(always)]
fn syscall(task: &mut Task) -> Option<Departure> {
    if task.thread().is_watched() {
        return watched_syscall(task);
    }
    let number = task.context.regs.rax;
    let code = carry_out(task)?;
    task.attend(Some((number, code)), strace::signal)
}

/// Runs the syscall whose number is in `rax`, and puts its result there. Gives any restart code.
#[inline(always)]
fn carry_out(task: &mut Task) -> Option<Errno> {
    let result = table::dispatch(task, task.context.regs.rax as usize);
    if pager::overdrawn() {
        task.repay_overdraft();
    }
    task.context.regs.rax = result.map_or_else(Errno::negated, |value| value as u64);
    result
        .err()
        .filter(|code| code.number() >= Errno::ERESTARTSYS.number())
}

/// The same, past a tracer and seccomp filters.
#[inline(never)]
fn watched_syscall(task: &mut Task) -> Option<Departure> {
    let mut number = core::mem::replace(&mut task.context.regs.rax, Errno::ENOSYS.negated());
    if task.trace_entry(&mut number) || task.thread().is_killed() {
        return None;
    }
    let mut unfinished = None;
    if task.passes_filters(&mut number) && number as i32 != -1 {
        task.context.regs.rax = number;
        unfinished = carry_out(task).map(|code| (number, code));
    }
    if task.trace_exit(&mut number) {
        unfinished = task.unfinished(number);
    }
    task.attend(Some(unfinished?), strace::signal)
}

/// The calls of the vsyscall page can fail only by a bad pointer, which raises `SIGSEGV`.
#[cold]
fn vsyscall(task: &mut Task, number: u32) {
    if !task.passes_filters(&mut number.into()) {
        return;
    }
    match table::dispatch(task, number as usize) {
        Ok(value) => task.context.regs.rax = value as u64,
        Err(_) => {
            let (signal, code) = (Signal::SIGSEGV.number(), general::SI_KERNEL as i32);
            task.fault(Exception {
                signal,
                code,
                address: 0,
                trap: 0,
                error: 0,
            });
        }
    }
}
