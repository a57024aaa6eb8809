//! Arguments whose meaning their type doesn't tell: buffers, lists, modes, signals and commands.

use alloc::string::String;
use core::fmt::Write;

use linux_abi::fs::{OpenFlags, Stat};
use linux_abi::task::{CloneFlags, SigSet, Signal};
use linux_abi::time::Timespec;
use linux_abi::{Syscall, general as raw};
use mm::{IoVec, UserPtr};

use super::names::{self, Names};
use super::sockets;
use super::text::{show_bytes, show_string, show_strings};
use crate::args::{Arg, show_address, show_flags};

/// The most parts that are shown of a gathered write.
const PARTS_SHOWN: u64 = 4;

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
    /// A file's status, which the call writes.
    StatOut,
    /// A child's status, which the call writes if it finds one.
    StatusOut,
    /// A set of signals that the call reads.
    Signals,
    /// An access mode, and flags.
    Open,
    /// Flags, and the signal to send at exit.
    Clone,
    /// Permission bits.
    Mode,
    /// A signal's number.
    Signal,
    /// A socket's type, and flags.
    SocketType,
    /// A socket's address. The next argument is its length.
    SocketAddress,
    /// A message that the call sends.
    Message,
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
            (lseek, 2) => Self::Named(names::WHENCE),
            (rt_sigprocmask, 0) => Self::Named(names::MASKING),
            (epoll_ctl, 1) => Self::Named(names::EPOLL),
            (ioctl, 1) => Self::Named(names::IOCTL),
            (fcntl, 1) => Self::Named(names::FCNTL),
            (futex, 1) => Self::Named(names::FUTEX),
            (madvise, 2) => Self::Named(names::ADVICE),
            (clock_gettime | clock_getres | clock_nanosleep, 0) => Self::Named(names::CLOCKS),
            (timer_create | timerfd_create, 0) => Self::Named(names::CLOCKS),
            (getrlimit | setrlimit, 0) | (prlimit64, 1) => Self::Named(names::RESOURCES),
            (prctl, 0) => Self::Named(names::PRCTL),
            (arch_prctl, 0) => Self::Named(names::ARCH_PRCTL),
            (stat | lstat | fstat, 1) | (newfstatat, 2) => Self::StatOut,
            (wait4, 1) => Self::StatusOut,
            (rt_sigprocmask, 1) | (rt_sigsuspend | rt_sigtimedwait, 0) => Self::Signals,
            (open, 1) | (openat, 2) => Self::Open,
            (clone, 0) => Self::Clone,
            (socket | socketpair, 0) => Self::Named(sockets::FAMILIES),
            (socket | socketpair, 1) => Self::SocketType,
            (socketpair, 3) => Self::PairOut,
            (bind | connect, 1) | (sendto, 4) => Self::SocketAddress,
            (sendto, 1) => Self::BytesIn,
            (recvfrom, 1) => Self::BytesOut,
            (sendmsg, 1) => Self::Message,
            (shutdown, 1) => Self::Named(sockets::DIRECTIONS),
            (getsockopt | setsockopt, 1) => Self::Named(sockets::LEVELS),
            (getsockopt | setsockopt, 2) => Self::Named(sockets::OPTIONS),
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
            Self::BytesOut | Self::StringOut | Self::PairOut | Self::StatOut | Self::StatusOut => {
                show_address(raw, out)
            }
            Self::Signals => show_signals(raw, out),
            Self::SocketType => sockets::show_type(raw, out),
            Self::SocketAddress => sockets::show_name(raw, args[1], out),
            Self::Message => sockets::show_message(raw, out),
            Self::Open => show_open_flags(raw, out),
            Self::Clone => show_clone_flags(raw, out),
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
            Self::StatOut => match UserPtr::<Stat>::new(raw as usize).read() {
                Ok(Stat { mode, size, .. }) => {
                    _ = write!(out, "{{st_mode=0{mode:o}, st_size={size}}}")
                }
                Err(_) => return,
            },
            Self::StatusOut if result > 0 => match UserPtr::<u32>::new(raw as usize).read() {
                Ok(status) => _ = write!(out, "[{status:#x}]"),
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

pub(super) fn show_parts(address: u64, count: u64, out: &mut String) {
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

/// A set that has most signals is shown as `~` and those that it lacks.
fn show_signals(address: u64, out: &mut String) {
    let Ok(mut set) = UserPtr::<SigSet>::new(address as usize).read() else {
        return show_address(address, out);
    };
    if set.0.count_ones() > u64::BITS / 2 {
        out.push('~');
        set.0 = !set.0;
    }
    out.push('[');
    for (index, signal) in set.iter().enumerate() {
        if index > 0 {
            out.push(' ');
        }
        show_signal(signal.number().into(), out);
    }
    out.push(']');
}

fn show_open_flags(raw: u64, out: &mut String) {
    let flags = OpenFlags::from_bits_retain(raw as u32);
    match flags.intersects(OpenFlags::WRONLY | OpenFlags::RDWR) {
        false if flags.is_empty() => return out.push_str("O_RDONLY"),
        false => out.push_str("O_RDONLY|"),
        true => {}
    }
    show_flags(&flags, "O_", out);
}

fn show_clone_flags(raw: u64, out: &mut String) {
    let signal = raw & u64::from(raw::CSIGNAL);
    let flags = CloneFlags::from_bits_retain(raw - signal);
    if !flags.is_empty() {
        show_flags(&flags, "CLONE_", out);
        if signal == 0 {
            return;
        }
        out.push('|');
    }
    show_signal(signal, out);
}

/// Whether this is an `open` that makes no file, and so ignores its last argument.
pub(super) fn ignores_mode(syscall: Syscall, args: &[u64; 6]) -> bool {
    let flags = match syscall {
        Syscall::open => args[1],
        Syscall::openat => args[2],
        _ => return false,
    };
    !OpenFlags::from_bits_retain(flags as u32).intersects(OpenFlags::CREAT | OpenFlags::TMPFILE)
}
