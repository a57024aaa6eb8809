//! The layout of a snapshot's file: its [sections](Section) one after another, and then a table of their
//! lengths and checksums. So it can be written as a stream, and one that is cut short lacks the table.

use std::fs::File;
use std::io::{self, Read, Write};
use std::iter::zip;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::thread;

use crc32fast::Hasher;
use hypercall::layout::FRAME_SIZE;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// The version of this layout, and of what is in the sections. A later release reads every earlier one.
const VERSION: u32 = 1;
const MAGIC: &[u8; 16] = b"PARACELLSNAPSHOT";
const END: &[u8; 12] = b"PARACELL END";
const HEAD_LEN: usize = MAGIC.len() + size_of::<u32>();
/// A file is verified by one more thread for each so many bytes, up to so many.
const THREADS_SHARE: u64 = 8 << 20;
const MOST_THREADS: usize = 4;
/// How much is read or written at a time.
pub const BUFFER: usize = 128 << 10;

/// Room for so much. Some CPUs copy a file's pages seven times slower to 16 bytes past a page's start,
/// which is where `malloc` would put it.
#[derive(FromZeros)]
#[repr(align(4096))]
pub struct Buffer([u8; BUFFER]);

impl Buffer {
    pub fn new() -> Box<Self> {
        Self::new_box_zeroed().expect("there is no memory for a buffer")
    }
}

/// A part of the file. Those up to `Copied` are whole frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    /// The magic bytes and the version.
    Head,
    /// The kernel's ELF file.
    Kernel,
    /// The frames that copies share.
    Shared,
    /// Those that each copy gets, but for those that are all zeros.
    Copied,
    /// Where those go, as [`Run`]s.
    Runs,
    /// The file server's nodes.
    Nodes,
    /// The [`Description`](super::Description), as JSON.
    Description,
}

const SECTIONS: usize = Section::Description as usize + 1;

impl Section {
    const ALL: [Self; SECTIONS] = [
        Self::Head,
        Self::Kernel,
        Self::Shared,
        Self::Copied,
        Self::Runs,
        Self::Nodes,
        Self::Description,
    ];

    /// Whether it can be so long. Those that are read into memory are bounded.
    fn allows(self, len: u64) -> bool {
        let is_whole = len.is_multiple_of(FRAME_SIZE as u64);
        match self {
            Self::Head => len == FRAME_SIZE as u64,
            Self::Shared | Self::Copied => is_whole && len <= crate::Config::MAX_MEMORY,
            Self::Kernel => is_whole && len <= 256 << 20,
            Self::Runs | Self::Nodes => len <= 256 << 20,
            Self::Description => len <= 12 << 20,
        }
    }
}

/// Frames of [`Section::Copied`], by their guest-physical address.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Run {
    pub start: U64,
    pub len: U64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    len: U64,
    /// CRC-32, as in gzip.
    checksum: U32,
}

/// The end of the file.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Layout {
    entries: [Entry; SECTIONS],
    checksum: U32,
    end: [u8; END.len()],
}

/// The error for a file that says what can't be so.
pub fn damaged(how: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("it is damaged: {how}"))
}

fn truncated() -> io::Error {
    io::Error::other("it is truncated, or has had bytes added")
}

/// Reads the first bytes, and fails unless they are those of a version that is known.
pub fn read_head(stream: &mut impl Read) -> io::Result<[u8; HEAD_LEN]> {
    let mut head = Vec::new();
    stream.take(HEAD_LEN as u64).read_to_end(&mut head)?;
    let (magic, version) = head.split_at(MAGIC.len().min(head.len()));
    let compressed: [&[u8]; 3] = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"];
    let why = match version.try_into().map(u32::from_le_bytes) {
        _ if head.is_empty() => "it is empty".into(),
        _ if compressed.iter().any(|it| head.starts_with(it)) => {
            "it is compressed: unpack it first".into()
        }
        _ if !MAGIC.starts_with(magic) => "it is not a snapshot".into(),
        Ok(VERSION) => return Ok(head.try_into().expect("it has both parts")),
        Ok(other) => {
            format!("its format is version {other}, and this paracell knows only {VERSION}")
        }
        Err(_) => return Err(truncated()),
    };
    Err(io::Error::other(why))
}

/// Gives `take` a range of a file, a buffer at a time, each with its offset in that range.
pub fn read_in_parts(
    file: &File,
    range: Range<u64>,
    Buffer(buffer): &mut Buffer,
    mut take: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let step = buffer.len();
    for start in range.clone().step_by(step) {
        let part = &mut buffer[..step.min((range.end - start) as usize)];
        file.read_exact_at(part, start)?;
        take(start - range.start, part)?;
    }
    Ok(())
}

impl Layout {
    /// Reads and checks the two ends of a file.
    pub fn read(file: &File) -> io::Result<Self> {
        let (mut head, mut this) = ([0; HEAD_LEN], Self::new_zeroed());
        let (len, got) = (file.metadata()?.len(), file.read_at(&mut head, 0)?);
        read_head(&mut &head[..got])?;
        let start = len.checked_sub(size_of::<Self>() as u64);
        file.read_exact_at(this.as_mut_bytes(), start.ok_or_else(truncated)?)?;
        let is_sound = |&it: &Section| it.allows(this.entries[it as usize].len.get());
        if this.end != *END {
            Err(truncated())
        } else if this.checksum != crc32fast::hash(this.entries.as_bytes()) {
            Err(damaged("its table has the wrong checksum"))
        } else if !Section::ALL.iter().all(is_sound) || this.file_len() != len {
            Err(damaged("its length is not what its table says"))
        } else {
            Ok(this)
        }
    }

    pub fn range(&self, section: Section) -> Range<u64> {
        let (before, own) = self.entries.split_at(section as usize);
        let start = before.iter().map(|it| it.len.get()).sum();
        start..start + own[0].len.get()
    }

    pub fn file_len(&self) -> u64 {
        self.range(Section::Description).end + size_of::<Self>() as u64
    }

    /// Reads all of the file, and compares the checksums.
    pub fn verify(&self, file: &File) -> io::Result<()> {
        let threads = thread::available_parallelism().map_or(1, |it| it.get().min(MOST_THREADS));
        let threads = threads.min(1 + (self.file_len() / THREADS_SHARE) as usize);
        let whole = thread::scope(|scope| {
            let hash = |share| move || self.hash_share(file, share, threads);
            let spawn = |share| {
                (
                    share,
                    thread::Builder::new().spawn_scoped(scope, hash(share)),
                )
            };
            let others: Vec<_> = (1..threads).map(spawn).collect();
            let mut whole = hash(0)()?;
            for (share, thread) in others {
                let parts = match thread {
                    Ok(thread) => thread.join().expect("it doesn't panic")?,
                    Err(_) => hash(share)()?,
                };
                zip(&mut whole, &parts).for_each(|(whole, part)| whole.combine(part));
            }
            io::Result::Ok(whole)
        })?;
        zip(Section::ALL, whole).try_for_each(|(section, it)| self.compare(section, it.finalize()))
    }

    /// Hashes one of so many equal shares of each section.
    fn hash_share(&self, file: &File, share: usize, of: usize) -> io::Result<[Hasher; SECTIONS]> {
        let (mut hashers, mut buffer) = (<[Hasher; SECTIONS]>::default(), Buffer::new());
        for (section, hasher) in zip(Section::ALL, &mut hashers) {
            let Range { start, end } = self.range(section);
            let step = ((end - start).div_ceil(of as u64)).next_multiple_of(FRAME_SIZE as u64);
            let [first, last] = [share, share + 1].map(|it| end.min(start + it as u64 * step));
            read_in_parts(file, first..last, &mut buffer, |_, part| {
                hasher.update(part);
                Ok(())
            })?;
        }
        Ok(hashers)
    }

    fn compare(&self, section: Section, checksum: u32) -> io::Result<()> {
        match self.entries[section as usize].checksum == checksum {
            true => Ok(()),
            false => Err(damaged(format_args!(
                "the checksum of its section {section:?} is wrong"
            ))),
        }
    }

    /// One of the sections that are bounded.
    pub fn load(&self, file: &File, section: Section) -> io::Result<Vec<u8>> {
        let range = self.range(section);
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start)?;
        self.compare(section, crc32fast::hash(&bytes))
            .and(Ok(bytes))
    }
}

/// Writes a file, whose sections it is given in order.
pub struct Writer<W: Write> {
    out: io::BufWriter<W>,
    layout: Layout,
    hasher: Hasher,
    len: u64,
}

impl<W: Write> Writer<W> {
    /// It starts with the head.
    pub fn new(out: W) -> io::Result<Self> {
        let mut this = Self {
            out: io::BufWriter::with_capacity(BUFFER, out),
            layout: Layout::new_zeroed(),
            hasher: Hasher::new(),
            len: 0,
        };
        this.section(
            Section::Head,
            &[&MAGIC[..], &VERSION.to_le_bytes()].concat(),
        )?;
        Ok(this)
    }

    /// Adds to the present section.
    pub fn add(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.len += bytes.len() as u64;
        self.out.write_all(bytes)
    }

    /// Adds its last bytes, and any padding.
    pub fn section(&mut self, section: Section, bytes: &[u8]) -> io::Result<()> {
        self.add(bytes)?;
        if let Section::Head | Section::Kernel = section {
            self.add(&[0; FRAME_SIZE][..self.len.wrapping_neg() as usize % FRAME_SIZE])?;
        }
        self.layout.entries[section as usize] = Entry {
            len: std::mem::take(&mut self.len).into(),
            checksum: std::mem::take(&mut self.hasher).finalize().into(),
        };
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.layout.checksum = crc32fast::hash(self.layout.entries.as_bytes()).into();
        self.layout.end = *END;
        self.out.write_all(self.layout.as_bytes())?;
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn open(bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut file = tempfile::tempfile()?;
        file.write_all(bytes)?;
        let layout = Layout::read(&file)?;
        layout.verify(&file)?;
        layout.load(&file, Section::Nodes)
    }

    #[test]
    fn every_threads_share_of_a_large_file_is_verified() {
        let frames = (0..3 * THREADS_SHARE + FRAME_SIZE as u64).map(|at| (at % 251) as u8);
        let (frames, mut bytes): (Vec<_>, _) = (frames.collect(), Vec::new());
        let mut writer = Writer::new(&mut bytes).unwrap();
        for &section in &Section::ALL[1..] {
            let is_large = section == Section::Shared;
            let contents = if is_large { &frames[..] } else { &[] };
            writer.section(section, contents).unwrap();
        }
        writer.finish().unwrap();
        open(&bytes).unwrap();
        for at in [FRAME_SIZE, FRAME_SIZE + frames.len() - 1] {
            bytes[at] ^= 1;
            assert!(open(&bytes).unwrap_err().to_string().contains("Shared"));
            bytes[at] ^= 1;
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_file_opens_only_whole_and_unchanged(
            nodes in proptest::collection::vec(any::<u8>(), 0..100),
            frames in 0..3usize,
            place in any::<proptest::sample::Index>(),
            from_end in any::<bool>(),
            bit in 0..8u32,
        ) {
            let mut bytes = Vec::new();
            let mut writer = Writer::new(&mut bytes).unwrap();
            for &section in &Section::ALL[1..] {
                let contents = match section {
                    Section::Shared | Section::Copied => vec![7; frames * FRAME_SIZE],
                    _ => nodes.clone(),
                };
                writer.section(section, &contents).unwrap();
            }
            writer.finish().unwrap();
            prop_assert_eq!(open(&bytes).unwrap(), nodes);

            let at = if from_end { bytes.len() - 1 - place.index(200) } else { place.index(bytes.len()) };
            let error = open(&bytes[..at]).unwrap_err().to_string();
            prop_assert!(error.contains("truncated") || at == 0, "{}", error);
            bytes[at] ^= 1 << bit;
            prop_assert!(open(&bytes).is_err());
        }
    }
}
