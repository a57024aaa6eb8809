//! Room for trampolines: reserving it below an image, and giving it up.
//!
//! The kernel's loader says where its images are. A dynamic linker doesn't, but it starts on a
//! library by mapping the whole of it from its first byte, and then maps the segments over that.

use core::ops::Range;

use hypercall::boot::BootInfo;
use linux_abi::mm::PAGE_SIZE;
use rewriter::AREA_LEN;

use super::Image;
use crate::area::Area;
use crate::space::State;
use crate::{AddressSpace, PageCache};

/// The most areas that are searched for the start of a library.
const MAX_SEGMENTS: usize = 8;

fn is_rewriting() -> bool {
    platform::boot_info().flags & BootInfo::REWRITE_FLAG != 0
}

/// How much to leave free below a new private mapping of `cache` from its first byte.
pub fn room_below(cache: &PageCache) -> usize {
    let mut magic = [0; 4];
    let is_elf = is_rewriting() && cache.copy_out(0, &mut magic).is_ok() && magic == *b"\x7fELF";
    if is_elf { AREA_LEN } else { 0 }
}

impl State {
    /// Makes `range` an image, if there is room below it.
    pub fn reserve_trampolines(&mut self, range: Range<usize>) {
        let start = range.start.saturating_sub(AREA_LEN);
        if is_rewriting()
            && self.is_vacant(&(start..range.start))
            && self.images.at(start).is_none()
            && self.images.is_clear(&range)
        {
            let patches = None;
            self.images.0.insert(start, Image { range, patches });
        }
    }

    /// Looks for the library of which a segment has been mapped at `range`, in case it is no image
    /// yet. One with a large alignment is first mapped inside a reservation, which hides its room.
    pub fn note_segment(&mut self, range: &Range<usize>) -> Option<()> {
        self.images.at(range.start).is_none().then_some(())?;
        let segment = self.areas.find(range.start)?;
        let cache = &segment.source.as_ref()?.cache;
        let in_file = |area: &Area| {
            let source = area
                .source
                .as_ref()
                .filter(|source| source.cache.is(cache))?;
            Some((area.range.start, source.bias))
        };
        let below = self.areas.below(segment.range.start).take(MAX_SEGMENTS);
        let (start, _) = below
            .map_while(in_file)
            .find(|(start, bias)| start == bias)?;
        self.reserve_trampolines(start..range.end);
        Some(())
    }

    /// Forgets the images in `range` of which nothing is mapped any more.
    pub fn forget_images(&mut self, range: &Range<usize>) {
        let first = self
            .images
            .at(range.start)
            .map_or(range.start, |image| image.range.start - AREA_LEN);
        let gone = self.images.0.extract_if(first..range.end, |_, image| {
            self.areas.is_free(image.range.clone())
        });
        gone.for_each(|(start, image)| self.host.unmap(start..image.range.end));
    }
}

impl AddressSpace {
    /// Lets the syscall sites of the program that is mapped at `image` be rewritten, if there is
    /// room below it.
    pub fn reserve_trampolines(&self, image: Range<usize>) {
        let range = image.start..image.end.next_multiple_of(PAGE_SIZE);
        self.state.lock().reserve_trampolines(range);
    }

    /// Gives up the patches of images whose trampolines are in the way of a mapping at `range`.
    pub(crate) fn evict_trampolines(&self, state: &mut State, range: &Range<usize>) {
        while let Some((start, image)) = state
            .images
            .in_the_way(range)
            .and_then(|start| state.images.0.remove_entry(&start))
        {
            self.withdraw_patches();
            state.host.unmap(start..image.range.end);
        }
    }
}
