//! Numbers and structs of processes, signals, futexes, timers and scheduling.

mod frame;
mod futex;
#[allow(missing_docs, reason = "clone(2) describes its flags")]
mod process;
mod resource;
mod siginfo;
mod signal;
mod timer;

pub use frame::{SigContext, SignalFrame, UContext};
pub use futex::RobustListHead;
pub use process::{
    ARCH_GET_CPUID, ARCH_GET_FS, ARCH_GET_GS, ARCH_SET_FS, CapData, CapHeader, CloneArgs,
    CloneFlags, Pid, WaitOptions, WaitStatus,
};
pub use resource::{Resource, Rlimit, Rusage, SchedAttr, Tms};
pub use siginfo::{SigInfo, SignalfdInfo, UserSigInfo};
pub use signal::{ActionFlags, DefaultAction, SigAction, SigSet, SigStack, Signal};
pub use timer::{Itimerspec, Itimerval, SigEvent};
