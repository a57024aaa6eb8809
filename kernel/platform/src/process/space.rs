//! Spaces: host address spaces, each of which stands for one of the guest's.
//!
//! A space's user mappings are only a cache, so whenever the host refuses a change for want of
//! mappings, they are all dropped.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::any::Any;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use hypercall::layout::USER;
use hypercall::process::{CLONE_CARRIER, CLONE_SPACE, HostCall, MEMORY_FD};
use linux_abi::general::{MAP_ANONYMOUS, MAP_FIXED, MAP_POPULATE, MAP_PRIVATE, MAP_SHARED};
use linux_abi::mm::Prot;
use linux_abi::{Errno, Result};

use super::call;
use super::carrier::Carrier;
use super::crew::{Crew, Order, POOL, dispatch};
use crate::HostFile;

/// Work for a carrier: the whole life of a task.
pub type Job = Box<dyn FnOnce() + Send>;

/// The address space that a space stands for.
pub type Owner = Weak<dyn Any + Send + Sync>;

/// What a mapping shows.
#[derive(Clone, Copy, Debug)]
pub enum Extent<'a> {
    /// The frames from this guest-physical address on.
    Frames(usize),
    /// Zeros that take no memory. They can only be read.
    Zeros,
    /// A host file from this offset on.
    File(&'a HostFile, u64),
}

/// Mappings that a space keeps when it is emptied, in case its next owner wants the same.
pub struct Keepsake {
    /// Where they are, in order.
    pub ranges: Vec<Range<usize>>,
    /// What they show. It must keep any frames alive.
    pub contents: Box<dyn Any + Send>,
}

/// The one handle to a space. Dropping it lets the space go, once its jobs have finished.
pub struct Space(Arc<Crew>);

impl Space {
    /// An empty space, in which a carrier runs `job`. If there is no carrier, it gives the job back.
    pub fn start(owner: Owner, job: Job) -> core::result::Result<Self, Job> {
        let pooled = POOL.lock().pop();
        let flags = if pooled.is_some() {
            CLONE_CARRIER
        } else {
            CLONE_SPACE
        };
        let space = Self(pooled.unwrap_or_default());
        space.0.lock().owner = Some(owner);
        dispatch(&space.0, job, flags).map(|()| space)
    }

    /// Runs `job` on another carrier in this space, which must be the caller's.
    pub fn spawn(&self, job: Job) -> core::result::Result<(), Job> {
        if !self.is_current() {
            return Err(job);
        }
        dispatch(&self.0, job, CLONE_CARRIER)
    }

    /// Empties the caller's space, but for its keepsake, and makes it stand for another address space.
    pub fn hand_over(&self, owner: Owner) {
        assert!(self.is_current());
        Carrier::current().close_window();
        let mut roster = self.0.lock();
        roster.owner = Some(owner);
        empty(roster.keepsake.as_ref());
    }

    /// Says what to keep when the space is next emptied, and returns what was kept the last time.
    /// A new owner must take that, and unmap what it doesn't want, before its application runs.
    pub fn swap_keepsake(&self, keepsake: Option<Keepsake>) -> Option<Keepsake> {
        core::mem::replace(&mut self.0.lock().keepsake, keepsake)
    }

    /// The address space in which the caller runs.
    pub fn current_owner() -> Option<Arc<dyn Any + Send + Sync>> {
        let crew = super::boot::in_cell().then(|| Carrier::current().space.load(Relaxed))?;
        // SAFETY: a carrier keeps its crew alive, and the first carrier has none.
        unsafe { (crew as *const Crew).as_ref() }?
            .lock()
            .owner
            .as_ref()?
            .upgrade()
    }

    /// How many jobs are running in it.
    pub fn jobs(&self) -> usize {
        self.0.lock().busy
    }

    /// Whether the caller runs in this space.
    #[inline]
    pub fn is_current(&self) -> bool {
        Carrier::current().space.load(Relaxed) == Arc::as_ptr(&self.0) as usize
    }

    /// Maps `extent` at `range` of this space, which must be the caller's. With `populate`, the
    /// extent is bound already, and the application won't fault on it even in the host.
    ///
    /// The application can then use those frames, so the caller must unmap them before it frees them.
    pub fn map(
        &self,
        range: Range<usize>,
        prot: Prot,
        extent: Extent<'_>,
        populate: bool,
    ) -> Result<()> {
        assert!(self.is_current() && USER.start <= range.start && range.end <= USER.end);
        let (sharing, file, offset) = match extent {
            Extent::Frames(physical) => (MAP_SHARED, MEMORY_FD, physical),
            Extent::Zeros => (MAP_PRIVATE | MAP_ANONYMOUS, 0, 0),
            Extent::File(file, offset) => (MAP_SHARED, file.handle(), offset as usize),
        };
        let flags = sharing | MAP_FIXED | if populate { MAP_POPULATE } else { 0 };
        let args = [
            range.start,
            range.len(),
            host_prot(prot),
            flags as usize,
            file as usize,
            offset,
        ];
        // SAFETY: the range is the application's.
        let map = || unsafe { call::host(HostCall::Mmap, args) }.map(drop);
        map().or_else(|error| {
            (error == Errno::ENOMEM)
                .then(|| unmap_here(USER))
                .ok_or(error)?;
            map()
        })
    }

    /// Takes rights away from a range that should be wholly mapped, in the caller's space.
    pub fn restrict(&self, range: Range<usize>, prot: Prot) {
        assert!(USER.start <= range.start && range.end <= USER.end);
        let args = [range.start, range.len(), host_prot(prot), usize::MAX];
        // SAFETY: the range is the application's.
        let protect = || unsafe { call::host(HostCall::PkeyMprotect, args) };
        // The host lets only `mmap` grant writing.
        if !self.is_current() || prot.contains(Prot::WRITE) || protect().is_err() {
            self.unmap(range);
        }
    }

    /// Drops the mappings of `range`, from any carrier. They are gone when this returns.
    pub fn unmap(&self, range: Range<usize>) {
        assert!(range.end <= USER.end);
        if self.is_current() {
            unmap_here(range);
        } else {
            self.ask(|carrier| carrier.unmap(range));
        }
    }

    /// Frees its page tables of the direct map, from a carrier in another space.
    pub fn shed_tables(&self) {
        self.ask(Carrier::shed_tables);
    }

    /// Puts a request to one of its carriers, if it has any yet.
    fn ask(&self, request: impl FnOnce(&'static Carrier)) {
        let roster = self.0.lock();
        if let Some(carrier) = roster.idle.first().or(roster.all.first()) {
            request(carrier);
        }
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        let mut roster = self.0.lock();
        (roster.abandoned, roster.owner) = (true, None);
        if roster.busy == 0 {
            roster.assign(Order::Recycle);
        }
    }
}

/// An execute-only mapping would take a protection key, so any access implies reading.
fn host_prot(prot: Prot) -> usize {
    let prot = prot & (Prot::READ | Prot::WRITE | Prot::EXEC);
    if prot.is_empty() {
        0
    } else {
        (prot | Prot::READ).bits() as usize
    }
}

/// Unmaps from the caller's space.
pub(super) fn unmap_here(range: Range<usize>) {
    // SAFETY: the kernel keeps nothing below the direct map, and no window is in use.
    let unmap =
        |range: Range<usize>| unsafe { call::host(HostCall::Munmap, [range.start, range.len()]) };
    if !range.is_empty() && unmap(range).is_err() {
        unmap(0..USER.end).expect("the host refused to empty a space");
    }
}

/// Unmaps all the user range of the caller's space, but for `keepsake`.
pub(super) fn empty(keepsake: Option<&Keepsake>) {
    let kept = keepsake.iter().flat_map(|keepsake| &keepsake.ranges);
    let rest = kept.fold(0, |start, range| {
        unmap_here(start..range.start);
        range.end
    });
    unmap_here(rest..USER.end);
}
