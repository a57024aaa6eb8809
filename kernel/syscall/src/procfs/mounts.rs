//! The mount table, in both of Linux's layouts.

use fs::Caller;
use linux_abi::Result;
use linux_abi::fs::MountFlags;

use crate::synthetic::{Subject, Text};

pub(super) fn mounts(_: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    let root = caller.context().root();
    for mount in fs::mounts(&root) {
        let (kind, flags) = (mount.kind, mount.flags);
        write!(out, "{kind} ")?;
        out.push_escaped(&mount.point, b" \t\n\\")?;
        write!(
            out,
            " {kind} {}",
            if flags.contains(MountFlags::RDONLY) {
                "ro"
            } else {
                "rw"
            }
        )?;
        for (name, _) in flags.difference(MountFlags::RDONLY).iter_names() {
            write!(out, ",{}", name.to_ascii_lowercase())?;
        }
        writeln!(out, " 0 0")?;
    }
    Ok(())
}
