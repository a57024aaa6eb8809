//! The standard streams of a [`Command`](super::Command).

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};

use crate::devices::stdio::Stdio;

/// What one of a program's standard streams leads to.
#[derive(Debug)]
pub enum Io {
    /// Nothing, as `/dev/null`.
    Null,
    /// The embedder's own.
    Inherit,
    /// A new pipe, whose other end is in the [`Child`](super::Child).
    Piped,
    /// This file, pipe or socket. It stays outside the cell, which sees a pipe.
    File(OwnedFd),
}

impl<T: Into<OwnedFd>> From<T> for Io {
    fn from(file: T) -> Self {
        Self::File(file.into())
    }
}

/// The embedder's ends.
pub type Pipes = (Option<PipeWriter>, Option<PipeReader>, Option<PipeReader>);

/// Both ends of the three streams.
pub fn open([input, output, errors]: [&Io; 3]) -> io::Result<(Stdio, Pipes)> {
    let open = |io: &Io, own: &dyn AsFd, is_input: bool| {
        Ok::<_, io::Error>(match io {
            Io::Null => (
                File::options()
                    .read(true)
                    .write(true)
                    .open("/dev/null")?
                    .into(),
                None,
            ),
            Io::Inherit => (own.as_fd().try_clone_to_owned()?, None),
            Io::File(file) => (file.try_clone()?, None),
            Io::Piped => match io::pipe().map(|it| (OwnedFd::from(it.0), OwnedFd::from(it.1)))? {
                (reader, writer) if is_input => (reader, Some(writer)),
                (reader, writer) => (writer, Some(reader)),
            },
        })
    };
    let (stdin, feed) = open(input, &io::stdin(), true)?;
    let (stdout, output) = open(output, &io::stdout(), false)?;
    let (stderr, errors) = open(errors, &io::stderr(), false)?;
    let pipes = (
        feed.map(Into::into),
        output.map(Into::into),
        errors.map(Into::into),
    );
    Ok((
        Stdio {
            stdin,
            stdout,
            stderr,
        },
        pipes,
    ))
}
