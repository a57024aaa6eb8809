//! `cargo xtask bench`: builds what is measured.

use anyhow::Result;

use crate::shell;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<()> {
    shell::build_paracell(true).map(drop)
}
