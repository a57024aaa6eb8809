//! What mappings ask of a page cache, and what it asks of them when its pages go.

use alloc::sync::Arc;
use core::ops::{Deref, Range};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use pager::{Charge, Place};
use platform::snapshot::{can_show, era};
use platform::{Extent, HostFile};

use super::{Content, MAX_FILE_SIZE, PAGE, PageCache};
use crate::fault::{Failure, Fault};
use crate::text::Overlay;
use crate::{chunk_of, registry};

/// An area's hold on the cache that it maps.
pub(crate) struct MappedCache(Arc<PageCache>);

impl MappedCache {
    pub fn new(cache: Arc<PageCache>) -> Self {
        cache.areas.fetch_add(1, SeqCst);
        Self(cache)
    }

    pub fn is(&self, cache: &PageCache) -> bool {
        core::ptr::eq(&*self.0, cache)
    }

    pub fn shared(&self) -> Arc<PageCache> {
        self.0.clone()
    }
}

impl Clone for MappedCache {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl Deref for MappedCache {
    type Target = PageCache;

    fn deref(&self) -> &PageCache {
        &self.0
    }
}

/// The area must be unmapped first, or be in a space that will run nothing more.
impl Drop for MappedCache {
    fn drop(&mut self) {
        self.0.areas.fetch_sub(1, SeqCst);
    }
}

/// Which of a cache's mappings must go.
#[derive(Clone)]
pub(crate) enum Stale {
    /// Those of these pages.
    Punched(Range<usize>),
    /// Those, and their private copies too.
    Truncated(Range<usize>),
    /// Those that may show patches.
    Text,
}

/// What a run of a cache's pages is made of.
pub(crate) enum Shown {
    Frames(Place),
    File(Arc<HostFile>, u64),
}

impl Shown {
    pub fn extent(&self) -> Extent<'_> {
        match self {
            Self::Frames(place) => place.extent(),
            Self::File(file, offset) => Extent::File(file, *offset),
        }
    }
}

impl PageCache {
    /// How many areas map it.
    pub fn mappings(&self) -> usize {
        self.areas.load(SeqCst)
    }

    /// How many pages lie from `page` to the end of the file, which the host may have moved.
    pub(crate) fn pages_from(&self, page: usize) -> usize {
        let has_grown = || {
            let host = self.hosted().filter(|host| !host.constant);
            host.is_some_and(|host| {
                let read = |file: Arc<HostFile>| file.read_at(&mut [0], page as u64 * PAGE);
                host.file().and_then(read) == Ok(1)
            })
        };
        match self.pages().saturating_sub(page) {
            0 => usize::from(has_grown()),
            left => left,
        }
    }

    /// The number of pages before the end of the file.
    pub(crate) fn pages(&self) -> usize {
        self.len().div_ceil(PAGE) as usize
    }

    /// Whether its bytes never change, so that nobody can tell when a private copy was made.
    pub(crate) fn is_constant(&self) -> bool {
        self.hosted().is_some_and(|host| host.constant)
    }

    /// Whether it is a frame of the kernel's, which must never be written or copied.
    pub(crate) fn is_fixed_frame(&self) -> bool {
        matches!(self.content, Content::Frame(_))
    }

    pub(crate) fn is_resident(&self, page: usize) -> bool {
        self.store().map_or(page < self.pages(), |store| {
            store.read().bytes(page).is_some()
        })
    }

    /// The longest extent that has `page` and lies within `bounds`: its pages, and what to map.
    /// A hole is filled, together with the pages that the fault wants, or more if the run looks dense.
    ///
    /// The caller has locked its address space, and maps the extent before it unlocks.
    pub(crate) fn extent(
        &self,
        page: usize,
        bounds: Range<usize>,
        fault: &Fault,
    ) -> Result<(Range<usize>, Shown), Failure> {
        let within = |len: usize| Some(bounds.start..bounds.end.min(len)).filter(|_| page < len);
        // The host knows where its file ends, and faults an access beyond that.
        if let Some(host) = self.hosted() {
            let file = host.file().or(Err(Failure::Unbacked))?;
            let shown = Shown::File(file, bounds.start as u64 * PAGE);
            return Ok((bounds, shown));
        }
        if let Content::Frame(physical) = self.content {
            return Ok((
                within(1).ok_or(Failure::Unbacked)?,
                Shown::Frames(Place::Frames(physical)),
            ));
        }
        let mut store = self.store().or(Err(Failure::Unbacked))?.write();
        let bounds = within(self.pages()).ok_or(Failure::Unbacked)?;
        if store.extent(page).is_none() {
            let (chunk, index) = chunk_of(page.saturating_sub(1));
            let behind = Some(store.resident(chunk)).filter(|resident| resident.has(index));
            let behind = behind.map_or(0, |resident| resident.run_around(index).len());
            let end = bounds
                .end
                .min(page + crate::anonymous::window(behind).max(fault.wanted));
            store
                .fill(page..end, Charge::Within)
                .or_else(|| store.fill(page..page + 1, fault.charge));
        }
        let may_share = self.changed_in.load(SeqCst) < era() && can_show(fault.prot);
        if era() != 0 && !may_share {
            store.thaw(page);
        }
        let (run, place) = store.extent(page).ok_or(Failure::OutOfMemory)?;
        let pages = run.start.max(bounds.start)..run.end.min(bounds.end);
        Ok((
            pages.clone(),
            Shown::Frames(place.after(pages.start - run.start)),
        ))
    }

    /// Fills `buffer` from `offset`, with zeros past the end of the file.
    pub(crate) fn copy_out(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Failure> {
        let read = match self.hosted() {
            Some(host) => host.file().and_then(|file| file.read_at(buffer, offset)),
            None => self.read(offset, &mut crate::Sink::kernel(buffer)),
        };
        buffer[read.map_err(|_| Failure::Unbacked)?..].fill(0);
        Ok(())
    }

    /// Drops stale mappings from every space. The caller holds no address space and no cache.
    pub(super) fn invalidate(&self, stale: Stale) {
        if self.areas.load(SeqCst) != 0 {
            for space in registry::all() {
                space.drop_stale(self, &stale);
            }
        }
    }

    /// Call it before its bytes change, holding `changing`. From then on no mapping shows the snapshot's.
    #[inline]
    pub(super) fn prepare_change(&self) {
        if self.changed_in.load(Relaxed) < era() {
            self.stop_sharing(era());
        }
    }

    /// Its bytes may change unseen from now on, through a mapping.
    pub(crate) fn expose(&self) {
        self.retire_overlay(true);
        if self.changed_in.load(Relaxed) != u32::MAX {
            let _changing = self.changing.lock();
            self.stop_sharing(u32::MAX);
        }
    }

    #[cold]
    fn stop_sharing(&self, until: u32) {
        if self.changed_in.fetch_max(until, SeqCst) < era() && !self.is_host() {
            self.invalidate(Stale::Punched(0..MAX_FILE_SIZE.div_ceil(PAGE) as usize));
        }
    }

    /// The patches for text whose trampolines lie at `area_start`, relative to the file.
    pub(crate) fn overlay(&self, area_start: i64) -> Option<Arc<Overlay>> {
        let mut overlays = self.overlays.lock();
        let overlay = overlays.get(area_start)?;
        self.patched.store(true, SeqCst);
        Some(overlay)
    }

    /// The bytes have changed, so any patches are out of date.
    #[inline]
    pub(super) fn note_change(&self) {
        if self.patched.load(Relaxed) {
            self.retire_overlay(false);
        }
    }

    /// Retires the patches; `for_good` if the bytes may change unseen from now on.
    #[cold]
    fn retire_overlay(&self, for_good: bool) {
        let mut overlays = self.overlays.lock();
        overlays.retire(for_good);
        let patched = self.patched.swap(false, SeqCst);
        drop(overlays);
        if patched {
            self.invalidate(Stale::Text);
        }
    }
}
