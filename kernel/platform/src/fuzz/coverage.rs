//! The callbacks that sancov puts in every block and before every comparison.
//!
//! They are in assembly, since Rust would call them itself. A table has a word for each four bytes
//! of text, and so one for each call. It holds the stamp of the last syscall that traced that block,
//! which keeps a loop from filling a trace, and it is 0 only if the block has never run.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU32};

use hypercall::layout::{DIRECT_MAP, STACK_SIZE, STACKS};
use linux_abi::{Errno, Result};

use super::probe;
use crate::boot::text;
use crate::carrier::Carrier;
use crate::slots;

/// What a task records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// An address for each block.
    Blocks = 1,
    /// Four words for each comparison of unequal numbers: its kind, as KCOV has it, both operands
    /// and its address.
    Comparisons = 2,
}

/// Takes the words that each syscall has recorded.
pub trait Collector {
    /// Takes those of one syscall.
    fn collect(&self, mode: Mode, words: &[u64]);
}

struct Session {
    mode: Mode,
    collector: Arc<dyn Collector>,
    /// The callbacks fill its spare capacity.
    words: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Tracer {
    /// The [`Mode`] while it records, or 0.
    mode: Cell<u32>,
    stamp: Cell<u32>,
    next: Cell<usize>,
    end: Cell<usize>,
    session: RefCell<Option<Session>>,
}

impl Tracer {
    pub fn begin(&self) {
        static STAMP: AtomicU32 = AtomicU32::new(1);
        if let Some(session) = &mut *self.session.borrow_mut() {
            let room = session.words.spare_capacity_mut().as_mut_ptr_range();
            self.next.set(room.start.expose_provenance());
            self.end.set(room.end.addr());
            self.stamp.set(STAMP.fetch_add(2, Relaxed).wrapping_add(2));
            self.mode.set(session.mode as u32);
        }
    }

    pub fn end(&self) {
        if self.mode.replace(0) != 0
            && let Some(session) = &*self.session.borrow()
        {
            let start = session.words.as_ptr();
            let len = (self.next.get() - start.addr()) / size_of::<u64>();
            // SAFETY: the callbacks have written so many, and have stopped.
            let words = unsafe { core::slice::from_raw_parts(start, len) };
            session.collector.collect(session.mode, words);
        }
    }
}

/// Records the calling task's syscalls, from its next one on.
pub fn enable(mode: Mode, collector: Arc<dyn Collector>) -> Result<()> {
    let mut words = Vec::new();
    let room = words.try_reserve_exact(match mode {
        Mode::Blocks => 8 << 10,
        Mode::Comparisons => 64 << 10,
    });
    room.or(Err(Errno::ENOMEM))?;
    let mut session = probe().ok_or(Errno::EINVAL)?.tracer.session.borrow_mut();
    if session.is_some() {
        return Err(Errno::EBUSY);
    }
    *session = Some(Session {
        mode,
        collector,
        words,
    });
    Ok(())
}

/// Stops that, and returns whether it was recording.
pub fn disable() -> bool {
    probe().is_some_and(|probe| {
        probe.tracer.mode.set(0);
        probe.tracer.session.take().is_some()
    })
}

/// Keeps a check's own work out of the calling task's record.
#[inline(always)]
pub fn untraced<R>(check: impl FnOnce() -> R) -> R {
    let mode = probe().map(|it| (&it.tracer.mode, it.tracer.mode.replace(0)));
    let result = check();
    mode.inspect(|(mode, before)| mode.set(*before));
    result
}

static TABLE: AtomicPtr<AtomicU32> = AtomicPtr::new(core::ptr::null_mut());

fn table_len() -> usize {
    text().len() / 4 + 1
}

/// Starts to note which blocks run.
pub fn start() {
    let table: Box<[_]> = (0..table_len()).map(|_| AtomicU32::new(0)).collect();
    TABLE.store(Box::into_raw(table).cast(), Relaxed);
}

/// For each four bytes of the image, whether a block whose callback returns there has run.
pub fn blocks_run() -> impl ExactSizeIterator<Item = bool> {
    let table = TABLE.load(Relaxed);
    assert!(!table.is_null());
    // SAFETY: `start` made it with that length, and it is never freed.
    let table = unsafe { core::slice::from_raw_parts(table, table_len()) };
    table.iter().map(|stamp| stamp.load(Relaxed) != 0)
}

/// A stack has no guard page, so one with less left than this counts as having overflowed.
const STACK_MARGIN: usize = 32 << 10;
/// Where in a slot's stack its tracer is.
const TRACER: usize =
    slots::stack_top(0) - (DIRECT_MAP + STACKS.start) + offset_of!(Carrier, probe.tracer);

core::arch::global_asm!(
    // Points r8 at the carrier's stack, if it is on that and records in this mode.
    ".macro paracell_tracer mode, otherwise",
    "movabs rax, -{stacks}; add rax, rsp; shr rax, {stacks_bits}; jnz \\otherwise",
    "test esp, {stack} - {margin}; jz paracell_stack_overflow",
    "mov r8, rsp; and r8, -{stack}",
    "cmp dword ptr [r8 + {mode}], \\mode; jne \\otherwise",
    ".endm",
    ".macro paracell_comparison name, kind, widen, first, second, rdi, rsi",
    ".globl __sanitizer_cov_trace_\\name",
    "__sanitizer_cov_trace_\\name:",
    "paracell_tracer {comparisons}, 9f",
    "\\widen \\rdi, \\first; \\widen \\rsi, \\second",
    "mov edx, \\kind; mov rcx, [rsp]; jmp paracell_compared",
    "9: ret",
    ".endm",

    ".pushsection .text.sancov, \"ax\"",
    ".globl __sanitizer_cov_trace_pc, __sanitizer_cov_trace_switch",
    "__sanitizer_cov_trace_pc:",
    "mov rdx, [rip + {table}]; test rdx, rdx; jz 9f",
    "mov rcx, [rsp]; lea rax, [rip + __executable_start]",
    "add rdx, rcx; sub rdx, rax; and rdx, -4",
    "paracell_tracer {blocks}, 8f",
    "mov eax, [r8 + {stamp}]; cmp [rdx], eax; je 9f; mov [rdx], eax",
    "mov rax, [r8 + {next}]; cmp rax, [r8 + {end}]; jae 9f",
    "mov [rax], rcx; add qword ptr [r8 + {next}], 8; ret",
    "8: cmp dword ptr [rdx], 0; jne 9f; mov dword ptr [rdx], 1",
    "9: ret",

    // No input can supply one of the kernel's addresses, so those are left out.
    "paracell_compared:",
    "cmp rdi, rsi; je 9f; mov rax, rsi; shr rax, 41; cmp rax, {stacks} >> 41; je 9f",
    "mov rax, [r8 + {next}]; cmp rax, [r8 + {end}]; jae 9f",
    "mov [rax], rdx; mov [rax + 8], rdi; mov [rax + 16], rsi; mov [rax + 24], rcx",
    "add qword ptr [r8 + {next}], 32",
    "9: ret",
    "paracell_comparison cmp1, 0, movzx, dil, sil, edi, esi",
    "paracell_comparison const_cmp1, 1, movzx, dil, sil, edi, esi",
    "paracell_comparison cmp2, 2, movzx, di, si, edi, esi",
    "paracell_comparison const_cmp2, 3, movzx, di, si, edi, esi",
    "paracell_comparison cmp4, 4, mov, edi, esi, edi, esi",
    "paracell_comparison const_cmp4, 5, mov, edi, esi, edi, esi",
    "paracell_comparison cmp8, 6, mov, rdi, rsi, rdi, rsi",
    "paracell_comparison const_cmp8, 7, mov, rdi, rsi, rdi, rsi",

    // It is given the value, and a list: the number of cases, their width in bits, and the cases.
    "__sanitizer_cov_trace_switch:",
    "paracell_tracer {comparisons}, 9f",
    "mov r9, rsi; mov rsi, rdi; mov r10, [r9]; mov rcx, [rsp]",
    "bsf rdx, [r9 + 8]; lea edx, [2 * rdx - 5]; and edx, 7",
    "8: sub r10, 1; jb 9f; mov rdi, [r9 + 8 * r10 + 16]; call paracell_compared; jmp 8b",
    "9: ret",

    ".type paracell_stack_overflow, @function",
    "paracell_stack_overflow: ud2",
    ".size paracell_stack_overflow, 2",
    ".popsection",
    table = sym TABLE,
    stacks = const DIRECT_MAP + STACKS.start,
    stacks_bits = const (STACKS.end - STACKS.start).ilog2(),
    stack = const STACK_SIZE,
    margin = const STACK_MARGIN,
    mode = const TRACER + offset_of!(Tracer, mode),
    stamp = const TRACER + offset_of!(Tracer, stamp),
    next = const TRACER + offset_of!(Tracer, next),
    end = const TRACER + offset_of!(Tracer, end),
    blocks = const Mode::Blocks as u32,
    comparisons = const Mode::Comparisons as u32,
);
