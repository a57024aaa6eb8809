//! Runs carriers on the vCPUs, as a host would run its tasks.
//!
//! Each vCPU has a loop on a stack of its own, which picks a carrier and switches to it. The carrier
//! switches back when it sleeps, exits or is preempted, with the queues locked. No interrupt is raised
//! from then until the next carrier has arrived.

use core::arch::{asm, naked_asm};
use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::ptr::from_ref;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use gate::Area;
use hypercall::kvm::{Call, TICK, cpu_area};
use intrusive_collections::{LinkedListAtomicLink, RBTreeAtomicLink};

use super::boot::machine;
use super::cpu::{Cpu, masked, unmask};
use super::queues::{Queues, board};
use super::space::Tables;
use crate::backend::Main;
use crate::carrier::Carrier;
use crate::{boot_info, cpus, direct, slots};

/// For how long a vCPU that has nothing to do polls before it sleeps, in nanoseconds.
const POLL: u64 = 60_000;

/// The scheduler's side of a carrier.
#[derive(Default)]
pub struct Context {
    pub(super) in_line: LinkedListAtomicLink,
    pub(super) by_word: RBTreeAtomicLink,
    pub(super) by_deadline: RBTreeAtomicLink,
    /// What it sleeps on, and until when.
    pub(super) word: AtomicUsize,
    pub(super) deadline: AtomicU64,
    pub(super) is_masked: AtomicBool,
    /// It may have been kicked while it had no vCPU.
    pub(super) is_kicked: AtomicBool,
    /// Its space's, or null if any will do.
    pub(super) tables: AtomicPtr<Tables>,
    /// The address of its last page fault, and that with the instruction when the host last had nothing.
    pub(super) last_fault: AtomicUsize,
    pub(super) last_bus_error: AtomicUsize,
    area: AtomicUsize,
    /// Where its stack stands while it doesn't run.
    stack: AtomicUsize,
    /// The vCPU that it last had, and whether it still has.
    cpu: AtomicUsize,
    is_running: AtomicBool,
    /// For how long it has run before this turn, and when that began.
    time: AtomicU64,
    since: AtomicU64,
    /// What to set once it has left its stack for good.
    exited: AtomicPtr<AtomicU32>,
}

impl Context {
    pub(super) fn cpu(&self) -> &'static Cpu {
        Cpu::at(self.cpu.load(Relaxed))
    }

    /// Its vCPU, if it has one. By the time that it next has, it will have passed a barrier.
    pub(super) fn running_on(&self) -> Option<&'static Cpu> {
        self.is_running.load(SeqCst).then(|| self.cpu())
    }
}

struct Shared {
    is_locked: AtomicBool,
    queues: UnsafeCell<Queues>,
}

// SAFETY: the queues are reached only through `Locked`.
unsafe impl Sync for Shared {}

static SHARED: Shared = Shared {
    is_locked: AtomicBool::new(false),
    queues: UnsafeCell::new(Queues::new()),
};

/// The queues, as a vCPU holds them.
struct Locked(&'static Cpu);

impl Locked {
    fn new(cpu: &'static Cpu) -> Self {
        cpu.spin_until(|| !SHARED.is_locked.load(Relaxed) && !SHARED.is_locked.swap(true, Acquire));
        Self(cpu)
    }
}

impl Deref for Locked {
    type Target = Queues;

    fn deref(&self) -> &Queues {
        // SAFETY: we hold the lock.
        unsafe { &*SHARED.queues.get() }
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Queues {
        // SAFETY: we hold the lock.
        unsafe { &mut *SHARED.queues.get() }
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        let must_rouse = self.publish();
        SHARED.is_locked.store(false, Release);
        if must_rouse {
            _ = self.0.call(Call::Rouse, []);
        }
    }
}

/// Leaves this stack, noting in `from` where it stands, for one that was left likewise.
#[unsafe(naked)]
unsafe extern "C" fn switch(from: *mut usize, to: usize) {
    naked_asm!(
        "push rbx; push rbp; push r12; push r13; push r14; push r15",
        "mov [rdi], rsp",
        "mov rsp, rsi",
        "pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx",
        "ret",
    )
}

/// Makes a stack look as if it had been left, such that going there calls `function(first, second)`.
///
/// # Safety
/// The stack is unused, and its top is aligned.
unsafe fn prepare(top: usize, function: usize, first: usize, second: usize) -> usize {
    #[unsafe(naked)]
    unsafe extern "C" fn begin() {
        naked_asm!("mov rdi, r14", "mov rsi, r13", "call r15", "ud2")
    }
    let frame = [
        function,
        first,
        second,
        0,
        0,
        0,
        begin as *const () as usize,
    ];
    let stack = top - size_of_val(&frame);
    // SAFETY: the caller's promise.
    unsafe { (stack as *mut [usize; 7]).write(frame) };
    stack
}

/// The loop of a vCPU that has had no carrier yet.
pub fn run(cpu: &'static Cpu) -> ! {
    core::mem::forget(Locked::new(cpu));
    schedule(cpu, None)
}

/// The loop of a vCPU, which has the queues locked. `last` has just left it.
extern "C" fn schedule(cpu: &'static Cpu, mut last: Option<&'static Context>) -> ! {
    let mut was_preempted = false;
    loop {
        let (mut queues, now) = (Locked(cpu), cpu.now());
        if let Some(context) = last.take() {
            context
                .time
                .fetch_add(now.saturating_sub(context.since.load(Relaxed)), Relaxed);
            context.is_running.store(false, SeqCst);
            if was_preempted {
                queues.last_turn = now;
            }
            // SAFETY: the flag is the carrier's own, and this is the last use of its slot.
            unsafe { context.exited.load(Relaxed).as_ref() }.inspect(|flag| flag.store(1, Release));
        }
        queues.wake_due(now);
        let Some(picked) = queues.pick(now) else {
            core::mem::forget(idle(queues, now));
            continue;
        };
        let context;
        (context, was_preempted) = picked;
        context.since.store(now, Relaxed);
        context.cpu.store(cpu.number(), Relaxed);
        context.is_running.store(true, SeqCst);
        drop(queues);
        // SAFETY: a carrier's tables outlast its use of them, only this vCPU uses its desk, and the
        // carrier has left its stack.
        unsafe {
            context
                .tables
                .load(Relaxed)
                .as_ref()
                .inspect(|tables| cpu.load(tables));
            let area = context.area.load(Relaxed);
            (*cpu.desk()).area = area;
            asm!("wrgsbase {}", in(reg) area, options(nostack, preserves_flags));
            switch(cpu.scheduler.as_ptr(), context.stack.load(Relaxed));
        }
        last = Some(context);
    }
}

/// Waits until there may be something to do.
fn idle(mut queues: Locked, since: u64) -> Locked {
    let (cpu, board) = (queues.0, board());
    let seen = board.seen.load(Relaxed);
    let has_news = || board.waiting.load(Relaxed) != 0 || board.signal.load(Relaxed) != seen;
    // With one vCPU, the monitor needs its CPU. Without a TSC, each look at the time is a hypercall.
    if cpus() > 1 && crate::clock::read(false).is_some() {
        queues.polling += 1;
        drop(queues);
        let end = (since + POLL).min(board.deadline.load(Relaxed));
        cpu.spin_until(|| has_news() || cpu.now() >= end);
        queues = Locked::new(cpu);
        queues.polling -= 1;
    }
    if queues.has_ready() || board.signal.load(SeqCst) != seen {
        return queues;
    }
    queues.asleep += 1;
    drop(queues);
    _ = cpu.call(Call::Idle, [seen as usize]);
    let mut queues = Locked::new(cpu);
    (queues.asleep, queues.is_rousing) = (queues.asleep - 1, false);
    queues
}

/// Gives up the caller's vCPU, and returns when it has one again. It is masked.
fn leave(queues: Locked, context: &Context) {
    let cpu = queues.0;
    cpu.mailbox().blocked.store(1, SeqCst);
    // The scheduler takes the lock over.
    core::mem::forget(queues);
    // SAFETY: the scheduler has left its stack.
    gate::keeping_registers(|| unsafe {
        switch(context.stack.as_ptr(), cpu.scheduler.load(Relaxed))
    });
    arrive(context);
}

fn arrive(context: &Context) {
    let cpu = context.cpu();
    if let Some(machine) = machine().filter(|it| it.application_view.is_some()) {
        // SAFETY: this is done again whenever the carrier comes to another vCPU.
        unsafe { Area::use_door(&raw mut (*cpu.desk()).door, machine.has_keys) };
    }
    if context.is_kicked.swap(false, SeqCst) {
        gate::force_exit();
    }
    cpu.flush_if_asked();
    cpu.mailbox().blocked.store(0, SeqCst);
}

fn install(carrier: &'static Carrier) {
    let area = slots::gate_area(carrier.slot) as *mut Area;
    // SAFETY: the slot's area is this carrier's, and there is a key only if the CPU has them.
    unsafe {
        Area::install(
            area,
            machine().is_some() && boot_info().key != 0,
            from_ref(carrier).cast(),
        )
    };
}

/// Makes the caller the carrier on the first vCPU. It stays masked until the machine `is_ready`.
pub fn adopt(carrier: &'static Carrier, is_ready: bool) {
    let (cpu, context) = (Cpu::at(0), &carrier.kvm);
    install(carrier);
    context.area.store(slots::gate_area(carrier.slot), Relaxed);
    context.is_running.store(true, Relaxed);
    context.is_masked.store(!is_ready, Relaxed);
    let (top, function) = (
        direct(cpu_area(0).end).addr(),
        schedule as *const () as usize,
    );
    // SAFETY: the vCPU has left the stack that it started on, and only it uses its desk.
    unsafe {
        cpu.scheduler.store(
            prepare(
                top,
                function,
                from_ref(cpu).addr(),
                from_ref(context).addr(),
            ),
            Relaxed,
        );
        (*cpu.desk()).area = context.area.load(Relaxed);
    }
    context.since.store(cpu.now(), Relaxed);
    cpu.mailbox().blocked.store((!is_ready).into(), SeqCst);
}

pub fn start(carrier: &'static Carrier, main: Main, argument: usize) {
    let (context, top) = (&carrier.kvm, slots::stack_top(carrier.slot));
    context.area.store(slots::gate_area(carrier.slot), Relaxed);
    context.is_masked.store(true, Relaxed);
    // SAFETY: the slot is new.
    context.stack.store(
        unsafe { prepare(top, main as usize, from_ref(carrier).addr(), argument) },
        Relaxed,
    );
    masked(|cpu| Locked::new(cpu).make_ready(context, false));
}

/// A new carrier's first step.
pub fn arm(carrier: &'static Carrier) {
    install(carrier);
    arrive(&carrier.kvm);
    unmask();
}

pub fn exit(carrier: &'static Carrier) -> ! {
    masked(|cpu| {
        carrier
            .kvm
            .exited
            .store(from_ref(&carrier.exited).cast_mut(), Relaxed);
        leave(Locked::new(cpu), &carrier.kvm);
    });
    unreachable!("a carrier that had exited was run")
}

pub fn wait(word: &AtomicU32, value: u32, deadline: Option<u64>) {
    let context = &Carrier::current().kvm;
    masked(|cpu| {
        let mut queues = Locked::new(cpu);
        if word.load(SeqCst) == value {
            queues.add_sleeper(context, word, deadline);
            leave(queues, context);
        }
    });
}

pub fn wake(word: &AtomicU32, count: u32) {
    masked(|cpu| Locked::new(cpu).wake(word, count));
}

pub fn yield_now() {
    if board().waiting.load(Relaxed) != 0 {
        masked(|cpu| give_way(Locked::new(cpu)));
    }
}

/// Lets the next that is ready run, unless an idle vCPU is about to take it.
fn give_way(mut queues: Locked) {
    if queues.has_ready() && queues.polling + queues.asleep == 0 {
        let context = &Carrier::current().kvm;
        queues.make_ready(context, true);
        leave(queues, context);
    }
}

/// Answers an interrupt: wakes whoever is due, and ends the caller's turn if it has had one. It is masked.
pub fn tick(cpu: &'static Cpu) {
    let (now, since) = (cpu.now(), Carrier::current().kvm.since.load(Relaxed));
    let mut queues = Locked::new(cpu);
    queues.wake_due(now);
    if now.saturating_sub(since) >= TICK / 2 {
        give_way(queues);
    }
}

pub fn cpu_time(context: &Context) -> u64 {
    masked(|cpu| {
        let _queues = Locked::new(cpu);
        let turn = context
            .running_on()
            .map_or(0, |_| cpu.now().saturating_sub(context.since.load(Relaxed)));
        context.time.load(Relaxed) + turn
    })
}
