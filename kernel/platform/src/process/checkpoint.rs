//! Checkpoints: a carrier leaves its registers on its stack, and in a copy a new host task takes them up.

use alloc::vec::Vec;
use core::arch::{asm, naked_asm};
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use hypercall::process::{BOOT_PIDFD, CLONE_CARRIER, CLONE_SPACE, HostCall};
use linux_abi::Errno;

use super::{call, carrier};
use crate::carrier::Carrier;
use crate::slots;

/// The address of the first carrier's saved stack pointer.
pub const FIRST_CHECKPOINT: usize =
    slots::stack_top(0) + offset_of!(Carrier, process.checkpoint.stack_pointer);

/// How many carriers are yet to be revived, and whether one couldn't be.
static AWAITED: AtomicU32 = AtomicU32::new(0);
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// What a carrier has left for its successor.
#[derive(Default)]
pub struct Checkpoint {
    stack_pointer: AtomicUsize,
    cpu_time: AtomicU64,
    /// Whether it is the first of its space to be revived, and whom it revives in turn.
    founds: AtomicBool,
    next: AtomicPtr<Carrier>,
}

/// Runs `action`, and returns false. In a copy that is made meanwhile, it returns true on a new host task.
pub fn leave(carrier: &'static Carrier, mut action: &mut dyn FnMut()) -> bool {
    extern "C" fn run(action: &mut &mut dyn FnMut()) {
        action();
    }
    let own = &carrier.process.checkpoint;
    own.cpu_time.store(carrier.process.own_cpu_time(), Relaxed);
    // SAFETY: to its caller it is an ordinary call, whichever way it returns.
    let is_copy = unsafe { save(own.stack_pointer.as_ptr(), run, &mut action) };
    if is_copy {
        carrier::arm(carrier);
        take_over(carrier);
    }
    is_copy
}

pub fn stack_pointer(carrier: &Carrier) -> usize {
    carrier.process.checkpoint.stack_pointer.load(Relaxed)
}

#[unsafe(naked)]
unsafe extern "C" fn save(
    stack_pointer: *mut usize,
    run: extern "C" fn(&mut &mut dyn FnMut()),
    action: &mut &mut dyn FnMut(),
) -> bool {
    naked_asm!(
        "push rbp; push rbx; push r12; push r13; push r14; push r15; push rax",
        "mov [rdi], rsp",
        "mov rdi, rdx",
        "call rsi",
        "xor eax, eax",
        "pop rcx; pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "ret",
    )
}

/// Returns from a checkpoint for the second time.
///
/// # Safety
/// The stack pointer is the one that it saved, and no other host task has that stack.
#[unsafe(naked)]
pub unsafe extern "C" fn resume() -> ! {
    naked_asm!(
        "mov eax, 1",
        "pop rcx; pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "ret",
    )
}

#[inline(never)]
fn take_over(carrier: &'static Carrier) {
    let (task, own) = (&carrier.process, &carrier.process.checkpoint);
    task.earlier_cpu_time
        .store(own.cpu_time.load(Relaxed), Relaxed);
    task.window.forget();
    if carrier.slot == 0 {
        return task.pidfd.store(BOOT_PIDFD, Relaxed);
    }
    if own.founds.load(Relaxed) {
        super::found_space();
    }
    // SAFETY: a halted carrier keeps its slot.
    if let Some(next) = unsafe { own.next.load(Relaxed).as_ref() } {
        revive(next, CLONE_CARRIER);
    }
    if AWAITED.fetch_sub(1, SeqCst) == 1 {
        call::futex_wake(&AWAITED, 1);
    }
}

fn revive(carrier: &'static Carrier, flags: usize) {
    loop {
        let result: usize;
        // SAFETY: the child has the halted carrier's stack, and never comes back into this function.
        unsafe {
            asm!("syscall", "test rax, rax", "jz {resume}", resume = sym resume,
                inout("rax") HostCall::Clone as usize => result, in("rdi") flags,
                in("rsi") stack_pointer(carrier), in("rdx") carrier.process.pidfd.as_ptr(),
                in("r10") 0, in("r8") 0, out("rcx") _, out("r11") _);
        }
        match call::decode(result) {
            Ok(_) => return,
            Err(Errno::EINTR) => {}
            Err(_) => break,
        }
    }
    HAS_FAILED.store(true, SeqCst);
    AWAITED.store(0, SeqCst);
    call::futex_wake(&AWAITED, 1);
}

/// Only a carrier in a space can add another to it, so each revives the next of its crew.
pub fn revive_all(meanwhile: impl FnOnce()) -> bool {
    let (mut all, space) = (Vec::new(), |it: &Carrier| it.space.load(Relaxed));
    slots::for_each(|carrier| all.push(carrier));
    all.sort_unstable_by_key(|it| space(it));
    AWAITED.store(all.len() as u32, SeqCst);
    for crew in all.chunk_by(|one, other| space(one) == space(other)) {
        for (index, carrier) in crew.iter().enumerate() {
            let next = crew.get(index + 1).map(|&it| core::ptr::from_ref(it));
            let own = &carrier.process.checkpoint;
            own.founds.store(index == 0, Relaxed);
            own.next.store(next.unwrap_or_default().cast_mut(), Relaxed);
        }
        revive(crew[0], CLONE_SPACE);
    }
    meanwhile();
    while let left @ 1.. = AWAITED.load(Acquire)
        && !HAS_FAILED.load(SeqCst)
    {
        call::futex_wait(&AWAITED, left, None);
    }
    !HAS_FAILED.load(SeqCst)
}
