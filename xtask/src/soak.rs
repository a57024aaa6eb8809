//! `cargo xtask soak`: the test in `tests/tests/soak.rs`, for as long as is asked.

use anyhow::Result;

use crate::shell;

#[derive(clap::Args)]
pub struct Args {
    /// How long to run
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// The first round's seed; each later round takes the next
    #[arg(long, default_value_t = 1)]
    seed: u32,
    /// How syscalls reach the kernel
    #[arg(long, default_value = "rewrite", value_parser = ["rewrite", "trap"])]
    gate: String,
    /// Use a debug build, whose kernel checks its assertions
    #[arg(long)]
    debug: bool,
}

pub fn run(args: Args) -> Result<()> {
    let mut test = shell::cargo();
    test.args(["test", "--package=paracell-tests", "--test=soak", "--"]);
    test.args(["--no-capture", "--exact", &format!("gate_{}", args.gate)]);
    test.env("PARACELL", shell::build_paracell(!args.debug)?);
    test.env("PARACELL_SOAK_SECONDS", args.seconds.to_string());
    shell::run(test.env("PARACELL_SOAK_SEED", args.seed.to_string()))
}
