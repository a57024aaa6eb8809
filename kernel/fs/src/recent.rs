//! A task's memory of the descriptors that it has used, by which threads stay off their table's lock.

use alloc::sync::{Arc, Weak};
use core::cell::Cell;

use linux_abi::Result;
use linux_abi::fs::Fd;

use crate::{FdTable, File};

const SLOTS: usize = 8;

/// A descriptor, and its file for as long as the table has this generation.
type Memory = (Fd, u64, Weak<File>);

/// Some descriptors of one table. It keeps no file open.
#[derive(Default)]
pub struct RecentFiles([Cell<Option<Memory>>; SLOTS]);

impl RecentFiles {
    /// As [`FdTable::get`].
    pub fn get(&self, table: &FdTable, fd: Fd) -> Result<Arc<File>> {
        let (slot, generation) = (&self.0[fd.0 as usize % SLOTS], table.generation());
        if let Some(known) = slot.take().filter(|it| (it.0, it.1) == (fd, generation))
            && let Some(file) = known.2.upgrade()
            // Once it is closed, whoever counts its references takes it that no more can be made.
            && table.generation() == generation
        {
            slot.set(Some(known));
            return Ok(file);
        }
        let file = table.get(fd)?;
        slot.set(Some((fd, generation, Arc::downgrade(&file))));
        Ok(file)
    }
}
