//! Load averages. An idle cell never wakes, so nothing samples them. They are brought up to date
//! when they are read, from the CPU time that was used since the last time.

use linux_abi::time::NANOS_PER_SEC;
use platform::{Lock, clock, cpus};

/// A load of 1.
pub(crate) const ONE: u64 = 1 << 16;
/// They move in steps of this long.
const STEP: u64 = 5 * NANOS_PER_SEC;
/// What is left of each after a step: e^(-5/60), e^(-5/300) and e^(-5/900), times `ONE`.
const DECAY: [u64; 3] = [60296, 64453, 65173];

#[derive(Default)]
struct Loads {
    averages: [u64; 3],
    /// When they were last updated, and the cell's CPU time then.
    time: u64,
    cpu_time: u64,
}

impl Loads {
    /// Takes `load` to have held for `steps`.
    fn advance(&mut self, steps: u64, load: u64) {
        for (average, decay) in self.averages.iter_mut().zip(DECAY) {
            let powers = core::iter::successors(Some(ONE), |left| Some(left * decay / ONE));
            let left = powers.take_while(|&left| left > 0).nth(steps as usize);
            let left = left.unwrap_or(0);
            *average = (*average * left + load * (ONE - left)) / ONE;
        }
    }
}

/// The averages over 1, 5 and 15 minutes.
pub(crate) fn averages() -> [u64; 3] {
    static LOADS: Lock<Option<Loads>> = Lock::new(None);
    let mut loads = LOADS.lock();
    let loads = loads.get_or_insert_with(|| Loads {
        time: task::find_thread(task::FIRST_PID).map_or(0, |first| first.start_time()),
        ..Loads::default()
    });
    let now = clock::monotonic();
    let elapsed = now.saturating_sub(loads.time);
    if elapsed >= STEP {
        let census = task::census();
        let busy = census.cpu_time.saturating_sub(loads.cpu_time) / (elapsed / ONE);
        // CPU time can't show tasks that wait for a CPU. If it was short, they are counted now.
        let others = census.running.saturating_sub(1) as u64 * ONE;
        let was_short = busy > cpus() as u64 * ONE * 3 / 4;
        let load = if was_short { busy.max(others) } else { busy };
        loads.advance((elapsed + STEP / 2) / STEP, load);
        (loads.time, loads.cpu_time) = (now, census.cpu_time);
    }
    loads.averages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn averages_follow_the_load_exponentially() {
        let hundredths = |loads: &Loads| loads.averages.map(|it| (it * 100 + ONE / 2) / ONE);
        let mut loads = Loads::default();
        // After a minute they are 2 (1 - e^-1), 2 (1 - e^-0.2) and 2 (1 - e^-0.067).
        loads.advance(12, 2 * ONE);
        assert_eq!(hundredths(&loads), [126, 36, 13]);
        loads.advance(u64::MAX / STEP, 0);
        assert_eq!(hundredths(&loads), [0; 3]);
    }
}
