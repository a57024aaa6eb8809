//! Signal numbers, sets, actions and stacks.

use core::fmt;
use core::ops::{BitAnd, BitOr, Not};

use bitflags::bitflags;
use linux_raw_sys::general as raw;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A signal number, from 1 to 64.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signal(u8);

macro_rules! signals {
    ($($name:ident)*) => {
        #[allow(missing_docs, reason = "signal(7) describes them")]
        impl Signal {
            $(pub const $name: Self = Self(raw::$name as u8);)*
        }

        impl Signal {
            /// The name, such as `SIGINT`. Real-time signals have none.
            pub const fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$name => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

signals! {
    SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2
    SIGPIPE SIGALRM SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG
    SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS
}

/// What a signal does under `SIG_DFL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefaultAction {
    /// Ends the process.
    Terminate,
    /// Stops the process.
    Stop,
    /// Nothing.
    Ignore,
}

impl Signal {
    /// How many signals there are.
    pub const COUNT: usize = 64;

    /// The signal with this number, if there is one.
    pub const fn new(number: u32) -> Option<Self> {
        match number {
            1..=64 => Some(Self(number as u8)),
            _ => None,
        }
    }

    /// The number.
    pub const fn number(self) -> u32 {
        self.0 as u32
    }

    /// The number less one: its place in a set or a table.
    pub const fn index(self) -> usize {
        self.0 as usize - 1
    }

    /// Whether several instances can be pending at once.
    pub const fn is_realtime(self) -> bool {
        self.number() >= raw::SIGRTMIN
    }

    /// What it does under `SIG_DFL`.
    pub const fn default_action(self) -> DefaultAction {
        match self {
            Self::SIGCHLD | Self::SIGCONT | Self::SIGURG | Self::SIGWINCH => DefaultAction::Ignore,
            _ if SigSet::STOPPING.contains(self) => DefaultAction::Stop,
            _ => DefaultAction::Terminate,
        }
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "SIGRT_{}", self.number() - raw::SIGRTMIN),
        }
    }
}

/// The kernel's `sigset_t`.
#[derive(
    PartialEq, Eq, Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct SigSet(pub u64);

impl SigSet {
    /// No signal.
    pub const EMPTY: Self = Self(0);
    /// Every signal.
    pub const ALL: Self = Self(u64::MAX);
    /// Those that cannot be caught, blocked or ignored.
    pub const UNBLOCKABLE: Self = Self::of(Signal::SIGKILL).with(Signal::SIGSTOP);
    /// Those that stop a process by default.
    pub const STOPPING: Self = Self::of(Signal::SIGSTOP)
        .with(Signal::SIGTSTP)
        .with(Signal::SIGTTIN)
        .with(Signal::SIGTTOU);
    /// Those that an instruction can raise.
    pub const SYNCHRONOUS: Self = Self::of(Signal::SIGSEGV)
        .with(Signal::SIGBUS)
        .with(Signal::SIGILL)
        .with(Signal::SIGTRAP)
        .with(Signal::SIGFPE)
        .with(Signal::SIGSYS);

    /// The set of one signal.
    pub const fn of(signal: Signal) -> Self {
        Self(1 << signal.index())
    }

    /// This set and `signal`.
    pub const fn with(self, signal: Signal) -> Self {
        Self(self.0 | Self::of(signal).0)
    }

    /// This set less `signal`.
    pub const fn without(self, signal: Signal) -> Self {
        Self(self.0 & !Self::of(signal).0)
    }

    /// Whether `signal` is in it.
    pub const fn contains(self, signal: Signal) -> bool {
        self.0 & Self::of(signal).0 != 0
    }

    /// Whether it has no signal.
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Its lowest signal.
    pub const fn first(self) -> Option<Signal> {
        Signal::new(self.0.trailing_zeros() + 1)
    }

    /// Its signals, lowest first.
    pub fn iter(mut self) -> impl Iterator<Item = Signal> {
        core::iter::from_fn(move || self.first().inspect(|&first| self = self.without(first)))
    }
}

impl BitOr for SigSet {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for SigSet {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for SigSet {
    type Output = Self;
    fn not(self) -> Self {
        Self(!self.0)
    }
}

bitflags! {
    /// `SA_*`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct ActionFlags: u64 {
        /// No `SIGCHLD` when a child stops or continues.
        const NOCLDSTOP = raw::SA_NOCLDSTOP as u64;
        /// Children leave no zombies.
        const NOCLDWAIT = raw::SA_NOCLDWAIT as u64;
        /// The handler takes a `siginfo_t`.
        const SIGINFO = raw::SA_SIGINFO as u64;
        /// Accepted, and means nothing on x86.
        const EXPOSE_TAGBITS = raw::SA_EXPOSE_TAGBITS as u64;
        /// The handler returns to `restorer`.
        const RESTORER = raw::SA_RESTORER as u64;
        /// The handler runs on the alternate stack.
        const ONSTACK = raw::SA_ONSTACK as u64;
        /// Interrupted syscalls restart.
        const RESTART = raw::SA_RESTART as u64;
        /// The signal is not blocked in its own handler.
        const NODEFER = raw::SA_NODEFER as u64;
        /// The handler runs once.
        const RESETHAND = raw::SA_RESETHAND as u64;
    }
}

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SigAction {
    /// [`DEFAULT`](Self::DEFAULT), [`IGNORE`](Self::IGNORE) or a function.
    pub handler: u64,
    /// [`ActionFlags`].
    pub flags: u64,
    /// Where the handler returns to.
    pub restorer: u64,
    /// What is blocked while it runs.
    pub mask: SigSet,
}

impl SigAction {
    /// `SIG_DFL`.
    pub const DEFAULT: u64 = 0;
    /// `SIG_IGN`.
    pub const IGNORE: u64 = 1;

    /// Whether `flag` is set.
    pub const fn has(&self, flag: ActionFlags) -> bool {
        self.flags & flag.bits() != 0
    }
}

/// `stack_t`.
#[derive(
    PartialEq, Eq, Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct SigStack {
    /// The lowest address.
    pub base: u64,
    /// `SS_*`.
    pub flags: u32,
    /// Unused.
    pub padding: u32,
    /// The length.
    pub size: u64,
}
