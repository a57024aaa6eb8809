//! The ways in which running a cell can fail, each with its exit status and its one line.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io;
use std::os::unix::ffi::OsStrExt;

use rustix::io::Errno;

/// Why a program didn't run, or why the monitor stopped it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The program, or its interpreter, doesn't exist.
    #[error("{0}")]
    NotFound(String),
    /// It exists, but a cell can't execute it.
    #[error("{0}")]
    NotExecutable(String),
    /// The configuration can't be met.
    #[error("{0}")]
    Config(String),
    /// The host refused something.
    #[error("cannot {action}: {}", describe(cause))]
    Host {
        /// What the monitor was trying to do.
        action: String,
        /// The host's answer.
        cause: io::Error,
    },
    /// The guest kernel crashed, or broke the contract.
    #[error("{0}")]
    Kernel(String),
}

impl Error {
    /// The exit status that stands for it, as in `docker run`.
    pub fn status(&self) -> u8 {
        match self {
            Self::NotFound(_) => 127,
            Self::NotExecutable(_) => 126,
            Self::Config(_) | Self::Host { .. } | Self::Kernel(_) => 125,
        }
    }
}

/// The result of the monitor's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Names what a failed host call was for.
pub trait Context<T> {
    /// `action` follows "cannot".
    fn context(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Host {
            action: action.to_string(),
            cause: cause.into(),
        })
    }
}

/// An error in words, without its number.
pub fn describe(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or(&text).into()
}

/// Someone else's text, made fit for one line of a terminal.
pub fn printable(text: impl AsRef<OsStr>) -> String {
    let mut line = String::new();
    for chunk in text.as_ref().as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\'' | '"' => line.push(character),
                _ => line.extend(character.escape_debug()),
            }
        }
        line.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    line
}

/// The result of a raw host call, which is -1 with `errno` set on failure.
pub fn checked(result: impl Into<i64>) -> rustix::io::Result<i64> {
    match result.into() {
        -1 => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        result => Ok(result),
    }
}
