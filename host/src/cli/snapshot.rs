//! `paracell snapshot`.

use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::os::fd::AsFd;
use std::path::PathBuf;

use paracell::Error;
use paracell::registry::Remote;

use super::volume::expand_home;

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    override_usage = "paracell snapshot NAME -o FILE"
)]
pub struct Args {
    /// The cell's name
    name: String,
    /// The file to write or replace, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn main(args: &Args) -> Result<(), Error> {
    let cell = Remote::named(&args.name)?;
    if args.output.as_os_str() != "-" {
        return cell.snapshot_to(expand_home(&args.output)).map(drop);
    } else if io::stdout().is_terminal() {
        return Err(Error::Config(
            "a snapshot can't go to a terminal: give -o a file".into(),
        ));
    }
    // By way of memory, so that a slow reader doesn't keep the cell waiting.
    let snapshot = cell.snapshot()?;
    let write = || {
        let mut file = File::from(snapshot.as_fd().try_clone_to_owned()?);
        file.rewind()?;
        io::copy(
            &mut file,
            &mut File::from(io::stdout().as_fd().try_clone_to_owned()?),
        )
    };
    let action = "write the snapshot".into();
    write()
        .map(drop)
        .map_err(|cause| Error::Host { action, cause })
}
