//! Numbers and structs of processes, signals, futexes, timers and scheduling.

mod frame;
mod futex;
#[allow(missing_docs, reason = "clone(2) describes its flags")]
mod process;
mod resource;
mod siginfo;
mod signal;
mod timer;
#[allow(missing_docs, reason = "ptrace(2) and seccomp(2) describe them")]
mod trace;

pub use frame::{SigContext, SignalFrame, UContext};
pub use futex::{FutexWaiter, RobustListHead};
pub use process::{
    ADDR_NO_RANDOMIZE, ARCH_GET_CPUID, ARCH_GET_FS, ARCH_GET_GS, ARCH_SET_CPUID, ARCH_SET_FS,
    CapData, CapHeader, CloneArgs, CloneFlags, PER_LINUX32, Pid, STICKY_TIMEOUTS, UNAME26,
    WaitOptions, WaitStatus,
};
pub use resource::{Resource, Rlimit, Rusage, SchedAttr, Tms};
pub use siginfo::{SigInfo, SignalfdInfo, UserSigInfo};
pub use signal::{ActionFlags, DefaultAction, SigAction, SigSet, SigStack, Signal};
pub use timer::{Itimerspec, Itimerval, SigEvent};
pub use trace::{
    AUDIT_ARCH_X86_64, BpfInstruction, BpfProgram, SeccompData, SyscallInfo, UserRegisters,
};
