//! Spaces: the mappings and the carriers that stand for one of the guest's address spaces. Its user
//! mappings are only a cache, and a back end may drop any.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::any::Any;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use hypercall::layout::USER;
use linux_abi::Result;
use linux_abi::mm::Prot;

use crate::HostFile;
use crate::backend::{Mapping, backend};
use crate::carrier::Carrier;
use crate::crew::{Crew, Order, POOL, dispatch};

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
        let founds = pooled.is_none();
        let space = Self(pooled.unwrap_or_default());
        space.0.lock().owner = Some(owner);
        dispatch(&space.0, job, founds).map(|()| space)
    }

    /// Runs `job` on another carrier in this space, which must be the caller's.
    pub fn spawn(&self, job: Job) -> core::result::Result<(), Job> {
        if !self.is_current() {
            return Err(job);
        }
        dispatch(&self.0, job, false)
    }

    /// Empties the caller's space, but for its keepsake, and makes it stand for another address space.
    pub fn hand_over(&self, owner: Owner) {
        assert!(self.is_current());
        backend().close_window(None);
        let mut roster = self.0.lock();
        roster.owner = Some(owner);
        empty(&self.0, roster.keepsake.as_ref());
    }

    /// Says what to keep when the space is next emptied, and returns what was kept the last time.
    /// A new owner must take that, and unmap what it doesn't want, before its application runs.
    pub fn swap_keepsake(&self, keepsake: Option<Keepsake>) -> Option<Keepsake> {
        core::mem::replace(&mut self.0.lock().keepsake, keepsake)
    }

    /// The address space in which the caller runs.
    pub fn current_owner() -> Option<Arc<dyn Any + Send + Sync>> {
        let crew = crate::boot::in_cell().then(|| Carrier::current().space.load(Relaxed))?;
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
        self.0.is_current()
    }

    /// Maps `extent` at `range` of this space, which must be the caller's, with these rights and this
    /// protection key. With `populate`, the
    /// application won't fault on it even in the host. With a `focus`, the part that is far from that
    /// address may be left as it is. It returns what it has mapped.
    ///
    /// The application can then use those frames, so the caller must unmap them before it frees them.
    pub fn map(
        &self,
        range: Range<usize>,
        (prot, key): (Prot, u8),
        extent: Extent<'_>,
        populate: bool,
        focus: Option<usize>,
    ) -> Result<Range<usize>> {
        assert!(self.is_current() && USER.start <= range.start && range.end <= USER.end);
        backend().map(
            &self.0,
            Mapping {
                range,
                prot: effective(prot),
                key,
                extent,
                populate,
                focus,
            },
        )
    }

    /// Takes rights away from a range that should be wholly mapped.
    pub fn restrict(&self, range: Range<usize>, prot: Prot) {
        assert!(USER.start <= range.start && range.end <= USER.end);
        backend().restrict(&self.0, range, effective(prot));
    }

    /// Drops the mappings of `range`, from any carrier. They are gone when this returns.
    pub fn unmap(&self, range: Range<usize>) {
        assert!(range.end <= USER.end);
        backend().unmap(&self.0, range);
    }

    /// Frees the host's page tables for its direct map, from a carrier in another space.
    pub fn shed_tables(&self) {
        backend().shed_tables(Some(&self.0));
    }
}

/// Frees the host's page tables for the caller's direct map.
pub fn shed_tables() {
    backend().shed_tables(None);
}

impl Drop for Space {
    fn drop(&mut self) {
        let mut roster = self.0.lock();
        (roster.abandoned, roster.owner) = (true, None);
        // Once its process is known to have ended, others count on having that memory.
        if backend().is_bulky(&self.0) {
            empty(&self.0, roster.keepsake.as_ref());
        }
        if roster.busy == 0 {
            roster.assign(Order::Recycle);
        }
    }
}

/// An execute-only mapping would take a protection key, so any access implies reading.
fn effective(prot: Prot) -> Prot {
    let prot = prot & (Prot::READ | Prot::WRITE | Prot::EXEC);
    if prot.is_empty() {
        prot
    } else {
        prot | Prot::READ
    }
}

/// Unmaps all the user range of the caller's space, but for `keepsake`.
pub(crate) fn empty(crew: &Crew, keepsake: Option<&Keepsake>) {
    let kept = keepsake.iter().flat_map(|keepsake| &keepsake.ranges);
    let rest = kept.fold(0, |start, range| {
        backend().unmap(crew, start..range.start);
        range.end
    });
    backend().unmap(crew, rest..USER.end);
}
