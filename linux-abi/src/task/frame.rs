//! What a signal handler finds on its stack.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{SigSet, SigStack, UserSigInfo};

/// `struct sigcontext`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SigContext {
    /// r8 to r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip and rflags.
    pub registers: [u64; 18],
    /// cs, gs, fs and ss.
    pub segments: [u16; 4],
    /// The error code of the thread's last exception.
    pub error: u64,
    /// Its vector.
    pub trap: u64,
    /// The signal mask again.
    pub old_mask: SigSet,
    /// The address of the thread's last page fault.
    pub fault_address: u64,
    /// The address of the FPU state, or 0.
    pub fpu_state: u64,
    /// Unused.
    pub reserved: [u64; 8],
}

impl SigContext {
    /// The segments of a 64-bit application.
    pub const USER_SEGMENTS: [u16; 4] = [0x33, 0, 0, 0x2b];
}

/// The kernel's `struct ucontext`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct UContext {
    /// `UC_*`.
    pub flags: u64,
    /// Always 0.
    pub link: u64,
    /// The alternate stack's settings.
    pub stack: SigStack,
    /// The interrupted state.
    pub machine: SigContext,
    /// The signal mask to go back to.
    pub mask: SigSet,
}

impl UContext {
    /// `UC_FP_XSTATE | UC_SIGCONTEXT_SS | UC_STRICT_RESTORE_SS`.
    pub const FLAGS: u64 = 7;
}

/// `struct rt_sigframe`. The FPU state lies above it.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SignalFrame {
    /// The handler's return address.
    pub restorer: u64,
    /// The handler's third argument.
    pub context: UContext,
    /// Its second.
    pub info: UserSigInfo,
}

const _: () = assert!(size_of::<SigContext>() == 256 && size_of::<SignalFrame>() == 440);
