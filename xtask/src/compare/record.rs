//! What was measured of one guest on one host. It is what the JSON has.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::counters::{Background, Counters};
use super::plan::{Guest, Host};

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub host: Host,
    pub guest: Guest,
    /// Why it stopped short, if it did.
    pub error: Option<String>,
    /// How each earlier attempt stalled.
    pub stalls: Vec<String>,
    /// The bytes that the host holds once the guest has started and has been left alone.
    pub idle: Option<u64>,
    pub background: Background,
    pub rows: BTreeMap<String, Count>,
    pub steps: Vec<Rest>,
}

/// What KVM counted over a row, with nothing taken out.
#[derive(Serialize, Deserialize)]
pub struct Count {
    pub operations: u64,
    pub counters: Counters,
}

/// The time for which the job was left at a step.
#[derive(Serialize, Deserialize)]
pub struct Rest {
    pub step: String,
    /// The bytes of data that the job says it has.
    pub data: u64,
    /// The bytes that the host holds, at even intervals.
    pub held: Vec<u64>,
}

impl Rest {
    pub fn last(&self) -> u64 {
        self.held.last().copied().unwrap_or(0)
    }
}

impl Record {
    pub fn new(host: Host, guest: Guest) -> Self {
        Self {
            host,
            guest,
            error: None,
            stalls: Vec::new(),
            idle: None,
            background: Background::default(),
            rows: BTreeMap::new(),
            steps: Vec::new(),
        }
    }

    /// An amount for each operation of a row, without the background.
    pub fn each(&self, row: &str, amount: impl Fn(&Counters) -> f64) -> Option<f64> {
        let count = self.rows.get(row)?;
        Some(self.background.net(&count.counters, amount) / count.operations as f64)
    }

    /// Every sample of the job, in order.
    pub fn held(&self) -> impl Iterator<Item = u64> {
        self.steps.iter().flat_map(|it| it.held.iter().copied())
    }
}
