//! What a running cell holds of the host, read from `/proc` and so independent of the cell's own
//! counters.

use std::os::unix::fs::MetadataExt;
use std::{fmt, fs};

use hypercall::process::MEMORY_FD;

/// A cell's share of the host at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    /// The blocks of the file that is guest-physical memory.
    pub memory_bytes: u64,
    /// The page tables of its largest space.
    pub table_bytes: u64,
    /// The monitor's own anonymous memory.
    pub monitor_bytes: u64,
    /// The carriers, with those that have exited and are not reaped yet.
    pub tasks: usize,
    /// The open descriptors of the monitor and of the cell.
    pub descriptors: usize,
}

impl Footprint {
    /// Measures the cell whose monitor has this pid.
    pub fn of(monitor: u32) -> Footprint {
        let carriers = carriers(monitor);
        let tables = carriers.iter().filter_map(|&pid| status(pid, "VmPTE:"));
        // Carriers share one descriptor table, so any that is still alive will do.
        let (memory, cell_descriptors) = carriers
            .iter()
            .find_map(|&pid| {
                let count = descriptors(pid)?;
                Some((
                    fs::metadata(format!("/proc/{pid}/fd/{MEMORY_FD}")).ok()?,
                    count,
                ))
            })
            .expect("the cell has a carrier whose descriptors can be read");
        Footprint {
            memory_bytes: memory.blocks() * 512,
            table_bytes: tables.max().unwrap_or(0) * 1024,
            monitor_bytes: status(monitor, "RssAnon:").expect("the monitor is alive") * 1024,
            tasks: carriers.len(),
            descriptors: cell_descriptors + descriptors(monitor).expect("the monitor is alive"),
        }
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (memory, monitor) = (self.memory_bytes >> 10, self.monitor_bytes >> 10);
        write!(
            f,
            "{memory} KiB in the cell, {} KiB of tables, {monitor} KiB in the monitor, ",
            self.table_bytes >> 10
        )?;
        write!(
            f,
            "{} carriers, {} descriptors",
            self.tasks, self.descriptors
        )
    }
}

/// A monitor's children in another session than its own, from the oldest on.
pub fn carriers(monitor: u32) -> Vec<u32> {
    let children = fs::read_to_string(format!("/proc/{monitor}/task/{monitor}/children"));
    let children = children.expect("the monitor is alive");
    let pids = children.split_whitespace().flat_map(str::parse);
    let own = status(monitor, "NSsid:");
    pids.filter(|&pid| status(pid, "NSsid:").is_some_and(|it| Some(it) != own))
        .collect()
}

fn status(pid: u32, field: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(field))?;
    value.split_whitespace().next()?.parse().ok()
}

fn descriptors(pid: u32) -> Option<usize> {
    Some(fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count())
}
