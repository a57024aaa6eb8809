//! Holds a cell to a fraction of its CPUs where no cgroup does, by stopping all of it for a while.

use std::time::{Duration, Instant};

use hypercall::boot::CPU_PERIOD;
use rustix::process::Signal;

use super::accounts::total_cpu_time;
use super::carriers::Group;

/// The least time between two looks, and how many times a look's own length it is otherwise.
const PERIOD: Duration = Duration::from_millis(20);
const PAUSE: u32 = 20;

/// The CPU time that a cell may still use.
struct Allowance {
    /// The seconds that it earns in each second.
    rate: f64,
    /// In seconds. It can save up what it earns in one [`CPU_PERIOD`].
    balance: f64,
}

impl Allowance {
    /// Settles for an interval, and returns how long it will take to pay off any debt.
    fn settle(&mut self, elapsed: Duration, used: Duration) -> Option<Duration> {
        let most = self.rate * Duration::from_micros(CPU_PERIOD).as_secs_f64();
        let earned = self.rate * elapsed.as_secs_f64();
        self.balance = most.min(self.balance + earned - used.as_secs_f64());
        (self.balance < 0.0).then(|| Duration::from_secs_f64(-self.balance / self.rate))
    }
}

pub struct Throttle {
    allowance: Allowance,
    /// When it last looked, and the cell's CPU time then.
    last: (Instant, Duration),
    due: Instant,
    is_stopped: bool,
}

impl Throttle {
    /// For `quota` microseconds in each [`CPU_PERIOD`].
    pub fn new(quota: u64) -> Self {
        let (rate, now) = (quota as f64 / CPU_PERIOD as f64, Instant::now());
        let balance = Duration::from_micros(quota).as_secs_f64();
        Self {
            allowance: Allowance { rate, balance },
            last: (now, Duration::ZERO),
            due: now + PERIOD,
            is_stopped: false,
        }
    }

    /// How long until [`tick`](Self::tick) has work to do. An idle cell needs none.
    pub fn timeout(&self, is_idle: bool) -> Option<Duration> {
        (self.is_stopped || !is_idle).then(|| self.due.saturating_duration_since(Instant::now()))
    }

    /// Stops or continues the cell, if it is time to.
    pub fn tick(&mut self, group: &Group) {
        let now = Instant::now();
        if now < self.due {
            return;
        }
        let time = total_cpu_time(&group.members).max(self.last.1);
        let (then, before) = std::mem::replace(&mut self.last, (now, time));
        let debt = self.allowance.settle(now - then, time - before);
        match (debt, self.is_stopped) {
            (Some(_), _) => group.signal(Signal::STOP),
            (None, true) => group.signal(Signal::CONT),
            (None, false) => {}
        }
        self.is_stopped = debt.is_some();
        self.due = Instant::now() + debt.unwrap_or(PERIOD.max(now.elapsed() * PAUSE));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_cell_gets_its_rate_and_an_idle_one_saves_little() {
        let mut allowance = Allowance {
            rate: 0.25,
            balance: 0.0,
        };
        allowance.settle(Duration::from_secs(3600), Duration::ZERO);
        let (mut wall, mut used) = (Duration::ZERO, Duration::ZERO);
        while wall < Duration::from_secs(100) {
            let pause = allowance.settle(PERIOD, PERIOD).unwrap_or_default();
            allowance.settle(pause, Duration::ZERO);
            (wall, used) = (wall + PERIOD + pause, used + PERIOD);
        }
        assert!(
            (used.div_duration_f64(wall) - 0.25).abs() < 0.001,
            "{used:?} of {wall:?}"
        );
    }
}
