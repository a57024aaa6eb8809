//! An open file of `/proc`. Its text is made by a read from the start, and later reads go on in that
//! same text, so a reader sees one moment and can rewind to see the next.

use alloc::vec::Vec;
use core::fmt;

use fs::{Addressing, File, FileOps, Io, Seek};
use linux_abi::{Errno, Result};
use mm::Sink;
use platform::Lock;

use super::{Print, Subject};

/// Bytes that `write!` can add to, failing with `ENOMEM`.
#[derive(Default)]
pub(super) struct Text(Vec<u8>);

impl Text {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds `len` zeros, for the caller to overwrite.
    pub fn grow(&mut self, len: usize) -> Result<&mut [u8]> {
        let start = self.len();
        self.0.try_reserve(len).or(Err(Errno::ENOMEM))?;
        self.0.resize(start + len, 0);
        Ok(&mut self.0[start..])
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.grow(bytes.len())
            .map(|room| room.copy_from_slice(bytes))
    }

    /// Adds `bytes`, with those that are `special` as octal escapes.
    pub fn push_escaped(&mut self, bytes: &[u8], special: &[u8]) -> Result<()> {
        bytes
            .iter()
            .try_for_each(|&byte| match special.contains(&byte) {
                true => write!(self, "\\{byte:03o}"),
                false => self.push(&[byte]),
            })
    }

    pub fn write_fmt(&mut self, arguments: fmt::Arguments) -> Result<()> {
        fmt::write(self, arguments).or(Err(Errno::ENOMEM))
    }
}

impl fmt::Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes()).or(Err(fmt::Error))
    }
}

pub(super) struct TextFile {
    print: Print,
    subject: Subject,
    text: Lock<Option<Text>>,
}

impl TextFile {
    pub fn new(print: Print, subject: Subject) -> Self {
        Self {
            print,
            subject,
            text: Lock::new(None),
        }
    }
}

impl FileOps for TextFile {
    fn addressing(&self) -> Addressing {
        Addressing::Offsets
    }

    fn read(&self, io: &mut Io, sink: &mut Sink) -> Result<usize> {
        if io.offset == 0 || self.text.lock().is_none() {
            let mut text = Text::default();
            (self.print)(&self.subject, io.caller, &mut text)?;
            *self.text.lock() = Some(text);
        }
        let text = self.text.lock();
        let rest = text
            .as_ref()
            .and_then(|text| text.0.get(io.offset as usize..));
        sink.copy_from(rest.unwrap_or_default())
    }

    fn seek(&self, _: &File, position: u64, to: Seek) -> Result<u64> {
        to.count(position, None)
    }
}
