//! Reads KVM's binary statistics.

use std::os::fd::OwnedFd;

use kvm_bindings::{kvm_stats_desc, kvm_stats_header};
use rustix::io::pread;

/// The first value of the statistic with this name.
pub fn read(file: &OwnedFd, name: &str) -> Option<u64> {
    let bytes = |offset: usize, len: usize| {
        let mut bytes = vec![0; len.min(1 << 16)];
        (pread(file, &mut bytes, offset as u64) == Ok(len)).then_some(bytes)
    };
    let word = |bytes: &[u8], offset: usize| {
        Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
    };
    let header = bytes(0, size_of::<kvm_stats_header>())?;
    macro_rules! field {
        ($name:ident) => {
            word(&header, std::mem::offset_of!(kvm_stats_header, $name))?
        };
    }
    let size = size_of::<kvm_stats_desc>() + field!(name_size);
    let descriptors = bytes(field!(desc_offset), size * field!(num_desc))?;
    let is_it = |it: &&[u8]| {
        it[size_of::<kvm_stats_desc>()..]
            .split(|&byte| byte == 0)
            .next()
            == Some(name.as_bytes())
    };
    let offset = word(
        descriptors.chunks(size).find(is_it)?,
        std::mem::offset_of!(kvm_stats_desc, offset),
    )?;
    Some(u64::from_ne_bytes(
        *bytes(field!(data_offset) + offset, 8)?.first_chunk()?,
    ))
}
