//! A container's limits, and how they are divided between its cgroup and its guest kernel.
//!
//! The cgroup has the bundle's memory limit, and holds the monitor too. The kernel's is a little
//! lower, so that it is first to notice, and kills one process where the host would end the cell.

use hypercall::boot::{Allowance, CPU_PERIOD};
use hypercall::process::carrier_slack;
use oci_spec::runtime::LinuxResources;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Log, bad};
use crate::config::Config;
use crate::error::Result;

const FIELD: &str = "linux.resources";
/// What the cgroup keeps back from programs: this much, and one part in so many.
const RESERVE: (u64, u64) = (8 << 20, 32);
/// How many tasks the monitor may have.
const MONITOR_TASKS: u32 = 256;

/// As `linux.resources`, with only what is set.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "LinuxResources")]
pub struct Resources(Value);

/// A state file may have been damaged, so its types are checked as it is read.
impl From<LinuxResources> for Resources {
    fn from(stored: LinuxResources) -> Self {
        let mut all = json!(stored);
        prune(&mut all);
        Self(all)
    }
}

/// Takes out what engines write for "not set": nothing, zero, and what is left empty.
fn prune(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|name, value| {
            prune(value);
            let is_unset = [
                Value::Null,
                json!(0),
                json!(""),
                json!({}),
                json!([]),
                json!(false),
            ]
            .contains(value);
            !is_unset || name == "swappiness" && value.is_number()
        });
    }
}

fn merge(old: &mut Value, new: Value) {
    match new {
        Value::Object(fields) if old.is_object() => fields
            .into_iter()
            .for_each(|(name, value)| merge(&mut old[name], value)),
        new => *old = new,
    }
}

impl Resources {
    pub fn new(wanted: Option<&LinuxResources>, log: &Log) -> Result<Self> {
        Self(json!({})).with(wanted, log)
    }

    /// These, with some changed.
    pub fn with(mut self, wanted: Option<&LinuxResources>, log: &Log) -> Result<Self> {
        let mut new = wanted.map_or(json!({}), |it| json!(it));
        // A cell can open no device of the host's, whatever the rules allow.
        new["devices"].take();
        if new["memory"]["disableOOMKiller"].take() == true {
            log.warn("linux.resources.memory.disableOOMKiller", "it is ignored");
        }
        if new["rdma"]
            .take()
            .as_object()
            .is_some_and(|it| !it.is_empty())
        {
            log.warn("linux.resources.rdma", "a cell has no such device");
        }
        prune(&mut new);
        merge(&mut self.0, new);
        if self.cpus().is_some_and(|it| it < Config::MIN_CPUS) {
            return Err(bad(
                "linux.resources.cpu.quota",
                "it is less than a hundredth of the period",
            ));
        }
        match self.memory() {
            Some(..Config::MIN_MEMORY) => Err(bad(
                "linux.resources.memory.limit",
                "a cell needs at least 6 MiB",
            )),
            _ => Ok(self),
        }
    }

    /// A limit, unless it is missing or negative.
    fn number(&self, path: &str) -> Option<u64> {
        self.0.pointer(path)?.as_u64()
    }

    /// One that cgroup v2 can be given directly, which then overrides the other.
    fn unified(&self, name: &str) -> Option<Option<u64>> {
        self.0["unified"][name]
            .as_str()
            .map(|it| it.trim().parse().ok())
    }

    pub fn memory(&self) -> Option<u64> {
        self.unified("memory.max")
            .unwrap_or(self.number("/memory/limit"))
    }

    pub fn tasks(&self) -> Option<u32> {
        let tasks = self
            .unified("pids.max")
            .unwrap_or(self.number("/pids/limit"));
        tasks.map(|it| it.min(Config::MAX_PIDS.into()) as u32)
    }

    fn cpus(&self) -> Option<f64> {
        let period = self.number("/cpu/period").unwrap_or(CPU_PERIOD);
        Some(self.number("/cpu/quota")? as f64 / period as f64)
    }

    /// What the guest kernel lets programs have.
    pub fn allowance(&self, has_cgroup: bool) -> Allowance {
        let kept = |limit| {
            if has_cgroup {
                RESERVE.0 + limit / RESERVE.1
            } else {
                0
            }
        };
        let memory = self
            .memory()
            .map(|it| it.saturating_sub(kept(it)).max(Config::MIN_MEMORY / 2));
        Allowance {
            memory: memory.unwrap_or(u64::MAX),
            tasks: self.tasks().unwrap_or(u32::MAX),
            cpu_quota: self
                .cpus()
                .map_or(u64::MAX, |it| (it * CPU_PERIOD as f64) as u64),
        }
    }

    /// What the cgroup is given. A task can take more than one of the host's.
    pub fn for_cgroup(&self) -> LinuxResources {
        let mut all = self.0.clone();
        if let Some(tasks) = self.tasks() {
            all["pids"]["limit"] = (tasks + carrier_slack(tasks) + MONITOR_TASKS).into();
            all["unified"]
                .as_object_mut()
                .map(|it| it.remove("pids.max"));
        }
        serde_json::from_value(all).expect("it is made of parts that had this type")
    }

    /// Has the cell hold itself to them, as `paracell run` does, since it has no cgroup of the bundle's.
    pub fn configure(&self, config: &mut Config) -> Result<()> {
        self.check_without_cgroup()?;
        config.memory = self.memory().map(|it| it.min(Config::MAX_MEMORY));
        (config.pids_limit, config.cpus) = (self.tasks(), self.cpus());
        Ok(())
    }

    /// Fails if one of them needs that cgroup. A cell's memory is never swapped.
    pub fn check_without_cgroup(&self) -> Result<()> {
        const OWN: [&str; 5] = [
            "memory.limit",
            "memory.swap",
            "pids.limit",
            "cpu.quota",
            "cpu.period",
        ];
        for (kind, settings) in self.0.as_object().into_iter().flatten() {
            let names = settings
                .as_object()
                .map(|it| it.keys().map(|name| format!("{kind}.{name}")).collect());
            let names: Vec<_> = names.unwrap_or(vec![kind.clone()]);
            if let Some(name) = names.iter().find(|it| !OWN.contains(&it.as_str())) {
                let field = format!("{FIELD}.{}", crate::printable(name));
                return Err(bad(field, "it needs the cgroup of linux.cgroupsPath"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_stored_is_read_back_unless_it_has_the_wrong_types() {
        let read = serde_json::from_value::<Resources>;
        for stored in [
            json!({}),
            json!({"pids": {"limit": 5}, "memory": {"swappiness": 0}}),
        ] {
            assert_eq!(read(stored.clone()).unwrap().0, stored);
        }
        assert!(read(json!({"memory": {"limit": true}})).is_err());
        assert!(read(json!(7)).is_err());
    }
}
