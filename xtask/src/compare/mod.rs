//! `cargo xtask compare`: the same static program in a cell and in three Linux guests, under the shadow
//! MMU of a stock and of a patched host.
//!
//! Each guest on each host is a boot of the lab, in which this same executable runs again as the driver.
//! The lab is emulated, so what comes out is counts and amounts of memory, and no times.

mod counters;
mod driver;
mod plan;
mod record;
mod report;
mod running;
mod stage;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, iter, thread};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use serde_json::json;

use crate::choice::{chosen, name};
use crate::{lab, shell};
use plan::{Guest, Host};
use record::Record;
use stage::Stage;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    choice: Choice,
    /// Only these hosts [default: both]
    #[arg(long, value_delimiter = ',')]
    hosts: Vec<Host>,
    /// Where the JSON goes [default: target/comparison.json]
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Where the plot of the job goes [default: target/comparison.svg]
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Measure this binary, instead of building a release
    #[arg(long, value_name = "FILE")]
    paracell: Option<PathBuf>,
    /// How many labs run at once. Each takes a CPU and about 1 GiB
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// Stop each lab after this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    timeout: u32,
    /// Be the driver, inside this host
    #[arg(long, hide = true)]
    inside: Option<Host>,
}

/// What the driver is to run.
#[derive(clap::Args)]
struct Choice {
    /// Only these rows [default: all]
    #[arg(value_parser = PossibleValuesParser::new(plan::ROWS.iter().map(|it| it.name).chain([plan::JOB])))]
    rows: Vec<String>,
    /// Only these guests [default: all]
    #[arg(long, value_delimiter = ',')]
    guests: Vec<Guest>,
}

impl Choice {
    fn guests_on(&self, host: Host) -> impl Iterator<Item = Guest> {
        chosen(&self.guests).filter(move |it| it.runs_on(host))
    }

    fn has_row(&self, name: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|it| it == name)
    }

    /// The lab's script.
    fn job(&self, host: Host, guest: Guest) -> String {
        let (host, guest, rows) = (name(&host), name(&guest), self.rows.join(" "));
        format!(
            "mount -t debugfs debugfs /sys/kernel/debug && xtask compare --inside {host} --guests {guest} {rows}"
        )
    }
}

pub fn run(args: Args) -> Result<()> {
    if let Some(host) = args.inside {
        return driver::run(host, &args.choice);
    }
    let on = |host| args.choice.guests_on(host).map(move |guest| (host, guest));
    let pairs = Vec::from_iter(chosen(&args.hosts).flat_map(on));
    ensure!(!pairs.is_empty(), "cell-mpk runs only on the stock host");
    let kernels = chosen(&args.hosts).map(|host| Ok((host, host.kernel().build()?)));
    let kernels = kernels.collect::<Result<BTreeMap<_, _>>>()?;
    let guests = Vec::from_iter(chosen(&args.choice.guests));
    let stage = Stage::new(&guests, args.paracell.as_deref())?;

    let measure = |&(host, guest): &(Host, Guest)| {
        let job = args.choice.job(host, guest);
        let json = lab::bare::run(&kernels[&host], stage.root.path(), &job, args.timeout);
        let record = json.and_then(|it| Ok(serde_json::from_str::<[Record; 1]>(&it)?));
        let failed = |error| Record {
            error: Some(format!("{error:#}")),
            ..Record::new(host, guest)
        };
        record.map_or_else(failed, |[record]| record)
    };
    let mut records = in_parallel(&pairs, args.jobs.into(), measure);
    records.sort_by_key(|it| (it.host, it.guest));

    println!("{}", report::markdown(&records, &stage.images));
    let json = json!({"records": records, "images": stage.images});
    write(args.json, "comparison.json", &format!("{json:#}\n"))?;
    if let Some(plot) = report::plot(&records) {
        write(args.plot, "comparison.svg", &plot.to_string())?;
    }
    let failures = Vec::from_iter(records.iter().flat_map(verdict::failures));
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// The results come in any order.
fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    jobs: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let taken = AtomicUsize::new(0);
    let next = || items.get(taken.fetch_add(1, Relaxed));
    let worker = || Vec::from_iter(iter::from_fn(next).map(&work));
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..jobs).map(|_| scope.spawn(worker)));
        let results = workers
            .into_iter()
            .map(|it| it.join().expect("it doesn't panic"));
        results.flatten().collect()
    })
}

fn write(path: Option<PathBuf>, default: &str, text: &str) -> Result<()> {
    let path = path.unwrap_or_else(|| shell::target_dir().join(default));
    fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
}
