//! `cargo xtask compare`: the same static program in a cell and in three Linux guests, under the shadow
//! MMU of a stock and of a patched host.
//!
//! Each host is a boot of the lab, in which this same executable runs again as the driver. The lab is
//! emulated, so what comes out is counts and amounts of memory, and no times.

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

use std::path::{Path, PathBuf};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use clap::builder::PossibleValuesParser;
use serde_json::json;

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
    /// Stop each host after this many seconds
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

/// All of them, if none is chosen.
fn chosen<T: ValueEnum + Copy + PartialEq + 'static>(choice: &[T]) -> impl Iterator<Item = T> {
    let all = T::value_variants().iter().copied();
    all.filter(|it| choice.is_empty() || choice.contains(it))
}

fn name(value: &impl ValueEnum) -> String {
    let value = value.to_possible_value().expect("none is hidden");
    value.get_name().into()
}

impl Choice {
    fn guests_on(&self, host: Host) -> impl Iterator<Item = Guest> {
        chosen(&self.guests).filter(move |it| it.runs_on(host))
    }

    fn has_row(&self, name: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|it| it == name)
    }

    /// The lab's script.
    fn job(&self, host: Host) -> String {
        let guests = Vec::from_iter(self.guests_on(host).map(|it| name(&it))).join(",");
        let (host, rows) = (name(&host), self.rows.join(" "));
        format!(
            "mount -t debugfs debugfs /sys/kernel/debug && xtask compare --inside {host} --guests {guests} {rows}"
        )
    }
}

pub fn run(args: Args) -> Result<()> {
    if let Some(host) = args.inside {
        return driver::run(host, &args.choice);
    }
    let mut hosts = Vec::from_iter(chosen(&args.hosts));
    hosts.retain(|&host| args.choice.guests_on(host).next().is_some());
    ensure!(!hosts.is_empty(), "cell-mpk runs only on the stock host");
    let kernels = hosts.iter().map(|it| it.kernel().build());
    let kernels = kernels.collect::<Result<Vec<_>>>()?;
    let guests = Vec::from_iter(chosen(&args.choice.guests));
    let stage = Stage::new(&guests, args.paracell.as_deref())?;

    let measure = |host: Host, kernel: &Path| {
        let job = args.choice.job(host);
        let json = lab::bare::run(kernel, stage.root.path(), &job, args.timeout)?;
        anyhow::Ok(serde_json::from_str::<Vec<Record>>(&json)?)
    };
    let (mut records, mut failures) = (Vec::new(), Vec::new());
    thread::scope(|scope| {
        let start = |(&host, kernel)| (host, scope.spawn(move || measure(host, kernel)));
        let kernels = kernels.iter().map(PathBuf::as_path);
        for (host, lab) in Vec::from_iter(hosts.iter().zip(kernels).map(start)) {
            match lab.join().expect("it doesn't panic") {
                Ok(more) => records.extend(more),
                Err(error) => failures.push(format!("the {} host: {error:#}", name(&host))),
            }
        }
    });

    println!("{}", report::markdown(&records, &stage.images));
    let json = json!({"records": records, "images": stage.images});
    write(args.json, "comparison.json", &format!("{json:#}\n"))?;
    if let Some(plot) = report::plot(&records) {
        write(args.plot, "comparison.svg", &plot.to_string())?;
    }
    failures.extend(records.iter().flat_map(verdict::failures));
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn write(path: Option<PathBuf>, default: &str, text: &str) -> Result<()> {
    let path = path.unwrap_or_else(|| shell::target_dir().join(default));
    fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
}
