//! The vCPUs: hypercalls, interrupts between them, and their TLBs.
//!
//! A carrier can lose its vCPU at any instruction, unless it is *masked*. An interrupt that finds it so
//! is left pending, and the carrier attends to that when it unmasks.

use core::hint::spin_loop;
use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, compiler_fence};

use hypercall::kvm::{Call, DOORBELL, MAX_CPUS, MAX_RUNS, Mailbox, POWER_SWITCH, cpu_area};
use linux_abi::Result;
use linux_abi::general::CLOCK_MONOTONIC;
use smallvec::SmallVec;

use super::nucleus::{self, DOORBELL_PAGE, Desk};
use super::scheduler;
use super::space::Tables;
use crate::backend::Runs;
use crate::carrier::Carrier;
use crate::{clock, cpus, direct};

/// How many times a wait for another vCPU spins before it lets the host run that one.
const SPINS: u32 = 2000;

/// One vCPU. Its methods are for whoever runs on it, masked.
#[repr(align(64))]
pub struct Cpu {
    /// Where its scheduler's stack stands while a carrier runs.
    pub scheduler: AtomicUsize,
    /// The tables that it has loaded, or null for the kernel's own; and those that it is leaving.
    loaded: AtomicPtr<Tables>,
    leaving: AtomicPtr<Tables>,
    /// It is in a hypercall, and will look at `asked` before it touches an application's memory.
    is_outside: AtomicBool,
    /// How many flushes of its TLB have been asked for, and how many of those it has done.
    asked: AtomicU64,
    flushed: AtomicU64,
}

static CPUS: [Cpu; MAX_CPUS] = [const {
    Cpu {
        scheduler: AtomicUsize::new(0),
        loaded: AtomicPtr::new(null_mut()),
        leaving: AtomicPtr::new(null_mut()),
        is_outside: AtomicBool::new(false),
        asked: AtomicU64::new(0),
        flushed: AtomicU64::new(0),
    }
}; MAX_CPUS];

impl Cpu {
    pub fn at(number: usize) -> &'static Self {
        &CPUS[number]
    }

    pub fn all() -> impl Iterator<Item = &'static Self> + Clone {
        CPUS[..cpus()].iter()
    }

    pub fn number(&self) -> usize {
        (core::ptr::from_ref(self).addr() - CPUS.as_ptr().addr()) / size_of::<Self>()
    }

    pub fn mailbox(&self) -> &'static Mailbox {
        // SAFETY: the frame is always mapped, and any bytes are a mailbox.
        unsafe { &*direct(cpu_area(self.number()).start).cast() }
    }

    pub fn desk(&self) -> *mut Desk {
        nucleus::desk(self.number())
    }

    /// Makes a hypercall.
    pub fn call<const N: usize>(&self, call: Call, args: [usize; N]) -> Result<usize> {
        let mailbox = self.mailbox();
        mailbox
            .args
            .iter()
            .zip(args.into_iter().chain([0; 4]))
            .for_each(|(slot, arg)| slot.store(arg as u64, Relaxed));
        // SAFETY: the page is the doorbell. The host touches only what the call names.
        self.outside(|| unsafe {
            core::arch::asm!("mov [{}], {}", in(reg) DOORBELL_PAGE, in(reg) call as u64, options(nostack, preserves_flags))
        });
        crate::process::decode(mailbox.args[0].load(Relaxed) as usize)
    }

    /// Leaves the guest by `exit`. No shootdown waits for it meanwhile.
    pub fn outside<R>(&self, exit: impl FnOnce() -> R) -> R {
        self.is_outside.store(true, SeqCst);
        let result = exit();
        self.is_outside.store(false, SeqCst);
        self.flush_if_asked();
        result
    }

    /// Puts runs in its mailbox.
    pub fn post(&self, runs: &[Range<usize>]) {
        for ([start, len], run) in self.mailbox().runs.iter().zip(runs) {
            start.store(run.start as u64, Relaxed);
            len.store(run.len() as u64, Relaxed);
        }
    }

    /// Monotonic time.
    pub fn now(&self) -> u64 {
        let ask = || {
            self.call(Call::Clock, [CLOCK_MONOTONIC as usize])
                .unwrap_or(0) as u64
        };
        clock::read(true).map_or_else(ask, |(monotonic, _)| monotonic)
    }

    /// Has `target` look for work, and makes its carrier leave the application.
    pub fn interrupt(&self, target: &Self) {
        let was_pending = target.mailbox().pending.swap(1, SeqCst) != 0;
        if !was_pending && !core::ptr::eq(self, target) && !target.is_outside.load(SeqCst) {
            _ = self.call(Call::Interrupt, [target.number()]);
        }
    }

    /// Spins until `ready`, and meanwhile does what others may be waiting for.
    pub fn spin_until(&self, mut ready: impl FnMut() -> bool) {
        for turn in (1..=SPINS).cycle().take_while(|_| !ready()) {
            self.flush_if_asked();
            spin_loop();
            if turn == SPINS {
                _ = self.call(Call::Yield, []);
            }
        }
    }

    /// Whether it may be using these tables.
    pub fn uses(&self, tables: &Tables) -> bool {
        [&self.loaded, &self.leaving]
            .iter()
            .any(|it| core::ptr::eq(it.load(SeqCst), tables))
    }

    /// Loads a space's tables, unless it has already. They aren't freed while it [uses](Self::uses) them.
    pub fn load(&self, tables: &Tables) {
        let old = self.loaded.load(Relaxed);
        if !core::ptr::eq(old, tables) {
            self.leaving.store(old, SeqCst);
            self.loaded
                .store(core::ptr::from_ref(tables).cast_mut(), SeqCst);
            // SAFETY: only this vCPU uses its desk.
            unsafe {
                [(*self.desk()).kernel_root, (*self.desk()).application_root] = tables.roots()
            };
            self.flush();
            self.leaving.store(null_mut(), SeqCst);
        }
    }

    pub fn flush_if_asked(&self) {
        if self.asked.load(SeqCst) != self.flushed.load(Relaxed) {
            self.flush();
        }
    }

    fn flush(&self) {
        let asked = self.asked.load(SeqCst);
        // SAFETY: the desk names the kernel's own tables, or those that `load` has put there.
        unsafe { nucleus::load() };
        self.flushed.store(asked, SeqCst);
    }
}

/// Runs `action` on the calling carrier's vCPU, which it keeps meanwhile unless it gives it up itself.
pub fn masked<R>(action: impl FnOnce(&'static Cpu) -> R) -> R {
    let context = &Carrier::current().kvm;
    let was_masked = context.is_masked.load(Relaxed);
    context.is_masked.store(true, Relaxed);
    compiler_fence(SeqCst);
    let result = action(context.cpu());
    if !was_masked {
        unmask();
    }
    result
}

/// Unmasks the calling carrier, once it has attended to what is pending.
pub fn unmask() {
    let context = &Carrier::current().kvm;
    loop {
        compiler_fence(SeqCst);
        context.is_masked.store(false, Relaxed);
        compiler_fence(SeqCst);
        if context.cpu().mailbox().pending.load(SeqCst) == 0 {
            return;
        }
        context.is_masked.store(true, Relaxed);
        compiler_fence(SeqCst);
        let cpu = context.cpu();
        if cpu.mailbox().pending.swap(0, SeqCst) != 0 {
            cpu.flush_if_asked();
            gate::force_exit();
            scheduler::tick(cpu);
        }
    }
}

/// Makes a hypercall.
pub fn call<const N: usize>(call: Call, args: [usize; N]) -> Result<usize> {
    masked(|cpu| cpu.call(call, args))
}

/// Makes one that takes runs.
pub fn call_with_runs<const N: usize>(
    call: Call,
    runs: &[Range<usize>],
    rest: [usize; N],
) -> Result<usize> {
    masked(|cpu| {
        cpu.post(runs);
        let arg = |index: usize| rest.get(index).copied().unwrap_or(0);
        cpu.call(call, [runs.len(), arg(0), arg(1)])
    })
}

/// Makes one for each batch of runs.
pub fn in_batches(call: Call, mut runs: Runs) -> Result<()> {
    loop {
        let batch: SmallVec<[_; MAX_RUNS]> = (&mut runs).take(MAX_RUNS).collect();
        if batch.is_empty() {
            return Ok(());
        }
        call_with_runs(call, &batch, [])?;
    }
}

/// The first of the bound runs in `range`.
pub fn survey(range: Range<usize>) -> SmallVec<[Range<usize>; MAX_RUNS]> {
    masked(|cpu| {
        let count = call_with_runs(Call::Survey, &[range], []).unwrap_or(0);
        let runs = cpu.mailbox().runs.iter().take(count);
        let runs = runs.map(|run| run.each_ref().map(|it| it.load(Relaxed) as usize));
        runs.map(|[start, len]| start..start + len).collect()
    })
}

/// The shootdown: when this returns, none of `targets` can use what its TLB held before.
pub fn flush(targets: impl Iterator<Item = &'static Cpu>) {
    core::sync::atomic::fence(SeqCst);
    masked(|own| {
        let mut tickets = [0; MAX_CPUS];
        for target in targets {
            tickets[target.number()] = target.asked.fetch_add(1, SeqCst) + 1;
            if !core::ptr::eq(own, target) {
                own.interrupt(target);
            }
        }
        own.flush_if_asked();
        for (target, ticket) in Cpu::all().zip(tickets) {
            own.spin_until(|| {
                target.flushed.load(SeqCst) >= ticket || target.is_outside.load(SeqCst)
            });
        }
    });
}

/// Empties the caller's TLB.
pub fn flush_own() {
    masked(Cpu::flush);
}

/// Ends the cell.
pub fn switch_off(status: u8) -> ! {
    loop {
        // SAFETY: the page is the doorbell's.
        unsafe {
            ((DOORBELL_PAGE + POWER_SWITCH - DOORBELL) as *mut u64).write_volatile(status.into())
        };
    }
}
