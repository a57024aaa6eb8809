//! One file's patches: private copies of its rewritten pages, and their trampolines.
//!
//! Other threads and processes may be running a page, so a copy never changes. A further patch
//! makes a new copy, which each space swaps in with one host mapping.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use linux_abi::mm::PAGE_SIZE;
use pager::{Charge, Frame, FrameSet, Mask};
use platform::Lock;
use rewriter::{CONTEXT, Patches, Site};

use crate::PageCache;

/// A cache's overlay, if it has one or may have.
#[derive(Default)]
pub struct Overlays {
    current: Option<Arc<Overlay>>,
    banned: bool,
}

impl Overlays {
    pub fn get(&mut self, area_start: i64) -> Option<Arc<Overlay>> {
        let current =
            (!self.banned).then(|| self.current.get_or_insert_with(|| Overlay::new(area_start)))?;
        (current.area_start == area_start).then(|| current.clone())
    }

    pub fn retire(&mut self, for_good: bool) {
        self.current
            .take()
            .inspect(|overlay| overlay.retired.store(true, SeqCst));
        self.banned |= for_good;
    }
}

pub struct Overlay {
    area_start: i64,
    /// The file has changed, so the pages must not be shown. The trampolines may still be running.
    retired: AtomicBool,
    pub edits: Lock<Edits>,
}

pub struct Edits {
    pub patches: Patches,
    /// Each site that has trapped, and whether it has been considered for a patch.
    sites: BTreeMap<i64, bool>,
    /// How many patches there are.
    pub version: u64,
    /// The newest copy of each patched page, and the version that made it.
    pub pages: BTreeMap<usize, (Frame, u64)>,
    /// Older copies, which some space may still map.
    superseded: Vec<Frame>,
    pub trampolines: Option<FrameSet>,
}

impl Overlay {
    fn new(area_start: i64) -> Arc<Self> {
        let (sites, version, pages, superseded, trampolines) = Default::default();
        let edits = Edits {
            patches: Patches::new(area_start),
            sites,
            version,
            pages,
            superseded,
            trampolines,
        };
        Arc::new(Self {
            area_start,
            retired: AtomicBool::new(false),
            edits: Lock::new(edits),
        })
    }

    pub fn is_retired(&self) -> bool {
        self.retired.load(SeqCst)
    }

    /// Notes a trap at the position `site`, in text that is mapped for the file's `pages`. Many sites
    /// run only once, so it is the second trap that rewrites one.
    pub fn note_trap(&self, cache: &PageCache, pages: Range<usize>, site: usize, number: u64) {
        let mut edits = self.edits.lock();
        let considered = edits.sites.get(&(site as i64)).copied();
        edits.sites.insert(site as i64, considered.is_some());
        drop(edits);
        if considered != Some(false) {
            return;
        }
        let page = site - site % PAGE_SIZE;
        let start = page.saturating_sub(CONTEXT).max(pages.start * PAGE_SIZE);
        let mut text = vec![0; (page + PAGE_SIZE + CONTEXT).min(pages.end * PAGE_SIZE) - start];
        if cache.copy_out(start as u64, &mut text).is_ok() {
            let site = Site {
                text: &text,
                base: start as i64,
                syscall: site as i64,
                number,
            };
            self.edits
                .lock()
                .rewrite(site, &text[page - start..][..PAGE_SIZE]);
        }
    }
}

impl Edits {
    fn rewrite(&mut self, site: Site<'_>, original: &[u8]) -> Option<()> {
        // The lists of patches can't be refused their growth.
        (pager::room_for_files() > 0).then_some(())?;
        let mut copy = Frame::new()?;
        if self.trampolines.is_none() {
            self.trampolines = FrameSet::warm_at(0).map(FrameSet::pinned);
        }
        let trampolines = self.trampolines.as_mut()?;
        let edit = self.patches.add(site).ok()?;

        let at = (edit.trampoline_at - self.patches.area_start()) as usize;
        let index = at / PAGE_SIZE;
        // The patch is on record now, so its trampoline has to exist.
        trampolines
            .claim(Mask::one(index), Mask::EMPTY, Charge::Overdraw)
            .expect("no memory for a trampoline");
        trampolines.bytes_mut(index..index + 1)[at % PAGE_SIZE..][..edit.trampoline.len()]
            .copy_from_slice(&edit.trampoline);

        let page = edit.at as usize / PAGE_SIZE;
        copy.copy_from_slice(
            self.pages
                .get(&page)
                .map_or(original, |(newest, _)| &newest[..]),
        );
        copy[edit.at as usize % PAGE_SIZE..][..edit.bytes.len()].copy_from_slice(&edit.bytes);
        self.version += 1;
        self.superseded.extend(
            self.pages
                .insert(page, (copy, self.version))
                .map(|(older, _)| older),
        );
        platform::counters().sites_rewritten.fetch_add(1, Relaxed);
        Some(())
    }
}
