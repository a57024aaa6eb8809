//! Reads an ELF file's headers into a plan for the loader.
//!
//! The file is hostile. Every number is checked here, once, so that the loader's arithmetic can't
//! overflow. Linux finds some of these faults only after it has discarded the old program, and then
//! kills the process; here they are all errors of `execve`.

use alloc::vec::Vec;
use core::ops::Range;

use hypercall::flaw::Flaw;
use hypercall::layout::USER;
use linux_abi::elf::{self, Header, ProgramHeader};
use linux_abi::mm::{PAGE_SIZE, Prot};
use linux_abi::{Errno, general::PATH_MAX};
use zerocopy::{FromBytes, IntoBytes};

use super::error::{ExecError, Result};

/// Linux's limit on the size of the table of program headers.
const MAX_TABLE_LEN: usize = 64 << 10;
/// The strictest alignment that is honoured.
const MAX_ALIGN: u64 = 1 << 30;

/// The bytes of a program.
pub(super) trait Contents {
    fn len(&self) -> u64;

    /// Fills as much of `buffer` as the file has from `offset` on, and says how much that is.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> linux_abi::Result<usize>;
}

/// A part of a program in memory: bytes of the file, and then zeros.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Segment {
    /// Where it is, before relocation. This isn't empty.
    pub memory: Range<usize>,
    /// Where its bytes are in the file. Any that it has are as far into a page as in memory.
    pub offset: u64,
    /// How many bytes come from the file.
    pub file_len: usize,
    pub prot: Prot,
}

/// A valid program. Its addresses are those before relocation, and none is above the user range.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Elf {
    /// It can be loaded anywhere.
    pub relocatable: bool,
    pub entry: usize,
    /// The address of its program headers, or 0 if they aren't loaded.
    pub headers: usize,
    pub header_count: usize,
    /// There is at least one.
    pub segments: Vec<Segment>,
    /// The pages that its segments span.
    pub span: Range<usize>,
    /// A power of two, and at least a page.
    pub align: usize,
    /// The path of its dynamic linker.
    pub interpreter: Option<Vec<u8>>,
    pub executable_stack: bool,
}

impl Elf {
    /// Reads the program in `file`, whose first bytes are `head`.
    pub fn parse(head: &[u8], file: &(impl Contents + ?Sized)) -> Result<Self> {
        let header = parse_header(head)?;
        let table = read_table(&header, file)?;
        let mut program = Self {
            relocatable: header.kind == elf::ET_DYN,
            entry: header.entry as usize,
            header_count: table.len(),
            align: PAGE_SIZE,
            ..Self::default()
        };
        program
            .segments
            .try_reserve_exact(table.len())
            .or(Err(Errno::ENOMEM))?;
        for row in &table {
            match row.kind {
                elf::PT_LOAD => program.add_segment(row, header.phoff, file.len())?,
                elf::PT_INTERP if program.interpreter.is_none() => {
                    program.interpreter = Some(read_interpreter(row, file)?);
                }
                elf::PT_GNU_STACK => program.executable_stack = row.flags & elf::PF_X != 0,
                _ => {}
            }
        }
        let ranges = program
            .segments
            .iter()
            .map(|segment| segment.memory.clone());
        let span = ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        let span = span.ok_or(ExecError::format(Flaw::NoSegments))?;
        program.span = span.start & !(PAGE_SIZE - 1)..span.end.next_multiple_of(PAGE_SIZE);
        if !program.relocatable && span.start < USER.start {
            return Err(OUT_OF_RANGE);
        }
        if !span.contains(&program.entry) {
            return Err(ExecError::format(Flaw::BadEntry));
        }
        Ok(program)
    }

    fn add_segment(&mut self, row: &ProgramHeader, table_offset: u64, file_len: u64) -> Result<()> {
        if row.filesz > row.memsz {
            return Err(ExecError::format(Flaw::SegmentOverfull));
        }
        let end = row
            .vaddr
            .checked_add(row.memsz)
            .filter(|&end| end <= USER.end as u64);
        let memory = row.vaddr as usize..end.ok_or(OUT_OF_RANGE)? as usize;
        if row.filesz > 0 {
            if row
                .offset
                .checked_add(row.filesz)
                .is_none_or(|end| end > file_len)
            {
                return Err(TRUNCATED);
            }
            if !(row.offset ^ row.vaddr).is_multiple_of(PAGE_SIZE as u64) {
                return Err(ExecError::format(Flaw::SegmentMisaligned));
            }
            if (row.offset..row.offset + row.filesz).contains(&table_offset) {
                self.headers = memory.start + (table_offset - row.offset) as usize;
            }
        }
        if row.align.is_power_of_two() {
            self.align = self.align.max(row.align.min(MAX_ALIGN) as usize);
        }
        let mut prot = Prot::empty();
        prot.set(Prot::READ, row.flags & elf::PF_R != 0);
        prot.set(Prot::WRITE, row.flags & elf::PF_W != 0);
        prot.set(Prot::EXEC, row.flags & elf::PF_X != 0);
        if !memory.is_empty() {
            let (offset, file_len) = (row.offset, row.filesz as usize);
            self.segments.push(Segment {
                memory,
                offset,
                file_len,
                prot,
            });
        }
        Ok(())
    }
}

const TRUNCATED: ExecError = ExecError::format(Flaw::Truncated);
const OUT_OF_RANGE: ExecError = ExecError::format(Flaw::SegmentOutOfRange);

fn parse_header(head: &[u8]) -> Result<Header> {
    if !head.starts_with(&elf::MAGIC) {
        return Err(ExecError::format(Flaw::UnknownFormat));
    }
    let (header, _) = Header::read_from_prefix(head).or(Err(TRUNCATED))?;
    let target = (header.class, header.data, header.machine);
    if target != (elf::ELFCLASS64, elf::ELFDATA2LSB, elf::EM_X86_64) {
        return Err(ExecError::format(Flaw::WrongMachine));
    }
    if !matches!(header.kind, elf::ET_EXEC | elf::ET_DYN) {
        return Err(ExecError::format(Flaw::NotExecutable));
    }
    Ok(header)
}

fn read_table(header: &Header, file: &(impl Contents + ?Sized)) -> Result<Vec<ProgramHeader>> {
    let (count, size) = (usize::from(header.phnum), usize::from(header.phentsize));
    if size != size_of::<ProgramHeader>() || count * size > MAX_TABLE_LEN {
        return Err(ExecError::format(Flaw::BadHeaders));
    }
    let mut table = Vec::new();
    table.try_reserve_exact(count).or(Err(Errno::ENOMEM))?;
    table.resize(count, ProgramHeader::default());
    read_exact(file, header.phoff, table.as_mut_bytes())?;
    Ok(table)
}

fn read_interpreter(row: &ProgramHeader, file: &(impl Contents + ?Sized)) -> Result<Vec<u8>> {
    const MALFORMED: ExecError = ExecError::format(Flaw::BadLinkerPath);
    if !(2..=PATH_MAX.into()).contains(&row.filesz) {
        return Err(MALFORMED);
    }
    let mut path = alloc::vec![0; row.filesz as usize];
    read_exact(file, row.offset, &mut path)?;
    if path.last() != Some(&0) {
        return Err(MALFORMED);
    }
    path.truncate(path.iter().take_while(|&&byte| byte != 0).count());
    Ok(path)
}

fn read_exact(file: &(impl Contents + ?Sized), offset: u64, buffer: &mut [u8]) -> Result<()> {
    if offset > file.len() || file.read(offset, buffer)? < buffer.len() {
        return Err(TRUNCATED);
    }
    Ok(())
}

#[cfg(test)]
mod tests;
