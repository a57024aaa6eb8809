//! The monitor takes signals from a descriptor, in its main loop, and has them blocked meanwhile.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::{mem, ptr};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int, sigset_t};

/// The signals that go on to the cell's first process.
pub const FORWARDED: [c_int; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// Whether a process that only stands for another passes a signal on.
pub fn is_relayed(signal: c_int) -> bool {
    FORWARDED.contains(&signal) || further().any(|it| it == signal)
}

/// What it takes over for that, beyond those.
pub fn further() -> impl Iterator<Item = c_int> {
    [libc::SIGALRM, libc::SIGPWR]
        .into_iter()
        .chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

/// The signal that says that an idle cell has started to run.
pub const ACTIVITY: c_int = libc::SIGVTALRM;

/// Who sent a signal.
#[derive(Clone, Copy)]
pub enum Origin {
    /// The host kernel, which for a forwarded signal means a key or a hang-up at the terminal.
    Terminal,
    Process,
}

/// Signals are blocked in this thread, and those that it starts, until this is dropped.
pub struct Blocked {
    previous: sigset_t,
}

impl Blocked {
    /// Blocks every signal.
    pub fn all() -> Self {
        Self::new(&set(1..=libc::SIGRTMAX()))
    }

    fn new(signals: &sigset_t) -> Self {
        let mut previous = set([]);
        // SAFETY: both sets are valid.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, signals, &mut previous) };
        Self { previous }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // SAFETY: the set is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.previous, ptr::null_mut()) };
    }
}

/// The signals that the monitor waits for.
pub struct Signals {
    file: File,
    _blocked: Blocked,
}

impl Signals {
    /// Takes over [`FORWARDED`], [`ACTIVITY`], `SIGCHLD` and `more`. What the caller ignores, as
    /// `nohup` and a script's `&` arrange, stays ignored and isn't forwarded.
    pub fn new(more: &[c_int]) -> io::Result<Self> {
        if is_ignored(SIGCHLD) {
            // SAFETY: the default runs no code. Ignoring it would throw carriers' statuses away.
            unsafe { libc::signal(SIGCHLD, libc::SIG_DFL) };
        }
        let signals = FORWARDED.iter().chain(more).copied();
        let signals = signals.filter(|&it| !is_ignored(it));
        let signals = set(signals.chain([ACTIVITY, SIGCHLD]));
        let _blocked = Blocked::new(&signals);
        // SAFETY: the set is valid, and the new descriptor is ours.
        let file = unsafe {
            match libc::signalfd(-1, &signals, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => return Err(io::Error::last_os_error()),
                fd => File::from_raw_fd(fd),
            }
        };
        Ok(Self { file, _blocked })
    }

    /// A signal that has arrived.
    pub fn take(&self) -> Option<(c_int, Origin)> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        (&self.file).read_exact(&mut info).ok()?;
        let field = |offset: usize| Some(c_int::from_ne_bytes(*info[offset..].first_chunk()?));
        let origin = match field(mem::offset_of!(libc::signalfd_siginfo, ssi_code))? {
            libc::SI_KERNEL => Origin::Terminal,
            _ => Origin::Process,
        };
        Some((field(0)?, origin))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Signals {
    /// What came too late for the cell must not strike the monitor.
    fn drop(&mut self) {
        while self.take().is_some() {}
    }
}

/// Sends this thread a signal.
pub fn raise(signal: c_int) {
    // SAFETY: it touches no memory.
    unsafe { libc::raise(signal) };
}

/// Lets a signal that is blocked have its usual effect, once.
pub fn suffer(signal: c_int) {
    raise(signal);
    for how in [libc::SIG_UNBLOCK, libc::SIG_BLOCK] {
        // SAFETY: the set is valid.
        unsafe { libc::pthread_sigmask(how, &set([signal]), ptr::null_mut()) };
    }
}

fn set(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: zeros are the empty set, and `sigaddset` checks the number.
    unsafe {
        let mut set = mem::zeroed();
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid action, and the call only reads the present one into it.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
                     CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

/// A signal's name, such as `SIGTERM`.
pub fn signal_name(signal: u8) -> String {
    match (1..).zip(NAMES.split(' ')).find(|it| it.0 == signal) {
        Some((_, name)) => format!("SIG{name}"),
        None => format!("signal {signal}"),
    }
}

/// Reads a signal as `kill` does: `TERM`, `sigterm`, `15` or `RTMIN+3`.
pub fn parse_signal(text: &str) -> Result<u8, &'static str> {
    const REALTIME: [u8; 2] = [34, 64];
    let text = text.trim().to_ascii_uppercase();
    let name = text.strip_prefix("SIG").unwrap_or(&text);
    let name = match name {
        "IOT" => "ABRT",
        "CLD" => "CHLD",
        "POLL" => "IO",
        name => name,
    };
    let realtime = ["RTMIN", "RTMAX"]
        .into_iter()
        .zip(REALTIME)
        .find_map(|(end, number)| {
            let offset = match name.strip_prefix(end)? {
                "" => 0,
                offset => offset.parse().ok()?,
            };
            number
                .checked_add_signed(offset)
                .filter(|&it| it >= REALTIME[0])
        });
    let named = (1..).zip(NAMES.split(' ')).find(|it| it.1 == name);
    let number = realtime.or(named.map(|it| it.0)).or(text.parse().ok());
    number
        .filter(|&it| it <= REALTIME[1])
        .ok_or("expected a signal such as TERM, SIGKILL or 9")
}
