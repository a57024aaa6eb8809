//! Opens the volumes, and finds where each goes in the tree.

use std::io;
use std::path::{self, Component, Path, PathBuf};

use linux_abi::fs::MountFlags;
use rustix::fs::FileType;

use super::tree::Tree;
use crate::config::Volume;
use crate::error::{Context, Error, Result, printable};
use crate::share::{Kind, Share};
use crate::snapshot::Role;

/// Mounts each before those that lie within it, in whatever order they were given. Returns what the new shares are.
pub fn mount_all(tree: &mut Tree, volumes: &[Volume]) -> Result<Vec<Role>> {
    let mount_one = |(path, volume): (PathBuf, _)| {
        let share = open(volume)?;
        let role = Role::Volume {
            path: super::bytes(&path),
            is_directory: share.is_directory(),
        };
        mount(tree, &path, volume, share).and(Ok(role))
    };
    place_all(volumes)?.into_iter().map(mount_one).collect()
}

/// Each with its path in the cell, in the order of those, and once.
pub fn place_all(volumes: &[Volume]) -> Result<Vec<(PathBuf, &Volume)>> {
    let mut placed = Vec::new();
    for volume in volumes {
        placed.push((guest_path(volume).context(action(volume))?, volume));
    }
    placed.sort_by(|one, other| one.0.cmp(&other.0));
    placed.dedup_by(|(path, one), (same, other)| {
        (&*path, &one.host, one.read_only) == (&*same, &other.host, other.read_only)
    });
    Ok(placed)
}

pub fn open(volume: &Volume) -> Result<Share> {
    let read_only = volume.read_only;
    Share::open(&volume.host, Kind::Volume { read_only }).context(action(volume))
}

fn mount(tree: &mut Tree, path: &Path, volume: &Volume, share: Share) -> Result<()> {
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
        flags.set(MountFlags::RDONLY, volume.read_only);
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
