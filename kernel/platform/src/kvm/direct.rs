//! The direct map, which all spaces share. It grows a granule at a time, as the host gives each a slot.

use core::ops::Range;

use hypercall::kvm::{Call, DIRECT_TABLE, DIRECTORIES, FIRST_GRANULES, GRANULE, RAM, WINDOW};
use hypercall::layout::{BLOCK_SIZE, BOOT_INFO, DIRECT_MAP, FRAME_SIZE, GATE_AREAS, IMAGE};
use x86_64::structures::paging::PageTableFlags as Flags;
use x86_64::structures::paging::page_table::PageTableEntry;

use super::boot::Scratch;
use super::cpu::{call, flush_own};
use super::tables::{LINK, READY, index, key_flags, set, table_at};
use crate::{Lock, boot, boot_info};

const DATA: Flags = READY
    .union(Flags::WRITABLE)
    .union(Flags::USER_ACCESSIBLE)
    .union(Flags::NO_EXECUTE);

/// A bit for each granule that has a slot, but for the first ones.
static REACHED: Lock<[u64; WINDOW.end / GRANULE / 64]> = Lock::new([0; _]);

fn directory_of(physical: usize) -> usize {
    DIRECTORIES.start + (physical >> 30) * FRAME_SIZE
}

/// # Safety
/// Nothing else changes the entry meanwhile.
unsafe fn block_entry(physical: usize) -> &'static mut PageTableEntry {
    // SAFETY: the caller's promise.
    unsafe { &mut table_at(directory_of(physical))[index(physical, 2)] }
}

/// # Safety
/// Nothing else changes the entries meanwhile.
unsafe fn map_blocks(blocks: Range<usize>, key: u32) {
    let key = key_flags(if GATE_AREAS.contains(&blocks.start) {
        0
    } else {
        key
    });
    // SAFETY: the caller's promise.
    unsafe {
        for block in blocks.clone().step_by(BLOCK_SIZE) {
            set(block_entry(block), block, DATA | Flags::HUGE_PAGE | key);
        }
        let above = &mut table_at(DIRECT_TABLE)[index(DIRECT_MAP + blocks.start, 3)];
        if above.is_unused() {
            set(above, directory_of(blocks.start), LINK);
        }
    }
}

/// Has the host give a slot to each granule of `range`, and maps those of guest memory.
pub fn reach(range: Range<usize>) -> bool {
    let mut reached = REACHED.lock();
    (range.start / GRANULE..range.end.div_ceil(GRANULE)).all(|granule| {
        let (start, word, bit) = (
            granule * GRANULE,
            &mut reached[granule / 64],
            1 << (granule % 64),
        );
        if *word & bit == 0 && !FIRST_GRANULES.contains(&start) {
            if call(Call::Reach, [start]).is_err() {
                return false;
            } else if start < RAM.end {
                // SAFETY: we hold the lock.
                unsafe { map_blocks(start..start + GRANULE, boot_info().key) };
            }
            *word |= bit;
        }
        true
    })
}

/// As [`reach`], for what is to be guest memory.
pub fn reach_frames(range: Range<usize>) -> bool {
    range.end <= RAM.end && reach(range)
}

/// The entries of the frames below the end of the image, each with its frame. It is for the first steps.
fn low_entries() -> impl Iterator<Item = (&'static mut PageTableEntry, usize)> {
    // SAFETY: only the first vCPU runs.
    let entry = |frame| unsafe {
        &mut table_at(block_entry(frame).addr().as_u64() as usize)[index(frame, 1)]
    };
    (0..IMAGE.end)
        .step_by(FRAME_SIZE)
        .map(move |frame| (entry(frame), frame))
}

/// Makes the image's text read-only, and nothing else executable.
pub fn protect_image(scratch: &mut Scratch) {
    let text = boot::text();
    for block in (0..IMAGE.end).step_by(BLOCK_SIZE) {
        let table = scratch.take();
        for frame in (block..block + BLOCK_SIZE).step_by(FRAME_SIZE) {
            let flags = match text.contains(&(DIRECT_MAP + frame)) {
                true => READY | Flags::USER_ACCESSIBLE,
                false => DATA,
            };
            // SAFETY: the table is new.
            set(
                unsafe { &mut table_at(table)[index(frame, 1)] },
                frame,
                flags,
            );
        }
        // SAFETY: only the first vCPU runs, and the table shows the same frames.
        set(unsafe { block_entry(block) }, table, LINK);
    }
    flush_own();
}

/// Gives `key` to one page that the first steps can do without for a moment, and returns that.
pub fn keyed_page(key: u32) -> *const u32 {
    let (entry, frame) = low_entries()
        .nth(BOOT_INFO / FRAME_SIZE)
        .expect("it is low");
    set(entry, frame, DATA | key_flags(key));
    flush_own();
    crate::direct(frame).cast()
}

/// Gives `key` to all that is mapped so far, but for the gate areas.
pub fn give_key(key: u32) {
    for (entry, frame) in low_entries() {
        set(
            entry,
            frame,
            (entry.flags() - key_flags(15)) | key_flags(key),
        );
    }
    for start in FIRST_GRANULES {
        // SAFETY: only the first vCPU runs.
        unsafe { map_blocks(start.max(IMAGE.end)..start + GRANULE, key) };
    }
    flush_own();
}
