//! Arguments whose meaning their type doesn't tell: buffers, lists, modes, signals and commands.

use alloc::string::String;
use core::fmt::Write;

use linux_abi::task::Signal;
use linux_abi::time::Timespec;
use linux_abi::{Syscall, general as raw, ioctl};
use mm::{IoVec, UserPtr};

use super::text::{show_bytes, show_string, show_strings};
use crate::args::{Arg, show_address};

/// The most parts that are shown of a gathered write.
const PARTS_SHOWN: u64 = 4;

type Names = &'static [(u32, &'static str)];

macro_rules! names {
    ($module:ident: $($name:ident)*) => { &[$(($module::$name, stringify!($name))),*] };
}

const WHENCE: Names = names!(raw: SEEK_SET SEEK_CUR SEEK_END SEEK_DATA SEEK_HOLE);
const MASKING: Names = names!(raw: SIG_BLOCK SIG_UNBLOCK SIG_SETMASK);
const EPOLL: Names = names!(raw: EPOLL_CTL_ADD EPOLL_CTL_DEL EPOLL_CTL_MOD);
const IOCTL: Names = names!(ioctl:
    TCGETS TCSETS TCSETSW TIOCGWINSZ TIOCGPGRP TIOCSPGRP FIONREAD FIONBIO FIOCLEX FIONCLEX);
const FCNTL: Names = names!(raw:
    F_DUPFD F_DUPFD_CLOEXEC F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW F_OFD_GETLK
    F_OFD_SETLK F_OFD_SETLKW F_GETPIPE_SZ F_SETPIPE_SZ F_ADD_SEALS F_GET_SEALS);
const FUTEX: Names = names!(raw:
    FUTEX_WAIT FUTEX_WAKE FUTEX_REQUEUE FUTEX_CMP_REQUEUE FUTEX_WAKE_OP FUTEX_LOCK_PI
    FUTEX_UNLOCK_PI FUTEX_WAIT_BITSET FUTEX_WAKE_BITSET FUTEX_WAIT_PRIVATE FUTEX_WAKE_PRIVATE
    FUTEX_REQUEUE_PRIVATE FUTEX_CMP_REQUEUE_PRIVATE FUTEX_WAKE_OP_PRIVATE FUTEX_LOCK_PI_PRIVATE
    FUTEX_UNLOCK_PI_PRIVATE FUTEX_WAIT_BITSET_PRIVATE FUTEX_WAKE_BITSET_PRIVATE);
const ADVICE: Names = names!(raw:
    MADV_NORMAL MADV_RANDOM MADV_SEQUENTIAL MADV_WILLNEED MADV_DONTNEED MADV_FREE MADV_REMOVE
    MADV_DONTFORK MADV_DOFORK MADV_HUGEPAGE MADV_NOHUGEPAGE MADV_WIPEONFORK MADV_POPULATE_READ
    MADV_POPULATE_WRITE);
const CLOCKS: Names = names!(raw:
    CLOCK_REALTIME CLOCK_MONOTONIC CLOCK_PROCESS_CPUTIME_ID CLOCK_THREAD_CPUTIME_ID
    CLOCK_MONOTONIC_RAW CLOCK_REALTIME_COARSE CLOCK_MONOTONIC_COARSE CLOCK_BOOTTIME CLOCK_TAI);
const RESOURCES: Names = names!(raw:
    RLIMIT_CPU RLIMIT_FSIZE RLIMIT_DATA RLIMIT_STACK RLIMIT_CORE RLIMIT_RSS RLIMIT_NPROC
    RLIMIT_NOFILE RLIMIT_MEMLOCK RLIMIT_AS RLIMIT_SIGPENDING RLIMIT_NICE RLIMIT_RTPRIO);

/// What an argument is.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    /// Bytes that the call reads. The next argument counts them.
    BytesIn,
    /// Bytes that the call writes. Its result counts them.
    BytesOut,
    /// Vectors of bytes that the call reads. The next argument counts the vectors.
    PartsIn,
    /// A string that the call writes.
    StringOut,
    /// A list of strings.
    Strings,
    /// Two descriptors that the call writes.
    PairOut,
    /// A length of time, or a deadline.
    Time,
    /// Permission bits.
    Mode,
    /// A signal's number.
    Signal,
    /// One of some named numbers.
    Named(Names),
}

impl Shape {
    /// The shape of a call's argument, if it has one.
    pub fn of(syscall: Syscall, index: usize) -> Option<Self> {
        use Syscall::*;
        Some(match (syscall, index) {
            (write | pwrite64, 1) | (sethostname | setdomainname, 0) => Self::BytesIn,
            (read | pread64 | readlink, 1) | (readlinkat, 2) | (getrandom, 0) => Self::BytesOut,
            (writev | pwritev | pwritev2, 1) => Self::PartsIn,
            (getcwd, 0) => Self::StringOut,
            (execve, 1) | (execveat, 2) => Self::Strings,
            (pipe | pipe2, 0) => Self::PairOut,
            (nanosleep, 0) | (clock_nanosleep | ppoll | rt_sigtimedwait, 2) => Self::Time,
            (umask, 0) | (creat | mkdir | chmod | fchmod | mknod, 1) => Self::Mode,
            (open | mkdirat | fchmodat | fchmodat2 | mknodat, 2) | (openat, 3) => Self::Mode,
            (rt_sigaction, 0) | (tgkill | rt_tgsigqueueinfo, 2) => Self::Signal,
            (kill | tkill | rt_sigqueueinfo | pidfd_send_signal, 1) => Self::Signal,
            (lseek, 2) => Self::Named(WHENCE),
            (rt_sigprocmask, 0) => Self::Named(MASKING),
            (epoll_ctl, 1) => Self::Named(EPOLL),
            (ioctl, 1) => Self::Named(IOCTL),
            (fcntl, 1) => Self::Named(FCNTL),
            (futex, 1) => Self::Named(FUTEX),
            (madvise, 2) => Self::Named(ADVICE),
            (clock_gettime | clock_getres | clock_nanosleep, 0) => Self::Named(CLOCKS),
            (timer_create | timerfd_create, 0) => Self::Named(CLOCKS),
            (getrlimit | setrlimit, 0) | (prlimit64, 1) => Self::Named(RESOURCES),
            _ => return None,
        })
    }

    /// Shows the first of `args` before the call runs.
    pub fn show_before(self, args: &[u64], out: &mut String) {
        let raw = args[0];
        match self {
            Self::BytesIn => show_bytes(raw, args[1] as usize, out),
            Self::PartsIn => show_parts(raw, args[1], out),
            Self::Strings => show_strings(raw, out),
            Self::BytesOut | Self::StringOut | Self::PairOut => show_address(raw, out),
            Self::Time => match UserPtr::<Timespec>::new(raw as usize).read() {
                Ok(time) => _ = write!(out, "{{tv_sec={}, tv_nsec={}}}", time.sec, time.nsec),
                Err(_) => show_address(raw, out),
            },
            Self::Mode => _ = write!(out, "0{:02o}", raw as u16),
            Self::Signal => show_signal(raw, out),
            Self::Named(names) => match names.iter().find(|name| name.0 == raw as u32) {
                Some((_, name)) => out.push_str(name),
                None => _ = write!(out, "{:#x}", raw as u32),
            },
        }
    }

    /// Replaces `shown` with what the call wrote, now that it has returned `result`.
    pub fn show_after(self, raw: u64, result: usize, shown: &mut String) {
        let mut out = String::new();
        match self {
            Self::BytesOut => show_bytes(raw, result, &mut out),
            Self::StringOut => show_string(raw, &mut out),
            Self::PairOut => match UserPtr::<[i32; 2]>::new(raw as usize).read() {
                Ok(pair) => _ = write!(out, "{pair:?}"),
                Err(_) => return,
            },
            _ => return,
        }
        *shown = out;
    }
}

pub(super) fn show_signal(raw: u64, out: &mut String) {
    match Signal::new(raw as u32).and_then(Signal::name) {
        Some(name) => out.push_str(name),
        None => <i32 as Arg>::show(raw, out),
    }
}

fn show_parts(address: u64, count: u64, out: &mut String) {
    out.push('[');
    for index in 0..count.min(PARTS_SHOWN + 1) {
        if index > 0 {
            out.push_str(", ");
        }
        match UserPtr::<IoVec>::new(address as usize)
            .add(index as usize)
            .read()
        {
            Ok(part) if index < PARTS_SHOWN => show_bytes(part.base as u64, part.len, out),
            _ => out.push_str("..."),
        }
    }
    out.push(']');
}
