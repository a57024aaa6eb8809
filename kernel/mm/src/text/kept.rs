//! Text that stays mapped when a space passes from one address space to the next.
//!
//! A patched image takes dozens of host mappings, and the next process in a space often runs the
//! same program at the same address. Only a constant file's pages are kept, since nothing can tell a
//! pooled space that a file has changed.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use linux_abi::mm::Prot;
use platform::Keepsake;
use rewriter::AREA_LEN;

use super::{Image, Patched};
use crate::area::Area;
use crate::space::State;
use crate::{PageCache, addresses_of, pages_of};

/// The start of one image, and its trampolines. It keeps their frames alive.
struct Kept {
    range: Range<usize>,
    /// Each area's range, rights and bias.
    areas: Vec<(Range<usize>, Prot, usize)>,
    patches: Patched,
}

impl State {
    /// The parts of areas at the start of `image` that show nothing but `cache`'s own pages and patches.
    fn constant_areas(
        &self,
        image: &Image,
        cache: &PageCache,
    ) -> impl Iterator<Item = (Range<usize>, Prot, usize)> {
        let mut at = image.range.start;
        let describe = move |area: &Area| {
            let source = area
                .source
                .as_ref()
                .filter(|source| source.cache.is(cache))?;
            let pages = pages_of(&area.range);
            let range = addresses_of(&self.pages.gap_around(pages.start, pages));
            let is_constant =
                !area.is_shared() && !area.prot.contains(Prot::WRITE) && !range.is_empty();
            let follows = core::mem::replace(&mut at, range.end) == range.start;
            (is_constant && follows && at <= image.range.end).then_some((
                range,
                area.prot,
                source.bias,
            ))
        };
        self.areas.within(image.range.clone()).map_while(describe)
    }

    /// What its space should keep for its successor.
    pub fn keepsake(&self) -> Option<Keepsake> {
        let keep = |image: &Image| {
            let patches = image
                .patches
                .clone()
                .filter(|patches| patches.cache.is_constant())?;
            let areas: Vec<_> = self.constant_areas(image, &patches.cache).collect();
            let range = image.range.start - AREA_LEN..areas.last()?.0.end;
            Some(Kept {
                range,
                areas,
                patches,
            })
        };
        let kept: Vec<_> = self.images.0.values().filter_map(keep).collect();
        let ranges = kept.iter().map(|kept| kept.range.clone()).collect();
        (!kept.is_empty()).then(|| Keepsake {
            ranges,
            contents: Box::new(kept),
        })
    }

    /// Takes over what its space has kept, and unmaps whatever of that it doesn't have in common.
    pub fn inherit(&mut self, keepsake: Keepsake) {
        for kept in *keepsake
            .contents
            .downcast::<Vec<Kept>>()
            .unwrap_or_default()
        {
            let is_same = |image: &Image| {
                kept.patches.cache.is_constant()
                    && self
                        .constant_areas(image, &kept.patches.cache)
                        .take(kept.areas.len())
                        .eq(kept.areas.iter().cloned())
            };
            if !self.images.0.get(&kept.range.start).is_some_and(is_same) {
                self.host.unmap(kept.range);
                continue;
            }
            for (range, ..) in kept.areas {
                self.areas
                    .find_mut(range.start)
                    .into_iter()
                    .for_each(|area| area.touched = true);
            }
            self.images
                .0
                .entry(kept.range.start)
                .and_modify(|image| image.patches = Some(kept.patches));
        }
    }
}
