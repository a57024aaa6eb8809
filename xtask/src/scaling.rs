//! `cargo xtask scaling`: costs at ten times the usual size, and on two cores against one.
//! `docs/scaling.md` explains the method.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::median::median;
use crate::shell;

#[derive(clap::Args)]
pub struct Args {
    /// Only the rows that start so, such as `threads` or `open`
    #[arg(default_value = "")]
    prefix: String,
    /// How many times each is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Measure this binary instead of building one
    #[arg(long, value_name = "FILE")]
    paracell: Option<PathBuf>,
}

/// A row's title, and its two times in nanoseconds.
type Row = (String, [f64; 2]);

struct Table {
    name: &'static str,
    headings: [&'static str; 3],
    /// What the two times come to.
    factor: fn([f64; 2]) -> f64,
}

const TABLES: [Table; 2] = [
    Table {
        name: "growth",
        headings: ["among so many", "ten times as many", "growth"],
        factor: |[usual, large]| large / usual,
    },
    Table {
        name: "cores",
        headings: ["alone", "one of two", "speed-up"],
        factor: |[alone, beside]| 2.0 * alone / beside,
    },
];

/// Compiles the program, and returns its path.
pub fn build() -> Result<PathBuf> {
    let (program, mut gcc) = (shell::target_dir().join("scaling"), Command::new("gcc"));
    gcc.args(["-O2", "-Wall", "-Werror", "-static", "-pthread"]);
    gcc.args(["main.c", "growth.c", "cores.c", "-o"]);
    gcc.current_dir(shell::workspace().join("tests/bench/scaling"));
    shell::run(gcc.arg(&program)).and(Ok(program))
}

pub fn run(args: Args) -> Result<()> {
    let (program, mut rows) = (build()?, 0);
    let paracell = (args.paracell.clone()).map_or_else(|| shell::build_paracell(true), Ok)?;
    for table in &TABLES {
        rows += table.measure(&program, &paracell, &args)?;
    }
    ensure!(rows > 0, "no row starts with {:?}", args.prefix);
    Ok(())
}

impl Table {
    /// Prints it, and returns how many rows it has.
    fn measure(&self, program: &Path, paracell: &Path, args: &Args) -> Result<usize> {
        let (mut native, mut cell) = (Vec::new(), Vec::new());
        let words = [self.name, &args.prefix];
        for _ in 0..args.rounds {
            native.push(sample(Command::new(program).args(words))?);
            let mut run = Command::new(paracell);
            cell.push(sample(run.args(["run", "-q"]).arg(program).args(words))?);
        }
        let ([first, second, factor], count) = (self.headings, native[0].len());
        if count > 0 {
            println!("| operation | {first} | {second} | {factor} | natively | | {factor} |");
            println!("|---|---|---|---|---|---|---|");
        }
        for (row, (title, _)) in native[0].iter().enumerate() {
            let [cell, native] = [&cell, &native].map(|rounds| {
                let times = [0, 1].map(|it| median(rounds.iter().map(|rows| rows[row].1[it])));
                let [first, second] = times.map(show);
                format!("{first} | {second} | {:.1}", (self.factor)(times))
            });
            println!("| {title} | {cell} | {native} |");
        }
        println!();
        Ok(count)
    }
}

fn sample(command: &mut Command) -> Result<Vec<Row>> {
    let parse = |line: &str| {
        let mut fields = line.split('\t');
        let title = fields.next()?.into();
        let mut time = || fields.next()?.parse().ok();
        Some((title, [time()?, time()?]))
    };
    let output = shell::output(command)?;
    let rows: Option<_> = output.lines().map(parse).collect();
    rows.with_context(|| format!("cannot read these results: {output}"))
}

fn show(nanoseconds: f64) -> String {
    match nanoseconds {
        ..1e3 => format!("{nanoseconds:.0} ns"),
        ..1e6 => format!("{:.1} µs", nanoseconds / 1e3),
        _ => format!("{:.1} ms", nanoseconds / 1e6),
    }
}
