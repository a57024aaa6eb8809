//! `cargo xtask conformance`: runs other projects' test suites, each test in a cell of its own, and
//! compares the results with those in `tests/conformance`. `docs/compatibility.md` has the figures.

mod case;
mod expected;
mod suites;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;
use std::thread;

use anyhow::{Result, ensure};

use self::case::{Case, Verdict};
pub use self::expected::Expected;
use crate::shell;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("suite").required(true).multiple(true))]
pub struct Args {
    /// Run the `syscalls` list of the Linux Test Project that is installed in DIR
    #[arg(long, value_name = "DIR", group = "suite")]
    ltp: Option<PathBuf>,
    /// Run CPython's tests, from Debian's libpython3.11-testsuite
    #[arg(long, group = "suite")]
    cpython: bool,
    /// Run each stressor of Debian's stress-ng with --verify
    #[arg(long, group = "suite")]
    stress_ng: bool,
    /// Only the tests whose names start with one of these
    #[arg(value_name = "NAME")]
    prefixes: Vec<String>,
    /// Only the tests that aren't expected to pass
    #[arg(long)]
    failing: bool,
    /// Record the results as the expected ones
    #[arg(long)]
    update: bool,
    /// How many cells run at once. Most tests mostly sleep
    #[arg(short, long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=64))]
    jobs: u32,
    /// Test this binary, instead of a release build
    #[arg(long, value_name = "FILE")]
    paracell: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let mut suites = Vec::new();
    if let Some(folder) = &args.ltp {
        suites.push(("ltp", suites::ltp(folder)?));
    }
    if args.cpython {
        suites.push(("cpython", suites::cpython()?));
    }
    if args.stress_ng {
        suites.push(("stress-ng", suites::stress_ng()?));
    }
    let paracell = args
        .paracell
        .clone()
        .map_or_else(|| shell::build_paracell(true), Ok)?;
    let mut troubles = 0;
    for (suite, mut cases) in suites {
        let mut expected = Expected::load(suite)?;
        let is_named = |case: &Case| args.prefixes.iter().any(|it| case.name.starts_with(it));
        cases.retain(|case| args.prefixes.is_empty() || is_named(case));
        cases.retain(|case| !(args.failing && expected.passes(&case.name)));
        ensure!(!cases.is_empty(), "no test of {suite} is selected");
        let logs = shell::target_dir().join("conformance").join(suite);
        fs::create_dir_all(&logs)?;

        let (queue, results) = (Mutex::new(cases.iter()), Mutex::new(BTreeMap::new()));
        let work = || -> Result<()> {
            while let Some(case) = queue.lock().map_or(None, |mut it| it.next()) {
                let verdict = case.run(&paracell, &logs.join(format!("{}.log", case.name)))?;
                if let Some(news) = expected.news(&case.name, verdict) {
                    println!("{suite}: {} {news}", case.name);
                }
                _ = results
                    .lock()
                    .map(|mut it| it.insert(case.name.as_str(), verdict));
            }
            Ok(())
        };
        thread::scope(|scope| {
            let workers: Vec<_> = (0..args.jobs).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .try_for_each(|it| it.join().expect("a worker panicked"))
        })?;
        let results = results.into_inner().expect("no worker has panicked");

        let count = |wanted| results.values().filter(|&&it| it == wanted).count();
        let counts = Verdict::ALL.map(|it| format!("{} {it}", count(it)));
        println!(
            "{suite}: of {}, {}. The logs are in {}",
            results.len(),
            counts.join(", "),
            logs.display()
        );
        if args.update {
            expected.update(&results)?;
        }
        troubles += results
            .iter()
            .filter(|(name, it)| !expected.allows(name, **it))
            .count();
    }
    ensure!(
        troubles == 0,
        "{troubles} tests did worse than expected, or have no reason listed"
    );
    Ok(())
}
