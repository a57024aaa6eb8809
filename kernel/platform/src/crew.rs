//! The carriers of a space, and what they do between jobs.
//!
//! Starting a carrier is dear, so a carrier that has finished its job waits a while for another, and a space
//! that is no longer wanted waits in a pool, warm.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::backend::backend;
use crate::carrier::Carrier;
use crate::space::{Job, Keepsake, Owner, empty};
use crate::{Lock, LockGuard, Parker, clock, halt, kvm};

/// How long a carrier waits for a job, in nanoseconds.
const LINGER: u64 = 500_000_000;
/// How many carriers may wait for jobs at once.
const MAX_IDLE: usize = 64;

pub enum Order {
    Run(Job),
    Recycle,
}

/// One space, and its carriers.
#[derive(Default)]
pub struct Crew {
    roster: Lock<Roster>,
    /// On `process`, the host has these.
    pub tables: kvm::OwnedTables,
}

impl Crew {
    pub fn lock(&self) -> LockGuard<'_, Roster> {
        self.roster.lock()
    }

    /// Whether the caller is one of them.
    #[inline]
    pub fn is_current(&self) -> bool {
        Carrier::current().space.load(Relaxed) == core::ptr::from_ref(self) as usize
    }
}

#[derive(Default)]
pub struct Roster {
    pub owner: Option<Owner>,
    pub keepsake: Option<Keepsake>,
    pub all: Vec<&'static Carrier>,
    pub idle: Vec<&'static Carrier>,
    /// Orders that have been given and not finished.
    pub busy: usize,
    /// The handle has gone, and the space isn't in the pool yet.
    pub abandoned: bool,
}

/// Empty spaces, each with an idle carrier. Lock this before any crew.
pub static POOL: Lock<Vec<Arc<Crew>>> = Lock::new(Vec::new());
static IDLE: AtomicUsize = AtomicUsize::new(0);

impl Roster {
    /// Gives `order` to an idle carrier, or gives it back.
    pub fn assign(&mut self, order: Order) -> Option<Order> {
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

/// Runs `job` on an idle carrier of `crew`, or on a new one. That is its first if it `founds` the space.
pub fn dispatch(crew: &Arc<Crew>, job: Job, founds: bool) -> Result<(), Job> {
    let Some(order) = crew.lock().assign(Order::Run(job)) else {
        return Ok(());
    };
    let recruit = Recruit {
        crew: crew.clone(),
        order,
        founder: founds,
    };
    let recruit = Box::into_raw(Box::new(recruit));
    Carrier::start(founds, carrier_main, recruit as usize).or_else(|_| {
        crew.lock().busy -= 1;
        // SAFETY: no carrier has started, so the box is still ours.
        match unsafe { Box::from_raw(recruit) }.order {
            Order::Run(job) => Err(job),
            Order::Recycle => Ok(()),
        }
    })
}

/// What a new carrier needs to know.
struct Recruit {
    crew: Arc<Crew>,
    order: Order,
    /// Its space is new.
    founder: bool,
}

extern "C" fn carrier_main(carrier: &'static Carrier, recruit: usize) -> ! {
    backend().arm(carrier);
    // SAFETY: `dispatch` has given the box to this carrier.
    let Recruit {
        crew,
        order,
        founder,
    } = *unsafe { Box::from_raw(recruit as *mut Recruit) };
    backend().join(&crew, founder);
    carrier.space.store(Arc::as_ptr(&crew) as usize, Relaxed);
    crew.lock().all.push(carrier);

    let mut next = Some(order);
    while let Some(order) = next {
        if let Order::Run(job) = order {
            job();
            Parker::uninstall();
            backend().close_window(None);
        }
        stand_down(carrier, &crew);
        next = await_order(carrier, &crew);
    }
    backend().part();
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
        empty(crew, roster.keepsake.as_ref());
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
        // In a copy, each carrier costs a new host task.
        if (!unparked || halt::is_wanted()) && try_leave(carrier, crew) {
            return None;
        }
        deadline = deadline.filter(|_| unparked);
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
