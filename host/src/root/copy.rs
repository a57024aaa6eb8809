//! The world of a copy. Its snapshot says which shares it had, and whoever restores it grants each again.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use hypercall::boot::{BootConfig, RootKind, Start};
use hypercall::snapshot::Restoration;

use super::view::View;
use super::{World, add_network_files, base, describe_base, volumes};
use crate::config::Config;
use crate::error::{Context, Result, printable};
use crate::net::Plan;
use crate::process::backing::memfd;
use crate::share::{Kind, Share};
use crate::snapshot::{Base, Origin, Role, Snapshot};

/// Only a program and its interpreters are ever grafted.
const MOST_GRAFTS: usize = 16;

impl World {
    pub fn restored(snapshot: &Snapshot, config: &Config, network: Option<&Plan>) -> Result<Self> {
        let saved = snapshot.description();
        let (mut tree, image) = base(&config.root)?;
        let given = describe_base(&config.root, image.as_ref());
        compare(&saved.origin.base, &given).map_err(|why| snapshot.refusal(why))?;
        tree.shares.extend(grant(snapshot, config)?);
        tree.root.entries.clear();
        network
            .filter(|_| !saved.has_link)
            .inspect(|plan| add_network_files(&mut tree, plan));
        Ok(Self {
            boot_config: BootConfig {
                launch: saved.launch.clone(),
                root: tree.root,
                network: network.map(|plan| plan.interface.clone()),
                ..BootConfig::default()
            },
            shares: tree.shares,
            executables: rustix::fs::fstat(snapshot).into_iter().collect(),
            origin: Some(Origin {
                base: given,
                shares: saved.origin.shares.clone(),
            }),
            snapshot: Some(snapshot.clone()),
            mailbox: None,
            _image: image,
        })
    }

    /// What the kernel of a copy is told.
    pub fn restoration(&self) -> Restoration {
        let config = &self.boot_config;
        let files = config
            .root
            .entries
            .iter()
            .filter_map(|entry| match &entry.kind {
                RootKind::File(text) => Some((entry.path.clone(), text.clone())),
                _ => None,
            });
        Restoration {
            allowance: config.allowance,
            is_announced: config.start == Start::Announced,
            merge_output: config.merge_output,
            console: config.console,
            network: config.network.clone(),
            files: files.collect(),
        }
    }
}

/// The files of a directory and of the host are compared later, as far as the cell knows of them.
fn compare(saved: &Base, given: &Base) -> Result<(), String> {
    Err(match (saved, given) {
        (Base::Host, Base::Host) | (Base::Directory(_), Base::Directory(_)) => return Ok(()),
        (Base::Image { id, .. }, Base::Image { id: same, .. }) if id == same => return Ok(()),
        (Base::Image { name, id }, Base::Image { id: other, .. }) => {
            let (name, id) = (printable(name), printable(id));
            format!(
                "its root has changed: it was made on {name}, which was {id}, and this image is {other}"
            )
        }
        (Base::Host, _) => "it was made on the default root: drop --rootfs or --image".into(),
        (Base::Directory(name), _) => format!(
            "it was made on the directory {}: give that with --rootfs",
            printable(name)
        ),
        (Base::Image { name, .. }, _) => format!(
            "it was made on the image {}: give that with --image",
            printable(name)
        ),
    })
}

/// The shares after the base, in the snapshot's order.
fn grant(snapshot: &Snapshot, config: &Config) -> Result<Vec<Share>> {
    let (mut given, mut shares, mut grafts) = (volumes::place_all(&config.volumes)?, Vec::new(), 0);
    for role in &snapshot.description().origin.shares {
        let Role::Volume { path, is_directory } = role else {
            grafts += 1;
            if grafts > MOST_GRAFTS {
                return Err(snapshot.refusal("it is damaged: it has too many programs"));
            }
            let empty = memfd(c"graft", false).context("make a memfd")?;
            shares.push(Share::new(empty, Kind::Constant(View::All)).context("make a memfd")?);
            continue;
        };
        let (path, shown) = (OsStr::from_bytes(path), printable(OsStr::from_bytes(path)));
        let index = given.iter().position(|it| it.0 == path).ok_or_else(|| {
            snapshot.refusal(format_args!(
                "it had a volume at {shown}: give one with -v HOST:{shown}"
            ))
        })?;
        let share = volumes::open(given.remove(index).1)?;
        if share.is_directory() != *is_directory {
            let kind = if *is_directory { "directory" } else { "file" };
            return Err(snapshot.refusal(format_args!("its volume at {shown} must be a {kind}")));
        }
        shares.push(share);
    }
    match given.first() {
        Some((path, _)) => Err(snapshot.refusal(format_args!(
            "it has no place for a volume at {}",
            printable(path)
        ))),
        None => Ok(shares),
    }
}
