//! The upcall: where the nucleus passes each exception and interrupt, in ring 3.
//!
//! It does what a host does to deliver a signal. It moves the event from the vCPU's desk to the
//! carrier's signal stack, with all the registers, and then lets the interrupt gate decide.

use core::arch::global_asm;
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use gate::interrupt::Moment;
use gate::{Area, FPU_FEATURES, FPU_LEN, Registers};
use hypercall::kvm::{BUS_VECTOR, KICK_VECTOR, SYSCALL_ENTRY, USER_CODE, USER_DATA};

use super::cpu::unmask;
use super::nucleus::{Desk, Event, FROM_APPLICATION};
use super::traps;
use crate::boot;
use crate::carrier::Carrier;

/// What the upcall puts on the signal stack, above the FPU state.
#[repr(C)]
struct Frame {
    regs: Registers,
    cr2: u64,
    vector: u64,
    error: u64,
    keys: u64,
}

/// What a function may keep below its stack pointer.
const RED_ZONE: usize = 128;
/// The offset of the header in the FPU state, which must start as zeros.
const FPU_HEADER: usize = 512;

global_asm!(
    ".text",
    ".globl paracell_upcall, paracell_upcall_keyed",
    ".hidden paracell_upcall, paracell_upcall_keyed",
    // The stack pointer is at the event, and only rax, rbx, rcx and rdx are free. Any key may be shut.
    "paracell_upcall_keyed:",
    "xor ecx, ecx",
    "rdpkru",
    "mov ebx, eax",
    "xor eax, eax",
    "wrpkru",
    "paracell_upcall:",
    "mov rdx, rsp",
    "mov rax, [rdx + {area} - {event}]",
    "wrgsbase rax",
    "lea rsp, [rax + {area_size}]",
    // The kernel may have been on the signal stack already. An application's word isn't taken for that.
    "test qword ptr [rdx + {vector}], {from_application}",
    "jnz 2f",
    "mov rcx, [rdx + {rsp}]",
    "sub rcx, rax",
    "sub rcx, {signal_stack}",
    "cmp rcx, {area_size} - {signal_stack}",
    "jae 2f",
    "lea rsp, [rax + rcx + {signal_stack} - {red_zone}]",
    "2:",
    "push rbx",
    ".irp field, {error}, {vector}, {cr2}, {rflags}, {rip}, {rsp}, {rcx}, {rax}, {rdx}, {rbx}",
    r"push qword ptr [rdx + \field]",
    ".endr",
    ".irp register, rbp, rsi, rdi, r15, r14, r13, r12, r11, r10, r9, r8",
    r"push \register",
    ".endr",
    "mov rbx, rsp",
    "sub rsp, {fpu_len}",
    "and rsp, -64",
    ".irp n, 0, 8, 16, 24, 32, 40, 48, 56",
    r"mov qword ptr [rsp + {fpu_header} + \n], 0",
    ".endr",
    "mov eax, {features}",
    "xor edx, edx",
    "xsave64 [rsp]",
    "mov rdi, rbx",
    "mov rsi, rsp",
    "call {handle}",
    // Back to the kernel: never to an application.
    "mov eax, {features}",
    "xor edx, edx",
    "xrstor64 [rsp]",
    "push {user_data}",
    "push qword ptr [rbx + {saved_rsp}]",
    "push qword ptr [rbx + {saved_rflags}]",
    "push {user_code}",
    "push qword ptr [rbx + {saved_rip}]",
    ".set .Lsaved, 0",
    ".irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rax, rdx, rax, rcx",
    r"mov \register, [rbx + .Lsaved]",
    ".set .Lsaved, .Lsaved + 8",
    ".endr",
    "mov rbx, [rbx + {saved_rbx}]",
    "iretq",
    area = const offset_of!(Desk, area),
    event = const offset_of!(Desk, event),
    area_size = const Area::SIZE,
    signal_stack = const Area::SIGNAL_STACK,
    red_zone = const RED_ZONE,
    from_application = const FROM_APPLICATION,
    cr2 = const offset_of!(Event, cr2),
    vector = const offset_of!(Event, vector),
    error = const offset_of!(Event, error),
    rax = const offset_of!(Event, rax),
    rbx = const offset_of!(Event, rbx),
    rcx = const offset_of!(Event, rcx),
    rdx = const offset_of!(Event, rdx),
    rsp = const offset_of!(Event, rsp),
    rip = const offset_of!(Event, rip),
    rflags = const offset_of!(Event, rflags),
    saved_rbx = const offset_of!(Registers, rbx),
    saved_rsp = const offset_of!(Registers, rsp),
    saved_rip = const offset_of!(Registers, rip),
    saved_rflags = const offset_of!(Registers, rflags),
    fpu_len = const FPU_LEN,
    fpu_header = const FPU_HEADER,
    features = const FPU_FEATURES,
    user_code = const USER_CODE,
    user_data = const USER_DATA,
    handle = sym handle,
);

/// Where the nucleus is to pass events, on a CPU with PKRU or without.
pub fn entry(has_keys: bool) -> usize {
    unsafe extern "C" {
        fn paracell_upcall();
        fn paracell_upcall_keyed();
    }
    (if has_keys {
        paracell_upcall_keyed
    } else {
        paracell_upcall
    }) as *const () as usize
}

extern "C" fn handle(frame: &mut Frame, fpu: *const u8) {
    let context = &Carrier::current().kvm;
    let was_masked = context.is_masked.load(Relaxed);
    context.is_masked.store(true, SeqCst);
    context.cpu().mailbox().blocked.store(0, SeqCst);

    let is_apart = frame.vector & FROM_APPLICATION != 0;
    let (vector, ip) = (frame.vector as u8, frame.regs.rip as usize);
    let mut moment = Moment {
        in_application: is_apart || !boot::text().contains(&ip),
        regs: &mut frame.regs,
        fpu,
        features: FPU_FEATURES.into(),
        keys: is_apart.then_some(frame.keys as u32),
    };
    let attend = || (!was_masked).then(unmask);
    if vector == KICK_VECTOR && ip != SYSCALL_ENTRY {
        if !was_masked {
            // SAFETY: it is what the nucleus has interrupted.
            unsafe { moment.kick() };
        }
        attend();
        return;
    }
    attend();
    let trap = match vector {
        _ if ip == SYSCALL_ENTRY => Some(traps::syscall(moment.regs)),
        BUS_VECTOR => traps::bus_error(context, ip),
        _ => Some(traps::exception(
            context,
            &mut moment,
            vector,
            frame.error,
            frame.cr2 as usize,
        )),
    };
    // SAFETY: as above, and nothing on this stack needs a destructor.
    unsafe {
        match trap {
            Some(trap) => moment.trap(trap),
            None => _ = moment.kick(),
        }
    }
}
