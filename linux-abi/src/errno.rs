//! Error numbers.

use core::fmt;

/// The result of a kernel operation.
pub type Result<T> = core::result::Result<T, Errno>;

/// One of Linux's error numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(u16);

macro_rules! errnos {
    ($($name:ident)*) => {
        #[allow(missing_docs, reason = "errno(3) describes them")]
        impl Errno {
            $(pub const $name: Self = Self(linux_raw_sys::errno::$name as u16);)*
        }

        const NAMES: &[(Errno, &str)] = &[
            $((Errno::$name, stringify!($name)),)*
            (Errno::ERESTARTSYS, "ERESTARTSYS"),
            (Errno::ERESTARTNOINTR, "ERESTARTNOINTR"),
            (Errno::ERESTARTNOHAND, "ERESTARTNOHAND"),
            (Errno::ERESTART_RESTARTBLOCK, "ERESTART_RESTARTBLOCK"),
        ];
    };
}

errnos! {
    EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT
    ENOTBLK EBUSY EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG
    ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY
    ELOOP ENOMSG EIDRM ECHRNG EL2NSYNC EL3HLT EL3RST ELNRNG EUNATCH ENOCSI EL2HLT EBADE EBADR
    EXFULL ENOANO EBADRQC EBADSLT EBFONT ENOSTR ENODATA ETIME ENOSR ENONET ENOPKG EREMOTE
    ENOLINK EADV ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG EOVERFLOW ENOTUNIQ EBADFD EREMCHG
    ELIBACC ELIBBAD ELIBSCN ELIBMAX ELIBEXEC EILSEQ ERESTART ESTRPIPE EUSERS ENOTSOCK
    EDESTADDRREQ EMSGSIZE EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP
    EPFNOSUPPORT EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH ENETRESET
    ECONNABORTED ECONNRESET ENOBUFS EISCONN ENOTCONN ESHUTDOWN ETOOMANYREFS ETIMEDOUT
    ECONNREFUSED EHOSTDOWN EHOSTUNREACH EALREADY EINPROGRESS ESTALE EUCLEAN ENOTNAM ENAVAIL
    EISNAM EREMOTEIO EDQUOT ENOMEDIUM EMEDIUMTYPE ECANCELED ENOKEY EKEYEXPIRED EKEYREVOKED
    EKEYREJECTED EOWNERDEAD ENOTRECOVERABLE ERFKILL EHWPOISON
}

/// The four restart codes never reach an application: signal delivery turns each into a restart
/// or into `EINTR`.
impl Errno {
    /// What a syscall returns for it.
    pub const fn negated(self) -> u64 {
        (self.0 as u64).wrapping_neg()
    }

    /// Restart, unless a handler without `SA_RESTART` runs.
    pub const ERESTARTSYS: Self = Self(512);
    /// Always restart.
    pub const ERESTARTNOINTR: Self = Self(513);
    /// Restart, unless a handler runs.
    pub const ERESTARTNOHAND: Self = Self(514);
    /// Continue with `restart_syscall`, unless a handler runs.
    pub const ERESTART_RESTARTBLOCK: Self = Self(516);

    /// The error with this number.
    pub const fn from_number(number: u16) -> Self {
        Self(number)
    }

    /// The positive number, as in C's `errno`.
    pub const fn number(self) -> u16 {
        self.0
    }

    /// The name, such as `ENOENT`.
    pub fn name(self) -> Option<&'static str> {
        NAMES.iter().find(|row| row.0 == self).map(|row| row.1)
    }
}

impl fmt::Debug for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "errno {}", self.0),
        }
    }
}
