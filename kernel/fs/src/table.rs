//! A table of descriptors: what `CLONE_FILES` shares.
//!
//! Closing a file can take other locks and free much memory, so files are taken out of the table
//! under its lock, and closed after.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::RangeInclusive;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use linux_abi::fs::{Fd, OpenFlags};
use linux_abi::{Errno, Result};
use platform::Lock;
use smallvec::SmallVec;

use crate::File;
use crate::locks::Owner;

/// No descriptor is this high, whatever the limit: Linux's default `fs.nr_open`.
const MAX_DESCRIPTORS: u64 = 1 << 20;
const WORD: usize = u64::BITS as usize;

#[derive(Clone)]
struct Entry {
    file: Arc<File>,
    close_on_exec: bool,
}

#[derive(Default)]
struct Slots {
    entries: Vec<Option<Entry>>,
    /// A bit for each entry that is in use.
    used: SmallVec<[u64; 2]>,
    /// Every entry below this is in use.
    floor: usize,
}

impl Slots {
    #[inline]
    fn entry(&mut self, fd: Fd) -> Result<&mut Entry> {
        self.entries
            .get_mut(fd.0 as usize)
            .and_then(Option::as_mut)
            .ok_or(Errno::EBADF)
    }

    #[inline]
    fn lowest_free(&self, from: usize, limit: u64) -> Result<usize> {
        let mut index = from.max(self.floor);
        while let Some(word) = self.used.get(index / WORD) {
            let taken = (word >> (index % WORD)).trailing_ones() as usize;
            if taken == 0 {
                break;
            }
            index += taken;
        }
        match index as u64 >= limit.min(MAX_DESCRIPTORS) {
            true => Err(Errno::EMFILE),
            false => Ok(index),
        }
    }

    #[cold]
    fn grow(&mut self, len: usize) -> Result<()> {
        let words = len.div_ceil(WORD);
        self.entries
            .try_reserve(len - self.entries.len())
            .or(Err(Errno::ENOMEM))?;
        self.used
            .try_reserve(words - self.used.len())
            .or(Err(Errno::ENOMEM))?;
        self.entries.resize(len, None);
        self.used.resize(words, 0);
        Ok(())
    }

    #[inline]
    fn put(&mut self, index: usize, entry: Entry) {
        self.used[index / WORD] |= 1 << (index % WORD);
        self.floor += usize::from(index == self.floor);
        self.entries[index] = Some(entry);
    }

    #[inline]
    fn take(&mut self, index: usize) -> Option<Entry> {
        let entry = self.entries.get_mut(index)?.take()?;
        self.used[index / WORD] &= !(1 << (index % WORD));
        self.floor = self.floor.min(index);
        entry.file.closes.fetch_add(1, Release);
        Some(entry)
    }
}

/// A table of descriptors. It also owns the record locks that are taken through them.
#[repr(C, align(64))]
pub struct FdTable {
    /// To open or close, a thread writes to this cache line and to its entry's.
    slots: Lock<Slots>,
    /// No descriptor from this on is open.
    extent: AtomicUsize,
}

impl FdTable {
    /// An empty table.
    pub fn new() -> Arc<Self> {
        Self::with(Slots::default())
    }

    fn with(slots: Slots) -> Arc<Self> {
        let (extent, slots) = (slots.entries.len().into(), Lock::new(slots));
        Arc::new(Self { slots, extent })
    }

    /// Makes room for an entry at `index`.
    #[inline]
    fn reach(&self, slots: &mut Slots, index: usize) -> Result<()> {
        if index >= slots.entries.len() {
            slots.grow((index + 1).next_multiple_of(16))?;
            self.extent.store(slots.entries.len(), Relaxed);
        }
        Ok(())
    }

    /// A copy.
    pub fn fork(&self) -> Result<Arc<Self>> {
        let slots = self.slots.lock();
        let len = slots
            .entries
            .iter()
            .rposition(Option::is_some)
            .map_or(0, |last| last + 1);
        let mut copy = Slots {
            floor: slots.floor,
            ..Slots::default()
        };
        copy.grow(len)?;
        copy.entries.clone_from_slice(&slots.entries[..len]);
        copy.used.copy_from_slice(&slots.used[..len.div_ceil(WORD)]);
        Ok(Self::with(copy))
    }

    /// The file behind a descriptor.
    #[inline]
    pub fn get(&self, fd: Fd) -> Result<Arc<File>> {
        Ok(self.slots.lock().entry(fd)?.file.clone())
    }

    /// The same, with how often the file has lost a descriptor so far.
    pub(crate) fn get_counted(&self, fd: Fd) -> Result<(Arc<File>, u64)> {
        let mut slots = self.slots.lock();
        let file = &slots.entry(fd)?.file;
        Ok((file.clone(), file.closes.load(Acquire)))
    }

    /// Fails with `EMFILE` if no descriptor below `limit` is free.
    pub fn check_room(&self, limit: u64) -> Result<()> {
        if (self.extent() as u64) < limit.min(MAX_DESCRIPTORS) {
            return Ok(());
        }
        self.slots.lock().lowest_free(0, limit).map(drop)
    }

    /// Gives a file the lowest free descriptor, which must be below `limit`.
    #[inline]
    pub fn insert(&self, file: Arc<File>, close_on_exec: bool, limit: u64) -> Result<Fd> {
        self.insert_from(0, file, close_on_exec, limit)
    }

    /// The same, from `lowest` up.
    #[inline]
    pub fn insert_from(
        &self,
        lowest: usize,
        file: Arc<File>,
        close_on_exec: bool,
        limit: u64,
    ) -> Result<Fd> {
        let mut slots = self.slots.lock();
        let index = slots.lowest_free(lowest, limit)?;
        self.reach(&mut slots, index)?;
        if lowest <= slots.floor {
            slots.floor = index;
        }
        slots.put(
            index,
            Entry {
                file,
                close_on_exec,
            },
        );
        Ok(Fd(index as i32))
    }

    /// `dup3`: makes `new` refer to the file of `old`, and closes what it referred to.
    pub fn duplicate(&self, old: Fd, new: Fd, close_on_exec: bool, limit: u64) -> Result<()> {
        if new.0 as u64 >= limit.min(MAX_DESCRIPTORS) {
            return Err(Errno::EBADF);
        }
        let mut slots = self.slots.lock();
        let file = slots.entry(old)?.file.clone();
        self.reach(&mut slots, new.0 as usize)?;
        let replaced = slots.take(new.0 as usize);
        slots.put(
            new.0 as usize,
            Entry {
                file,
                close_on_exec,
            },
        );
        drop(slots);
        replaced
            .into_iter()
            .for_each(|entry| drop(self.finish(entry)));
        Ok(())
    }

    /// `close`.
    #[inline]
    pub fn close(&self, fd: Fd) -> Result<Arc<File>> {
        let entry = self.slots.lock().take(fd.0 as usize);
        Ok(self.finish(entry.ok_or(Errno::EBADF)?))
    }

    /// Closing any descriptor of a file releases the table's record locks on it.
    #[inline]
    fn finish(&self, entry: Entry) -> Arc<File> {
        if !entry.file.flags().contains(OpenFlags::PATH) {
            entry.file.inode().release_locks(Owner::table(self));
        }
        entry.file
    }

    /// Closes the descriptors in a range.
    pub fn close_range(&self, range: RangeInclusive<usize>) {
        self.close_where(range, |_| true);
    }

    /// Closes the descriptors that `execve` closes.
    pub fn close_on_exec(&self) {
        self.close_where(0..=usize::MAX, |entry| entry.close_on_exec);
    }

    fn close_where(&self, mut range: RangeInclusive<usize>, doomed: fn(&Entry) -> bool) {
        loop {
            let mut slots = self.slots.lock();
            let mut rest = range
                .by_ref()
                .map_while(|index| Some((index, slots.entries.get(index)?)));
            let found = rest.find(|(_, entry)| entry.as_ref().is_some_and(doomed));
            let Some(entry) = found
                .map(|(index, _)| index)
                .and_then(|index| slots.take(index))
            else {
                return;
            };
            drop(slots);
            self.finish(entry);
        }
    }

    /// Whether `execve` closes a descriptor.
    pub fn is_close_on_exec(&self, fd: Fd) -> Result<bool> {
        Ok(self.slots.lock().entry(fd)?.close_on_exec)
    }

    /// Sets whether `execve` closes a descriptor.
    pub fn set_close_on_exec(&self, fd: Fd, close: bool) -> Result<()> {
        self.slots.lock().entry(fd)?.close_on_exec = close;
        Ok(())
    }

    /// Has `execve` close the descriptors in a range.
    pub fn set_range_close_on_exec(&self, range: RangeInclusive<usize>) {
        let mut slots = self.slots.lock();
        let entries = slots.entries.iter_mut().take(range.end().saturating_add(1));
        entries
            .skip(*range.start())
            .flatten()
            .for_each(|entry| entry.close_on_exec = true);
    }

    /// A bound on the descriptors that are open.
    pub fn extent(&self) -> usize {
        self.extent.load(Relaxed)
    }

    /// The descriptors that are open, in order; as many as there is memory to list.
    pub fn descriptors(&self) -> Vec<Fd> {
        let mut open = Vec::new();
        for (entry, fd) in self.slots.lock().entries.iter().zip(0..) {
            if entry.is_some() && open.try_reserve(1).is_ok() {
                open.push(Fd(fd));
            }
        }
        open
    }
}

impl Drop for FdTable {
    fn drop(&mut self) {
        for entry in core::mem::take(&mut self.slots.get_mut().entries)
            .into_iter()
            .flatten()
        {
            self.finish(entry);
        }
    }
}
