//! What every task uses, kept so that tasks on different CPUs write to no cache line in common.

use alloc::sync::Arc;
use core::ops::{Deref, Index};

use platform::Lock;

const STRIPES: usize = 8;
/// How many things a stripe keeps a [`Hold`] on.
const KEPT: usize = 6;

#[derive(Default)]
#[repr(align(64))]
struct Line<T>(T);

/// Several of a value, of which each task has one for its own.
#[derive(Default)]
pub(crate) struct Striped<T>([Line<T>; STRIPES]);

/// Which of them. A count must be taken from the one that it was added to, or their sum could miss it.
#[derive(Clone, Copy)]
pub(crate) struct Stripe(u8);

impl Stripe {
    /// The caller's.
    #[inline]
    pub fn own() -> Self {
        Self(platform::shard() as u8)
    }
}

impl<T> Striped<T> {
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|line| &line.0)
    }
}

impl<T> Index<Stripe> for Striped<T> {
    type Output = T;

    #[inline]
    fn index(&self, stripe: Stripe) -> &T {
        &self.0[usize::from(stripe.0) % STRIPES].0
    }
}

/// A reference to something that is widely shared. Those that one stripe makes count as one reference to it.
/// With its own counts it fills a cache line.
pub(crate) struct Hold<T>(Arc<(Arc<T>, [usize; 5])>);

impl<T> Hold<T> {
    /// One that counts by itself.
    pub fn apart(target: Arc<T>) -> Self {
        Self(Arc::new((target, [0; 5])))
    }
}

impl<T> Clone for Hold<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Hold<T> {
    type Target = Arc<T>;

    #[inline]
    fn deref(&self) -> &Arc<T> {
        &self.0.0
    }
}

/// The holds that each stripe has made last. They keep their targets, and count as uses of them.
pub(crate) struct Holds<T>(Striped<Lock<[Option<Hold<T>>; KEPT]>>);

impl<T> Holds<T> {
    pub const fn new() -> Self {
        Self(Striped(
            [const { Line(Lock::new([const { None }; KEPT])) }; STRIPES],
        ))
    }

    /// A reference to `target`.
    #[inline]
    pub fn take(&self, target: &Arc<T>) -> Hold<T> {
        let kept = self.0[Stripe::own()].lock();
        let known = kept.iter().flatten().find(|it| Arc::ptr_eq(it, target));
        let known = known.cloned();
        drop(kept);
        known.unwrap_or_else(|| self.add(target))
    }

    #[cold]
    fn add(&self, target: &Arc<T>) -> Hold<T> {
        let new = Hold::apart(target.clone());
        let mut kept = self.0[Stripe::own()].lock();
        kept.rotate_right(1);
        // The oldest goes under the lock, or a release could miss it.
        kept[0] = Some(new.clone());
        new
    }

    /// Keeps none, so that a target's count of references tells whether it is in use.
    pub fn release(&self) {
        for kept in self.0.iter() {
            let _all = core::mem::take(&mut *kept.lock());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_kept_until_it_is_released_or_crowded_out() {
        let (holds, target) = (Holds::new(), Arc::new(0));
        let taken = [holds.take(&target), holds.take(&target)];
        holds.release();
        assert_eq!(Arc::strong_count(&target), 2);
        drop(taken);
        assert_eq!(Arc::strong_count(&target), 1);

        drop(holds.take(&target));
        for other in 0..KEPT {
            assert_eq!(Arc::strong_count(&target), 2);
            assert_eq!(**holds.take(&Arc::new(other)), other);
        }
        assert_eq!(Arc::strong_count(&target), 1);
    }
}
