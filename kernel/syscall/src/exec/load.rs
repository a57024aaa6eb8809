//! Maps a program, its dynamic linker and the vDSO into a new address space. Nothing is read here:
//! the pages come from the files' caches as the program touches them.

use alloc::sync::Arc;
use core::ops::Range;

use fs::File;
use linux_abi::Result;
use linux_abi::mm::{PAGE_SIZE, Prot};
use mm::{AddressSpace, Backing, Mapping, PageCache, Placement};
use platform::Once;

use super::elf::{Elf, Segment};

/// The lowest address of a position-independent program: two thirds of the way up, as on Linux.
const PROGRAM_BASE: usize = 0x5555_5555_4000;
/// How far above that it may be.
const PROGRAM_SPREAD: usize = 1 << 40;
/// How far above a program its heap may start.
const HEAP_SPREAD: usize = 1 << 30;

/// The clock's page and the vDSO, which are mapped side by side.
static VDSO: Once<[Arc<PageCache>; 2]> = Once::new();

/// Gives every later program this vDSO: an ELF image that finds the clock in the page before it.
pub fn set_vdso(image: &'static [u8; PAGE_SIZE]) {
    VDSO.get_or_init(|| [PageCache::clock_page(), PageCache::from_static(image)]);
}

/// Maps the main program and places its heap. Gives what to add, wrapping, to its addresses.
pub(super) fn program(memory: &AddressSpace, file: &Arc<File>, elf: &Elf) -> Result<usize> {
    let start = match elf.relocatable {
        true => aligned(memory.choose_address(PROGRAM_BASE, PROGRAM_SPREAD), elf),
        false => elf.span.start,
    };
    let bias = map_image(memory, file, elf, start)?;
    memory.set_brk_start(memory.choose_address(start + elf.span.len(), HEAP_SPREAD));
    Ok(bias)
}

/// Maps a dynamic linker. Gives what to add, wrapping, to its addresses.
pub(super) fn interpreter(memory: &AddressSpace, file: &Arc<File>, elf: &Elf) -> Result<usize> {
    let start = match elf.relocatable {
        true => aligned(
            find_room(memory, elf.span.len() + elf.align - PAGE_SIZE)?,
            elf,
        ),
        false => elf.span.start,
    };
    map_image(memory, file, elf, start)
}

/// Maps the vDSO, and gives its address.
pub(super) fn vdso(memory: &AddressSpace) -> Result<usize> {
    let Some([clock, image]) = VDSO.get() else {
        return Ok(0);
    };
    let start = find_room(memory, 2 * PAGE_SIZE)?;
    let map = |at: usize, cache: &Arc<PageCache>, prot, shared: bool, label| {
        let cache = Arc::clone(cache);
        let backing = Backing::File {
            cache,
            offset: 0,
            may_write: !shared,
            file: None,
        };
        memory.map(Mapping {
            shared,
            label: Some(label),
            ..fixed(at..at + PAGE_SIZE, prot, backing)
        })
    };
    map(start, clock, Prot::READ, true, "[vvar]")?;
    // What the vDSO can't answer, it asks by a syscall.
    memory.reserve_trampolines(start..start + 2 * PAGE_SIZE);
    map(
        start + PAGE_SIZE,
        image,
        Prot::READ | Prot::EXEC,
        false,
        "[vdso]",
    )
}

fn map_image(memory: &AddressSpace, file: &Arc<File>, elf: &Elf, start: usize) -> Result<usize> {
    let bias = start.wrapping_sub(elf.span.start);
    for segment in &elf.segments {
        map_segment(
            memory,
            file,
            segment,
            segment.memory.start.wrapping_add(bias),
        )?;
    }
    memory.reserve_trampolines(start..start + elf.span.len());
    Ok(bias)
}

fn map_segment(
    memory: &AddressSpace,
    file: &Arc<File>,
    segment: &Segment,
    at: usize,
) -> Result<()> {
    static ZEROS: [u8; PAGE_SIZE] = [0; PAGE_SIZE];

    let mut pages = at & !(PAGE_SIZE - 1)..(at + segment.memory.len()).next_multiple_of(PAGE_SIZE);
    if segment.file_len > 0 {
        let offset = segment.offset - (at - pages.start) as u64;
        let backing = file.backing(offset, segment.prot, false)?;
        let bytes_end = at + segment.file_len;
        let end = bytes_end.next_multiple_of(PAGE_SIZE);
        memory.map(fixed(pages.start..end, segment.prot, backing))?;
        // The last page goes on with whatever is next in the file.
        if segment.file_len < segment.memory.len() && segment.prot.contains(Prot::WRITE) {
            memory.write_bytes(bytes_end, &ZEROS[..end - bytes_end])?;
        }
        pages.start = end;
    }
    if !pages.is_empty() {
        memory.map(fixed(pages, segment.prot, Backing::Anonymous))?;
    }
    Ok(())
}

/// The address of `len` free bytes. They stay free, since nothing runs in `memory` yet.
fn find_room(memory: &AddressSpace, len: usize) -> Result<usize> {
    let placement = Placement::Anywhere { hint: 0 };
    let start = memory.map(Mapping {
        placement,
        ..fixed(0..len, Prot::empty(), Backing::Anonymous)
    })?;
    memory.unmap(start, len)?;
    Ok(start)
}

/// The first address from `lowest` on at which `elf` may start.
fn aligned(lowest: usize, elf: &Elf) -> usize {
    lowest + (elf.span.start.wrapping_sub(lowest) & (elf.align - 1))
}

fn fixed(range: Range<usize>, prot: Prot, backing: Backing) -> Mapping {
    Mapping {
        placement: Placement::Fixed(range.start),
        len: range.len(),
        prot,
        shared: false,
        grows_down: false,
        backing,
        label: None,
    }
}
