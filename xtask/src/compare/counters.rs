//! KVM's counters, and how what the passing of time causes is taken out of them.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// Each file there is a sum over all virtual machines, of which the lab has one at a time.
const FOLDER: &str = "/sys/kernel/debug/kvm";
const NAMES: [&str; 9] = [
    "exits",
    "irq_exits",
    "irq_window_exits",
    "irq_injections",
    "pf_taken",
    "pf_guest",
    "mmio_exits",
    "hypercalls",
    "mmu_shadow_zapped",
];
/// Only the patched host has these.
pub const PAGER: [&str; 3] = ["pager_bound", "pager_mapped", "pager_unbound"];
/// A guest that takes fewer interrupts than this while it spins has no tick.
const FEWEST_TICKS: f64 = 20.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counters(BTreeMap<String, u64>);

impl Counters {
    pub fn read() -> Result<Self> {
        let mut all = BTreeMap::new();
        for name in NAMES.into_iter().chain(PAGER) {
            match fs::read_to_string(format!("{FOLDER}/{name}")) {
                Err(error) if error.kind() == ErrorKind::NotFound && PAGER.contains(&name) => {}
                text => {
                    let text = text.with_context(|| format!("cannot read KVM's {name}"))?;
                    all.insert(name.into(), text.trim().parse()?);
                }
            }
        }
        Ok(Self(all))
    }

    pub fn since(mut self, before: &Self) -> Self {
        for (name, count) in &mut self.0 {
            *count = count.saturating_sub(before.0[name]);
        }
        self
    }

    pub fn get(&self, name: &str) -> f64 {
        self.0.get(name).map_or(0.0, |&it| it as f64)
    }

    /// Without those that the host's interrupts cause, and those by which it waits to inject one.
    pub fn exits(&self) -> f64 {
        self.get("exits") - self.get("irq_exits") - self.get("irq_window_exits")
    }

    /// The page faults that aren't the guest's own.
    pub fn shadow_faults(&self) -> f64 {
        self.get("pf_taken") - self.get("pf_guest")
    }
}

/// What a guest causes between two pauses with no work, and with work that never leaves user mode.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Background {
    pub nothing: Counters,
    pub spin: Counters,
}

impl Background {
    fn ticks(&self, counters: &Counters) -> f64 {
        counters.get("irq_injections") - self.nothing.get("irq_injections")
    }

    /// How much of an amount each of the guest's ticks causes.
    pub fn per_tick(&self, amount: impl Fn(&Counters) -> f64) -> f64 {
        match self.ticks(&self.spin) {
            ..FEWEST_TICKS => 0.0,
            ticks => (amount(&self.spin) - amount(&self.nothing)) / ticks,
        }
    }

    /// An amount, less what the pause and the ticks caused.
    pub fn net(&self, counters: &Counters, amount: impl Fn(&Counters) -> f64) -> f64 {
        amount(counters) - amount(&self.nothing) - self.ticks(counters) * self.per_tick(&amount)
    }
}

#[cfg(test)]
impl<const N: usize> From<[(&str, u64); N]> for Counters {
    fn from(counts: [(&str, u64); N]) -> Self {
        Self(counts.map(|(name, count)| (name.into(), count)).into())
    }
}
