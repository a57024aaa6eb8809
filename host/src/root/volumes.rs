//! Opens the volumes, and finds where each goes in the tree.

use std::io;
use std::path::{self, Component, Path, PathBuf};

use linux_abi::fs::MountFlags;
use rustix::fs::FileType;

use super::tree::Tree;
use crate::config::Volume;
use crate::error::{Context, Error, Result, printable};
use crate::share::{Kind, Share};

/// Mounts each before those that lie within it, in whatever order they were given.
pub fn mount_all(tree: &mut Tree, volumes: &[Volume]) -> Result<()> {
    let mut placed = Vec::new();
    for volume in volumes {
        placed.push((guest_path(volume).context(action(volume))?, volume));
    }
    placed.sort_by(|one, other| one.0.cmp(&other.0));
    placed.dedup_by(|(path, one), (same, other)| {
        (&*path, &one.host, one.read_only) == (&*same, &other.host, other.read_only)
    });
    for (path, volume) in placed {
        mount(tree, &path, volume)?;
    }
    Ok(())
}

fn mount(tree: &mut Tree, path: &Path, volume: &Volume) -> Result<()> {
    let read_only = volume.read_only;
    let share = Share::open(&volume.host, Kind::Volume { read_only }).context(action(volume))?;
    let directory = share.is_directory();

    let action = || format!("{} at {}", action(volume), printable(path));
    let point = tree.find(path).context(action())?;
    let taken = |other: &hypercall::boot::Mount| other.path == super::bytes(&point.path);
    let why = if point.path == Path::new("/") {
        "that is the cell's root, which --rootfs sets"
    } else if point.path.starts_with("/proc") {
        "/proc is the cell's own"
    } else if tree.root.mounts.iter().any(taken) {
        "another volume is there"
    } else if point.exists() && point.is(FileType::Directory) != directory {
        match directory {
            true => "it is a directory, and the cell has a file there",
            false => "it is a file, and the cell has a directory there",
        }
    } else {
        let mut flags = MountFlags::NOSUID | MountFlags::NODEV;
        flags.set(MountFlags::RDONLY, read_only);
        tree.mount_volume(&point.path, share, flags);
        return Ok(());
    };
    Err(Error::Config(format!("cannot {}: {why}", action())))
}

fn action(volume: &Volume) -> String {
    format!("share {}", printable(&volume.host))
}

/// The absolute path in the cell, without `.` and `..`.
fn guest_path(volume: &Volume) -> io::Result<PathBuf> {
    let path = match &volume.guest {
        Some(path) if path.is_absolute() => path.clone(),
        Some(_) => return Err(io::Error::other("its path in the cell must start with /")),
        None => path::absolute(&volume.host)?,
    };
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(component),
        }
    }
    Ok(plain)
}
