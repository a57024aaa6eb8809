//! The guest kernel's image: a static position-independent ELF file, which the monitor relocates to
//! its place in the direct map as it copies it into guest memory.
//!
//! The text and constants of the built-in one aren't copied. Every cell maps them from the monitor's
//! own executable, so the host holds them once.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use elf::abi::*;
use elf::dynamic::DynamicTable;
use elf::endian::LittleEndian;
use elf::file::Class;
use elf::relocation::RelaIterator;
use hypercall::layout::{DIRECT_MAP, FRAME_SIZE, IMAGE};

use crate::error::Error;
use crate::executable::{self, Headers};
use crate::snapshot::Snapshot;

/// The loader has room for the steps that map so many.
const MOST_SEGMENTS: usize = 16;

/// The kernel that was built with this library.
pub static EMBEDDED: &PageAligned<[u8]> =
    &PageAligned(*include_bytes!(concat!(env!("OUT_DIR"), "/kernel")));

#[repr(C, align(4096))]
pub struct PageAligned<T: ?Sized>(pub T);

/// Drops this process's pages of [`EMBEDDED`], which it has no more use for.
pub fn release_embedded() {
    let pages = &EMBEDDED.0;
    let len = pages.len() / FRAME_SIZE * FRAME_SIZE;
    // SAFETY: they are unmodified pages of the executable, which would be read in again.
    unsafe { libc::madvise(pages.as_ptr().cast_mut().cast(), len, libc::MADV_DONTNEED) };
}

/// Whether [`EMBEDDED`] is in this process's executable, and not in a library that it has loaded.
pub fn is_in_executable() -> bool {
    Home::of_embedded().is_some()
}

/// The kernel that a cell runs.
#[derive(Clone)]
pub enum Kernel {
    Embedded,
    /// The bytes of a file.
    Given(Arc<[u8]>),
    /// That of the snapshot that it is a copy of.
    Restored(Snapshot),
}

impl Kernel {
    /// Its ELF file.
    pub fn bytes(&self) -> io::Result<Cow<'_, [u8]>> {
        Ok(match self {
            Self::Embedded => EMBEDDED.0[..].into(),
            Self::Given(bytes) => bytes[..].into(),
            Self::Restored(snapshot) => snapshot.kernel()?.into(),
        })
    }

    pub fn image(&self) -> crate::error::Result<Image<'_>> {
        let image = match self {
            Self::Embedded => Image::embedded(),
            Self::Given(bytes) => Image::new(bytes),
            Self::Restored(snapshot) => return snapshot.image(),
        };
        image.map_err(|why| Error::Config(format!("cannot load the kernel's image: {why}")))
    }

    pub fn snapshot(&self) -> Option<&Snapshot> {
        match self {
            Self::Restored(snapshot) => Some(snapshot),
            _ => None,
        }
    }

    /// The version of the contract that it speaks.
    pub fn contract(&self) -> u32 {
        self.snapshot()
            .map_or(hypercall::VERSION, |it| it.description().contract)
    }
}

/// A host file that has the image in it.
pub struct Home {
    pub file: File,
    offset: usize,
}

impl Home {
    /// Finds [`EMBEDDED`] in this process's executable. It isn't there if this library was loaded
    /// at run time, and the executable may be unreadable.
    fn of_embedded() -> Option<Self> {
        unsafe extern "C" {
            static __ehdr_start: u8;
        }
        let file = File::open("/proc/self/exe").ok()?;
        let read = |range: Range<u64>| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut bytes, range.start).and(Ok(bytes))
        };
        let segments = executable::headers(file.metadata().ok()?.len(), read)
            .ok()?
            .segments;
        let mut loaded = segments.iter().filter(|it| it.p_type == PT_LOAD).peekable();
        let distance = EMBEDDED.0.as_ptr().addr() - (&raw const __ehdr_start).addr();
        let address = loaded.peek()?.p_vaddr + distance as u64;
        let segment =
            loaded.find(|it| (it.p_vaddr..it.p_vaddr + it.p_filesz).contains(&address))?;
        let offset = segment.p_offset + (address - segment.p_vaddr);
        let is_there = read(offset..offset + FRAME_SIZE as u64).ok()? == EMBEDDED.0[..FRAME_SIZE];
        let offset = offset as usize;
        (is_there && offset.is_multiple_of(FRAME_SIZE)).then_some(Self { file, offset })
    }
}

/// Pages of text or of constants.
pub struct Constant {
    pub pages: Range<usize>,
    pub prot: i32,
    /// Where they are in the image's [`Home`], unless they are copied.
    pub offset: Option<usize>,
}

/// A parsed and relocated image. Addresses count from its start.
pub struct Image<'a> {
    /// Its first instruction.
    pub entry: usize,
    /// The file from which its text and constants are mapped, unless they are copied.
    pub home: Option<Home>,
    segments: Vec<Segment<'a>>,
}

struct Segment<'a> {
    range: Range<usize>,
    flags: u32,
    /// Where it starts in the image's file, and how much of it is there.
    offset: usize,
    stored: usize,
    /// It is constant, and just as the file has it.
    is_plain: bool,
    bytes: Cow<'a, [u8]>,
}

impl<'a> Image<'a> {
    /// The kernel that was built with this library.
    pub fn embedded() -> Result<Self, String> {
        let home = Home::of_embedded();
        Ok(Self {
            home,
            ..Self::new(&EMBEDDED.0)?
        })
    }

    /// The text and the constants of one that is in `range` of a file. They are copied unless it `is_mappable`.
    pub fn stored(file: File, range: Range<u64>, is_mappable: bool) -> Result<Self, String> {
        let read = |part: Range<u64>| {
            let mut bytes = vec![0; (part.end - part.start) as usize];
            file.read_exact_at(&mut bytes, range.start + part.start)
                .and(Ok(bytes))
        };
        let mut image = Self::outline(&executable::headers(range.end - range.start, read)?)?;
        image.segments.retain(|it| it.flags & PF_W == 0);
        for segment in image
            .segments
            .iter_mut()
            .filter(|it| !is_mappable || !it.is_plain)
        {
            let bytes = read(segment.offset as u64..(segment.offset + segment.stored) as u64);
            segment.bytes = bytes.map_err(|error| crate::describe(&error))?.into();
        }
        let offset = range.start as usize;
        image.home = is_mappable.then_some(Home { file, offset });
        Ok(image)
    }

    /// Its segments, without their bytes.
    fn outline(Headers { header, segments }: &Headers) -> Result<Self, String> {
        if header.e_type != ET_DYN || segments.iter().any(|segment| segment.p_type == PT_INTERP) {
            return Err("it is not a static position-independent executable".into());
        }
        let mut image = Self {
            entry: header.e_entry as usize,
            home: None,
            segments: Vec::new(),
        };
        for segment in segments.iter().filter(|segment| segment.p_type == PT_LOAD) {
            let range = segment.p_vaddr as usize..(segment.p_vaddr + segment.p_memsz) as usize;
            let previous_end = image.segments.last().map_or(0, |last| last.range.end);
            if range.end > IMAGE.len() {
                return Err(format!("it is larger than {} bytes", IMAGE.len()));
            } else if range.start < previous_end.next_multiple_of(FRAME_SIZE) {
                return Err("two of its segments share a page".into());
            } else if image.segments.len() == MOST_SEGMENTS {
                return Err(format!("it has more than {MOST_SEGMENTS} segments"));
            }
            let stored = segment.p_filesz as usize;
            image.segments.push(Segment {
                is_plain: segment.p_flags & PF_W == 0 && stored == range.len() && stored != 0,
                range,
                flags: segment.p_flags,
                // The offset of a segment with nothing in the file is unchecked.
                offset: if stored == 0 {
                    0
                } else {
                    segment.p_offset as usize
                },
                stored,
                bytes: Cow::default(),
            });
        }
        Ok(image)
    }

    /// Parses and relocates, or says what is wrong.
    pub fn new(file: &'a [u8]) -> Result<Self, String> {
        let read = |range: Range<u64>| Ok(file[range.start as usize..range.end as usize].to_vec());
        let headers = executable::headers(file.len() as u64, read)?;
        let (mut image, segments) = (Self::outline(&headers)?, headers.segments);
        for segment in &mut image.segments {
            segment.bytes = file[segment.offset..][..segment.stored].into();
        }
        if let Some(dynamic) = segments.iter().find(|segment| segment.p_type == PT_DYNAMIC) {
            let relocated = image.relocate(dynamic.p_vaddr, dynamic.p_filesz);
            relocated.ok_or("it has relocations other than R_X86_64_RELATIVE in DT_RELA")?;
        }
        Ok(image)
    }

    fn relocate(&mut self, dynamic: u64, len: u64) -> Option<()> {
        let (mut table, mut size) = (0, 0);
        for entry in DynamicTable::new(LittleEndian, Class::ELF64, self.bytes(dynamic, len)?) {
            const DT_RELR: i64 = 36;
            match entry.d_tag {
                DT_RELA => table = entry.d_ptr(),
                DT_RELASZ => size = entry.d_val(),
                DT_REL | DT_RELR | DT_JMPREL => return None,
                _ => {}
            }
        }
        let table = self.bytes(table, size)?.to_vec();
        for relocation in RelaIterator::new(LittleEndian, Class::ELF64, &table) {
            if relocation.r_type != R_X86_64_RELATIVE {
                return None;
            }
            let value = ((DIRECT_MAP + IMAGE.start) as i64).wrapping_add(relocation.r_addend);
            let (index, range) = self.locate(relocation.r_offset, 8)?;
            self.segments[index].is_plain = false;
            self.segments[index].bytes.to_mut()[range].copy_from_slice(&value.to_le_bytes());
        }
        Some(())
    }

    fn bytes(&self, address: u64, len: u64) -> Option<&[u8]> {
        let (index, range) = self.locate(address, len)?;
        Some(&self.segments[index].bytes[range])
    }

    /// The segment that has these bytes, and where in it they are.
    fn locate(&self, address: u64, len: u64) -> Option<(usize, Range<usize>)> {
        self.segments.iter().enumerate().find_map(|(index, it)| {
            let start = (address as usize).checked_sub(it.range.start)?;
            let end = start.checked_add(len as usize)?;
            (end <= it.bytes.len()).then_some((index, start..end))
        })
    }

    /// Where the first page of a segment is in the [`Home`], if it can be mapped from there.
    fn shared_offset(&self, segment: &Segment) -> Option<usize> {
        let skip = segment.range.start % FRAME_SIZE;
        segment.is_plain.then_some(())?;
        Some(self.home.as_ref()?.offset + segment.offset - skip)
    }

    /// Its text and constants.
    pub fn constants(&self) -> impl Iterator<Item = Constant> {
        let constant = self.segments.iter().filter(|it| it.flags & PF_W == 0);
        constant.map(|segment| Constant {
            pages: segment.range.start / FRAME_SIZE * FRAME_SIZE
                ..segment.range.end.next_multiple_of(FRAME_SIZE),
            prot: match segment.flags & PF_X {
                0 => libc::PROT_READ,
                _ => libc::PROT_READ | libc::PROT_EXEC,
            },
            offset: self.shared_offset(segment),
        })
    }

    /// Copies into guest memory what isn't mapped from its [`Home`].
    pub fn write(&self, memory: &File) -> io::Result<()> {
        let mut own = self
            .segments
            .iter()
            .filter(|it| self.shared_offset(it).is_none());
        own.try_for_each(|segment| {
            memory.write_all_at(&segment.bytes, (IMAGE.start + segment.range.start) as u64)
        })
    }
}
