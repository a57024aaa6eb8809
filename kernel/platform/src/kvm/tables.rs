//! Page tables, and the one walk by which a space's are changed.

use alloc::boxed::Box;
use core::ops::Range;

use hypercall::layout::{BLOCK_SIZE, FRAME_SIZE};
use x86_64::PhysAddr;
use x86_64::structures::paging::page_table::PageTableEntry;
use x86_64::structures::paging::{PageTable, PageTableFlags as Flags};

use crate::{direct, physical};

/// An entry that is present. Nothing looks at the other two bits, and setting them takes a fault where
/// the host shadows the tables.
pub const READY: Flags = Flags::PRESENT.union(Flags::ACCESSED).union(Flags::DIRTY);
/// An entry that leads to a table, and leaves the rights to that.
pub const LINK: Flags = Flags::PRESENT
    .union(Flags::ACCESSED)
    .union(Flags::WRITABLE)
    .union(Flags::USER_ACCESSIBLE);
/// A space with no more tables than this keeps those that become empty, as it may soon use them again.
pub const KEPT: usize = 128;

/// The bits of an entry that give it a protection key.
pub fn key_flags(key: u32) -> Flags {
    Flags::from_bits_retain(u64::from(key) << 59)
}

/// How many bytes an entry covers. The lowest level is 1.
const fn span(level: u32) -> usize {
    FRAME_SIZE << (9 * (level - 1))
}

pub const fn index(address: usize, level: u32) -> usize {
    address / span(level) % 512
}

/// Changes an entry in one store.
pub fn set(entry: &mut PageTableEntry, frame: usize, flags: Flags) {
    let mut new = PageTableEntry::new();
    new.set_addr(PhysAddr::new(frame as u64), flags);
    // SAFETY: it is a reference.
    unsafe { core::ptr::write_volatile(entry, new) };
}

pub fn frame_of(entry: &PageTableEntry) -> usize {
    entry.addr().as_u64() as usize
}

/// # Safety
/// The frame holds a table, and nothing else changes the entries that the caller does.
pub unsafe fn table_at(frame: usize) -> &'static mut PageTable {
    // SAFETY: the caller's promise.
    unsafe { &mut *direct(frame).cast() }
}

pub fn new_table() -> usize {
    physical(Box::into_raw(Box::new(PageTable::new())).cast())
}

/// # Safety
/// It came from [`new_table`], and no vCPU can reach it.
pub unsafe fn free_table(frame: usize) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(direct(frame).cast::<PageTable>()) });
}

/// What is to become of the pages in a range.
pub trait Change {
    /// Whether it gives a frame to pages that have none.
    const MAPS: bool;

    /// Whether a whole block at this address can be one entry.
    fn allows_huge(&self, address: usize) -> bool;

    /// What the page or block at `address` is to show, in place of `old`.
    fn apply(&mut self, address: usize, old: Option<(usize, Flags)>) -> Option<(usize, Flags)>;
}

/// A change in progress.
pub struct Walk<'a> {
    /// How many tables the space has below its top.
    pub count: &'a mut usize,
    /// Something that a TLB may hold has changed.
    pub is_stale: bool,
    /// The last table that was cut off, or 0. Each names the one before in its first entry.
    pub cut: usize,
}

impl Walk<'_> {
    /// Applies `change` to `range`, which lies within what `table` covers.
    ///
    /// # Safety
    /// The caller has the space locked.
    pub unsafe fn visit<C: Change>(
        &mut self,
        table: usize,
        level: u32,
        range: Range<usize>,
        change: &mut C,
    ) {
        let mut start = range.start;
        while start < range.end {
            let part = start..range.end.min((start | (span(level) - 1)) + 1);
            start = part.end;
            // SAFETY: the caller's promise.
            let entry = unsafe { &mut table_at(table)[index(part.start, level)] };
            if entry.is_unused() && !C::MAPS {
                continue;
            }
            let (is_whole, is_huge) = (
                part.len() == span(level),
                entry.flags().contains(Flags::HUGE_PAGE),
            );
            if level == 1 {
                self.replace(entry, part.start, Flags::empty(), change);
                continue;
            } else if level == 2
                && is_whole
                && (is_huge || entry.is_unused())
                && change.allows_huge(part.start)
            {
                self.replace(entry, part.start, Flags::HUGE_PAGE, change);
                continue;
            } else if is_huge || entry.is_unused() {
                self.split(entry);
            }
            // SAFETY: the caller's promise, and the entry leads to a table.
            unsafe {
                let below = frame_of(entry);
                self.visit(below, level - 1, part, change);
                if !C::MAPS && (is_whole || *self.count > KEPT) && table_at(below).is_empty() {
                    entry.set_unused();
                    set(
                        &mut table_at(below)[0],
                        core::mem::replace(&mut self.cut, below),
                        Flags::empty(),
                    );
                    (*self.count, self.is_stale) = (*self.count - 1, true);
                }
            }
        }
    }

    fn replace(
        &mut self,
        entry: &mut PageTableEntry,
        address: usize,
        size: Flags,
        change: &mut impl Change,
    ) {
        let old = (!entry.is_unused()).then(|| (frame_of(entry), entry.flags() - size));
        let new = change.apply(address, old);
        if new != old {
            self.is_stale |= old.is_some();
            let (frame, flags) =
                new.map_or((0, Flags::empty()), |(frame, flags)| (frame, flags | size));
            set(entry, frame, flags);
        }
    }

    /// Makes an entry that is empty, or is a huge page, lead to a table that shows the same.
    fn split(&mut self, entry: &mut PageTableEntry) {
        let table = new_table();
        if !entry.is_unused() {
            let (frames, flags) = (
                frame_of(entry)..frame_of(entry) + BLOCK_SIZE,
                entry.flags() - Flags::HUGE_PAGE,
            );
            // SAFETY: the table is new.
            let entries = unsafe { table_at(table) }.iter_mut();
            entries
                .zip(frames.step_by(FRAME_SIZE))
                .for_each(|(entry, frame)| set(entry, frame, flags));
            self.is_stale = true;
        }
        set(entry, table, LINK);
        *self.count += 1;
    }

    /// Frees the tables that were cut off.
    ///
    /// # Safety
    /// No TLB has them.
    pub unsafe fn finish(mut self) {
        while self.cut != 0 {
            // SAFETY: the caller's promise.
            unsafe {
                let next = frame_of(&table_at(self.cut)[0]);
                free_table(core::mem::replace(&mut self.cut, next));
            }
        }
    }
}

/// The guest-physical bytes from `address` to the end of its page or block, and their rights.
///
/// # Safety
/// The caller has the space locked.
pub unsafe fn translate(mut table: usize, address: usize) -> Option<(Range<usize>, Flags)> {
    for level in (1..=4).rev() {
        // SAFETY: the caller's promise.
        let entry = unsafe { &table_at(table)[index(address, level)] };
        table = (!entry.is_unused()).then(|| frame_of(entry))?;
        if level == 1 || entry.flags().contains(Flags::HUGE_PAGE) {
            return Some((
                table + address % span(level)..table + span(level),
                entry.flags(),
            ));
        }
    }
    None
}
