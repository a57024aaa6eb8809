//! Reads and writes of host files, straight to and from the application's buffers.
//!
//! The host fails a call whose buffer isn't mapped. The buffer is then faulted in, and the call is
//! tried again. If that fails too, the bytes go through a buffer of the kernel's, which finds the
//! exact place of a bad address.

use linux_abi::mm::PAGE_SIZE;
use linux_abi::{Errno, Result};
use platform::HostFile;

use super::{IoVec, Sink, Source};

/// Vectored writes are gathered into pieces of this size, so that a short one is one step.
const BOUNCE: usize = 4 * PAGE_SIZE;

impl Sink<'_> {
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
