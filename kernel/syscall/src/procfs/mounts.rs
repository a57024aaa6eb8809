//! The mounts that a task can see from its root, in both of Linux's layouts.

use fs::{Caller, MountInfo};
use linux_abi::fs::{MountFlags, device_parts};
use linux_abi::{Errno, Result};

use crate::synthetic::{Subject, Text};

fn each(subject: &Subject, show: impl FnMut(MountInfo) -> Result<()>) -> Result<()> {
    let context = subject.thread()?.fs_context().ok_or(Errno::EINVAL)?;
    fs::mounts(&context.root()).try_for_each(show)
}

/// Adds a name, and a space after it.
fn word(name: &[u8], out: &mut Text) -> Result<()> {
    out.push_escaped(name, b" \t\n\\")?;
    out.push(b" ")
}

fn access(flags: MountFlags) -> &'static str {
    match flags.contains(MountFlags::RDONLY) {
        true => "ro",
        false => "rw",
    }
}

fn restrictions(flags: MountFlags, out: &mut Text) -> Result<()> {
    write!(out, "{}", access(flags))?;
    for (name, _) in (flags - MountFlags::RDONLY).iter_names() {
        write!(out, ",{}", name.to_ascii_lowercase())?;
    }
    write!(out, ",relatime")
}

pub(super) fn mounts(subject: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    each(subject, |mount| {
        for name in [&mount.source, &mount.point, mount.kind.as_bytes()] {
            word(name, out)?;
        }
        restrictions(mount.flags, out)?;
        writeln!(out, "{} 0 0", mount.options)
    })
}

pub(super) fn mountinfo(subject: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    each(subject, |mount| {
        let (major, minor) = device_parts(mount.top.inode().volume().device());
        write!(out, "{} {} {major}:{minor} ", mount.id, mount.parent)?;
        word(&mount.root, out)?;
        word(&mount.point, out)?;
        restrictions(mount.flags, out)?;
        write!(out, " - {} ", mount.kind)?;
        word(&mount.source, out)?;
        writeln!(out, "{}{}", access(mount.flags), mount.options)
    })
}

pub(super) fn filesystems(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    crate::fs::mountable().try_for_each(|name| writeln!(out, "nodev\t{name}"))
}
