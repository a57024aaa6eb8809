//! `paracell doctor`.

use std::io::{self, Write};

use paracell::host::{self, FEATURES};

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
    if runs {
        let lines = kvm();
        complete &= !lines.contains("missing");
        report += &lines;
    }
    report += match (runs, complete) {
        (true, true) => "\nCells can run here, with every feature.\n",
        (true, false) => "\nCells can run here, at the costs above.\n",
        (false, _) => "\nCells cannot run here.\n",
    };
    _ = io::stdout().write_all(report.as_bytes());
    u8::from(!runs)
}

fn kvm() -> String {
    let kvm = match host::kvm() {
        Ok(kvm) => kvm,
        Err(why) => return format!("missing  KVM ({why})\n         cost: no --platform kvm\n"),
    };
    let line = |is_enforced, name, cost| match is_enforced {
        true => format!("ok       {name}\n"),
        false => format!("missing  {name} (not enforced)\n         cost: {cost}\n"),
    };
    let fallback =
        "on --platform kvm syscalls trap, unless --isolation mpk leaves the kernel unprotected";
    format!("ok       KVM: {}\n", kvm.kind)
        + &line(
            kvm.enforces_rings,
            "a KVM guest's rings",
            "no --isolation address-space",
        )
        + &line(kvm.enforces_keys, "a KVM guest's protection keys", fallback)
        // Few hosts have the patches, and none needs them.
        + if kvm.has_pager { "ok       KVM's Pager hypercalls\n" } else { "" }
}
