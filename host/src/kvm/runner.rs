//! The runner's life: it makes the virtual machine, starts its threads, confines them, and runs the
//! first vCPU.

use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::sync::Barrier;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use kvm_ioctls::Kvm;
use rustix::io::Errno;
use rustix::thread::futex;

use super::machine::Machine;
use super::vcpu::{self, Vcpu};
use super::{filter, registers};
use crate::process::confine;
use crate::process::loader::READY;
use crate::process::reports::Reports;
use crate::process::spawn::Plan;

const STACK: usize = 128 << 10;

/// What the runner couldn't do, and why.
pub type Failure = (&'static str, Errno);

/// Names what a failed call was for.
pub trait Step<T> {
    fn step(self, action: &'static str) -> Result<T, Failure>;
}

impl<T, E: Into<std::io::Error>> Step<T> for Result<T, E> {
    fn step(self, action: &'static str) -> Result<T, Failure> {
        self.map_err(|error| {
            (
                action,
                Errno::from_io_error(&error.into()).unwrap_or(Errno::IO),
            )
        })
    }
}

/// Ends the runner, and so the cell.
pub fn exit(status: i32) -> ! {
    // SAFETY: it ends the process, and runs nothing of the monitor's.
    unsafe { libc::_exit(status) }
}

pub fn fail(reports: &Reports, (action, errno): Failure) -> ! {
    reports.fail(action, errno);
    exit(1)
}

pub fn main(device: OwnedFd, reports: Reports, plan: &Plan, limit: u64, entry: usize) -> ! {
    _ = rustix::thread::set_name(c"paracell-vm");
    // SAFETY: it is `/dev/kvm`, and is ours.
    let kvm = unsafe { Kvm::from_raw_fd(device.into_raw_fd()) };
    let (reports, count) = (&reports, plan.cpus.count() as usize);
    let machine = &Machine::new(&kvm, reports, count, limit).unwrap_or_else(|it| fail(reports, it));
    let files = registers::make_vcpus(&kvm, machine, entry).unwrap_or_else(|it| fail(reports, it));
    drop(kvm);
    vcpu::take_kicks().unwrap_or_else(|it| fail(reports, it));

    // Each thread does what the filter will deny before it passes the first barrier.
    let [prepared, confined] = &[(); 2].map(|()| Barrier::new(count));
    let run = move |number, file| -> Result<(), Failure> {
        // The filter will deny what dropping it takes.
        let mut vcpu = ManuallyDrop::new(Vcpu::new(machine, number, file)?);
        prepared.wait();
        if number == 0 {
            let flags = libc::SECCOMP_FILTER_FLAG_TSYNC | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
            confine::install(&filter::allow_list(), flags)
                .step("install the runner's seccomp filter")?;
        }
        confined.wait();
        let start = if number == 0 {
            // SAFETY: it is an atomic.
            unsafe { machine.shared::<AtomicU32>(READY) }
        } else {
            &machine.has_started
        };
        while start.load(SeqCst) == 0 {
            _ = futex::wait(start, futex::Flags::empty(), 0, None);
        }
        vcpu.run()
    };
    let run = move |number, file| _ = run(number, file).inspect_err(|&it| fail(reports, it));
    thread::scope(|scope| {
        let mut files = files.into_iter().enumerate();
        let first = files.next();
        for (number, file) in files {
            let thread = thread::Builder::new()
                .stack_size(STACK)
                .spawn_scoped(scope, move || run(number, file));
            thread
                .step("start a vCPU's thread")
                .unwrap_or_else(|it| fail(reports, it));
        }
        first
            .into_iter()
            .for_each(|(number, file)| run(number, file));
    });
    exit(1)
}
