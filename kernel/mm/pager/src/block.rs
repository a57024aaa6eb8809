//! One block: who owns each of its frames, and which are bound.
//!
//! A frame's count of owners is spread over *planes*, one mask for each binary digit. So a whole
//! block is shared by a fork, or released, in a few dozen word operations.
//!
//! A frame is in one of five states: free and unbound, and then it reads as zero; *spare*, which is
//! free but still bound; owned and bound; *open*, which is owned and bound only if it was touched; or
//! [*frozen*](crate::snapshot), which is owned and unbound, with its bytes in the cell's snapshot.

use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use hypercall::layout::FRAME_SIZE;
use platform::{Lock, LockGuard, gauges, memory};

use crate::account::{self, Charge};
use crate::page::Marks;
use crate::snapshot::Frozen;
use crate::{BLOCK_FRAMES, Mask, huge, spare, table};

/// There are fewer address spaces than this many bits can count, and each owns a frame only once.
const PLANES: usize = 20;

/// An entry of the table. All zeros is a block that isn't taken.
#[repr(C, align(64))]
pub(crate) struct Block {
    /// For the buddy allocator and the spare list, each under its own lock.
    pub buddy_links: [AtomicU32; 3],
    pub spare_links: [AtomicU32; 2],
    /// The spare list's epoch when the block last went to its front.
    pub spare_epoch: AtomicU32,
    /// The frames that are [`Page`](crate::Page)s.
    pub pages: Marks,
    state: Lock<State>,
}

#[repr(C)]
pub(crate) struct State {
    /// How many keep the block from going back to the table, apart from the spare list.
    holders: u32,
    /// Its spare frames as the spare list last counted them. It is on that list if there are any.
    spares: u16,
    /// The planes from this one up are empty.
    height: u8,
    /// It was bound as a huge page, which hasn't been split.
    huge: bool,
    /// It may have a huge page or wide ones, of which the host may keep parts that were unbound.
    wide: bool,
    /// None of its spare frames has had an owner since it was bound, so they hold zeros.
    pristine: bool,
    /// All its frames in use are pages of memory or of files.
    has_only_pages: bool,
    bound: Mask,
    open: Mask,
    frozen: Frozen,
    planes: [Mask; PLANES],
}

/// A locked block.
pub(crate) struct Held {
    block: &'static Block,
    state: LockGuard<'static, State>,
}

impl Block {
    pub fn lock(&'static self) -> Held {
        Held {
            block: self,
            state: self.state.lock(),
        }
    }

    pub fn try_lock(&'static self) -> Option<Held> {
        Some(Held {
            block: self,
            state: self.state.try_lock()?,
        })
    }
}

#[cfg(feature = "fuzz")]
impl Drop for Held {
    fn drop(&mut self) {
        let State {
            holders,
            spares,
            bound,
            open,
            ..
        } = *self.state;
        platform::fuzz::coverage::untraced(|| {
            let owned = self.owned();
            let unbound = open | self.frozen().frames;
            assert!(owned - bound == unbound, "a frame's binding is unaccounted");
            assert!((open & self.shared()).is_empty(), "an open frame is shared");
            assert!(holders != 0 || owned.is_empty(), "an owner has no hold");
            assert!(
                self.spare().count() == spares.into(),
                "spares are miscounted"
            );
        });
    }
}

impl Held {
    fn span(&self, frames: Range<usize>) -> Range<usize> {
        let start = self.block.start();
        start + frames.start * FRAME_SIZE..start + frames.end * FRAME_SIZE
    }

    /// The frames that have more than one owner.
    pub fn shared(&self) -> Mask {
        let planes = &self.state.planes[..self.state.height.into()];
        planes
            .iter()
            .skip(1)
            .fold(Mask::EMPTY, |all, &plane| all | plane)
    }

    /// The frames that have an owner.
    pub fn owned(&self) -> Mask {
        self.state.planes[0] | self.shared()
    }

    pub fn spare(&self) -> Mask {
        self.state.bound - self.owned()
    }

    pub fn open(&self) -> Mask {
        self.state.open
    }

    pub fn frozen(&self) -> &Frozen {
        &self.state.frozen
    }

    /// The frames in use that are reached only through a set or a page, and so can be frozen.
    pub fn freezable(&self) -> Mask {
        match self.state.has_only_pages {
            true => self.owned(),
            false => self.block.pages.get(),
        }
    }

    /// Says whether that goes for all that will be claimed.
    pub fn dedicate(&mut self, to_pages: bool) {
        self.state.has_only_pages = to_pages;
    }

    /// In a new copy: puts on the books that only its other frames in use are bound.
    pub fn freeze(mut self, frozen: Frozen) {
        let bound = self.owned() - frozen.frames;
        account::note_unbound((self.state.bound - bound).count());
        (self.state.bound, self.state.frozen) = (bound, frozen);
        (self.state.huge, self.state.wide) = (false, false);
        self.finish();
    }

    /// Binds and fills those of `frames` that are frozen.
    pub fn thaw(&mut self, frames: Mask) {
        let frames = frames & self.state.frozen.frames;
        let is_bound = match frames == Mask::FULL {
            true => self.bind_huge(),
            false => self.bind(frames),
        };
        assert!(is_bound, "the host refused to bind a frame");
        for run in frames.runs() {
            // SAFETY: nothing uses a frozen frame, and we hold the lock that says that it is.
            unsafe { platform::snapshot::load(self.frozen().offset(run.start), self.span(run)) };
        }
        account::note_bound(frames.count());
        self.state.bound |= frames;
        self.state.frozen.frames -= frames;
    }

    /// Whether nobody holds the block, and most of `frames` are bound.
    pub fn is_abandoned_with(&self, frames: Mask) -> bool {
        let is_bound = 2 * (self.state.bound & frames).count() > frames.count();
        self.state.holders == 0 && is_bound && !self.is_stocked()
    }

    /// Whether nobody holds the block, and all of it is bound and has never been used.
    pub fn is_stocked(&self) -> bool {
        self.state.holders == 0 && self.state.pristine && self.state.bound == Mask::FULL
    }

    /// Ends the only hold on a block that has no frame in use, and leaves its frames spare.
    pub fn stock(mut self) -> bool {
        self.state.holders -= 1;
        let is_stocked = self.is_stocked();
        self.finish();
        is_stocked
    }

    pub fn hold(&mut self) {
        self.state.holders += 1;
    }

    /// Ends the hold on a block that was written off, and has been unbound.
    pub fn finish_write_off(mut self) {
        self.state.holders -= 1;
        self.finish();
    }

    /// Ends a hold. Nothing may use the block afterwards.
    pub fn let_go(mut self, frames: Mask) {
        self.state.holders -= 1;
        self.release(frames);
    }

    /// Adds an owner to each of `frames`.
    pub fn add_owner(&mut self, frames: Mask) {
        let (state, mut carry, mut plane) = (&mut *self.state, frames, 0);
        while !carry.is_empty() {
            let digits = &mut state.planes[plane];
            (*digits, carry) = (*digits ^ carry, *digits & carry);
            plane += 1;
        }
        state.height = state.height.max(plane as u8);
    }

    fn remove_owner(&mut self, frames: Mask) {
        let (state, mut borrow, mut plane) = (&mut *self.state, frames, 0);
        state.pristine &= frames.is_empty();
        while !borrow.is_empty() {
            let digits = &mut state.planes[plane];
            (*digits, borrow) = (*digits ^ borrow, borrow - *digits);
            plane += 1;
        }
        while state.height > 0 && state.planes[usize::from(state.height) - 1].is_empty() {
            state.height -= 1;
        }
        if platform::snapshot::era() != 0 {
            let owned = self.owned();
            self.state.frozen.frames &= owned;
        }
    }

    /// Takes and binds `frames`, which are free. Returns those that may not be zero.
    pub fn claim(&mut self, frames: Mask, charge: Charge) -> Option<Mask> {
        self.claim_by(frames, charge, Self::bind)
    }

    /// Whether to bind so many frames, which cost as much as `least` small ones, as wide pages.
    pub fn widens(&mut self, frames: usize, least: usize) -> bool {
        let widens = frames >= least && memory::has_wide_binds();
        self.state.wide |= widens;
        widens
    }

    /// Has the host bind `frames`, and returns whether it could.
    fn bind(&mut self, frames: Mask) -> bool {
        /// A shorter run doesn't repay the passing mapping.
        const LEAST: usize = 16;
        let mut small = frames;
        for run in frames.runs() {
            if self.widens(run.len(), LEAST) && memory::bind_wide(self.span(run.clone())).is_ok() {
                small -= Mask::span(run);
            }
        }
        small.is_empty() || memory::bind(small.runs().map(|run| self.span(run))).is_ok()
    }

    /// Has the host bind all of it, as a huge page if it can.
    fn bind_huge(&mut self) -> bool {
        (self.state.huge, self.state.wide) = (memory::has_huge_binds(), memory::has_huge_binds());
        huge::bind(self.block.start())
    }

    /// As [`claim`](Self::claim), with `bind` for anything short of a whole block.
    pub fn claim_by(
        &mut self,
        frames: Mask,
        charge: Charge,
        bind: impl FnOnce(&mut Self, Mask) -> bool,
    ) -> Option<Mask> {
        let (count, dirty) = (frames.count(), frames & self.state.bound);
        account::charge(count, charge)?;
        #[cfg(feature = "fuzz")]
        crate::fuzz::check_poison(self.block.start(), dirty);
        let whole = count == BLOCK_FRAMES && dirty.is_empty();
        // The kernel's own blocks hold futex words and rings, and the buddy allocator never takes
        // all of one that it will split.
        let bound = match whole {
            true => self.bind_huge(),
            false => bind(self, frames - dirty),
        };
        account::note_bound(count - dirty.count());
        self.state.bound |= frames;
        if !bound {
            account::refund(count);
            self.unbind_spare();
            return None;
        }
        self.add_owner(frames);
        self.recount_spares();
        Some(if self.state.pristine {
            Mask::EMPTY
        } else {
            dirty
        })
    }

    /// Binds all of a block that is wholly unbound, as a huge page, and leaves it spare.
    pub fn bind_all_ahead(&mut self) {
        debug_assert!(self.state.bound.is_empty() && self.owned().is_empty());
        self.state.pristine = true;
        self.state.bound = Mask::FULL;
        account::note_bound(BLOCK_FRAMES);
        if !self.bind_huge() {
            self.unbind_spare();
        }
        self.recount_spares();
    }

    pub fn is_huge(&self) -> bool {
        self.state.huge
    }

    /// Binds `run`, which is free, and leaves it spare.
    pub fn bind_ahead(&mut self, run: Range<usize>) {
        self.bind(Mask::span(run.clone()));
        account::note_bound((Mask::span(run.clone()) - self.state.bound).count());
        self.state.bound |= Mask::span(run);
        self.recount_spares();
    }

    /// Takes `frames`, which are free, without binding them. They read as zero.
    pub fn claim_open(&mut self, frames: Mask) {
        if !(frames & self.state.bound).is_empty() {
            self.unbind_spare();
            // Whatever the host has kept, it has cleared.
            account::note_unbound((frames & self.state.bound).count());
            self.state.bound -= frames;
            self.recount_spares();
        }
        self.state.open |= frames;
        self.add_owner(frames);
        gauges().open.fetch_add(frames.count(), Relaxed);
    }

    /// Asks the host which frames of `run` it holds.
    fn on_host(&self, run: Range<usize>) -> Mask {
        let index = |physical: usize| (physical - self.block.start()) / FRAME_SIZE;
        let mut held = Mask::EMPTY;
        memory::survey(self.span(run), |run| {
            held |= Mask::span(index(run.start)..index(run.end));
        });
        held
    }

    /// Those of `frames`, all open, that have been touched.
    pub fn touched(&self, frames: Mask) -> Mask {
        frames & self.on_host(frames.next(0).unwrap_or(BLOCK_FRAMES)..BLOCK_FRAMES)
    }

    /// Makes ordinary frames of open ones that have been touched.
    pub fn promote(&mut self, touched: Mask) {
        let count = touched.count();
        gauges().open.fetch_sub(count, Relaxed);
        account::charge(count, Charge::Overdraw);
        account::note_bound(count);
        platform::counters()
            .secondary_faults
            .fetch_add(count as u64, Relaxed);
        self.state.open -= touched;
        self.state.bound |= touched;
    }

    /// Promotes those of `frames`, all open, that were touched. The others are freed and returned.
    /// Nothing may be touching them.
    pub fn reconcile(&mut self, frames: Mask) -> Mask {
        let touched = self.touched(frames);
        let untouched = frames - touched;
        gauges().open.fetch_sub(untouched.count(), Relaxed);
        self.state.open -= untouched;
        self.remove_owner(untouched);
        self.promote(touched);
        untouched
    }

    /// Takes an owner from each of `frames`. Those that are left with none become spare, or are
    /// unbound if there are too many to keep.
    pub fn release(mut self, frames: Mask) {
        let open = frames & self.state.open;
        self.remove_owner(frames);
        let owned = self.owned();
        account::refund((frames - owned - open).count());
        if !open.is_empty() {
            gauges().open.fetch_sub(open.count(), Relaxed);
            self.state.open -= open;
        }
        let spare = self.state.bound - owned;
        if !open.is_empty() || !spare::is_worth_keeping(spare) {
            self.unbind(open | spare);
        }
        #[cfg(feature = "fuzz")]
        crate::fuzz::poison(self.block.start(), frames & self.spare());
        self.finish();
        spare::enforce_budget();
    }

    /// If the only holder gives up `frames` and none would be kept as spare, puts the whole block on
    /// the books as free and unbound, and returns true. The holder must then unbind it.
    pub fn write_off(&mut self, frames: Mask) -> bool {
        let State {
            holders,
            open,
            bound,
            ..
        } = *self.state;
        if holders != 1 || open.is_empty() && spare::is_worth_keeping(bound) {
            return false;
        }
        self.remove_owner(frames);
        account::refund((frames - open).count());
        gauges().open.fetch_sub(open.count(), Relaxed);
        self.note_all_unbound();
        true
    }

    /// Likewise for a block that nobody holds. The caller then does.
    pub fn write_off_abandoned(&mut self) -> bool {
        let is_abandoned = self.state.holders == 0;
        if is_abandoned {
            self.hold();
            self.note_all_unbound();
        }
        is_abandoned
    }

    fn note_all_unbound(&mut self) {
        account::note_unbound(self.state.bound.count());
        (self.state.open, self.state.bound) = (Mask::EMPTY, Mask::EMPTY);
        (self.state.huge, self.state.wide) = (false, false);
        self.recount_spares();
    }

    pub fn unbind_spare(&mut self) {
        self.unbind(self.spare());
    }

    /// Unbinds `frames`, which are free, as one run for each gap between owned frames.
    fn unbind(&mut self, frames: Mask) {
        let owned = self.owned();
        let gaps = (!owned)
            .runs()
            .filter(|gap| frames.next(gap.start).is_some_and(|at| at < gap.end));
        let mut unbound = Mask::EMPTY;
        let gaps = gaps.inspect(|gap| unbound |= Mask::span(gap.clone()));
        // SAFETY: nothing owns these frames, and we hold the lock that any claim needs.
        unsafe { memory::unbind_all(gaps.map(|gap| self.span(gap))) };
        if self.state.wide && !unbound.is_empty() {
            unbound -= self.kept_by_host(unbound);
        }
        account::note_unbound((unbound & self.state.bound).count());
        self.state.bound -= unbound;
        self.recount_spares();
    }

    /// After a punch in huge or wide pages: the frames that the host couldn't split off. They stay
    /// spare, so they are tried again.
    fn kept_by_host(&mut self, punched: Mask) -> Mask {
        let mut kept = Mask::EMPTY;
        if punched == Mask::FULL {
            self.state.wide = false;
        } else {
            punched.runs().for_each(|run| kept |= self.on_host(run));
        }
        self.state.huge &= kept == punched;
        kept
    }

    fn recount_spares(&mut self) {
        let spares = self.spare().count() as u16;
        let before = core::mem::replace(&mut self.state.spares, spares);
        if before != spares {
            spare::update(self.block, before.into(), spares.into());
        }
    }

    /// Unlocks the block, and gives it back to the table if nothing is left in it.
    pub fn finish(mut self) {
        self.recount_spares();
        if self.state.holders == 0 && self.state.spares == 0 {
            self.state.has_only_pages = false;
            table::give_back(self.block);
        }
    }

    /// Whether it is on the spare list.
    pub fn has_spares(&self) -> bool {
        self.state.spares != 0
    }
}
