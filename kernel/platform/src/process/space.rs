//! Spaces: host address spaces, each of which stands for one of the guest's.
//!
//! A space's user mappings are only a cache, so whenever the host refuses a change for want of
//! mappings, they are all dropped. Cloning is dear, so a carrier that has finished its job waits a
//! while for another, and a space that is no longer wanted waits in a pool, warm.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::any::Any;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use hypercall::layout::{DIRECT_MAP, USER};
use hypercall::process::{CLONE_CARRIER, CLONE_SPACE, HostCall, MEMORY_FD};
use linux_abi::general::{MAP_ANONYMOUS, MAP_FIXED, MAP_POPULATE, MAP_PRIVATE, MAP_SHARED};
use linux_abi::mm::Prot;
use linux_abi::{Errno, Result};

use super::call;
use super::carrier::Carrier;
use crate::{HostFile, Lock, Parker, clock};

/// How long a carrier waits for a job, in nanoseconds.
const LINGER: u64 = 500_000_000;
/// How many carriers may wait for jobs at once.
const MAX_IDLE: usize = 64;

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

pub(super) enum Order {
    Run(Job),
    Recycle,
}

/// The one handle to a space. Dropping it lets the space go, once its jobs have finished.
pub struct Space(Arc<Crew>);

/// The carriers of one space.
type Crew = Lock<Roster>;

#[derive(Default)]
struct Roster {
    owner: Option<Owner>,
    keepsake: Option<Keepsake>,
    all: Vec<&'static Carrier>,
    idle: Vec<&'static Carrier>,
    /// Orders that have been given and not finished.
    busy: usize,
    /// The handle has gone, and the space isn't in the pool yet.
    abandoned: bool,
}

/// Empty spaces, each with an idle carrier. Lock this before any crew.
static POOL: Lock<Vec<Arc<Crew>>> = Lock::new(Vec::new());
static IDLE: AtomicUsize = AtomicUsize::new(0);

impl Roster {
    /// Gives `order` to an idle carrier, or gives it back.
    fn assign(&mut self, order: Order) -> Option<Order> {
        self.busy += 1;
        let Some(carrier) = self.idle.pop() else {
            return Some(order);
        };
        IDLE.fetch_sub(1, Relaxed);
        *carrier.order.lock() = Some(order);
        carrier.idle.unpark();
        None
    }
}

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
        space.dispatch(job, flags).map(|()| space)
    }

    /// Runs `job` on another carrier in this space, which must be the caller's.
    pub fn spawn(&self, job: Job) -> core::result::Result<(), Job> {
        if !self.is_current() {
            return Err(job);
        }
        self.dispatch(job, CLONE_CARRIER)
    }

    fn dispatch(&self, job: Job, flags: usize) -> core::result::Result<(), Job> {
        let Some(order) = self.0.lock().assign(Order::Run(job)) else {
            return Ok(());
        };
        let recruit = Recruit {
            crew: self.0.clone(),
            order,
            founder: flags == CLONE_SPACE,
        };
        let recruit = Box::into_raw(Box::new(recruit));
        Carrier::start(flags, carrier_main, recruit as usize).or_else(|_| {
            self.0.lock().busy -= 1;
            // SAFETY: no carrier has started, so the box is still ours.
            match unsafe { Box::from_raw(recruit) }.order {
                Order::Run(job) => Err(job),
                Order::Recycle => Ok(()),
            }
        })
    }

    /// Empties the caller's space, but for its keepsake, and makes it stand for another address space.
    pub fn hand_over(&self, owner: Owner) {
        assert!(self.is_current());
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
            Extent::File(file, offset) => (MAP_SHARED, file.0, offset as usize),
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
            let roster = self.0.lock();
            if let Some(carrier) = roster.idle.first().or(roster.all.first()) {
                carrier.unmap(range);
            }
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
    // SAFETY: the kernel keeps nothing below the direct map.
    let unmap =
        |range: Range<usize>| unsafe { call::host(HostCall::Munmap, [range.start, range.len()]) };
    if !range.is_empty() && unmap(range).is_err() {
        unmap(0..USER.end).expect("the host refused to empty a space");
    }
}

/// Unmaps all the user range of the caller's space, but for `keepsake`.
fn empty(keepsake: Option<&Keepsake>) {
    let kept = keepsake.iter().flat_map(|keepsake| &keepsake.ranges);
    let rest = kept.fold(0, |start, range| {
        unmap_here(start..range.start);
        range.end
    });
    unmap_here(rest..USER.end);
}

/// What a new carrier needs to know.
struct Recruit {
    crew: Arc<Crew>,
    order: Order,
    /// Its space is new, and still has copies of its parent's mappings.
    founder: bool,
}

extern "C" fn carrier_main(carrier: &'static Carrier, recruit: usize) -> ! {
    carrier.arm();
    // SAFETY: `dispatch` has given the box to this carrier.
    let Recruit {
        crew,
        order,
        founder,
    } = *unsafe { Box::from_raw(recruit as *mut Recruit) };
    if founder {
        unmap_here(0..DIRECT_MAP);
    }
    carrier.space.store(Arc::as_ptr(&crew) as usize, Relaxed);
    crew.lock().all.push(carrier);

    let mut next = Some(order);
    while let Some(order) = next {
        if let Order::Run(job) = order {
            job();
            Parker::uninstall();
        }
        stand_down(carrier, &crew);
        next = await_order(carrier, &crew);
    }
    drop(crew);
    carrier.exit()
}

/// Makes a carrier idle. The last to finish in an abandoned space empties it and pools it.
fn stand_down(carrier: &'static Carrier, crew: &Arc<Crew>) {
    let mut roster = crew.lock();
    roster.busy -= 1;
    let recycle = roster.abandoned && roster.busy == 0;
    roster.abandoned &= !recycle;
    roster.idle.push(carrier);
    IDLE.fetch_add(1, Relaxed);
    if recycle {
        empty(roster.keepsake.as_ref());
        drop(roster);
        POOL.lock().push(crew.clone());
    }
}

/// An idle carrier's next order, or `None` once it has left its crew.
fn await_order(carrier: &'static Carrier, crew: &Arc<Crew>) -> Option<Order> {
    let linger = if IDLE.load(Relaxed) > MAX_IDLE {
        0
    } else {
        LINGER
    };
    let mut deadline = Some(clock::monotonic() + linger);
    loop {
        let unparked = carrier.idle.wait(deadline);
        if let Some(order) = carrier.order.lock().take() {
            return Some(order);
        }
        if !unparked {
            if try_leave(carrier, crew) {
                return None;
            }
            deadline = None;
        }
    }
}

/// A carrier may leave if it has no order, and its space is pooled or has another carrier at work.
fn try_leave(carrier: &'static Carrier, crew: &Arc<Crew>) -> bool {
    let (mut pool, mut roster) = (POOL.lock(), crew.lock());
    let position = |list: &[&Carrier]| list.iter().position(|other| core::ptr::eq(*other, carrier));
    let (Some(idle), Some(all)) = (position(&roster.idle), position(&roster.all)) else {
        return false;
    };
    if roster.all.len() == 1 {
        let Some(pooled) = pool.iter().position(|other| Arc::ptr_eq(other, crew)) else {
            return false;
        };
        pool.remove(pooled);
    }
    roster.idle.remove(idle);
    roster.all.swap_remove(all);
    IDLE.fetch_sub(1, Relaxed);
    true
}
