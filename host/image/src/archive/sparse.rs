//! Where a sparse file's stored bytes go. GNU tar has kept that map in the header and the blocks
//! after it, in PAX records, and at the start of the data.

use std::io::{BufRead, Read, Take};
use std::ops::Range;

use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use super::BLOCK;
use super::pax::decimal;
use crate::error::{Error, Result, fail};

const MAX_EXTENTS: usize = 1 << 20;

#[derive(Default)]
pub struct Map {
    /// The file's real name.
    pub path: Option<Vec<u8>>,
    /// The file's length, if it is sparse.
    pub len: Option<u64>,
    /// Offsets and lengths, in turn.
    pub numbers: Vec<u64>,
    /// The numbers are yet to be read.
    pub in_data: bool,
}

fn malformed() -> Error {
    Error::new("its map of holes is malformed")
}

/// Reads the blocks between a header and its data, if it is of the oldest kind.
pub fn read_old_map(header: &Header, input: &mut impl Read) -> Result<Option<Map>> {
    if !header.entry_type().is_gnu_sparse() {
        return Ok(None);
    }
    let header = header.as_gnu().ok_or_else(malformed)?;
    let mut map = Map {
        len: Some(header.real_size()?),
        ..Map::default()
    };
    map.add_all(&header.sparse)?;
    let mut more = header.is_extended();
    while more {
        let mut block = GnuExtSparseHeader::new();
        input.read_exact(block.as_mut_bytes())?;
        map.add_all(block.sparse())?;
        more = block.is_extended();
    }
    Ok(Some(map))
}

impl Map {
    fn add_all(&mut self, extents: &[GnuSparseHeader]) -> Result<()> {
        let mut extents = extents.iter().filter(|extent| !extent.is_empty());
        extents.try_for_each(|extent| self.add(extent.offset()?, extent.length()?))
    }

    fn add(&mut self, offset: u64, len: u64) -> Result<()> {
        if self.numbers.len() >= 2 * MAX_EXTENTS {
            fail!("it has over {MAX_EXTENTS} holes");
        }
        self.numbers.extend([offset, len]);
        Ok(())
    }

    /// The file's length, and its extents, which take up just what is then left of `data`.
    pub fn extents(mut self, data: &mut Take<impl BufRead>) -> Result<(u64, Vec<Range<u64>>)> {
        let stored = data.limit();
        if self.len.is_none() {
            self.numbers = vec![0, stored];
        } else if self.in_data {
            for _ in 0..line(data)? {
                self.add(line(data)?, line(data)?)?;
            }
            let padding = (stored - data.limit()).wrapping_neg() % BLOCK;
            data.read_exact(&mut vec![0; padding as usize])?;
        }
        let len = self.len.unwrap_or(stored);
        let (mut extents, mut end, mut total) = (Vec::new(), 0, 0);
        for &[offset, count] in self.numbers.as_chunks().0 {
            if offset < end || offset > len || count > len - offset {
                return Err(malformed());
            }
            (end, total) = (offset + count, total + count);
            extents.push(offset..end);
        }
        if total != data.limit() {
            return Err(malformed());
        }
        Ok((len, extents))
    }
}

fn line(data: &mut impl BufRead) -> Result<u64> {
    let mut line = Vec::new();
    data.take(24).read_until(b'\n', &mut line)?;
    line.strip_suffix(b"\n")
        .and_then(decimal)
        .ok_or_else(malformed)
}
