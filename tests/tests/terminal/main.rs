//! `-t` and `-i`, driven through a real terminal.

mod options;
mod programs;
mod restoring;

use paracell_tests::Terminal;

/// An interactive cell that runs `command`. The host's shell then prints its status.
fn interactive(command: &str) -> Terminal {
    Terminal::shell(&format!("$RUN -it {command}; echo \"status $?.\""))
}
