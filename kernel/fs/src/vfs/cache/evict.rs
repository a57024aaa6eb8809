//! Bounding the cache.
//!
//! Eviction goes by directory, round a clock. One that hasn't been used since the last round loses
//! its listing, its misses and the cached children that nothing refers to. A child refers to its
//! parent, so whatever is open, pinned or mounted on keeps its ancestors.

use alloc::collections::VecDeque;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Known;
use super::known::Cached;
use crate::vfs::tree::{Dentry, Standing, Tree};

/// About how many bytes a cached name takes, with its inode.
pub(crate) const DENTRY_WEIGHT: usize = 512;
/// The same for a directory on the clock.
const DIRECTORY_WEIGHT: usize = 384;
/// The bound in a large cell. The files that fit are far fewer than the monitor can remember.
const MAX_BOUND: u64 = 128 << 20;

static CACHED: AtomicUsize = AtomicUsize::new(0);

/// Bytes that count towards the bound until this is dropped.
#[derive(Default)]
pub(crate) struct Weight(usize);

impl Weight {
    pub fn new(bytes: usize) -> Self {
        Self::add(bytes);
        Self(bytes)
    }

    pub fn add(bytes: usize) {
        CACHED.fetch_add(bytes, Relaxed);
    }

    pub fn remove(bytes: usize) {
        CACHED.fetch_sub(bytes, Relaxed);
    }
}

impl Drop for Weight {
    fn drop(&mut self) {
        Self::remove(self.0);
    }
}

/// How many bytes the cache may take. Unit tests get so few that it evicts all the time.
pub(super) fn bound() -> usize {
    match cfg!(test) {
        true => 16 * DENTRY_WEIGHT,
        false => (pager::usage().limit / 8).min(MAX_BOUND) as usize,
    }
}

/// The directories that have something cached, in the order that eviction looks at them.
#[derive(Default)]
pub(crate) struct Clock {
    queue: VecDeque<(Weak<Dentry>, Weight)>,
    /// The weight at which to evict. It is above the bound if too much was in use last time.
    next: usize,
}

impl Clock {
    /// A directory that doesn't fit is never evicted. Memory has run out by then.
    pub fn add(&mut self, directory: &Arc<Dentry>) {
        if self.queue.try_reserve(1).is_ok() {
            let weight = Weight::new(DIRECTORY_WEIGHT);
            self.queue.push_back((Arc::downgrade(directory), weight));
        }
    }
}

impl Tree {
    /// Evicts, if the cache has outgrown its bound.
    pub(super) fn trim(&mut self) {
        if CACHED.load(Relaxed) > self.clock.next {
            let bound = bound();
            if CACHED.load(Relaxed) > bound {
                self.evict_to(bound - bound / 8);
            }
            let left = CACHED.load(Relaxed);
            self.clock.next = bound.max(left + left / 8);
        }
    }

    /// Evicts most of the cache, because memory is short.
    pub fn shrink(&mut self) {
        self.evict_to(CACHED.load(Relaxed) / 8);
        self.clock.next = 0;
    }

    fn evict_to(&mut self, goal: usize) {
        // The first round may only clear marks, and the second only empty the subdirectories.
        for _ in 0..3 * self.clock.queue.len() {
            if CACHED.load(Relaxed) <= goal {
                return;
            }
            let Some(entry) = self.clock.queue.pop_front() else {
                return;
            };
            if entry.0.upgrade().is_some_and(|it| self.visit(&it)) {
                self.clock.queue.push_back(entry);
            }
        }
    }

    /// Evicts from a directory unless it has been used, and says whether to come back.
    fn visit(&mut self, directory: &Arc<Dentry>) -> bool {
        let Some(known) = &mut self.directory_mut(directory).known else {
            return false;
        };
        if core::mem::take(known.used.get_mut()) {
            return true;
        }
        let mut victims = Vec::new();
        let idle = |child: &&Arc<Dentry>| self.is_cached(child) && self.is_idle(child);
        for child in self.children(directory).filter(idle) {
            if victims.try_reserve(1).is_err() {
                break;
            }
            victims.push(child.clone());
        }
        for victim in victims {
            self.detach(&victim);
        }
        self.tidy(directory);
        let again = self.children(directory).any(|child| self.is_cached(child));
        if let Some(known) = &mut self.directory_mut(directory).known {
            (known.cached, known.queued) = (Cached::default(), again);
        }
        again
    }

    fn is_cached(&self, dentry: &Dentry) -> bool {
        matches!(self.standing(dentry), Standing::Cached(_))
    }

    /// Whether only its directory refers to it, and it holds nothing worth keeping.
    fn is_idle(&self, dentry: &Arc<Dentry>) -> bool {
        // Only the clock clears a mark of use.
        let is_used = |known: &Known| known.queued && known.used.load(Relaxed);
        let matters = |known: &Known| known.hides_any() || is_used(known);
        Arc::strong_count(dentry) == 1
            && !dentry.inode.is_watched()
            && !self.known(dentry).is_some_and(matters)
    }
}
