//! What `mmap` needs from a file.

use alloc::sync::Arc;

use linux_abi::fs::{MountFlags, OpenFlags};
use linux_abi::mm::Prot;
use linux_abi::{Errno, Result};
use mm::{Backing, MappedFile, MappedName, PageCache};

use crate::File;

impl File {
    /// What a mapping of the file from `offset` on shows, if its access mode allows one.
    pub fn backing(self: &Arc<Self>, offset: u64, prot: Prot, shared: bool) -> Result<Backing> {
        let (flags, writes) = (self.flags(), shared && prot.contains(Prot::WRITE));
        if flags.contains(OpenFlags::PATH) {
            return Err(Errno::EBADF);
        }
        if !flags.reads() || writes && !flags.writes() {
            return Err(Errno::EACCES);
        }
        if prot.contains(Prot::EXEC) && self.location.mount_flags().contains(MountFlags::NOEXEC) {
            return Err(Errno::EPERM);
        }
        let Some(contents) = self.contents() else {
            return match self.ops.backing()? {
                // Zeros that can never be written.
                Backing::Anonymous if shared && !flags.writes() => {
                    let cache = PageCache::new();
                    cache.set_len(hypercall::layout::USER.end as u64)?;
                    Ok(Backing::File {
                        cache,
                        offset: 0,
                        may_write: false,
                        file: Some(self.clone()),
                    })
                }
                backing => Ok(backing),
            };
        };
        self.location.revalidate()?;
        if shared && flags.writes() {
            self.inode().copy_up(u64::MAX)?;
        }
        let writes_through = shared && flags.writes() && contents.add_writable_mapping();
        if writes && !writes_through {
            return Err(Errno::EPERM);
        }
        self.note_access();
        let file: Arc<dyn MappedFile> = match writes_through {
            true => Arc::new(WritableMapping(self.clone())),
            false => self.clone(),
        };
        let (cache, may_write) = (contents.cache().clone(), writes_through || !shared);
        Ok(Backing::File {
            cache,
            offset,
            may_write,
            file: Some(file),
        })
    }
}

impl MappedFile for File {
    fn describe(&self) -> MappedName {
        let inode = self.inode();
        MappedName {
            path: self.location.full_path(),
            device: inode.volume().device(),
            inode: inode.number(),
        }
    }
}

/// A mapping through which the file can be written.
struct WritableMapping(Arc<File>);

impl MappedFile for WritableMapping {
    fn describe(&self) -> MappedName {
        self.0.describe()
    }

    fn sync(&self) -> Result<()> {
        self.0.sync(true)
    }
}

impl Drop for WritableMapping {
    fn drop(&mut self) {
        if let Some(contents) = self.0.contents() {
            contents.remove_writable_mapping();
        }
    }
}
