//! Reading a request, which has already been copied out of guest memory, and writing a reply.

use std::ffi::CStr;

use hypercall::share::{MAX_REPLY, Record};
use rustix::io::{Errno, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The part of a request that is yet to be read.
pub struct Body<'a>(pub &'a [u8]);

impl<'a> Body<'a> {
    pub fn take<T: FromBytes>(&mut self) -> Result<T> {
        let (value, rest) = T::read_from_prefix(self.0).or(Err(Errno::INVAL))?;
        self.0 = rest;
        Ok(value)
    }

    pub fn string(&mut self) -> Result<&'a CStr> {
        let string = CStr::from_bytes_until_nul(self.0).or(Err(Errno::INVAL))?;
        self.0 = &self.0[string.count_bytes() + 1..];
        Ok(string)
    }

    /// The name of an entry: one component, which leads neither up nor to the directory itself.
    pub fn name(&mut self) -> Result<&'a CStr> {
        let name = self.string()?;
        match name.to_bytes() {
            b"" | b"." | b".." => Err(Errno::INVAL),
            bytes if bytes.contains(&b'/') => Err(Errno::INVAL),
            bytes if bytes.len() > libc::NAME_MAX as usize => Err(Errno::NAMETOOLONG),
            _ => Ok(name),
        }
    }
}

/// The body of a reply.
#[derive(Default)]
pub struct Reply(pub Vec<u8>);

impl Reply {
    pub fn put(&mut self, value: &(impl IntoBytes + Immutable + ?Sized)) -> Result<()> {
        if self.0.len() + size_of_val(value) > MAX_REPLY {
            return Err(Errno::TOOBIG);
        }
        self.0.extend(value.as_bytes());
        Ok(())
    }

    /// Whether a record with this name would leave it within `limit`.
    pub fn has_room<T: Record>(&self, name: &CStr, limit: usize) -> bool {
        self.0.len() + T::room(name.count_bytes()) <= limit.min(MAX_REPLY)
    }

    /// Adds a record for which it has room.
    pub fn put_record<T: Record>(&mut self, record: &T, name: &CStr) {
        let end = self.0.len() + T::room(name.count_bytes());
        self.0.extend(record.as_bytes());
        self.0.extend(name.to_bytes());
        self.0.resize(end, 0);
    }
}
