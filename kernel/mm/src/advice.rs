//! `madvise`, `mincore` and the locking calls: what an application may say or ask about its pages.

use alloc::vec::Vec;
use core::ops::Range;

use hypercall::layout::USER;
use linux_abi::mm::{PAGE_SIZE, Prot};
use linux_abi::{Errno, Result};

use crate::area::{Area, Flags};
use crate::fault::Access;
use crate::map::user_range;
use crate::{AddressSpace, overlap, pages_of};

/// What an application can say about a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    /// Something that changes no behaviour.
    Hint,
    /// Free the private pages, unless they are locked.
    Discard,
    /// Free them even if they are.
    DiscardLocked,
    /// Free them, in anonymous memory only.
    Free,
    /// Punch a hole in what is shared.
    Remove,
    /// Fault it in for reading.
    PopulateRead,
    /// Fault it in for writing.
    PopulateWrite,
    /// Whether a child doesn't get the range.
    DontFork(bool),
    /// Whether a child gets zeros in it.
    WipeOnFork(bool),
    /// Whether it stays out of huge blocks.
    NoHuge(bool),
    /// Whether it counts as locked. The cell never swaps, but the host may.
    Lock(bool),
}

impl Advice {
    fn flag(self) -> Option<(Flags, bool)> {
        match self {
            Self::DontFork(on) => Some((Flags::DONT_FORK, on)),
            Self::WipeOnFork(on) => Some((Flags::WIPE_ON_FORK, on)),
            Self::NoHuge(on) => Some((Flags::NO_HUGE, on)),
            Self::Lock(on) => Some((Flags::LOCKED, on)),
            _ => None,
        }
    }

    fn check(self, area: &Area) -> Result<()> {
        let (locked, has_file) = (area.flags.contains(Flags::LOCKED), area.source.is_some());
        // What a seal protects is private memory that can't be written.
        let is_kept =
            area.flags.contains(Flags::SEALED) && !has_file && !area.prot.contains(Prot::WRITE);
        match self {
            Self::Discard
            | Self::DiscardLocked
            | Self::Free
            | Self::DontFork(true)
            | Self::WipeOnFork(true)
                if is_kept =>
            {
                Err(Errno::EPERM)
            }
            Self::Discard | Self::Free | Self::Remove if locked => Err(Errno::EINVAL),
            Self::Free | Self::WipeOnFork(true) if has_file => Err(Errno::EINVAL),
            Self::Remove if !has_file => Err(Errno::EINVAL),
            Self::Remove if !area.is_shared() || area.flags.contains(Flags::READ_ONLY) => {
                Err(Errno::EACCES)
            }
            Self::PopulateRead if !area.prot.contains(Prot::READ) => Err(Errno::EINVAL),
            Self::PopulateWrite if !area.prot.contains(Prot::WRITE) => Err(Errno::EINVAL),
            _ => Ok(()),
        }
    }
}

impl AddressSpace {
    /// Follows `advice` in each area of a range. If there are holes, it gives `ENOMEM` at the end.
    pub fn advise(&self, address: usize, len: usize, advice: Advice) -> Result<()> {
        let end = len
            .checked_next_multiple_of(PAGE_SIZE)
            .and_then(|len| address.checked_add(len));
        let end = end
            .filter(|_| address.is_multiple_of(PAGE_SIZE))
            .ok_or(Errno::EINVAL)?;
        let (mut at, mut holes) = (address, false);
        while at < end {
            let mut state = self.state.lock();
            let area = state.areas.within(at..end).next().ok_or(Errno::ENOMEM)?;
            advice.check(area)?;
            let range = overlap(&area.range, &(at..end));
            holes |= range.start > at;
            at = range.end;
            match advice {
                Advice::Discard | Advice::DiscardLocked | Advice::Free if !area.is_shared() => {
                    if area.touched {
                        state.host.unmap(range.clone());
                    }
                    state.free(pages_of(&range));
                }
                Advice::Remove => {
                    let source = area.source.as_ref().ok_or(Errno::EINVAL)?;
                    let (cache, start) = (
                        source.cache.shared(),
                        range.start.wrapping_sub(source.bias) as u64,
                    );
                    drop(state);
                    cache.punch(start..start + range.len() as u64)?;
                }
                Advice::PopulateRead | Advice::PopulateWrite => {
                    let access = if advice == Advice::PopulateRead {
                        Access::Read
                    } else {
                        Access::Write
                    };
                    drop(state);
                    at = self.populate_some(range, access)?;
                }
                _ => {
                    if let Some((flag, on)) = advice.flag() {
                        state.areas.change(range, |area| area.flags.set(flag, on))?;
                    }
                }
            }
        }
        if holes { Err(Errno::ENOMEM) } else { Ok(()) }
    }

    /// `mlockall` and `munlockall`: whether all areas count as locked, and whether new ones will.
    pub fn lock_all(&self, present: Option<bool>, future: bool) -> Result<()> {
        let state = &mut *self.state.lock();
        state.layout.lock_future = future;
        present.map_or(Ok(()), |on| {
            state
                .areas
                .change(USER, |area| area.flags.set(Flags::LOCKED, on))
        })
    }

    /// How many bytes would count as locked, if all that is mapped in `range` did too.
    pub fn locked_with(&self, range: Range<usize>) -> usize {
        let areas = &self.state.lock().areas;
        areas.locked + areas.bytes_in(&range, |area| !area.flags.contains(Flags::LOCKED))
    }

    /// `mseal`.
    pub fn seal(&self, address: usize, len: usize) -> Result<()> {
        let end = len
            .checked_next_multiple_of(PAGE_SIZE)
            .and_then(|len| address.checked_add(len));
        let range = address
            ..end
                .filter(|_| address.is_multiple_of(PAGE_SIZE))
                .ok_or(Errno::EINVAL)?;
        let areas = &mut self.state.lock().areas;
        if areas.mapped_until(range.clone()) < range.end {
            return Err(Errno::ENOMEM);
        }
        areas.has_seals = true;
        areas.change(range, |area| area.flags |= Flags::SEALED)
    }

    /// Makes durable what was written through the shared mappings in `range`.
    pub fn sync(&self, mut range: Range<usize>) -> Result<()> {
        loop {
            let state = self.state.lock();
            let mut shared = state
                .areas
                .within(range.clone())
                .filter(|area| area.is_shared());
            let Some(area) = shared.next() else {
                return Ok(());
            };
            let file = area.source.as_ref().and_then(|source| source.file.clone());
            range.start = area.range.end;
            drop(shared);
            drop(state);
            file.map_or(Ok(()), |file| file.sync())?;
        }
    }

    /// Whether any of `range` counts as locked.
    pub fn is_locked(&self, range: Range<usize>) -> bool {
        self.state
            .lock()
            .areas
            .within(range)
            .any(|area| area.flags.contains(Flags::LOCKED))
    }

    /// For each page of at most a chunk's length, 1 if it is resident and otherwise 0.
    pub fn residency(&self, address: usize, len: usize) -> Result<Vec<u8>> {
        let range = user_range(address, len).ok_or(Errno::ENOMEM)?;
        let state = &mut *self.state.lock();
        state.reconcile(pages_of(&range));
        let resident = |page: usize| {
            let source = state
                .areas
                .find(page * PAGE_SIZE)
                .ok_or(Errno::ENOMEM)?
                .source
                .as_ref();
            let in_file =
                source.is_some_and(|source| source.cache.is_resident(source.file_page(page)));
            Ok(u8::from(in_file || state.pages.has(page)))
        };
        pages_of(&range).map(resident).collect()
    }
}
