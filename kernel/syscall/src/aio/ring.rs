//! A context of asynchronous I/O: a ring of finished requests, which the application maps. It lasts
//! as long as that mapping does. Its lock comes before an address space's.

use alloc::sync::Arc;
use core::mem::offset_of;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::aio::{IoEvent, RING_MAGIC, RingHeader};
use linux_abi::mm::PAGE_SIZE;
use linux_abi::{Errno, Result};
use mm::{MappedFile, MappedName, PageCache, Sink, Source, UserPtr};
use platform::{Lock, Tunable, WaitQueue};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most events that the cell's contexts may have asked for, and how many they have.
pub(crate) static MAX_EVENTS: Tunable = Tunable::new(65536, 0..=u64::MAX);
pub(crate) static EVENTS: AtomicU64 = AtomicU64::new(0);

const HEADER: usize = size_of::<RingHeader>();
const EVENT: usize = size_of::<IoEvent>();

pub(super) struct Ring {
    pub cache: Arc<PageCache>,
    pub changed: WaitQueue,
    /// Its share of [`EVENTS`].
    asked: u64,
    slots: u32,
    state: Lock<State>,
}

/// The head is only in the ring, since the application may advance it.
#[derive(Default)]
struct State {
    tail: u32,
    /// How many requests are under way.
    reserved: u32,
    is_closed: bool,
}

impl Ring {
    pub fn new(events: u32) -> Result<Self> {
        let asked = u64::from(events);
        let add = |total: u64| Some(total + asked).filter(|&sum| sum <= MAX_EVENTS.get());
        EVENTS
            .fetch_update(Relaxed, Relaxed, add)
            .or(Err(Errno::EAGAIN))?;
        let len = (HEADER + (events as usize + 1) * EVENT).next_multiple_of(PAGE_SIZE);
        let ring = Self {
            cache: PageCache::new(),
            changed: WaitQueue::new(),
            asked,
            slots: ((len - HEADER) / EVENT) as u32,
            state: Lock::default(),
        };
        ring.cache.set_len(len as u64)?;
        ring.cache.allocate(0..len as u64).or(Err(Errno::ENOMEM))?;
        let header = RingHeader {
            slots: ring.slots,
            magic: RING_MAGIC,
            compatible_features: 1,
            len: HEADER as u32,
            ..RingHeader::default()
        };
        ring.put(0, &header).and(Ok(ring))
    }

    fn get<T: FromBytes + IntoBytes>(&self, offset: usize) -> Result<T> {
        let mut value = T::new_zeroed();
        self.cache
            .read(offset as u64, &mut Sink::kernel(value.as_mut_bytes()))?;
        Ok(value)
    }

    fn put<T: IntoBytes + Immutable>(&self, offset: usize, value: &T) -> Result<()> {
        self.cache
            .write(offset as u64, &mut Source::kernel(value.as_bytes()))
            .map(drop)
    }

    fn head(&self) -> Result<u32> {
        Ok(self.get::<u32>(offset_of!(RingHeader, head))? % self.slots)
    }

    /// Runs a request if there is room for its event, and adds that.
    pub fn run(&self, request: impl FnOnce() -> Result<IoEvent>) -> Result<()> {
        let mut state = self.state.lock();
        let waiting = (state.tail + self.slots - self.head()?) % self.slots;
        if waiting + state.reserved + 1 >= self.slots {
            return Err(Errno::EAGAIN);
        }
        state.reserved += 1;
        drop(state);
        let event = request();
        let mut state = self.state.lock();
        state.reserved -= 1;
        self.put(HEADER + state.tail as usize * EVENT, &event?)?;
        state.tail = (state.tail + 1) % self.slots;
        self.put(offset_of!(RingHeader, tail), &state.tail)?;
        drop(state);
        self.changed.notify(0);
        Ok(())
    }

    /// Moves the oldest event to `out`, if there is one.
    pub fn take(&self, out: UserPtr<IoEvent>) -> Result<bool> {
        let state = self.state.lock();
        match self.head()? {
            _ if state.is_closed => Err(Errno::EINVAL),
            head if head == state.tail => Ok(false),
            head => {
                out.write(&self.get(HEADER + head as usize * EVENT)?)?;
                self.put(offset_of!(RingHeader, head), &((head + 1) % self.slots))
                    .and(Ok(true))
            }
        }
    }

    /// Ends the waits for its events.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify(0);
    }
}

impl MappedFile for Ring {
    fn describe(&self) -> MappedName {
        MappedName {
            path: b"/[aio] (deleted)".into(),
            device: 0,
            inode: 0,
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        EVENTS.fetch_sub(self.asked, Relaxed);
    }
}
