//! The structs of `ptrace` and `seccomp`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// How audit and seccomp name this architecture.
pub const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

/// `struct user_regs_struct`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct UserRegisters {
    pub r15: u64,
    pub r14: u64,
    pub r13: u64,
    pub r12: u64,
    pub rbp: u64,
    pub rbx: u64,
    pub r11: u64,
    pub r10: u64,
    pub r9: u64,
    pub r8: u64,
    pub rax: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub orig_rax: u64,
    pub rip: u64,
    pub cs: u64,
    pub rflags: u64,
    pub rsp: u64,
    pub ss: u64,
    pub fs_base: u64,
    pub gs_base: u64,
    /// DS, ES, FS and GS.
    pub selectors: [u64; 4],
}

/// `struct ptrace_syscall_info`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SyscallInfo {
    pub op: u32,
    pub arch: u32,
    pub ip: u64,
    pub sp: u64,
    /// The number, six arguments and a filter's data; or the result and whether it is an error.
    pub values: [u64; 8],
}

/// `struct seccomp_data`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SeccompData {
    pub number: u32,
    pub arch: u32,
    pub ip: u64,
    pub args: [u64; 6],
}

/// `struct sock_filter`: an instruction of classic BPF.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BpfInstruction {
    pub code: u16,
    pub if_true: u8,
    pub if_false: u8,
    pub operand: u32,
}

impl BpfInstruction {
    /// The one whose bytes are those of `bits`.
    pub fn from_bits(bits: u64) -> Self {
        zerocopy::transmute!(bits)
    }
}

/// `struct sock_fprog`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BpfProgram {
    pub len: u16,
    pub padding: [u16; 3],
    pub instructions: usize,
}
