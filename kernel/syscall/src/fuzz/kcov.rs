//! KCOV: a buffer that a program maps, and to which each of a thread's syscalls adds what it ran.
//! Its first word counts the records. There is no remote coverage.

use alloc::boxed::Box;
use alloc::sync::Arc;

use fs::{Caller, FileOps};
use linux_abi::{Errno, Result};
use mm::{Backing, PageCache, Sink, Source};
use platform::fuzz::coverage::{self, Collector, Mode};
use zerocopy::IntoBytes;

use crate::synthetic::Subject;

const INIT_TRACE: u32 = 0x8008_6301;
const ENABLE: u32 = 0x6364;
const DISABLE: u32 = 0x6365;
const WORD: u64 = size_of::<u64>() as u64;

/// It is empty until it has been given a size.
#[derive(Clone)]
struct Kcov(Arc<PageCache>);

pub(super) fn open(_: &Subject, _: &dyn Caller) -> Result<Box<dyn FileOps>> {
    Ok(Box::new(Kcov(PageCache::new())))
}

impl FileOps for Kcov {
    fn ioctl(&self, _: &dyn Caller, command: u32, argument: usize) -> Result<usize> {
        let start = |mode| coverage::enable(mode, Arc::new(self.clone()));
        match (command, self.0.len(), argument) {
            (INIT_TRACE, 0, 2..0x1000_0000) => self.0.set_len(argument as u64 * WORD),
            (INIT_TRACE, 1.., _) => Err(Errno::EBUSY),
            (ENABLE, 1.., 0) => start(Mode::Blocks),
            (ENABLE, 1.., 1) => start(Mode::Comparisons),
            (DISABLE, _, 0) if coverage::disable() => Ok(()),
            (INIT_TRACE | ENABLE | DISABLE, ..) => Err(Errno::EINVAL),
            _ => Err(Errno::ENOTTY),
        }
        .and(Ok(0))
    }

    fn backing(&self) -> Result<Backing> {
        (self.0.len() != 0).then_some(()).ok_or(Errno::EINVAL)?;
        Ok(Backing::File {
            cache: self.0.clone(),
            offset: 0,
            may_write: true,
            file: None,
        })
    }
}

impl Collector for Kcov {
    fn collect(&self, mode: Mode, words: &[u64]) {
        let width = if mode == Mode::Blocks { 1 } else { 4 };
        let mut count = 0_u64;
        _ = self.0.read(0, &mut Sink::kernel(count.as_mut_bytes()));
        let room = ((self.0.len() / WORD - 1) / width).saturating_sub(count);
        let added = room.min(words.len() as u64 / width);
        let mut records = Source::kernel(words[..(added * width) as usize].as_bytes());
        if added != 0
            && self
                .0
                .write((1 + count * width) * WORD, &mut records)
                .is_ok()
        {
            _ = self
                .0
                .write(0, &mut Source::kernel((count + added).as_bytes()));
        }
    }
}
