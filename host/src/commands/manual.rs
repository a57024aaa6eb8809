//! The subcommands by which both programs describe themselves.

use std::io::{self, Write};
use std::path::PathBuf;

use clap_complete::Shell;

use crate::error::{Context, Result, printable};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the script by which a shell completes this command
    Completions {
        /// Which shell
        shell: Shell,
    },
    /// Write the man pages into a directory
    #[command(hide = true)]
    ManPages {
        /// It must exist
        directory: PathBuf,
    },
}

impl Command {
    /// Describes `program`.
    pub fn run(&self, mut program: clap::Command) -> Result<()> {
        match self {
            &Self::Completions { shell } => {
                let (name, mut script) = (program.get_name().to_owned(), Vec::new());
                clap_complete::generate(shell, &mut program, name, &mut script);
                io::stdout().write_all(&script).context("print the script")
            }
            Self::ManPages { directory } => clap_mangen::generate_to(program, directory)
                .context(format_args!("write to {}", printable(directory))),
        }
    }
}
