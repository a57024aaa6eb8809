//! What went wrong, as one line. Messages quote images and registries, so they are escaped and
//! bounded here, on their way out.

use std::fmt::{self, Display, Write};
use std::io;

/// The most characters that are shown of a message's start, and of its end.
const SHOWN: usize = 400;

/// Why an image couldn't be had or removed.
#[derive(Debug)]
pub struct Error {
    message: String,
    /// The host is at fault, not the image.
    pub(crate) of_host: bool,
}

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(message: impl Display) -> Self {
        Self {
            message: message.to_string(),
            of_host: false,
        }
    }
}

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let omitted = SHOWN..self.message.chars().count().saturating_sub(SHOWN);
        for (index, character) in self.message.chars().enumerate() {
            match character {
                _ if omitted.contains(&index) && index > SHOWN => {}
                _ if omitted.contains(&index) => out.write_str("...")?,
                '\'' | '"' | '\\' => out.write_char(character)?,
                _ => character.escape_debug().fmt(out)?,
            }
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// For the reading of an image's own bytes. The host's failures go through [`Host::cannot`].
impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::new(words(cause))
    }
}

/// A cause without its error number.
pub(crate) fn words(cause: impl Display) -> String {
    let mut text = cause.to_string();
    text.truncate(text.find(" (os error").unwrap_or(text.len()));
    text
}

/// Returns an error with a formatted message.
macro_rules! fail {
    ($($message:tt)*) => {
        return Err($crate::Error::new(format_args!($($message)*)))
    };
}
pub(crate) use fail;

pub(crate) trait Within<T> {
    /// Says where a failure happened.
    fn within(self, place: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> Within<T> for Result<T, E> {
    fn within(self, place: impl Display) -> Result<T> {
        self.map_err(|error| {
            let mut error: Error = error.into();
            error.message = format!("{place}: {}", error.message);
            error
        })
    }
}

pub(crate) trait Host<T> {
    /// Says what the host refused to do.
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Host<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        let of_host = |cause: E| Error {
            of_host: true,
            ..cause.into().into()
        };
        (self.map_err(of_host)).within(format_args!("cannot {action}"))
    }
}

/// Makes a missing file no failure.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// A name from an archive, for a message.
pub(crate) fn shown(name: &[u8]) -> impl Display {
    fmt::from_fn(move |out| {
        name.utf8_chunks()
            .try_for_each(|it| write!(out, "{}{}", it.valid(), it.invalid().escape_ascii()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_one_short_line_that_keeps_its_cause() {
        let error = Error::new(shown(b"a\n\x1b[2J\xff \"caf\xc3\xa9\""));
        assert_eq!(error.to_string(), r#"a\n\u{1b}[2J\xff "café""#);
        let long = Error::new(format!("start {} cause", "x".repeat(1 << 20))).to_string();
        assert!(long.starts_with("start x") && long.ends_with("x cause"));
        assert_eq!(long.len(), 2 * SHOWN + 3);
    }
}
