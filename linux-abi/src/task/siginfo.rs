//! What a signal says about its cause.

use linux_raw_sys::general as raw;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Pid, SigSet, Signal};

/// The 48 bytes of `siginfo_t` that Linux keeps.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SigInfo {
    /// The signal's number.
    pub signo: u32,
    /// Unused by the kernel.
    pub errno: i32,
    /// The cause: `SI_*`, or a code of this signal's own.
    pub code: i32,
    /// Unused.
    pub padding: u32,
    /// The union, whose layout follows from `signo` and `code`.
    pub fields: [u64; 4],
}

const fn pair(low: u32, high: u32) -> u64 {
    low as u64 | (high as u64) << 32
}

impl SigInfo {
    const fn new(signal: Signal, code: i32, fields: [u64; 4]) -> Self {
        Self {
            signo: signal.number(),
            errno: 0,
            code,
            padding: 0,
            fields,
        }
    }

    /// From the kernel itself.
    pub const fn kernel(signal: Signal) -> Self {
        Self::new(signal, raw::SI_KERNEL as i32, [0; 4])
    }

    /// From a process, by `kill` (`SI_USER`) or `tgkill` (`SI_TKILL`).
    pub const fn sent(signal: Signal, code: i32, pid: Pid, uid: u32) -> Self {
        Self::new(signal, code, [pair(pid, uid), 0, 0, 0])
    }

    /// From a message queue, to which a process has sent.
    pub const fn message(signal: Signal, pid: Pid, uid: u32, value: u64) -> Self {
        Self::new(signal, raw::SI_MESGQ, [pair(pid, uid), value, 0, 0])
    }

    /// From an instruction.
    pub const fn fault(signal: Signal, code: i32, address: usize) -> Self {
        Self::new(signal, code, [address as u64, 0, 0, 0])
    }

    /// From a file that has become ready.
    pub const fn ready(signal: Signal, code: i32, band: u32, fd: i32) -> Self {
        Self::new(signal, code, [band as u64, fd as u32 as u64, 0, 0])
    }

    /// From a POSIX timer.
    pub const fn timer(signal: Signal, id: i32, value: u64) -> Self {
        Self::new(signal, raw::SI_TIMER, [pair(id as u32, 0), value, 0, 0])
    }

    /// From a child that has changed state, after `ticks` of CPU time.
    pub const fn child(
        signal: Signal,
        code: u32,
        pid: Pid,
        uid: u32,
        status: u32,
        ticks: u64,
    ) -> Self {
        Self::new(
            signal,
            code as i32,
            [pair(pid, uid), status as u64, ticks, 0],
        )
    }

    /// From a seccomp filter, which has returned `data` for the call with this number.
    pub const fn filtered(ip: u64, number: u32, data: u16) -> Self {
        let fields = [ip, pair(number, super::AUDIT_ARCH_X86_64), 0, 0];
        Self {
            errno: data as i32,
            ..Self::new(Signal::SIGSYS, raw::SYS_SECCOMP as i32, fields)
        }
    }

    /// `si_pid` and `si_uid`, if it is of a kind in which the kernel puts those.
    pub const fn sender(&self) -> Option<(Pid, u32)> {
        let is_of_child =
            self.signo == raw::SIGCHLD && self.code > 0 && self.code < raw::SI_KERNEL as i32;
        match is_of_child || matches!(self.code, 0 | raw::SI_QUEUE | raw::SI_TKILL | raw::SI_MESGQ)
        {
            true => Some((self.fields[0] as u32, (self.fields[0] >> 32) as u32)),
            false => None,
        }
    }

    /// Changes them.
    pub const fn set_sender(&mut self, pid: Pid, uid: u32) {
        self.fields[0] = pair(pid, uid);
    }

    /// Sets a fault's `si_pkey`.
    pub const fn set_key(&mut self, key: u8) {
        self.fields[2] = key as u64;
    }

    /// A timer's `si_overrun`.
    pub const fn overrun(&self) -> u32 {
        (self.fields[0] >> 32) as u32
    }

    /// Adds to a timer's `si_overrun`, which stops at `DELAYTIMER_MAX`.
    pub fn add_overrun(&mut self, count: u64) {
        let total = count
            .saturating_add(self.overrun().into())
            .min(i32::MAX as u64);
        self.fields[0] = pair(self.fields[0] as u32, total as u32);
    }
}

/// The whole of `siginfo_t`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct UserSigInfo {
    /// The part that means something.
    pub info: SigInfo,
    /// Zeros.
    pub padding: [u64; 10],
}

impl From<SigInfo> for UserSigInfo {
    fn from(info: SigInfo) -> Self {
        Self {
            info,
            padding: [0; 10],
        }
    }
}

/// `struct signalfd_siginfo`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
#[allow(missing_docs, reason = "signalfd(2) describes them")]
pub struct SignalfdInfo {
    pub signo: u32,
    pub errno: i32,
    pub code: i32,
    pub pid: u32,
    pub uid: u32,
    pub fd: i32,
    pub timer: u32,
    pub band: u32,
    pub overrun: u32,
    pub trapno: u32,
    pub status: i32,
    pub int: i32,
    pub ptr: u64,
    pub utime: u64,
    pub stime: u64,
    pub address: u64,
    pub padding: [u64; 6],
}

impl From<SigInfo> for SignalfdInfo {
    fn from(info: SigInfo) -> Self {
        let SigInfo {
            signo,
            errno,
            code,
            fields,
            ..
        } = info;
        let (low, high) = (fields[0] as u32, (fields[0] >> 32) as u32);
        let (int, ptr) = (fields[1] as i32, fields[1]);
        let common = Self {
            signo,
            errno,
            code,
            ..Self::default()
        };
        let sender = Self {
            pid: low,
            uid: high,
            ..common
        };
        let own_code = code > 0 && code < raw::SI_KERNEL as i32;
        match Signal::new(signo) {
            _ if code == raw::SI_TIMER => Self {
                timer: low,
                overrun: high,
                int,
                ptr,
                ..common
            },
            _ if code < 0 && code != raw::SI_SIGIO => Self { int, ptr, ..sender },
            Some(signal) if own_code && SigSet::SYNCHRONOUS.contains(signal) => Self {
                address: fields[0],
                ..common
            },
            Some(Signal::SIGCHLD) if own_code => Self {
                status: int,
                utime: fields[2],
                stime: fields[3],
                ..sender
            },
            _ if own_code || code == raw::SI_SIGIO => Self {
                band: low,
                fd: int,
                ..common
            },
            _ => sender,
        }
    }
}

const _: () = assert!(size_of::<UserSigInfo>() == 128 && size_of::<SignalfdInfo>() == 128);
