//! An address space's life: from its making, through the space that stands for it, to its end.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicU64;

use hypercall::layout::{BLOCK_SIZE, USER};
use linux_abi::mm::{PAGE_SIZE, Prot};
use linux_abi::{Errno, Result};
use platform::{Extent, Lock, Once, Space, random};

use crate::area::Region;
use crate::areas::Areas;
use crate::cursor::Cursor;
use crate::fault::{Failure, Outcome};
use crate::pages::Pages;
use crate::text::Images;
use crate::{addresses_of, registry};

/// The room between the stack's top and the first mapping, which the stack may grow into.
const STACK_ROOM: usize = 256 << 30;
/// How widely the stack's top and the first mapping vary.
const STACK_SPREAD: usize = 128 << 30;
const MAP_SPREAD: usize = 8 << 40;

/// The rlimits that bear on memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// `RLIMIT_AS`.
    pub address_space: u64,
    /// `RLIMIT_DATA`.
    pub data: u64,
    /// `RLIMIT_STACK`.
    pub stack: u64,
}

/// What identifies a futex word: the same for all who map that word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FutexKey {
    object: usize,
    offset: usize,
}

/// The memory of one process.
pub struct AddressSpace {
    pub(crate) this: Weak<Self>,
    /// It changes whenever patches are withdrawn.
    pub(crate) text_version: AtomicU64,
    pub(crate) state: Lock<State>,
}

/// Where things go.
#[derive(Clone)]
pub(crate) struct Layout {
    pub stack_top: usize,
    /// Mappings go below this.
    pub map_top: usize,
    /// For mappings that are aligned to a page, and to a chunk.
    pub cursors: [Cursor; 2],
    /// From the start of the heap to the program break.
    pub heap: Range<usize>,
    pub limits: Limits,
    /// `MCL_FUTURE`.
    pub lock_future: bool,
    /// A bit for each protection key that is allocated, once any has been.
    pub keys: Option<u16>,
    pub is_random: bool,
}

pub(crate) struct State {
    pub areas: Areas,
    pub pages: Pages,
    pub images: Images,
    pub layout: Layout,
    pub host: Host,
    pub faults: u64,
    /// How many whole chunks have been mapped as zeros since its mappings were last dropped for that.
    pub zero_chunks: usize,
}

/// The space that stands for an address space, once a task runs in it.
#[derive(Default)]
pub(crate) struct Host {
    space: Option<Space>,
    /// The protection key of the area whose fault is being handled.
    pub key: u8,
}

impl Host {
    /// Makes `pages` show `extent`. From another space, it only drops what they showed.
    pub fn map(
        &self,
        pages: Range<usize>,
        prot: Prot,
        extent: Extent<'_>,
        populate: bool,
    ) -> core::result::Result<(), Failure> {
        self.map_around(None, pages, prot, extent, populate)
            .map(drop)
    }

    /// The same for a fault on the page `focus`, when those that are far from it needn't be mapped.
    /// Returns the pages that are.
    pub fn map_around(
        &self,
        focus: Option<usize>,
        pages: Range<usize>,
        prot: Prot,
        extent: Extent<'_>,
        populate: bool,
    ) -> Outcome {
        let Some(space) = self.space.as_ref().filter(|space| space.is_current()) else {
            self.unmap(addresses_of(&pages));
            return Ok(pages);
        };
        space
            .map(
                addresses_of(&pages),
                (prot, self.key),
                extent,
                populate,
                focus.map(|page| page * PAGE_SIZE),
            )
            .map(|mapped| crate::pages_of(&mapped))
            .map_err(|_| {
                self.unmap(addresses_of(&pages));
                Failure::Unbacked
            })
    }

    pub fn exists(&self) -> bool {
        self.space.is_some()
    }

    /// Whether the caller runs in it.
    pub fn is_current(&self) -> bool {
        self.space.as_ref().is_some_and(Space::is_current)
    }

    /// Whether at most one task runs in it.
    pub fn is_alone(&self) -> bool {
        self.space.as_ref().is_none_or(|space| space.jobs() <= 1)
    }

    pub fn restrict(&self, range: Range<usize>, prot: Prot) {
        self.space
            .as_ref()
            .inspect(|space| space.restrict(range, prot));
    }

    /// The caller doesn't run in it.
    pub fn shed_tables(&self) {
        self.space.as_ref().inspect(|space| space.shed_tables());
    }

    pub fn unmap(&self, range: Range<usize>) {
        self.space
            .as_ref()
            .filter(|_| !range.is_empty())
            .inspect(|space| space.unmap(range));
    }
}

/// A page boundary from `start` on, within about `spread` bytes: a random one, or else a fixed one.
///
/// Each draw has its own chunk, but the offset within the chunk is the cell's. So the frames that
/// one process leaves bound are where the next one wants them.
fn choose_address(start: usize, spread: usize, is_random: bool) -> usize {
    static OFFSET: Once<usize> = Once::new();
    // It stays clear of a chunk's edges, so that a small stack or heap needs only one.
    if !is_random {
        return start.next_multiple_of(BLOCK_SIZE) + BLOCK_SIZE / 2;
    }
    let offset = OFFSET.get_or_init(|| (128 + random::u64() as usize % 256) * PAGE_SIZE);
    let chunks = random::u64() as usize % spread.div_ceil(BLOCK_SIZE);
    start.next_multiple_of(BLOCK_SIZE) + chunks * BLOCK_SIZE + offset
}

impl Layout {
    fn new(is_random: bool) -> Self {
        let stack_top = choose_address(USER.end - STACK_SPREAD, STACK_SPREAD, is_random);
        let map_top = choose_address(stack_top - STACK_ROOM - MAP_SPREAD, MAP_SPREAD, is_random);
        let limits = Limits {
            address_space: u64::MAX,
            data: u64::MAX,
            stack: 8 << 20,
        };
        Self {
            stack_top,
            map_top,
            cursors: [Cursor::at(map_top); 2],
            heap: 0..0,
            limits,
            lock_future: false,
            keys: None,
            is_random,
        }
    }
}

impl State {
    /// Its first step in a space that another address space may have used.
    fn move_in(&mut self) {
        if let Some(keepsake) = self
            .host
            .space
            .as_ref()
            .and_then(|space| space.swap_keepsake(None))
        {
            self.inherit(keepsake);
        }
    }

    fn move_out(&mut self) -> Option<Space> {
        let space = self.host.space.take()?;
        space.swap_keepsake(self.keepsake().filter(|_| self.layout.keys.is_none()));
        Some(space)
    }

    pub fn empty(layout: Layout) -> Self {
        let (areas, pages, images, host) = Default::default();
        Self {
            areas,
            pages,
            images,
            layout,
            host,
            faults: 0,
            zero_chunks: 0,
        }
    }
}

impl AddressSpace {
    /// An empty address space, whose layout is random or is the same each time.
    pub fn new(is_random: bool) -> Result<Arc<Self>> {
        Ok(Self::with(State::empty(Layout::new(is_random)), 0))
    }

    /// A page boundary from `start` on, within about `spread` bytes.
    pub fn choose_address(&self, start: usize, spread: usize) -> usize {
        choose_address(start, spread, self.is_random())
    }

    /// Whether its layout is random.
    pub fn is_random(&self) -> bool {
        self.state.lock().layout.is_random
    }

    pub(crate) fn with(state: State, text_version: u64) -> Arc<Self> {
        let (state, text_version) = (Lock::new(state), text_version.into());
        let space = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            text_version,
            state,
        });
        registry::add(&space);
        space
    }

    /// The calling task's.
    pub(crate) fn current() -> Option<Arc<Self>> {
        Space::current_owner()?.downcast().ok()
    }

    /// Runs `job`, a task's loop, on a carrier in this address space. The caller runs in it too,
    /// unless nothing does yet.
    pub fn spawn(&self, job: Box<dyn FnOnce() + Send>) -> Result<()> {
        let mut state = self.state.lock();
        let started = match &state.host.space {
            Some(space) => space.spawn(job),
            None => {
                let this = self.this.clone();
                let first = Box::new(move || {
                    this.upgrade().inspect(|this| this.state.lock().move_in());
                    drop(this);
                    job();
                });
                Space::start(self.this.clone(), first).map(|space| state.host.space = Some(space))
            }
        };
        // The job may own this address space, so it is dropped only after the unlock.
        drop(state);
        started.map_err(|_job| Errno::EAGAIN)
    }

    /// For `execve` by `old`'s only task: the calling carrier goes on in this address space.
    pub fn take_over(&self, old: &Self) {
        let space = old.state.lock().move_out();
        let mut state = self.state.lock();
        space
            .as_ref()
            .inspect(|space| space.hand_over(self.this.clone()));
        state.host.space = space;
        state.move_in();
    }

    /// Frees the memory and the space now. No task will run in it again.
    pub fn clear(&self) {
        let mut state = self.state.lock();
        drop(state.move_out());
        state.count_open_frames(crate::pages_of(&USER));
        let mut empty = State::empty(state.layout.clone());
        (empty.faults, empty.pages.peak) = (state.faults, state.pages.peak);
        let old = core::mem::replace(&mut *state, empty);
        drop(state);
        drop(old);
    }

    /// Where a new program's stack ends.
    pub fn stack_top(&self) -> usize {
        self.state.lock().layout.stack_top
    }

    /// Says where the heap starts.
    pub fn set_brk_start(&self, address: usize) {
        self.state.lock().layout.heap = address..address;
    }

    /// Sets the limits for what is mapped from now on.
    pub fn set_limits(&self, limits: Limits) {
        self.state.lock().layout.limits = limits;
    }

    /// The key of the futex word at `address`.
    #[inline]
    pub fn futex_key(&self, address: usize, private: bool) -> Result<FutexKey> {
        let own = FutexKey {
            object: core::ptr::from_ref(self) as usize,
            offset: address,
        };
        if private {
            return if address < USER.end {
                Ok(own)
            } else {
                Err(Errno::EFAULT)
            };
        }
        let state = self.state.lock();
        let area = state
            .areas
            .find(address)
            .filter(|area| !area.prot.is_empty())
            .ok_or(Errno::EFAULT)?;
        match area.source.as_ref().filter(|_| area.is_shared()) {
            None => Ok(own),
            Some(source)
                if source
                    .cache
                    .pages_from(source.file_page(address / PAGE_SIZE))
                    == 0 =>
            {
                Err(Errno::EFAULT)
            }
            Some(source) => Ok(FutexKey {
                object: core::ptr::from_ref(&*source.cache) as usize,
                offset: address.wrapping_sub(source.bias),
            }),
        }
    }

    /// The area that holds an address.
    pub fn region_at(&self, address: usize) -> Option<Region> {
        self.state
            .lock()
            .areas
            .find(address)
            .map(crate::area::Area::region)
    }

    /// Its areas, in order; none if there is no memory for the list.
    pub fn regions(&self) -> Vec<Region> {
        let (state, mut regions) = (self.state.lock(), Vec::new());
        if regions
            .try_reserve_exact(state.areas.from(0).count())
            .is_ok()
        {
            regions.extend(state.areas.from(0).map(crate::area::Area::region));
        }
        regions
    }

    /// The memory that its private pages take, whether or not a fork has shared them.
    pub fn resident_bytes(&self) -> u64 {
        let mut state = self.state.lock();
        state.reconcile(crate::pages_of(&USER));
        (state.pages.resident * PAGE_SIZE) as u64
    }

    /// The most that they were known to take.
    pub fn peak_resident_bytes(&self) -> u64 {
        (self.state.lock().pages.peak * PAGE_SIZE) as u64
    }

    /// How many page faults the kernel has handled in it.
    pub fn faults(&self) -> u64 {
        self.state.lock().faults
    }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        registry::remove(self);
    }
}
