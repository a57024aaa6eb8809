//! A task's memory of the descriptors that it has used, by which threads stay off their table's lock.

use alloc::sync::{Arc, Weak};
use core::cell::Cell;
use core::sync::atomic::Ordering::Acquire;

use linux_abi::Result;
use linux_abi::fs::Fd;

use crate::{FdTable, File};

const SLOTS: usize = 8;

/// A descriptor, and its file for as long as that has lost only so many descriptors.
type Memory = (Fd, u64, Weak<File>);

/// Some descriptors of one table. It keeps no file open, but for the moment in which it finds one out of date.
#[derive(Default)]
pub struct RecentFiles([Cell<Option<Memory>>; SLOTS]);

impl RecentFiles {
    fn slot(&self, fd: Fd) -> &Cell<Option<Memory>> {
        &self.0[fd.0 as usize % SLOTS]
    }

    /// As [`FdTable::get`].
    pub fn get(&self, table: &FdTable, fd: Fd) -> Result<Arc<File>> {
        let slot = self.slot(fd);
        if let Some(known) = slot.take().filter(|it| it.0 == fd)
            && let Some(file) = known.2.upgrade()
            // Once it is closed, whoever counts its references takes it that no more can be used.
            && file.closes.load(Acquire) == known.1
        {
            slot.set(Some(known));
            return Ok(file);
        }
        let (file, closes) = table.get_counted(fd)?;
        slot.set(Some((fd, closes, Arc::downgrade(&file))));
        Ok(file)
    }

    /// Has `insert` give a file a descriptor, and remembers that.
    pub fn add(&self, file: Arc<File>, insert: impl FnOnce(Arc<File>) -> Result<Fd>) -> Result<Fd> {
        let (closes, known) = (file.closes.load(Acquire), Arc::downgrade(&file));
        insert(file).inspect(|&fd| self.slot(fd).set(Some((fd, closes, known))))
    }
}
