//! The areas of one address space, in order. Neighbours that could be one area are.

use alloc::collections::{BTreeMap, LinkedList};
use alloc::sync::Arc;
use core::ops::{Bound, Range};

use linux_abi::{Errno, Result};
use platform::Tunable;

use crate::area::{Area, Flags, MappedFile};
use crate::overlap;

/// The most areas, as Linux's `vm.max_map_count` has it.
pub static MAX_AREAS: Tunable = Tunable::new(65530, 0..=i32::MAX as u64);

/// The files of areas that have gone. Dropping one may close it, so unlock the address space first.
pub type Removed = LinkedList<Arc<dyn MappedFile>>;

#[derive(Clone, Default)]
pub struct Areas {
    /// By their ends, so that the first after an address is the one that may hold it.
    by_end: BTreeMap<usize, Area>,
    /// The bytes in all areas, in those that count as data, and in those that are locked.
    pub total: usize,
    pub data: usize,
    pub locked: usize,
    /// Some area may be sealed.
    pub has_seals: bool,
}

impl Areas {
    /// The areas that end after `address`.
    pub fn from(&self, address: usize) -> impl Iterator<Item = &Area> {
        self.by_end
            .range((Bound::Excluded(address), Bound::Unbounded))
            .map(|(_, area)| area)
    }

    /// The areas that end at or before `address`, nearest first.
    pub fn below(&self, address: usize) -> impl Iterator<Item = &Area> {
        self.by_end.range(..=address).rev().map(|(_, area)| area)
    }

    pub fn find(&self, address: usize) -> Option<&Area> {
        self.from(address)
            .next()
            .filter(|area| area.range.start <= address)
    }

    /// For changing an area's hints, which have no say in merging.
    pub fn find_mut(&mut self, address: usize) -> Option<&mut Area> {
        let (_, area) = self
            .by_end
            .range_mut((Bound::Excluded(address), Bound::Unbounded))
            .next()?;
        (area.range.start <= address).then_some(area)
    }

    pub fn forget_touches(&mut self) {
        self.by_end
            .values_mut()
            .for_each(|area| area.touched = false);
    }

    pub fn within(&self, range: Range<usize>) -> impl Iterator<Item = &Area> {
        self.from(range.start)
            .take_while(move |area| area.range.start < range.end && !range.is_empty())
    }

    pub fn is_free(&self, range: Range<usize>) -> bool {
        self.within(range).next().is_none()
    }

    /// How far from its start `range` is mapped without a hole.
    pub fn mapped_until(&self, range: Range<usize>) -> usize {
        let mut at = range.start;
        for area in self.within(range.clone()) {
            if area.range.start > at {
                break;
            }
            at = area.range.end;
        }
        at.min(range.end)
    }

    /// The bytes of `range` that are in areas for which `counts` holds.
    pub fn bytes_in(&self, range: &Range<usize>, counts: impl Fn(&Area) -> bool) -> usize {
        let counted = self.within(range.clone()).filter(|area| counts(area));
        counted.map(|area| overlap(&area.range, range).len()).sum()
    }

    /// `ENOMEM` unless there is room for the areas that cutting `range` out and `more` would add.
    pub fn check_room(&self, range: &Range<usize>, more: usize) -> Result<()> {
        let most = MAX_AREAS.get() as usize;
        if self.by_end.len() + 2 < most {
            return Ok(());
        }
        let cuts = |at: usize| usize::from(self.find(at).is_some_and(|area| area.range.start < at));
        let after = self.by_end.len() + cuts(range.start) + cuts(range.end) + more;
        if after - self.within(range.clone()).count() > most {
            Err(Errno::ENOMEM)
        } else {
            Ok(())
        }
    }

    /// `EPERM` if any of `range` is sealed.
    pub fn check_unsealed(&self, range: &Range<usize>) -> Result<()> {
        let is_sealed = |area: &Area| area.flags.contains(Flags::SEALED);
        match self.has_seals && self.within(range.clone()).any(is_sealed) {
            true => Err(Errno::EPERM),
            false => Ok(()),
        }
    }

    fn put(&mut self, area: Area) {
        self.total += area.range.len();
        self.data += if area.is_data() { area.range.len() } else { 0 };
        self.locked += area.locked_bytes();
        self.by_end.insert(area.range.end, area);
    }

    fn take(&mut self, end: usize) -> Option<Area> {
        let area = self.by_end.remove(&end)?;
        self.total -= area.range.len();
        self.data -= if area.is_data() { area.range.len() } else { 0 };
        self.locked -= area.locked_bytes();
        Some(area)
    }

    /// Adds an area in a free range.
    pub fn insert(&mut self, mut area: Area) {
        if self
            .by_end
            .get(&area.range.start)
            .is_some_and(|before| before.continues_as(&area))
            && let Some(before) = self.take(area.range.start)
        {
            area = Area {
                range: before.range.start..area.range.end,
                touched: before.touched | area.touched,
                ..before
            };
        }
        let after = self
            .find(area.range.end)
            .filter(|after| area.continues_as(after));
        if let Some(after) = after
            .map(|after| after.range.end)
            .and_then(|end| self.take(end))
        {
            area.range.end = after.range.end;
            area.touched |= after.touched;
        }
        self.put(area);
    }

    /// Takes out the first piece of an area that is in `range`.
    fn cut(&mut self, range: Range<usize>) -> Option<Area> {
        let end = self.within(range.clone()).next()?.range.end;
        let area = self.take(end)?;
        for rest in [area.range.start..range.start, range.end..area.range.end] {
            if !rest.is_empty() {
                self.put(Area {
                    range: rest,
                    ..area.clone()
                });
            }
        }
        Some(Area {
            range: overlap(&area.range, &range),
            ..area
        })
    }

    /// Drops whatever is in `range`, which isn't mapped.
    pub fn remove(&mut self, range: Range<usize>) -> Removed {
        core::iter::from_fn(|| self.cut(range.clone()))
            .filter_map(|area| area.source?.file)
            .collect()
    }

    /// Changes whatever is in `range`.
    pub fn change(
        &mut self,
        mut range: Range<usize>,
        mut change: impl FnMut(&mut Area),
    ) -> Result<()> {
        self.check_room(&range, self.within(range.clone()).count())?;
        while let Some(mut area) = self.cut(range.clone()) {
            range.start = area.range.end;
            change(&mut area);
            self.insert(area);
        }
        Ok(())
    }
}
