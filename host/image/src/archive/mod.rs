//! The members of a tar stream, one after another.
//!
//! The `tar` crate decodes each header. The records that extend a header are read here, since that
//! crate takes them in at any size, misreads a PAX value with a newline in it (a file capability
//! can have one), and doesn't know PAX's sparse files.

mod pax;
mod sparse;

use std::io::{self, BufRead, Read, Take};
use std::ops::Range;

use tar::{EntryType, Header};

use crate::error::{Result, Within, fail, shown};
use crate::owners::Xattrs;
use pax::Pax;

const BLOCK: u64 = 512;
/// The most that one long name, or one member's PAX records, may take.
const MAX_EXTENSION: u64 = 1 << 20;

/// Seconds and nanoseconds since 1970.
pub type Time = rustix::fs::Timespec;

pub struct Member {
    pub path: Vec<u8>,
    pub kind: EntryType,
    /// The target of a link of either kind.
    pub link: Vec<u8>,
    pub permissions: u32,
    pub uid: u32,
    pub gid: u32,
    pub device: (u32, u32),
    pub mtime: Time,
    pub xattrs: Xattrs,
    pub len: u64,
    /// Where in the file its stored bytes go. The rest is holes.
    pub extents: Vec<Range<u64>>,
}

/// A stream whose bytes can be passed over.
pub trait Skip: BufRead {
    /// Stops early at the end of the stream.
    fn skip(&mut self, count: u64) -> io::Result<()>;
}

pub struct Reader<R> {
    /// Limited to what is left of the current member.
    input: Take<R>,
    padding: u64,
}

impl<R: Skip> Reader<R> {
    pub fn new(input: R) -> Self {
        Self {
            input: input.take(0),
            padding: 0,
        }
    }

    /// The stored bytes of the current member.
    pub fn data(&mut self) -> &mut Take<R> {
        &mut self.input
    }

    pub fn next(&mut self) -> Result<Option<Member>> {
        let mut pax = Pax::default();
        while let Some(header) = self.header()? {
            match header.entry_type() {
                EntryType::XHeader => pax.add(&self.extension(&header)?)?,
                EntryType::GNULongName => pax.path = Some(self.long_name(&header)?),
                EntryType::GNULongLink => pax.link = Some(self.long_name(&header)?),
                // Global records are ignored, as by Docker. `V` is a volume's label.
                kind if b"gV".contains(&kind.as_byte()) => self.expect(header.entry_size()?),
                _ => {
                    let path = pax.sparse.path.take().or(pax.path.take());
                    let path = path.unwrap_or_else(|| header.path_bytes().into());
                    let member = self.member(&header, &path, pax);
                    return member.within(shown(&path)).map(Some);
                }
            }
        }
        Ok(None)
    }

    /// Some builders leave out the padding after the last member, and the blocks that end a stream.
    fn header(&mut self) -> Result<Option<Header>> {
        let rest = self.input.limit().saturating_add(self.padding);
        self.expect(0);
        let input = self.input.get_mut();
        input.skip(rest)?;
        let mut block = Vec::with_capacity(BLOCK as usize);
        input.take(BLOCK).read_to_end(&mut block)?;
        if block.iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        if block.len() == BLOCK as usize {
            let header = Header::from_byte_slice(&block);
            let mut summed = header.clone();
            summed.set_cksum();
            if header.cksum().ok() == summed.cksum().ok() {
                return Ok(Some(header.clone()));
            }
        }
        fail!("it is not a tar archive, or is corrupt or cut short")
    }

    /// So many bytes follow the header.
    fn expect(&mut self, len: u64) {
        self.input.set_limit(len);
        self.padding = len.wrapping_neg() % BLOCK;
    }

    fn extension(&mut self, header: &Header) -> Result<Vec<u8>> {
        let len = header.entry_size()?;
        if len > MAX_EXTENSION {
            fail!(
                "a tar header is over the limit of {} MiB",
                MAX_EXTENSION >> 20
            );
        }
        self.expect(len);
        let mut bytes = vec![0; len as usize];
        self.input
            .read_exact(&mut bytes)
            .within("a tar header is cut short")?;
        Ok(bytes)
    }

    fn long_name(&mut self, header: &Header) -> Result<Vec<u8>> {
        let mut name = self.extension(header)?;
        name.pop_if(|last| *last == 0);
        Ok(name)
    }

    fn member(&mut self, header: &Header, path: &[u8], pax: Pax) -> Result<Member> {
        let kind = match header.entry_type() {
            EntryType::Regular if path.ends_with(b"/") => EntryType::Directory,
            EntryType::Continuous | EntryType::GNUSparse => EntryType::Regular,
            kind => kind,
        };
        let old = header.as_old();
        let stored = match pax.size {
            _ if !kind.is_file() => 0,
            Some(size) => size,
            None => number(&old.size, || header.entry_size())?,
        };
        let old_map = sparse::read_old_map(header, self.input.get_mut())?;
        self.expect(stored);
        let (len, extents) = old_map.unwrap_or(pax.sparse).extents(&mut self.input)?;
        let id = |extended: Option<u64>, plain: io::Result<u64>| -> Result<u32> {
            match u32::try_from(extended.map_or(plain, Ok)?) {
                Ok(id) if id != u32::MAX => Ok(id),
                _ => fail!("its owner or group is out of range"),
            }
        };
        // Only a device's header need have these, and a blank one means 0.
        let device = |number: io::Result<Option<u32>>| match kind {
            EntryType::Char | EntryType::Block => number.ok().flatten().unwrap_or(0),
            _ => 0,
        };
        let seconds = number(&old.mtime, || header.mtime())? as i64;
        Ok(Member {
            path: path.into(),
            kind,
            link: (pax.link).unwrap_or_else(|| header.link_name_bytes().unwrap_or_default().into()),
            permissions: number(&old.mode, || header.mode())? & 0o7777,
            uid: id(pax.uid, number(&old.uid, || header.uid()))?,
            gid: id(pax.gid, number(&old.gid, || header.gid()))?,
            device: (device(header.device_major()), device(header.device_minor())),
            mtime: pax.mtime.unwrap_or(Time {
                tv_sec: seconds,
                tv_nsec: 0,
            }),
            xattrs: pax.xattrs.into_iter().collect(),
            len,
            extents,
        })
    }
}

/// A blank field means 0.
fn number<T: Default>(field: &[u8], parse: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    if field.iter().all(|byte| b" \0".contains(byte)) {
        return Ok(T::default());
    }
    parse()
}

/// The names in a member's path, which is relative to the archive even if it starts with a slash.
pub fn names(path: &[u8]) -> Result<Vec<&[u8]>> {
    let mut names = Vec::new();
    for name in path.split(|&byte| byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." if names.pop().is_some() => {}
            b".." => fail!("the path leaves its archive"),
            _ if name.contains(&0) => fail!("the path has a NUL in it"),
            _ => names.push(name),
        }
    }
    Ok(names)
}
