//! The totals, against each block's own state, and that against what the host really holds.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use hypercall::layout::{BLOCK_SIZE, FRAMES};
use platform::{gauges, memory};

use crate::block::Block;
use crate::{Mask, table};

/// The frames that the kernel has had from the start: its image and its shared pages.
static FIXED: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
struct Sums {
    used: usize,
    open: usize,
    bound: usize,
}

fn add_up() -> Result<Sums, &'static str> {
    let outside = FIXED.load(Relaxed) + platform::fuzz::slot_frames() + table::blocks().frames();
    let mut sums = Sums {
        used: outside,
        open: 0,
        bound: outside,
    };
    for (number, is_taken) in table::all() {
        if !is_taken {
            let (start, mut is_bound) = (FRAMES.start + number * BLOCK_SIZE, false);
            memory::survey(start..start + BLOCK_SIZE, |_| is_bound = true);
            if is_bound {
                return Err("the host holds a frame of a block that isn't taken");
            }
            continue;
        }
        let _entries = table::keep_entries();
        let held = Block::at(number).lock();
        let used = held.owned() - held.open();
        if !held
            .touched(Mask::FULL - held.owned() - held.spare())
            .is_empty()
        {
            return Err("the host holds a frame that counts as unbound");
        }
        sums.used += used.count();
        sums.open += held.open().count();
        sums.bound += ((used - held.frozen().frames) | held.spare()).count();
    }
    Ok(sums)
}

pub fn start() {
    let sums = add_up().unwrap_or_default();
    FIXED.store(gauges().used.load(Relaxed) - sums.used, Relaxed);
}

pub fn check() -> Result<(), &'static str> {
    let (sums, gauges) = (add_up()?, gauges());
    let totals = [
        (sums.used, &gauges.used, "the frames in use don't add up"),
        (sums.open, &gauges.open, "the open frames don't add up"),
        (sums.bound, &gauges.bound, "the bound frames don't add up"),
    ];
    let wrong = totals.iter().find(|it| it.0 != it.1.load(Relaxed));
    wrong.map_or(Ok(()), |it| Err(it.2))
}
