//! `/proc/PID/ns`. A cell has one namespace of each kind, which all its tasks share.

use alloc::format;

use fs::{Caller, Credentials, Hidden, Link, Location, Node, Volume};
use linux_abi::Result;
use linux_abi::fs::FileType;
use linux_abi::general::NSFS_MAGIC;
use platform::Once;

use crate::synthetic::{Entry, Subject};

const KINDS: [&str; 8] = ["cgroup", "ipc", "mnt", "net", "pid", "time", "user", "uts"];

pub(super) const ALL: &[Entry] = &[
    entry::<0>(),
    entry::<1>(),
    entry::<2>(),
    entry::<3>(),
    entry::<4>(),
    entry::<5>(),
    entry::<6>(),
    entry::<7>(),
];

const fn entry<const KIND: usize>() -> Entry {
    Entry::link(KINDS[KIND], |subject, caller| link(subject, caller, KIND))
}

/// A namespace is only its inode's number.
struct Namespace;

impl Node for Namespace {}

fn link(subject: &Subject, caller: &dyn Caller, kind: usize) -> Result<Link> {
    static VOLUME: Hidden = Hidden::new(|| Volume::new("nsfs", NSFS_MAGIC));
    static NAMESPACES: Once<[Location; KINDS.len()]> = Once::new();
    subject.inspect(caller)?;
    let make = |name| {
        let inode = VOLUME.inode(&Credentials::new(0, 0), FileType::Regular, 0o444, Namespace);
        let description = format!("{name}:[{}]", inode.number());
        VOLUME.described(inode, description.as_bytes())
    };
    Ok(Link::Jump(
        NAMESPACES.get_or_init(|| KINDS.map(make))[kind].clone(),
    ))
}
