//! One vCPU's thread: it runs the guest, answers its hypercalls, and raises its interrupts.
//!
//! There is no interrupt controller. A signal brings the thread out of the guest: from another vCPU's, or
//! from its own timer, which ticks only while it isn't idle.

use std::cell::Cell;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;
use std::{mem, ptr};

use hypercall::kvm::{BUS_VECTOR, Call, DOORBELL, KICK_VECTOR, POWER_SWITCH, TICK};
use hypercall::layout::CLOCK;
use hypercall::shared::Clock;
use kvm_ioctls::{VcpuExit, VcpuFd};
use rustix::io::Errno;
use zerocopy::TryFromBytes;

use super::machine::Machine;
use super::runner::{self, Failure, Step};
use crate::error::checked;

pub const KICK: i32 = libc::SIGUSR1;
pub const KVM_INTERRUPT: libc::Ioctl = 0x4004_ae86;

thread_local! {
    /// The flag that makes this thread's next `KVM_RUN` return at once.
    static IMMEDIATE_EXIT: Cell<*mut u8> = const { Cell::new(ptr::null_mut()) };
}

/// Installs the handler of [`KICK`], and unblocks it.
pub fn take_kicks() -> Result<(), Failure> {
    extern "C" fn kicked(_: i32) {
        let flag = IMMEDIATE_EXIT.get();
        if !flag.is_null() {
            // SAFETY: it is in the vCPU's mapping, which lasts as long as the runner.
            unsafe { flag.write_volatile(1) };
        }
    }
    // SAFETY: zeros are a valid action and an empty set, and the handler only stores a byte.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = kicked as *const () as usize;
        checked(libc::sigaction(KICK, &action, ptr::null_mut())).step("install a handler")?;
        libc::sigaddset(&mut action.sa_mask, KICK);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &action.sa_mask, ptr::null_mut());
    }
    Ok(())
}

pub struct Vcpu<'a> {
    pub machine: &'a Machine<'a>,
    pub number: usize,
    pub file: VcpuFd,
    timer: libc::timer_t,
    is_ticking: bool,
}

impl<'a> Vcpu<'a> {
    /// Call it on the thread that will run it.
    pub fn new(machine: &'a Machine<'a>, number: usize, mut file: VcpuFd) -> Result<Self, Failure> {
        let (thread, mut timer) = (rustix::thread::gettid().as_raw_pid(), ptr::null_mut());
        machine.threads[number].store(thread, SeqCst);
        IMMEDIATE_EXIT.set(&raw mut file.get_kvm_run().immediate_exit);
        // SAFETY: zeros are a valid event.
        unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            (
                event.sigev_notify,
                event.sigev_signo,
                event.sigev_notify_thread_id,
            ) = (libc::SIGEV_THREAD_ID, KICK, thread);
            checked(libc::timer_create(
                libc::CLOCK_MONOTONIC,
                &mut event,
                &mut timer,
            ))
            .step("make a vCPU's timer")?;
        }
        // Guest timers are to be as exact as the host's own.
        _ = rustix::thread::set_current_timer_slack(std::num::NonZero::new(1000));
        Ok(Self {
            machine,
            number,
            file,
            timer,
            is_ticking: false,
        })
    }

    pub fn set_ticking(&mut self, is_ticking: bool) {
        if mem::replace(&mut self.is_ticking, is_ticking) != is_ticking {
            let period = libc::timespec {
                tv_sec: 0,
                tv_nsec: if is_ticking { TICK as i64 } else { 0 },
            };
            let setting = libc::itimerspec {
                it_interval: period,
                it_value: period,
            };
            // SAFETY: the timer is ours.
            unsafe { libc::timer_settime(self.timer, 0, &setting, ptr::null_mut()) };
        }
    }

    /// Returns only if it fails.
    pub fn run(&mut self) -> Result<(), Failure> {
        let mailbox = self.machine.mailbox(self.number);
        mailbox.blocked.store(1, SeqCst);
        loop {
            self.set_ticking(true);
            let is_wanted = match self.file.run() {
                Ok(VcpuExit::MmioWrite(address, &[status, ..]))
                    if address == POWER_SWITCH as u64 =>
                {
                    runner::exit(status.max(1).into())
                }
                Ok(VcpuExit::MmioWrite(address, bytes)) if address == DOORBELL as u64 => {
                    let call = Call::try_read_from_bytes(bytes).or(Err(Errno::NOSYS));
                    let result = call.and_then(|call| self.answer(call));
                    mailbox.args[0].store(
                        result.map_or_else(|it| -it.raw_os_error() as u64, |it| it as u64),
                        Relaxed,
                    );
                    // The kernel looks at what is pending after each.
                    false
                }
                Ok(VcpuExit::IrqWindowOpen) => true,
                Err(error) if error.errno() == libc::EINTR || error.errno() == libc::EAGAIN => {
                    self.file.set_kvm_immediate_exit(0);
                    mailbox.pending.fetch_or(self.has_work().into(), SeqCst);
                    true
                }
                Ok(VcpuExit::MemoryFault { .. }) => self.raise_bus_error().map(|()| false)?,
                Err(error) if error.errno() == libc::EFAULT => {
                    self.raise_bus_error().map(|()| false)?
                }
                Err(error) => return Err(error).step("run a vCPU"),
                Ok(VcpuExit::Shutdown) => {
                    return Err((
                        "run the guest kernel, which has had a triple fault",
                        Errno::FAULT,
                    ));
                }
                Ok(
                    VcpuExit::MmioRead(..)
                    | VcpuExit::MmioWrite(..)
                    | VcpuExit::IoIn(..)
                    | VcpuExit::IoOut(..),
                ) => {
                    return Err((
                        "run the guest kernel, which has used a device that isn't there",
                        Errno::NODEV,
                    ));
                }
                Ok(_) => return Err(("run a vCPU, whose state KVM can't handle", Errno::NOTSUP)),
            };
            let is_wanted =
                is_wanted && mailbox.pending.load(SeqCst) != 0 && mailbox.blocked.load(SeqCst) == 0;
            let must_wait = is_wanted && !self.raise(KICK_VECTOR);
            self.file.get_kvm_run().request_interrupt_window = must_wait.into();
        }
    }

    fn raise_bus_error(&mut self) -> Result<(), Failure> {
        let is_open = self.machine.mailbox(self.number).blocked.load(SeqCst) == 0;
        if is_open && self.file.get_kvm_run().ready_for_interrupt_injection == 0 {
            // The instruction comes just after one that holds interrupts off, such as `mov ss`.
            let mut events = self.file.get_vcpu_events().step("read a vCPU's state")?;
            events.interrupt.shadow = 0;
            self.file
                .set_vcpu_events(&events)
                .step("set a vCPU's state")?;
            self.file.get_kvm_run().ready_for_interrupt_injection = 1;
        }
        (is_open && self.raise(BUS_VECTOR))
            .then_some(())
            .ok_or(("find memory for the guest kernel", Errno::NOMEM))
    }

    /// Raises an interrupt, if the vCPU can take one now.
    fn raise(&mut self, vector: u8) -> bool {
        let (run, vector) = (self.file.get_kvm_run(), u32::from(vector));
        let is_ready = run.ready_for_interrupt_injection != 0 && run.if_flag != 0;
        // SAFETY: the request reads one word.
        let is_raised = is_ready
            && unsafe { libc::ioctl(self.file.as_raw_fd(), KVM_INTERRUPT, &raw const vector) } == 0;
        self.machine
            .mailbox(self.number)
            .blocked
            .fetch_or(is_raised.into(), SeqCst);
        is_raised
    }

    /// Whether the board shows a reason to interrupt a running task.
    fn has_work(&self) -> bool {
        let board = &self.machine.bells().board;
        board.waiting.load(Relaxed) != 0
            || board.signal.load(Relaxed) != board.seen.load(Relaxed)
            || board.deadline.load(Relaxed) <= self.now()
    }

    /// The guest's monotonic time.
    pub fn now(&self) -> u64 {
        // SAFETY: it is all atomics, and every x86-64 CPU has `rdtsc`.
        let own = unsafe {
            self.machine
                .shared::<Clock>(CLOCK)
                .read(|| std::arch::x86_64::_rdtsc())
        };
        let host = || {
            Duration::try_from(rustix::time::clock_gettime(
                rustix::time::ClockId::Monotonic,
            ))
            .unwrap_or_default()
        };
        own.map_or_else(|| host().as_nanos() as u64, |it| it.0)
    }
}
