//! The task loop: run the application, do what it asks, and run it again.
//!
//! The path of a syscall checks for nothing else. Signals, exits and moves all interrupt the task,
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
            return task.depart(departure, run);
        }
    }
}

#[inline(always)]
fn step(task: &mut Task) -> Option<Departure> {
    match task.resume() {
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
    let number = task.context.regs.rax;
    let result = table::dispatch(task, number as usize);
    if pager::overdrawn() {
        task.repay_overdraft();
    }
    task.context.regs.rax = match result {
        Ok(value) => value as u64,
        Err(code) if code.number() >= Errno::ERESTARTSYS.number() => {
            return task.attend(Some((number, code)), strace::signal);
        }
        Err(errno) => u64::from(errno.number()).wrapping_neg(),
    };
    None
}

/// The calls of the vsyscall page can fail only by a bad pointer, which raises `SIGSEGV`.
#[cold]
fn vsyscall(task: &mut Task, number: u32) {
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
