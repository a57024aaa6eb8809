//! `mremap`. An area that moves keeps its offset within a chunk where it can, so that its frames
//! move with it and nothing is copied.

use alloc::vec::Vec;
use core::ops::Range;

use hypercall::layout::{BLOCK_SIZE, MEMORY_SIZE, USER};
use linux_abi::mm::{PAGE_SIZE, RemapFlags};
use linux_abi::{Errno, Result};
use pager::{BLOCK_FRAMES, Charge, FrameSet, Mask};

use crate::area::{Area, Backing, Flags, Mapping, Placement};
use crate::areas::Removed;
use crate::map::user_range;
use crate::pages::Pages;
use crate::space::State;
use crate::{AddressSpace, chunk_of, overlap, pages_of, window_of};

/// An area of at most this many bytes is copied, and so can go in any hole.
const SMALL: usize = 64 << 10;

impl Pages {
    /// Gives each of `pages`, which aren't mapped, a frame that no other process owns.
    fn unshare(&mut self, pages: Range<usize>) -> Option<()> {
        let mut left = pages.clone();
        while let Some(number) = self.next_chunk(&mut left) {
            self.change(number, |chunk| {
                loop {
                    let shared = chunk.shared() & window_of(number, &pages);
                    let Some(first) = shared.next(0) else {
                        return Some(());
                    };
                    let mut copies = chunk.obtain(first, shared, true, Charge::Within)?;
                    chunk.copy_into(&mut copies);
                    chunk.replace(copies);
                }
            })?;
        }
        Some(())
    }

    /// Enough blocks to copy `pages` into, whatever their new offset: two for each chunk.
    fn blocks_for(&self, pages: Range<usize>) -> Option<Vec<FrameSet>> {
        let (mut blocks, count) = (Vec::new(), 2 * self.within(pages).count());
        blocks.try_reserve_exact(count).ok()?;
        for _ in 0..count {
            blocks.push(FrameSet::new()?);
        }
        Some(blocks)
    }

    /// Moves `pages`, which aren't mapped or open, to start at `to`, where there are none. It falls
    /// back on `blocks`, since it can't stop half way.
    fn relocate(&mut self, pages: Range<usize>, to: usize, mut blocks: Vec<FrameSet>) {
        let mut left = pages.clone();
        while let Some(number) = self.next_chunk(&mut left) {
            let moved = |index: usize| chunk_of(number * BLOCK_FRAMES + index - pages.start + to);
            for set in self.change(number, |chunk| chunk.take(window_of(number, &pages))) {
                let Some(first) = set.frames().next(0) else {
                    continue;
                };
                if moved(first).1 == first {
                    self.change(moved(first).0, |chunk| chunk.add(set));
                    continue;
                }
                // These aren't shared, and each chunk is freed once it is copied, so this overdraws
                // by one at most.
                for index in set.frames().runs().flatten() {
                    let (number, target) = moved(index);
                    self.change(number, |chunk| {
                        let frame = Mask::one(target);
                        let copy = chunk.obtain(target, frame, true, Charge::Overdraw);
                        let copy = copy.or_else(|| {
                            let mut set = blocks.pop()?;
                            set.claim(frame, frame, Charge::Overdraw).and(Some(set))
                        });
                        let mut copy = copy.expect("the host refused to bind a frame");
                        copy.bytes_mut(target..target + 1)
                            .copy_from_slice(set.bytes(index..index + 1));
                        chunk.add(copy);
                    });
                }
            }
        }
    }
}

impl State {
    /// The area that holds all of `old`, as it would be at `new`.
    fn moved_area(&self, old: &Range<usize>, new: Range<usize>) -> Result<Area> {
        let area = self
            .areas
            .find(old.start)
            .filter(|area| old.end <= area.range.end)
            .ok_or(Errno::EFAULT)?;
        let mut area = Area {
            range: new,
            touched: false,
            ..area.clone()
        };
        if let Some(source) = &mut area.source {
            source.bias = source
                .bias
                .wrapping_add(area.range.start)
                .wrapping_sub(old.start);
            // An offset past the end of any file is refused by `mmap` too.
            area.range
                .end
                .wrapping_sub(source.bias)
                .try_into()
                .map(|_: i64| ())
                .map_err(|_| Errno::EINVAL)?;
        }
        Ok(area)
    }
}

impl AddressSpace {
    /// `remap_file_pages`: makes a range of a shared mapping show its file from `offset` on.
    pub fn rearrange(&self, range: Range<usize>, offset: u64) -> Result<()> {
        let state = self.state.lock();
        let area = state
            .areas
            .find(range.start)
            .filter(|area| area.is_shared());
        let (area, source) = area
            .and_then(|it| Some((it, it.source.as_ref()?)))
            .ok_or(Errno::EINVAL)?;
        let is_alike = |other: &Area| {
            let same_file = other
                .source
                .as_ref()
                .is_some_and(|it| it.cache.is(&source.cache));
            same_file && (other.prot, other.flags) == (area.prot, area.flags)
        };
        if state.areas.bytes_in(&range, is_alike) < range.len() {
            return Err(Errno::EINVAL);
        }
        let mapping = Mapping {
            placement: Placement::Fixed(range.start),
            len: range.len(),
            prot: area.prot,
            shared: true,
            grows_down: false,
            backing: Backing::File {
                cache: source.cache.shared(),
                offset,
                may_write: !area.flags.contains(Flags::READ_ONLY),
                file: source.file.clone(),
            },
            label: area.label,
        };
        let replaced = source.file.clone().filter(|_| area.range == range);
        drop(state);
        if replaced.is_some_and(|file| !file.outlives_its_area()) {
            return self.unmap(range.start, range.len()).and(Err(Errno::EINVAL));
        }
        self.map(mapping).map(drop)
    }

    /// Resizes or moves part of an area, and returns where it is now.
    pub fn remap(
        &self,
        address: usize,
        old_len: usize,
        new_len: usize,
        flags: RemapFlags,
        target: usize,
    ) -> Result<usize> {
        let (may_move, keep) = (
            flags.contains(RemapFlags::MAYMOVE),
            flags.contains(RemapFlags::DONTUNMAP),
        );
        let must_move = keep || flags.contains(RemapFlags::FIXED);
        let lens = [old_len, new_len].map(|len| user_range(0, len).map(|range| range.end));
        let [Some(old_len), Some(new_len @ 1..)] = lens else {
            return Err(Errno::EINVAL);
        };
        if !RemapFlags::all().contains(flags)
            || !address.is_multiple_of(PAGE_SIZE)
            || must_move && !(may_move && target.is_multiple_of(PAGE_SIZE))
            || keep && old_len != new_len
        {
            return Err(Errno::EINVAL);
        }
        let whole = user_range(address, old_len).ok_or(Errno::EFAULT)?;
        let wanted =
            user_range(target, new_len).filter(|wanted| overlap(wanted, &whole).is_empty());
        if must_move && wanted.is_none() {
            return Err(Errno::EINVAL);
        }
        let old = address..address + old_len.min(new_len);

        // Declared first, so that it is dropped after the lock.
        let mut removed = Removed::new();
        let state = &mut *self.state.lock();
        let area = state.areas.find(address).ok_or(Errno::EFAULT)?;
        let (area_end, is_data) = (area.range.end, area.is_data());
        if old_len == 0 && !area.is_shared()
            || area
                .source
                .as_ref()
                .is_some_and(|source| source.cache.is_fixed_frame())
                && new_len > old_len
        {
            return Err(Errno::EINVAL);
        }
        if (must_move || new_len > old_len) && old.end > area_end {
            return Err(Errno::EFAULT);
        }
        let growth = if keep { new_len } else { new_len - old.len() };
        state.check_limits(growth, is_data)?;
        state.areas.check_room(&whole, 3)?;
        state
            .areas
            .check_unsealed(&(address..whole.end.max(address + 1)))?;
        if is_data && growth > MEMORY_SIZE {
            return Err(Errno::ENOMEM);
        }

        let in_place = user_range(address, new_len).filter(|grown| {
            !must_move
                && (new_len <= old_len
                    || old.end == area_end && state.is_vacant(&(old.end..grown.end)))
        });
        let start = match wanted {
            _ if in_place.is_some() => address,
            Some(_) if flags.contains(RemapFlags::FIXED) && target < USER.start => {
                return Err(Errno::EPERM);
            }
            Some(wanted)
                if flags.contains(RemapFlags::FIXED) || keep && state.is_vacant(&wanted) =>
            {
                target
            }
            _ if may_move => state.find_room(new_len, (new_len > SMALL).then_some(address))?,
            _ => return Err(Errno::ENOMEM),
        };
        let new = start..start + new_len;
        if in_place.is_some() {
            if new_len > old_len {
                let area = state.moved_area(&old, new.clone())?;
                state.areas.insert(Area {
                    range: old.end..new.end,
                    ..area
                });
            }
            removed.extend(self.vacate(state, old.end..whole.end));
            return Ok(address);
        }

        state.areas.check_unsealed(&new)?;
        let area = state.moved_area(&old, new.clone())?;
        let mut blocks = Vec::new();
        if !start.abs_diff(address).is_multiple_of(BLOCK_SIZE) {
            blocks = state
                .pages
                .blocks_for(pages_of(&old))
                .ok_or(Errno::ENOMEM)?;
            state.host.unmap(old.clone());
            state.pages.unshare(pages_of(&old)).ok_or(Errno::ENOMEM)?;
        }
        removed.extend(self.vacate(state, old.end..whole.end));
        removed.extend(self.vacate(state, new.clone()));
        self.evict_trampolines(state, &new);
        state.reconcile(pages_of(&old));
        match keep {
            true => state.host.unmap(old.clone()),
            false => removed.extend(self.detach(state, old.clone())),
        }
        state
            .pages
            .relocate(pages_of(&old), start / PAGE_SIZE, blocks);
        state.areas.insert(area);
        Ok(start)
    }
}
