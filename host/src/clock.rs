//! Keeps the cell's clock page in step with the host's clocks.
//!
//! The TSC's rate is measured against `CLOCK_MONOTONIC`. The first measurement spans the monitor's
//! own start-up, so it costs no waiting, and is good to about a part in ten thousand. Each later
//! one comes after eight times as long, and is that much better, so an idle cell wakes the monitor
//! eight times in its first day. The cell's time never jumps back: where it has run ahead, it is
//! slowed until it meets the host's.

use std::arch::x86_64::{_mm_lfence, _rdtsc};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use hypercall::shared::Clock;
use rustix::time::{self, ClockId, Itimerspec, TimerfdFlags, TimerfdTimerFlags, Timespec};

/// The shortest span over which the rate is measured, in nanoseconds.
const SHORTEST: u64 = 200_000;
const GROWTH: u64 = 8;
/// A busy cell, which wakes the monitor anyway, is corrected this often.
const BUSY_PERIOD: u64 = 1_000_000_000;

/// Whether the host itself keeps time by the TSC, and so has found it steady and in step across
/// CPUs. In a virtual machine that may be by way of the hypervisor's clock.
pub fn tsc_is_usable() -> bool {
    // The host withdraws the TSC from this list when it misbehaves.
    let path = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
    let sources = std::fs::read_to_string(path).unwrap_or_default();
    sources.split_whitespace().any(|source| source == "tsc")
}

/// The monitor's side of the clock page. It never reads the page, which the kernel can write.
pub struct Timekeeper {
    /// The measurement starts here. It is `None` without a usable TSC.
    first: Option<Sample>,
    line: Line,
    sequence: u64,
    /// The cell's monotonic time less the host's, wrapping: where a copy took up its original's, and the
    /// time that the host has spent suspended.
    skew: u64,
    /// When the next correction is due.
    due: u64,
    /// Readable once the host's real time has been set.
    stepped: OwnedFd,
}

#[derive(Clone, Copy, Default)]
struct Sample {
    tsc: u64,
    nanos: u64,
}

/// The cell's time, as a function of the TSC.
#[derive(Clone, Copy, Default)]
struct Line {
    base: Sample,
    scale: u64,
}

impl Line {
    fn at(&self, tsc: u64) -> u64 {
        let ticks = u128::from(tsc.saturating_sub(self.base.tsc));
        self.base.nanos + ((ticks * u128::from(self.scale)) >> 32) as u64
    }

    /// The line that goes on from `now`, and meets the host's time after `span` nanoseconds.
    fn corrected(&self, first: Sample, now: Sample, span: u64) -> Line {
        let ticks = now.tsc.saturating_sub(first.tsc).max(1);
        let scale = (u128::from(now.nanos - first.nanos) << 32) / u128::from(ticks);
        let nanos = self.at(now.tsc).max(now.nanos);
        let lead = (nanos - now.nanos).min(span / 2);
        Line {
            base: Sample { nanos, ..now },
            scale: (scale * u128::from(span - lead) / u128::from(span)) as u64,
        }
    }
}

impl Timekeeper {
    /// Starts the measurement.
    pub fn new() -> rustix::io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Ok(Self {
            first: tsc_is_usable().then(sample),
            line: Line::default(),
            sequence: 0,
            skew: 0,
            due: 0,
            stepped: time::timerfd_create(time::TimerfdClockId::Realtime, flags)?,
        })
    }

    /// Has the cell's monotonic time go on from `time`, and returns that less the host's.
    pub fn continue_from(&mut self, time: u64) -> u64 {
        self.skew = time.wrapping_sub(nanos(ClockId::Monotonic));
        self.skew
    }

    /// How long until [`tick`](Self::tick) has work to do.
    pub fn timeout(&self) -> Option<Duration> {
        let left = || self.due.saturating_sub(nanos(ClockId::Monotonic));
        self.first.map(|_| Duration::from_nanos(left()))
    }

    /// Corrects the page if that is due, or if it has been a while.
    pub fn tick(&mut self, page: &Clock) {
        if nanos(ClockId::Monotonic) >= self.due.min(self.line.base.nanos + BUSY_PERIOD) {
            self.publish(page);
        }
    }

    /// Writes the page for the first time, and again whenever the descriptor is readable.
    pub fn start(&mut self, page: &Clock) {
        self.watch_for_steps();
        if self.first.is_some() && self.sequence > 0 {
            // The host may have been suspended, which stops its clock and not always the TSC.
            let now = sample();
            let lead = self.line.at(now.tsc).saturating_sub(now.nanos);
            self.skew = self.skew.wrapping_add(lead);
            self.line.base = now;
            self.first = Some(now);
        }
        self.publish(page);
    }

    fn publish(&mut self, page: &Clock) {
        let Some(first) = &mut self.first else { return };
        while nanos(ClockId::Monotonic) < first.nanos + SHORTEST {
            std::hint::spin_loop();
        }
        // Readers wait from here, so none sees the old line at a later moment than the sample.
        page.sequence.store(self.sequence + 1, Relaxed);
        fence(SeqCst);
        let now = sample();
        let span = (now.nanos - first.nanos).saturating_mul(GROWTH - 1);
        self.line = self.line.corrected(*first, now, span);
        self.due = now.nanos + span.max(20_000_000);
        let offset = nanos(ClockId::Realtime).wrapping_sub(nanos(ClockId::Monotonic));

        page.scale.store(self.line.scale, Relaxed);
        page.base_tsc.store(self.line.base.tsc, Relaxed);
        page.base_nanos
            .store(self.line.base.nanos.wrapping_add(self.skew), Relaxed);
        page.realtime_offset
            .store(offset.wrapping_sub(self.skew), Relaxed);
        self.sequence += 2;
        page.sequence.store(self.sequence, SeqCst);
    }

    fn watch_for_steps(&self) {
        let at = |tv_sec| Timespec { tv_sec, tv_nsec: 0 };
        let never = Itimerspec {
            it_interval: at(0),
            it_value: at(i64::MAX),
        };
        _ = rustix::io::read(&self.stepped, &mut [0; 8]);
        let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
        _ = time::timerfd_settime(&self.stepped, flags, &never);
    }
}

impl AsFd for Timekeeper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stepped.as_fd()
    }
}

fn nanos(clock: ClockId) -> u64 {
    let time = time::clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Both clocks at one moment: of a few tries, the one that was disturbed least.
fn sample() -> Sample {
    // SAFETY: every x86-64 CPU has both instructions.
    let tsc = || unsafe {
        _mm_lfence();
        _rdtsc()
    };
    let tries = (0..8).map(|_| {
        let (before, nanos) = (tsc(), nanos(ClockId::Monotonic));
        let width = tsc().saturating_sub(before);
        let tsc = before + width / 2;
        (width, Sample { tsc, nanos })
    });
    let best = tries.min_by_key(|&(width, _)| width);
    best.expect("there were tries").1
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// An idle cell, with each sample up to 20 ns off, for a day.
        #[test]
        fn corrections_converge_and_never_go_back(
            megahertz in 800u64..6000,
            errors in proptest::array::uniform12(0u64..20),
        ) {
            let at = |nanos: u64, error: u64| Sample {
                tsc: (u128::from(nanos + error) * u128::from(megahertz) / 1000) as u64,
                nanos,
            };
            let first = at(1 << 40, errors[0]);
            let (mut line, mut elapsed) = (Line::default(), SHORTEST);
            for error in &errors[1..] {
                let now = at(first.nanos + elapsed, *error);
                let next = line.corrected(first, now, elapsed * (GROWTH - 1));
                prop_assert!(next.at(now.tsc) >= line.at(now.tsc));
                if elapsed > SHORTEST {
                    let allowed = 1000 + elapsed / 100_000_000;
                    prop_assert!(line.at(now.tsc).abs_diff(now.nanos) < allowed);
                }
                (line, elapsed) = (next, elapsed * GROWTH);
            }
        }
    }
}
