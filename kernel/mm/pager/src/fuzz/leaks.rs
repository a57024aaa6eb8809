//! The search for leaks. Any word that points into an object keeps it, starting from the image's
//! data and the carriers' stacks. So it can miss a leak, but it finds cycles of `Arc`s.

use alloc::vec::Vec;
use core::ops::Range;
use core::ptr::NonNull;

use platform::fuzz::{cite, roots};

use super::Audit;
use super::heap::{Header, OBJECTS};

fn extent(header: NonNull<Header>) -> Range<usize> {
    let start = header.addr().get() + size_of::<Header>();
    // SAFETY: the caller has locked the objects, and this is one of them.
    start..start + unsafe { header.as_ref() }.layout.size()
}

/// Panics if an object stays out of reach for so many `looks`.
pub fn search(looks: usize, pause: impl Fn()) -> Audit {
    let mut unreached = 0;
    loop {
        let (audit, lost) = look();
        let Some((mut header, count)) = lost else {
            return audit;
        };
        unreached += 1;
        if unreached == looks {
            // SAFETY: nothing can reach it, so nothing will free it.
            let header = unsafe { header.as_mut() };
            cite([header.site]);
            panic!(
                "{count} objects have leaked, the oldest of {} bytes",
                header.layout.size()
            );
        }
        pause();
    }
}

/// Marks what can be reached. If anything can't, it gives the oldest such object, and their number.
fn look() -> (Audit, Option<(NonNull<Header>, usize)>) {
    // Nothing can be allocated under the lock. These two point at headers, and so keep no object.
    let (mut pending, room) = (roots(), 2 * OBJECTS.lock().iter().count());
    let mut sorted: Vec<(NonNull<Header>, bool)> = Vec::with_capacity(room);
    let mut reached: Vec<NonNull<Header>> = Vec::with_capacity(room);
    let objects = OBJECTS.lock();
    sorted.extend(objects.iter().take(room).map(|it| (it, false)));
    sorted.sort_unstable();
    while let Some(range) = pending.pop().or_else(|| reached.pop().map(extent)) {
        for address in (range.start..range.end.saturating_sub(7)).step_by(8) {
            // SAFETY: it is in a root, or in an object that can't be freed meanwhile.
            let word = unsafe { (address as *const usize).read_volatile() };
            if word < hypercall::layout::DIRECT_MAP {
                continue;
            }
            let after = sorted.partition_point(|it| it.0.addr().get() < word);
            if let Some((header, is_reached)) = sorted[..after].last_mut()
                && !*is_reached
                && (extent(*header).start..=extent(*header).end).contains(&word)
            {
                *is_reached = true;
                reached.push(*header);
            }
        }
    }
    let is_lost = |header: &NonNull<Header>| sorted.binary_search(&(*header, false)).is_ok();
    let lost = objects.iter().filter(is_lost).zip(1..).last();
    let own = room * (size_of::<(usize, bool)>() + size_of::<usize>());
    let audit = Audit {
        objects: sorted.len(),
        heap_bytes: sorted.iter().map(|it| extent(it.0).len()).sum::<usize>() - own,
    };
    drop(objects);
    (audit, lost)
}
