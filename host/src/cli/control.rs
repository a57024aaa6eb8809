//! `paracell kill`, `pause` and `resume`.

use paracell::Error;
use paracell::registry::Remote;

use super::fail;
use super::text::print;

#[derive(clap::Args)]
pub struct Cells {
    /// The cells' names
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
}

#[derive(clap::Args)]
pub struct Kill {
    /// What to send the first process. KILL ends the cell at once
    #[arg(short, long, default_value = "KILL", value_parser = paracell::parse_signal)]
    pub signal: u8,
    #[command(flatten)]
    pub cells: Cells,
}

impl Cells {
    /// Acts on each, whatever becomes of the others, and prints the names of those that it could.
    pub fn each(&self, act: impl Fn(&Remote) -> Result<(), Error>) -> u8 {
        let status = |name: &String| match Remote::named(name).and_then(|it| act(&it)) {
            Ok(()) => print(&format!("{name}\n")),
            Err(error) => fail(error),
        };
        self.names.iter().map(status).fold(0, u8::max)
    }
}
