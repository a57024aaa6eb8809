//! The syscall gate, and the one way back to the application.
//!
//! Nothing here touches the application's stack. The way back starts by testing for a kick, and
//! changes nothing in the context. So a kick that lands anywhere in it can abandon it, and is
//! never lost.

use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::ops::Range;

use crate::{Area, UserContext};

pub(crate) const GATED: u32 = 0;
pub(crate) const KICKED: u32 = 1;
pub(crate) const TRAPPED: u32 = 2;

/// The flags that are always set in ring 3.
pub(crate) const FIXED_FLAGS: u64 = 0x202;
/// TF, DF, NT, AC and ID: the flags that `sahf` can't restore, and that the kernel wants clear.
pub(crate) const RARE_FLAGS: u32 = 0x24_4500;
/// Every key shut but key 0.
pub(crate) const USER_PKRU: u32 = 0x5555_5554;

global_asm!(
    ".macro each_register op",
    r".set .Lslot, {regs}",
    ".irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx",
    r"\op \register, .Lslot",
    ".set .Lslot, .Lslot + 8",
    ".endr",
    ".endm",
    ".macro save_register register, slot",
    r"mov [rax + \slot], \register",
    ".endm",
    ".macro load_register register, slot",
    r"mov \register, [rdx + \slot]",
    ".endm",
    ".macro save_vectors",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    r"movaps [rax + 16 * \n], xmm\n",
    ".endr",
    ".endm",
    // Sets PKRU if there are keys, and leaves the flags alone.
    ".macro set_keys value",
    "mov rcx, gs:[{keys}]",
    "jrcxz 9f",
    r"mov eax, \value",
    "mov ecx, 0",
    "mov edx, 0",
    "wrpkru",
    "9:",
    ".endm",
    ".macro finish_leaving",
    "each_register load_register",
    "set_keys {user_pkru}",
    "mov rax, gs:[{scratch}]",
    "mov rcx, gs:[{scratch} + 8]",
    "mov rdx, gs:[{scratch} + 16]",
    ".endm",

    ".text",
    ".irp name, enter_keyed, enter, leave, door, leave_end, trapped, preempted, kicked",
    r".globl paracell_gate_\name",
    r".hidden paracell_gate_\name",
    ".endr",

    // From a trampoline: rcx is the address after the site, and r11 is where to go on.
    ".p2align 6",
    "paracell_gate_enter_keyed:",
    "mov gs:[{scratch}], rax",
    "mov gs:[{scratch} + 8], rcx",
    "mov gs:[{scratch} + 16], rdx",
    "mov eax, 0",
    "mov ecx, 0",
    "mov edx, 0",
    "wrpkru",
    "mov rcx, gs:[{scratch} + 8]",
    "mov rdx, gs:[{scratch} + 16]",
    "jmp 1f",
    ".p2align 6",
    "paracell_gate_enter:",
    "mov gs:[{scratch}], rax",
    "1:",
    "mov rax, gs:[{context}]",
    "mov [rax + {rsp}], rsp",
    "mov rsp, gs:[{kernel_sp}]",
    "mov [rax + {resume}], r11",
    "pushfq",
    "pop r11",
    "mov [rax + {rflags}], r11",
    "each_register save_register",
    "mov [rax + {rdx}], rdx",
    "mov [rax + {rcx}], rcx",
    "mov [rax + {rip}], rcx",
    "mov [rax + {site}], rcx",
    "mov rdx, gs:[{scratch}]",
    "mov [rax + {rax}], rdx",
    "save_vectors",
    "mov eax, {GATED}",
    "test r11d, {rare_flags}",
    "jnz 2f",
    "jmp qword ptr gs:[{kernel_ip}]",
    "2:",
    "push {fixed_flags}",
    "popfq",
    "jmp qword ptr gs:[{kernel_ip}]",

    // From the kernel: rdx is the context, and rsi is where to go.
    ".p2align 6",
    "paracell_gate_leave:",
    "cmp qword ptr gs:[{kicked}], 0",
    "jne paracell_gate_kicked",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    r"movaps xmm\n, [rdx + 16 * \n]",
    ".endr",
    "mov rax, [rdx + {rax}]",
    "mov gs:[{scratch}], rax",
    "mov rax, [rdx + {rcx}]",
    "mov gs:[{scratch} + 8], rax",
    "mov rax, [rdx + {rdx}]",
    "mov gs:[{scratch} + 16], rax",
    "mov ecx, [rdx + {rflags}]",
    "or ecx, {fixed_flags}",
    "test ecx, gs:[{slow_flags}]",
    "jnz 3f",
    "mov gs:[{target}], rsi",
    // The addition overflows if OF was set, and `sahf` does the rest.
    "mov eax, ecx",
    "shl eax, 8",
    "and ecx, 0x800",
    "add ecx, 0x7fffffff",
    "sahf",
    "mov rsp, [rdx + {rsp}]",
    "finish_leaving",
    "jmp qword ptr gs:[{target}]",
    "3:",
    "mov gs:[{iret}], rsi",
    "mov eax, cs",
    "mov gs:[{iret} + 8], rax",
    "and ecx, {rare_flags} | 0x8d5",
    "or ecx, {fixed_flags}",
    "mov gs:[{iret} + 16], rcx",
    "mov rax, [rdx + {rsp}]",
    "mov gs:[{iret} + 24], rax",
    "mov eax, ss",
    "mov gs:[{iret} + 32], rax",
    "mov rdi, gs:[{door}]",
    "test rdi, rdi",
    "jz 5f",
    // An address that isn't canonical faults here, and not in the nucleus.
    "mov rax, rsi",
    "shl rax, 16",
    "sar rax, 16",
    "cmp rax, rsi",
    "je 6f",
    "hlt",
    "5:",
    "mov rsp, gs:[{this}]",
    "add rsp, {iret}",
    "finish_leaving",
    "iretq",
    "6:",
    ".irp n, 0, 8, 16",
    r"mov rax, gs:[{scratch} + \n]",
    r"mov [rdi + \n], rax",
    ".endr",
    ".irp n, 0, 8, 16, 24, 32",
    r"mov rax, gs:[{iret} + \n]",
    r"mov [rdi + 24 + \n], rax",
    ".endr",
    "each_register load_register",
    "mov eax, [rdx + {own_pkru}]",
    "mov rcx, gs:[{own_keys}]",
    "jrcxz 7f",
    "xor ecx, ecx",
    "xor edx, edx",
    "wrpkru",
    "7:",
    "paracell_gate_door:",
    "hlt",
    "paracell_gate_leave_end:",

    // From the interrupt gate, with the application's FPU state back in the CPU. If esi isn't 0,
    // xmm0-15 are the application's too.
    "paracell_gate_trapped:",
    "mov rsp, gs:[{kernel_sp}]",
    "test esi, esi",
    "jz 4f",
    "mov rax, gs:[{context}]",
    "save_vectors",
    "4:",
    "mov eax, {TRAPPED}",
    "jmp qword ptr gs:[{kernel_ip}]",

    // From `rt_sigreturn` after a kick, with the same esi. The key may be shut.
    "paracell_gate_preempted:",
    "set_keys 0",
    "test esi, esi",
    "jz paracell_gate_kicked",
    "mov rax, gs:[{context}]",
    "save_vectors",
    "paracell_gate_kicked:",
    "mov qword ptr gs:[{kicked}], 0",
    "mov eax, {KICKED}",
    "jmp qword ptr gs:[{kernel_ip}]",

    ".irp name, each_register, save_register, load_register, save_vectors, set_keys, finish_leaving",
    r".purgem \name",
    ".endr",
    scratch = const offset_of!(Area, scratch),
    target = const offset_of!(Area, target),
    keys = const offset_of!(Area, keys),
    kicked = const offset_of!(Area, kicked),
    context = const offset_of!(Area, context),
    kernel_sp = const offset_of!(Area, kernel_sp),
    kernel_ip = const offset_of!(Area, kernel_ip),
    this = const offset_of!(Area, this),
    iret = const offset_of!(Area, iret_frame),
    slow_flags = const offset_of!(Area, slow_flags),
    door = const offset_of!(Area, door),
    own_keys = const offset_of!(Area, own_keys),
    own_pkru = const offset_of!(UserContext, keys),
    regs = const offset_of!(UserContext, regs),
    rax = const offset_of!(UserContext, regs.rax),
    rcx = const offset_of!(UserContext, regs.rcx),
    rdx = const offset_of!(UserContext, regs.rdx),
    rsp = const offset_of!(UserContext, regs.rsp),
    rip = const offset_of!(UserContext, regs.rip),
    rflags = const offset_of!(UserContext, regs.rflags),
    site = const offset_of!(UserContext, site),
    resume = const offset_of!(UserContext, resume),
    rare_flags = const RARE_FLAGS,
    fixed_flags = const FIXED_FLAGS,
    user_pkru = const USER_PKRU,
    GATED = const GATED,
    KICKED = const KICKED,
    TRAPPED = const TRAPPED,
);

const _: () = assert!(offset_of!(UserContext, xmm) == 0);

unsafe extern "C" {
    fn paracell_gate_enter_keyed();
    fn paracell_gate_enter();
    fn paracell_gate_leave();
    fn paracell_gate_door();
    fn paracell_gate_leave_end();
    pub(crate) fn paracell_gate_trapped();
    pub(crate) fn paracell_gate_preempted();
}

/// The address of the syscall gate.
pub(crate) fn entry(keys: bool) -> usize {
    let entry = if keys {
        paracell_gate_enter_keyed
    } else {
        paracell_gate_enter
    };
    entry as *const () as usize
}

/// The address of the `hlt`, whose fault calls on a nucleus to take a [`Door`](crate::Door).
pub fn door_site() -> usize {
    paracell_gate_door as *const () as usize
}

/// The code that leads back to the application.
pub(crate) fn way_back() -> Range<usize> {
    paracell_gate_leave as *const () as usize..paracell_gate_leave_end as *const () as usize
}

/// Runs `context` from `target`, and says how it came back.
#[inline(always)]
pub(crate) fn run(context: &mut UserContext, target: u64) -> u32 {
    let exit: u32;
    // SAFETY: every way back from the application arrives at the label with this stack, the key
    // open and DF clear. All other registers are declared lost, and the context outlives the run.
    unsafe {
        asm!(
            "push rbx",
            "push rbp",
            "lea rax, [rip + 2f]",
            "mov gs:[{kernel_ip}], rax",
            "mov gs:[{kernel_sp}], rsp",
            "mov gs:[{context}], rdx",
            "jmp {leave}",
            "2:",
            "pop rbp",
            "pop rbx",
            kernel_ip = const offset_of!(Area, kernel_ip),
            kernel_sp = const offset_of!(Area, kernel_sp),
            context = const offset_of!(Area, context),
            leave = sym paracell_gate_leave,
            inout("rdx") context => _,
            inout("rsi") target => _,
            out("eax") exit,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("C"),
        );
    }
    exit
}
