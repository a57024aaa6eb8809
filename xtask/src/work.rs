//! `cargo xtask work`: all the tests in `tests/tests/work.rs` and `tests/tests/network/`, the slow ones included.

use anyhow::Result;

use crate::shell;
use crate::test::install;

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names have this in them, such as `cargo` or `::volume`
    filter: Option<String>,
    /// Use a debug build, whose kernel checks its assertions
    #[arg(long)]
    debug: bool,
    /// Install nothing, and use the tools that are there
    #[arg(long)]
    no_install: bool,
}

pub fn run(args: Args) -> Result<()> {
    if !args.no_install {
        install::for_slow_work()?;
    }
    let mut test = shell::cargo();
    test.args(["test", "--package=paracell-tests", "--test=work"]);
    test.args(["--test=network", "--", "--include-ignored"])
        .args(args.filter);
    shell::run(test.env("PARACELL", shell::build_paracell(!args.debug)?))
}
