//! `paracell image`: lists, adds to and removes from the cache of unpacked images.

use std::ffi::OsString;

use paracell::printable;
use paracell_image::{Cache, Listed, Options, Pull, Removed, Result};

use super::fail;
use super::text::{age, print, size};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the unpacked images
    #[command(visible_alias = "ls")]
    List {
        /// Print only their IDs
        #[arg(short, long)]
        quiet: bool,
    },
    /// Fetch and unpack an image without running it, and print its ID
    Pull {
        /// Draw no progress bar
        #[arg(short, long)]
        quiet: bool,
        /// An OCI layout, a `docker save` archive, or a name in a registry
        #[arg(value_name = "REF")]
        image: OsString,
    },
    /// Remove images that no cell is using
    #[command(visible_alias = "rm")]
    Remove {
        /// Remove every image
        #[arg(short, long, conflicts_with = "images")]
        all: bool,
        /// Names or IDs, as `paracell image list` shows them
        #[arg(value_name = "IMAGE", required_unless_present = "all")]
        images: Vec<OsString>,
    },
}

pub fn main(command: Command) -> u8 {
    status(Cache::from_env().and_then(|cache| run(&cache, command)))
}

fn status(result: Result<u8>) -> u8 {
    result.unwrap_or_else(fail)
}

fn run(cache: &Cache, command: Command) -> Result<u8> {
    match command {
        Command::List { quiet: false } => Ok(print(&table(&cache.list()?))),
        Command::List { quiet: true } => {
            let line = |image: &Listed| format!("{}\n", image.id.short());
            Ok(print(&cache.list()?.iter().map(line).collect::<String>()))
        }
        Command::Pull { quiet, image } => {
            let (pull, progress) = (Pull::Always, !quiet);
            let image = cache.get(&image, Options { pull, progress })?;
            Ok(print(&format!("{}\n", image.id())))
        }
        Command::Remove { all, mut images } => {
            if all {
                images.extend(cache.list()?.iter().map(|it| it.id.to_string().into()));
            }
            let report = |removed| match removed {
                Removed::Name(name) => print(&format!("untagged {}\n", printable(name))),
                Removed::Image(id) => print(&format!("removed {}\n", id.short())),
            };
            let statuses = images.iter().map(|it| status(cache.remove(it).map(report)));
            Ok(statuses.max().unwrap_or(0))
        }
    }
}

/// The name comes last, since a path may be long and have spaces in it.
fn table(images: &[Listed]) -> String {
    let row = |[id, size, age, name]: [&str; 4]| format!("{id:12}  {size:>10}  {age:14}  {name}\n");
    let mut text = row(["ID", "SIZE", "UNPACKED", "NAME"]);
    for image in images {
        let details = image.details.map(|(bytes, time)| (size(bytes), age(time)));
        let (size, age) = details.unwrap_or(("-".into(), "damaged".into()));
        let nameless = image.names.is_empty().then(|| "<none>".into());
        for name in image.names.iter().map(printable).chain(nameless) {
            text += &row([image.id.short(), &size, &age, &name]);
        }
    }
    text
}
