//! Development commands, run as `cargo xtask COMMAND`. Each has a module with its `Args` and `run`.

mod bench;
mod lab;
mod shell;

use std::process::ExitCode;

use clap::Parser;

/// Development commands for ParaCell
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure cells against native execution and other sandboxes
    Bench(bench::Args),
    /// Run the guest tests in an emulated machine that has protection keys
    Lab(lab::Args),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Bench(args) => bench::run(args),
        Task::Lab(args) => lab::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
