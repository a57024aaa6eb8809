//! The table of what each name in an image really is: its type, mode, owner, device numbers and
//! extended attributes. None of these is given to the host's files.
//!
//! The table is keyed by a hash of the path, so it holds in a copy of the cache. After a header
//! come the records, in order of their keys, each at the slot that its key points to or soon after.
//! Half of the slots are empty, so a look-up is nearly always one read. Extended attributes follow.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const MAGIC: [u8; 8] = *b"PCOWNERS";
const VERSION: u64 = 1;
/// How many records are read at once. As many empty ones end the table.
const WINDOW: usize = 8;

/// Names and values of extended attributes.
pub(crate) type Xattrs = Vec<(Vec<u8>, Vec<u8>)>;

/// Stands for a path from an image's root that has no symbolic link or `..` in it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, FromBytes, IntoBytes, Immutable,
)]
#[repr(transparent)]
pub struct Key([u8; 16]);

impl Key {
    /// The root directory.
    pub const ROOT: Self = Self([0; 16]);

    /// An entry of this directory.
    pub fn child(self, name: &[u8]) -> Self {
        let sum = Sha256::new_with_prefix(self.0)
            .chain_update(name)
            .finalize();
        Self(std::array::from_fn(|index| sum[index]))
    }

    /// A whole path. Empty parts and `.` are skipped.
    pub fn of(path: &[u8]) -> Self {
        let names = path.split(|&byte| byte == b'/');
        (names.filter(|name| !matches!(*name, b"" | b"."))).fold(Self::ROOT, Self::child)
    }

    /// Its first slot. A greater key never has a lesser one.
    fn home(self, slots: u64) -> u64 {
        (((u128::from_be_bytes(self.0) >> 64) * u128::from(slots)) >> 64) as u64
    }
}

/// What the image says of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Attributes {
    /// The type and the permissions, as in `st_mode`.
    pub mode: u32,
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// A device's major number.
    pub major: u32,
    /// A device's minor number.
    pub minor: u32,
    xattrs_len: u32,
    xattrs_at: u64,
}

impl Attributes {
    /// Whether [`Owners::xattrs`] would find any.
    pub fn has_xattrs(&self) -> bool {
        self.xattrs_len != 0
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: u64,
    slots: u64,
    /// Where the extended attributes start.
    records_end: u64,
    len: u64,
}

/// A slot, which is empty if the mode is 0.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    key: Key,
    attributes: Attributes,
}

fn offset_of(slot: u64) -> u64 {
    (slot.saturating_mul(size_of::<Record>() as u64)).saturating_add(size_of::<Header>() as u64)
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the table of owners is damaged")
}

/// An image's table, open for look-ups.
#[derive(Clone, Debug)]
pub struct Owners {
    file: Arc<File>,
    header: Header,
}

impl Owners {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let file = Arc::new(File::open(path)?);
        let mut header = Header::new_zeroed();
        (file.read_exact_at(header.as_mut_bytes(), 0)).map_err(|_| damaged())?;
        if (header.magic, header.version, header.len) != (MAGIC, VERSION, file.metadata()?.len()) {
            return Err(damaged());
        }
        Ok(Self { file, header })
    }

    /// The attributes of a path, unless the image doesn't have it.
    pub fn get(&self, key: Key) -> io::Result<Option<Attributes>> {
        let mut offset = offset_of(key.home(self.header.slots));
        let mut window = <[Record; WINDOW]>::new_zeroed();
        loop {
            self.file.read_exact_at(window.as_mut_bytes(), offset)?;
            let stop = |record: &&Record| record.attributes.mode == 0 || record.key >= key;
            if let Some(Record {
                key: found,
                attributes,
            }) = window.iter().find(stop)
            {
                return Ok((*found == key && attributes.mode != 0).then_some(*attributes));
            }
            offset += size_of_val(&window) as u64;
        }
    }

    /// A file's extended attributes, as names and values.
    pub fn xattrs(&self, attributes: &Attributes) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        if u64::from(attributes.xattrs_len) > self.header.len {
            return Err(damaged());
        }
        let mut bytes = vec![0; attributes.xattrs_len as usize];
        let offset = self.header.records_end.saturating_add(attributes.xattrs_at);
        self.file.read_exact_at(&mut bytes, offset)?;
        let (mut rest, mut xattrs) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            let pair = take_field(&mut rest).zip(take_field(&mut rest));
            xattrs.push(pair.ok_or_else(damaged)?);
        }
        Ok(xattrs)
    }
}

/// Takes a length, and as many bytes.
fn take_field(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let len = u32::read_from_bytes(rest.split_off(..4)?).ok()?;
    rest.split_off(..len as usize).map(Vec::from)
}

/// A table in the making.
#[derive(Default)]
pub(crate) struct Table {
    records: Vec<Record>,
    xattrs: Vec<u8>,
}

impl Table {
    pub fn add(&mut self, key: Key, mut attributes: Attributes, xattrs: &Xattrs) {
        let start = self.xattrs.len();
        for field in xattrs.iter().flat_map(|(name, value)| [name, value]) {
            self.xattrs.extend((field.len() as u32).as_bytes());
            self.xattrs.extend(field);
        }
        attributes.xattrs_len = (self.xattrs.len() - start) as u32;
        attributes.xattrs_at = if xattrs.is_empty() { 0 } else { start as u64 };
        self.records.push(Record { key, attributes });
    }

    pub fn write(mut self, path: &Path) -> io::Result<()> {
        self.records.sort_unstable_by_key(|record| record.key);
        let slots = 2 * self.records.len() as u64;
        let mut out = BufWriter::new(File::create_new(path)?);
        out.write_all(Header::new_zeroed().as_bytes())?;
        let mut next = 0;
        let pad = |out: &mut BufWriter<File>, count| {
            (0..count).try_for_each(|_| out.write_all(Record::new_zeroed().as_bytes()))
        };
        for record in &self.records {
            let slot = record.key.home(slots).max(next);
            pad(&mut out, slot - next)?;
            out.write_all(record.as_bytes())?;
            next = slot + 1;
        }
        let end = slots.max(next) + WINDOW as u64;
        pad(&mut out, end - next)?;
        out.write_all(&self.xattrs)?;
        let header = Header {
            magic: MAGIC,
            version: VERSION,
            slots,
            records_end: offset_of(end),
            len: offset_of(end) + self.xattrs.len() as u64,
        };
        out.into_inner()?.write_all_at(header.as_bytes(), 0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// The keys crowd at the start, the middle and the end of the table.
        #[test]
        fn finds_what_was_added_and_nothing_else(present: [[bool; 20]; 3]) {
            let keys = [0, 128, 255].into_iter().zip(present).flat_map(|(high, row)| {
                (0..).zip(row).map(move |(low, present)| {
                    (Key(std::array::from_fn(|at| if at < 15 { high } else { low })), present)
                })
            });
            let xattrs = |uid: u32| vec![(b"user.a".to_vec(), vec![10; uid as usize])];
            let mut table = Table::default();
            for (uid, (key, _)) in (0..).zip(keys.clone()).filter(|(_, it)| it.1) {
                table.add(key, Attributes { mode: 1, uid, ..Default::default() }, &xattrs(uid));
            }
            let folder = tempfile::tempdir()?;
            table.write(&folder.path().join("owners"))?;
            let owners = Owners::open(&folder.path().join("owners"))?;
            for (uid, (key, present)) in (0..).zip(keys) {
                let found = owners.get(key)?.map(|it| (it.uid, owners.xattrs(&it).unwrap()));
                prop_assert_eq!(found, present.then(|| (uid, xattrs(uid))));
            }
        }
    }
}
