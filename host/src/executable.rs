//! Reads an ELF file's headers, and says in words what is wrong with them.
//!
//! This is a courtesy and not a defence: the guest kernel checks again, and can only answer with an
//! errno. It reads at most 64 KiB, whatever the file claims.

use std::io;
use std::ops::Range;

use elf::abi::*;
use elf::endian::LittleEndian;
use elf::file::{Class, FileHeader};
use elf::segment::{ProgramHeader, SegmentTable};
use hypercall::layout::{FRAME_SIZE, USER};

const HEADER_SIZE: u64 = 64;
const SEGMENT_HEADER_SIZE: u16 = 56;

/// Headers whose loadable segments all lie within the file and within the user range.
pub struct Headers {
    pub header: FileHeader<LittleEndian>,
    pub segments: Vec<ProgramHeader>,
}

/// Checks a file of `len` bytes, of which `read` returns ranges that lie within it.
pub fn headers(
    len: u64,
    read: impl Fn(Range<u64>) -> io::Result<Vec<u8>>,
) -> Result<Headers, String> {
    let within = |what: &str, start: u64, size: u64| match start.checked_add(size) {
        Some(end) if end <= len => Ok(start..end),
        Some(end) => Err(format!(
            "truncated ELF file: it has {len} bytes, but {what} ends at byte {end}"
        )),
        None => Err(malformed(&format!("{what} has an impossible offset"))),
    };
    let read = |range| read(range).map_err(|error| crate::error::describe(&error));

    let header = file_header(&read(within("its header", 0, HEADER_SIZE)?)?)?;
    let size = u64::from(header.e_phnum) * u64::from(SEGMENT_HEADER_SIZE);
    let table = read(within("its table of segments", header.e_phoff, size)?)?;
    let table = SegmentTable::new(LittleEndian, Class::ELF64, &table);
    let segments: Vec<_> = table.iter().collect();

    let loadable = || segments.iter().filter(|it| it.p_type == PT_LOAD);
    for segment in loadable() {
        let end = segment.p_vaddr.checked_add(segment.p_memsz);
        if segment.p_filesz > segment.p_memsz {
            return Err(malformed("a segment is larger in the file than in memory"));
        } else if end.is_none_or(|end| end > USER.end as u64) {
            return Err(malformed("a segment lies outside the address space"));
        } else if segment.p_filesz == 0 {
            continue;
        } else if segment.p_vaddr % FRAME_SIZE as u64 != segment.p_offset % FRAME_SIZE as u64 {
            return Err(malformed("a segment is misaligned"));
        }
        within("a segment", segment.p_offset, segment.p_filesz)?;
    }
    if loadable().next().is_none() {
        return Err(malformed("it has no loadable segment"));
    }
    if !loadable().any(|it| (it.p_vaddr..it.p_vaddr + it.p_memsz).contains(&header.e_entry)) {
        return Err(malformed("its entry point is in none of its segments"));
    }
    Ok(Headers { header, segments })
}

fn file_header(bytes: &[u8]) -> Result<FileHeader<LittleEndian>, String> {
    let (ident, tail) = bytes.split_at(EI_NIDENT);
    if !ident.starts_with(&ELFMAGIC) {
        return Err("not an ELF file".into());
    } else if ident[EI_CLASS] == ELFCLASS32 {
        return Err("a 32-bit ELF file, and only x86-64 programs can run".into());
    } else if ident[EI_CLASS] != ELFCLASS64 || ident[EI_DATA] != ELFDATA2LSB {
        return Err(malformed("it is not 64-bit and little-endian"));
    }
    let ident = (LittleEndian, Class::ELF64, 0, 0);
    let header = FileHeader::parse_tail(ident, tail).map_err(|it| malformed(&it.to_string()))?;
    if header.e_machine != EM_X86_64 {
        let machine = elf::to_str::e_machine_to_human_str(header.e_machine);
        let machine = machine.unwrap_or("an unknown machine");
        Err(format!(
            "an ELF file for {machine}, and only x86-64 programs can run"
        ))
    } else if !matches!(header.e_type, ET_EXEC | ET_DYN) {
        Err("an ELF file, but not an executable one".into())
    } else if header.e_phentsize != SEGMENT_HEADER_SIZE
        || !(1..=u16::MAX / SEGMENT_HEADER_SIZE).contains(&header.e_phnum)
    {
        Err(malformed("its table of segments has an impossible size"))
    } else {
        Ok(header)
    }
}

pub fn malformed(why: &str) -> String {
    format!("malformed ELF file: {why}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::image::{EMBEDDED, Image};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_passes_lies_within_the_file(
            changes in proptest::collection::vec((0usize..512, any::<u8>()), 0..4),
            cut in prop_oneof![Just(0), 0..EMBEDDED.0.len()],
        ) {
            let mut file = EMBEDDED.0.to_vec();
            changes.iter().for_each(|&(at, byte)| file[at] = byte);
            file.truncate(file.len() - cut);
            let read = |at: Range<u64>| Ok(file[at.start as usize..at.end as usize].to_vec());
            let checked = headers(file.len() as u64, read);
            prop_assert!(checked.is_ok() || Image::new(&file).is_err());
            prop_assert!(Image::new(&file).is_ok() || cut > 0 || !changes.is_empty());
            for segment in checked.iter().flat_map(|headers| &headers.segments) {
                if segment.p_type == PT_LOAD && segment.p_filesz > 0 {
                    prop_assert!(segment.p_offset + segment.p_filesz <= file.len() as u64);
                }
            }
        }
    }
}
