//! Development commands, run as `cargo xtask COMMAND`. Each has a module with its `Args` and `run`.

mod bench;
mod choice;
mod compare;
mod conformance;
mod dist;
mod engines;
mod fuzz;
mod fuzz_targets;
mod lab;
mod median;
mod scaling;
mod shell;
mod soak;
mod stress;
mod test;
mod work;

use std::process::ExitCode;

use clap::Parser;

/// Development commands for ParaCell
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure cells against native execution and other sandboxes
    Bench(bench::Args),
    /// Count exits, shadow faults and memory for a cell and for Linux guests, in the lab
    Compare(compare::Args),
    /// Run LTP, CPython's tests and stress-ng in cells, and compare with what is expected
    Conformance(conformance::Args),
    /// Make a Debian package and a tarball
    Dist(dist::Args),
    /// Run containerd, podman and Docker with paracell-oci and with runc, and compare
    Engines(engines::Args),
    /// Measure the memory that the host holds for cells, and try them at scale
    Footprint(bench::footprint::Args),
    /// Run syzkaller against a fuzzing build of the guest kernel
    Fuzz(fuzz::Args),
    /// Run the `cargo fuzz` targets, each for a while
    FuzzTargets(fuzz_targets::Args),
    /// Build kernels for the lab from Debian's source, and print where they are kept
    Kernel(lab::BuildArgs),
    /// Run a command in an emulated Linux host that has protection keys and KVM
    Lab(lab::Args),
    /// Measure costs at ten times the usual size, and on two cores against one
    Scaling(scaling::Args),
    /// Race forks, threads, signals and mappings in a cell, and look for hangs and leaks
    Soak(soak::Args),
    /// Run classes of stress-ng in one cell, and see that its memory comes back
    Stress(stress::Args),
    /// Install what the tests need, then run every check and test
    Test(test::Args),
    /// Run compilers, package managers and runtimes in cells, on each kind of filesystem
    Work(work::Args),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Bench(args) => bench::run(args),
        Task::Compare(args) => compare::run(args),
        Task::Conformance(args) => conformance::run(args),
        Task::Dist(args) => dist::run(args),
        Task::Engines(args) => engines::run(args),
        Task::Footprint(args) => bench::footprint::run(args),
        Task::Fuzz(args) => fuzz::run(args),
        Task::FuzzTargets(args) => fuzz_targets::run(args),
        Task::Kernel(args) => lab::build_kernels(args),
        Task::Lab(args) => return lab::run(args).unwrap_or_else(fail),
        Task::Scaling(args) => scaling::run(args),
        Task::Soak(args) => soak::run(args),
        Task::Stress(args) => stress::run(args),
        Task::Test(args) => test::run(args),
        Task::Work(args) => work::run(args),
    };
    result.map_or_else(fail, |()| ExitCode::SUCCESS)
}

fn fail(error: anyhow::Error) -> ExitCode {
    eprintln!("xtask: {error:#}");
    ExitCode::FAILURE
}
