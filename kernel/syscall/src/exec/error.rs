//! Why a program can't be run. An application gets only the error number, but whoever starts a
//! cell is told the cause.

use hypercall::flaw::Flaw;
use linux_abi::Errno;

/// The reason for a failed `execve`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExecError {
    /// What the call returns.
    pub errno: Errno,
    /// What is wrong, where the number doesn't tell.
    pub flaw: Option<Flaw>,
}

impl ExecError {
    pub(super) const fn new(errno: Errno, flaw: Flaw) -> Self {
        Self {
            errno,
            flaw: Some(flaw),
        }
    }

    /// The file isn't a program that can run here.
    pub(super) const fn format(flaw: Flaw) -> Self {
        Self::new(Errno::ENOEXEC, flaw)
    }
}

impl From<Errno> for ExecError {
    fn from(errno: Errno) -> Self {
        Self { errno, flaw: None }
    }
}

pub(super) type Result<T> = core::result::Result<T, ExecError>;
