//! Why a program can't be run. An application gets only the error number, but whoever starts a
//! cell is told the cause.

use linux_abi::Errno;

/// The reason for a failed `execve`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExecError {
    /// What the call returns.
    pub errno: Errno,
    /// What is wrong, where the number doesn't tell.
    pub cause: Option<&'static str>,
}

impl ExecError {
    pub(super) const fn new(errno: Errno, cause: &'static str) -> Self {
        Self { errno, cause: Some(cause) }
    }

    /// The file isn't a program that can run here.
    pub(super) const fn format(cause: &'static str) -> Self {
        Self::new(Errno::ENOEXEC, cause)
    }
}

impl From<Errno> for ExecError {
    fn from(errno: Errno) -> Self {
        Self { errno, cause: None }
    }
}

pub(super) type Result<T> = core::result::Result<T, ExecError>;
