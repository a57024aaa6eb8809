//! The way in for `tests/fuzz`: what `execve` makes of a file, before it maps anything.

use alloc::vec::Vec;
use core::ops::Range;

use super::elf::{Contents, Elf};
use super::error::ExecError;
use super::script::{HEAD_LEN, Script};

/// What a file that can be run is.
pub enum Program<'a> {
    /// A script, with its interpreter and the argument for that.
    Script(&'a [u8], Option<&'a [u8]>),
    /// An ELF file.
    Elf(Plan),
}

/// What the loader relies on. Addresses are those before relocation.
pub struct Plan {
    /// It can be loaded anywhere.
    pub relocatable: bool,
    /// The address of its first instruction.
    pub entry: usize,
    /// That of its program headers, or 0.
    pub headers: usize,
    /// Each segment's place in memory, and its offset and length in the file.
    pub segments: Vec<(Range<usize>, u64, usize)>,
    /// The pages that they span.
    pub span: Range<usize>,
    /// What its first address must be a multiple of.
    pub align: usize,
    /// The path of its dynamic linker.
    pub interpreter: Option<Vec<u8>>,
}

struct Bytes<'a>(&'a [u8]);

impl Contents for Bytes<'_> {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> linux_abi::Result<usize> {
        let rest = &self.0[offset as usize..];
        let len = rest.len().min(buffer.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }
}

/// Reads a whole file.
pub fn parse(file: &[u8]) -> Result<Program<'_>, ExecError> {
    let head = &file[..file.len().min(HEAD_LEN)];
    if let Some(script) = Script::parse(head)? {
        return Ok(Program::Script(script.interpreter, script.argument));
    }
    let elf = Elf::parse(head, &Bytes(file))?;
    let segments = elf.segments.into_iter();
    Ok(Program::Elf(Plan {
        relocatable: elf.relocatable,
        entry: elf.entry,
        headers: elf.headers,
        segments: Vec::from_iter(segments.map(|it| (it.memory, it.offset, it.file_len))),
        span: elf.span,
        align: elf.align,
        interpreter: elf.interpreter,
    }))
}
