//! Reads and writes of host files, straight to and from the application's buffers.
//!
//! The host fails a call whose buffer isn't mapped. The buffer is then faulted in, and the call is
//! tried again. If that fails too, the bytes go through a buffer of the kernel's, which finds the
//! exact place of a bad address.

use linux_abi::mm::PAGE_SIZE;
use linux_abi::{Errno, Result};
use platform::HostFile;

use super::{Faults, IoVec, Sink, Source};
use crate::fault::Access;

/// Vectored writes are gathered into pieces of this size, so that a short one is one step.
const BOUNCE: usize = 4 * PAGE_SIZE;

/// The longest read that goes through a window. The host's own copy is as good for a longer one.
const WINDOW_READ: usize = 4 * PAGE_SIZE;

impl Sink<'_> {
    /// Fills itself from a mapping of `file`, which is `len` long, and returns whether it could.
    ///
    /// The host may have cut the file short, and its last page then reads as zeros. So the page
    /// after those that are read must exist too.
    #[inline]
    pub(crate) fn read_window(&mut self, file: &HostFile, offset: u64, len: u64) -> bool {
        let count = self.len();
        let Some(window) = (count <= WINDOW_READ).then(|| file.window(len)).flatten() else {
            return false;
        };
        let start = window.start + offset.min(window.len() as u64) as usize;
        let beyond = (start + count).next_multiple_of(PAGE_SIZE);
        // SAFETY: the byte is ours, the window is the caller's, and a fault is recovered from.
        let goes_on = || unsafe { gate::access::copy(&mut 0, beyond as *const u8, 1) }.is_ok();
        let mut cursor = self.0.clone();
        let bytes = core::ptr::slice_from_raw_parts_mut(start as *mut u8, count);
        let is_read = beyond < window.end
            && goes_on()
            // SAFETY: as above, and a sink may be written.
            && unsafe { cursor.transfer(bytes, Access::Write, Faults::Stop) } == count
            && goes_on();
        if is_read {
            self.0 = cursor;
        }
        is_read
    }

    /// Makes one read of at most `max` bytes, of which `expected` are likely to be there. Returns how
    /// much it read, and whether that was all that it asked for.
    #[inline]
    pub(crate) fn read_host(
        &mut self,
        file: &HostFile,
        offset: u64,
        max: usize,
        expected: usize,
    ) -> Result<(usize, bool)> {
        let IoVec { base, len } = self.0.peek(max);
        // SAFETY: a sink's buffers may be written.
        let attempt = || unsafe { file.read_into(base, len, offset) };
        let read = match attempt() {
            Err(Errno::EFAULT) => match self.fault_in(expected.max(1)).and_then(|()| attempt()) {
                Err(Errno::EFAULT) => return self.read_bounced(file, offset, len),
                read => read?,
            },
            read => read?,
        };
        self.0.advance(read);
        Ok((read, read == len))
    }

    #[cold]
    fn read_bounced(&mut self, file: &HostFile, offset: u64, max: usize) -> Result<(usize, bool)> {
        let buffer = &mut [0; PAGE_SIZE][..max.min(PAGE_SIZE)];
        let read = file.read_at(buffer, offset)?;
        Ok((self.copy_from(&buffer[..read])?, read == buffer.len()))
    }
}

impl Source<'_> {
    /// Makes one write, and returns how much it wrote.
    #[inline]
    pub(crate) fn write_host(&mut self, file: &HostFile, offset: u64) -> Result<usize> {
        let IoVec { base, len } = self.0.peek(usize::MAX);
        // A short write mustn't be torn in two, by a vector's parts or by an unmapped page.
        if len < BOUNCE && (len < self.len() || !self.touch(base, len)) {
            return self.write_bounced(file, offset);
        }
        // SAFETY: a source's buffers may be read.
        let attempt = || unsafe { file.write_from(base, len, offset) };
        let written = match attempt() {
            Err(Errno::EFAULT) => match self.fault_in(len).and_then(|()| attempt()) {
                Err(Errno::EFAULT) => return self.write_bounced(file, offset),
                written => written?,
            },
            written => written?,
        };
        self.0.advance(written);
        Ok(written)
    }

    /// Faults in all but the first page of the next `len` bytes, at `base`. Returns whether it could.
    fn touch(&self, base: usize, len: usize) -> bool {
        let mut starts = (PAGE_SIZE - base % PAGE_SIZE..len).step_by(PAGE_SIZE);
        starts.all(|start| {
            let mut ahead = self.fork();
            ahead.skip(start);
            ahead.copy_to(&mut [0]).is_ok()
        })
    }

    #[inline(never)]
    fn write_bounced(&mut self, file: &HostFile, offset: u64) -> Result<usize> {
        let mut buffer = [0; BOUNCE];
        let len = self.fork().copy_to(&mut buffer)?;
        let written = file.write_at(&buffer[..len], offset)?;
        self.skip(written);
        Ok(written)
    }
}
