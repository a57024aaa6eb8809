//! Volumes, through the command line.
//!
//! Most tests give orders in turn to two puppets that share a folder: one in a cell, and one on the
//! host. A puppet answers when it is done, so each step has finished before the next begins.

mod cases;
mod coherence;
mod files;
mod limits;
mod locks;
mod watches;

use std::path::Path;

use paracell_tests::{Run, Running, scratch};
use tempfile::TempDir;

const PYTHON: &str = "/usr/bin/python3";
const PUPPET: [&str; 3] = ["-ISc", include_str!("puppet.py"), "/v"];

/// A running `puppet.py`.
struct Puppet(Running);

impl Puppet {
    fn on_host(folder: &Path) -> Self {
        let run = Run::native(PYTHON).args(&PUPPET[..2]).args([folder]);
        Self(run.piped().spawn())
    }

    /// The folder is the cell's `/v`, and `options` are more for `paracell run`.
    fn in_cell(folder: &Path, options: &[&str]) -> Self {
        let run = Run::cell(PYTHON).options(["-v", &volume(folder, "/v")]);
        Self(run.options(options).args(PUPPET).piped().spawn())
    }

    /// The same, for a command that ends with the path of `paracell`.
    fn launched(command: Run, folder: &Path) -> Self {
        let run = command.args(["run", "-q", "-v", &volume(folder, "/v"), PYTHON]);
        Self(run.args(PUPPET).piped().spawn())
    }

    /// Gives an order, and doesn't wait.
    fn start(&mut self, line: &str) {
        self.0.send(&format!("{line}\n"));
    }

    fn ask(&mut self, line: &str) -> String {
        self.start(line);
        self.0.read_line()
    }

    #[track_caller]
    fn expect(&mut self, line: &str, answer: &str) {
        assert_eq!(self.ask(line), answer, "{line}");
    }

    /// Runs statements, which must succeed.
    #[track_caller]
    fn run(&mut self, line: &str) {
        self.expect(&format!("{line}; pass"), "None");
    }
}

/// The argument of `-v`.
fn volume(host: &Path, guest: &str) -> String {
    format!("{}:{guest}", host.display())
}

/// A folder, a puppet on the host and one in a cell.
fn pair() -> (TempDir, Puppet, Puppet) {
    let folder = scratch();
    let host = Puppet::on_host(folder.path());
    let cell = Puppet::in_cell(folder.path(), &[]);
    (folder, host, cell)
}
