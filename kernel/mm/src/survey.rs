//! The survey: a walk over the open chunks that counts the frames that the host has bound there, and
//! gives back those that were only read. Unlike reconciling, it leaves the other chunks mapped.
//!
//! The monitor asks for one when it sees the host hold more than the kernel knows of. The service
//! task does it in slices, so that it neither takes much of a CPU nor delays a timer.

use alloc::sync::Arc;

use hypercall::layout::USER;
use pager::BLOCK_FRAMES;
use platform::{Lock, clock};

use crate::chunk::Chunk;
use crate::{AddressSpace, pages_of, registry};

/// How long a slice lasts, in nanoseconds, and how many times as long the pause after it does.
const SLICE: u64 = 500_000;
const PAUSE: u64 = 9;
/// This many frames of zeros are worth the faults that reconciling their chunk will cause.
const BLANK: usize = 4;

struct Walk {
    /// The address of the address space that it has reached, and the page.
    space: usize,
    page: usize,
    /// When the next slice may start.
    due: u64,
    /// Another survey has been asked for since this one started.
    again: bool,
}

static WALK: Lock<Option<Walk>> = Lock::new(None);

impl Walk {
    const fn new(due: u64) -> Self {
        Self {
            space: 0,
            page: 0,
            due,
            again: false,
        }
    }

    /// Goes on until `deadline`, and returns whether it has finished.
    fn advance(&mut self, deadline: u64) -> bool {
        for space in registry::all_from(self.space) {
            let address = Arc::as_ptr(&space) as usize;
            if core::mem::replace(&mut self.space, address) != address {
                self.page = 0;
            }
            while let Some(next) = space.survey_chunk(self.page) {
                self.page = next;
                if clock::monotonic() >= deadline {
                    return false;
                }
            }
        }
        true
    }
}

impl AddressSpace {
    /// Surveys the first chunk from `page` on, and returns where to go on, if anywhere.
    fn survey_chunk(&self, page: usize) -> Option<usize> {
        let (mut state, mut pages) = (self.state.lock(), page..pages_of(&USER).end);
        (state.pages.open_chunks != 0).then_some(())?;
        let number = state.pages.next_chunk(&mut pages)?;
        if state.pages.get(number)?.is_open() && state.pages.change(number, Chunk::survey) >= BLANK
        {
            state.reconcile(number * BLOCK_FRAMES..pages.start);
        }
        Some(pages.start)
    }
}

/// Starts a survey, or has one follow the present one.
pub fn start_survey() {
    match &mut *WALK.lock() {
        Some(walk) => walk.again = true,
        none => *none = Some(Walk::new(0)),
    }
}

/// Does a slice if one is due, and returns when the next will be.
pub fn proceed(now: u64) -> Option<u64> {
    let mut slot = WALK.lock();
    let walk = slot.as_mut()?;
    if now >= walk.due {
        let is_done = walk.advance(now + SLICE);
        walk.due = now + (clock::monotonic() - now) * (1 + PAUSE);
        if is_done {
            // It has read the frames through its own direct map.
            platform::shed_tables();
            *slot = walk.again.then(|| Walk::new(walk.due));
        }
    }
    Some(slot.as_ref()?.due)
}
