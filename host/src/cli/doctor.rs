//! `paracell doctor`.

use std::io::{self, Write};

use paracell::host::FEATURES;

/// Prints a line for each feature. Fails if a cell can't run.
pub fn main() -> u8 {
    let mut report = String::new();
    let (mut runs, mut complete) = (true, true);
    for feature in FEATURES {
        let (name, cost) = (feature.name, feature.cost);
        report += &match feature.probe() {
            Ok(()) => format!("ok       {name}\n"),
            Err(why) => {
                complete = false;
                runs &= !feature.required;
                format!("missing  {name} ({why})\n         cost: {cost}\n")
            }
        };
    }
    report += match (runs, complete) {
        (true, true) => "\nCells can run here, with every feature.\n",
        (true, false) => "\nCells can run here, at the costs above.\n",
        (false, _) => "\nCells cannot run here.\n",
    };
    _ = io::stdout().write_all(report.as_bytes());
    u8::from(!runs)
}
