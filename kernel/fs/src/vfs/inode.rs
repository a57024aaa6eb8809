//! A file apart from its names: its owner, permissions and times, and the [`Node`] behind them.
//!
//! Each attribute is an atomic of its own, so that `stat`, `write` and the permission check on
//! each step of a path take no lock. As on Linux, a `stat` that races with a change may see part
//! of it.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, Ordering::Relaxed};

use linux_abi::fs::{ANY_EXECUTE, Access, FileType, Stat};
use linux_abi::general::{S_ISGID, S_ISUID, S_IXGRP};
use linux_abi::time::{NANOS_PER_SEC, Timespec};
use linux_abi::{Capabilities, Errno, Result};
use platform::{Lock, Once, clock};

use super::names::LINKABLE;
use crate::locks::Locks;
use crate::striped::{Hold, Stripe};
use crate::{Attributes, Contents, Credentials, Node, Stored, Volume};

const SECOND: i64 = NANOS_PER_SEC as i64;
const DAY: i64 = 24 * 60 * 60 * SECOND;

/// A time, in nanoseconds from the epoch. That reaches from 1678 to 2262.
pub(crate) struct Timestamp(AtomicI64);

impl Timestamp {
    #[inline]
    pub fn now() -> i64 {
        clock::timestamp() as i64
    }

    /// The nearest time that can be stored.
    pub fn clamp(time: Timespec) -> i64 {
        time.sec.saturating_mul(SECOND).saturating_add(time.nsec)
    }

    #[inline]
    pub fn set(&self, nanos: i64) {
        self.0.store(nanos, Relaxed);
    }

    #[inline]
    pub fn nanos(&self) -> i64 {
        self.0.load(Relaxed)
    }

    #[inline]
    fn get(&self) -> Timespec {
        let nanos = self.nanos();
        Timespec {
            sec: nanos.div_euclid(SECOND),
            nsec: nanos.rem_euclid(SECOND),
        }
    }
}

/// Where a file comes from, and so who knows a directory's names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// It is in the cell's memory. A directory's names exist only as dentries.
    Memory,
    /// Its [`Node`] is asked each time, and its names can't change.
    Asked,
    /// It is in a constant store, beneath the copy-on-write layer.
    Layered,
    /// It is in a store that the cell and others change.
    Live,
}

pub(super) struct Updating;

/// A file.
pub struct Inode<N: ?Sized = dyn Node> {
    volume: Hold<Volume>,
    /// Where the volume counts it.
    stripe: Stripe,
    number: u64,
    kind: FileType,
    origin: Origin,
    pub(super) mode: AtomicU32,
    pub(super) uid: AtomicU32,
    pub(super) gid: AtomicU32,
    pub(crate) links: AtomicU32,
    pub(crate) accessed: Timestamp,
    pub(crate) modified: Timestamp,
    pub(crate) changed: Timestamp,
    born: Timestamp,
    /// Held to change the owner or the mode.
    pub(super) updating: Lock<Updating>,
    /// How many open files write it; or, below zero, how many run it.
    pub(crate) writers: AtomicI32,
    /// How many open files a path has led to it.
    pub(crate) openers: AtomicU32,
    pub(crate) locks: Once<Box<Locks>>,
    pub(crate) interest: crate::notify::Interest,
    pub(crate) xattrs: crate::xattr::InMemory,
    pub(crate) node: N,
}

impl<N: ?Sized> Drop for Inode<N> {
    fn drop(&mut self) {
        self.volume.leave(self.stripe);
    }
}

impl Inode {
    /// The process whose directory in `/proc` it is.
    pub fn process(&self) -> Result<u32> {
        self.node.process()
    }

    /// A file that has one name, and was made now.
    pub fn new(volume: &Arc<Volume>, attributes: Attributes, node: impl Node) -> Arc<Self> {
        Self::with_origin(volume, attributes, volume.origin, Timestamp::now(), node)
    }

    pub(super) fn with_origin(
        volume: &Arc<Volume>,
        attributes: Attributes,
        origin: Origin,
        now: i64,
        node: impl Node,
    ) -> Arc<Self> {
        let stamp = || Timestamp(AtomicI64::new(now));
        let stripe = Stripe::own();
        Arc::new(Inode {
            volume: volume.join(stripe),
            stripe,
            number: attributes.number,
            kind: attributes.kind,
            origin,
            mode: AtomicU32::new(attributes.mode),
            uid: AtomicU32::new(attributes.uid),
            gid: AtomicU32::new(attributes.gid),
            links: AtomicU32::new(1 + u32::from(attributes.kind == FileType::Directory)),
            accessed: stamp(),
            modified: stamp(),
            changed: stamp(),
            born: stamp(),
            updating: Lock::new(Updating),
            writers: AtomicI32::new(0),
            openers: AtomicU32::new(0),
            locks: Once::new(),
            interest: crate::notify::Interest::new(),
            xattrs: crate::xattr::InMemory::new(),
            node,
        })
    }

    /// Takes on a store's attributes, but for the sizes.
    pub(super) fn assign(&self, stat: &Stat) {
        self.mode.store(stat.mode & 0o7777, Relaxed);
        self.uid.store(stat.uid, Relaxed);
        self.gid.store(stat.gid, Relaxed);
        let links = stat.nlink.min((LINKABLE - 1).into());
        self.links.store(links as u32, Relaxed);
        self.accessed.set(Timestamp::clamp(stat.atime));
        self.modified.set(Timestamp::clamp(stat.mtime));
        self.changed.set(Timestamp::clamp(stat.ctime));
    }

    #[inline]
    pub(crate) fn origin(&self) -> Origin {
        self.origin
    }

    /// Its node, if it is in a store.
    #[inline]
    pub fn stored(&self) -> Option<&Stored> {
        match self.origin {
            Origin::Memory | Origin::Asked => None,
            Origin::Layered | Origin::Live => self.node.stored(),
        }
    }

    /// Its node, if its changes are written through to a store.
    #[inline]
    pub(crate) fn live(&self) -> Option<&Stored> {
        (self.origin == Origin::Live).then(|| self.node.stored())?
    }

    /// Its node, if it is beneath the copy-on-write layer.
    #[inline]
    pub(crate) fn layered(&self) -> Option<&Stored> {
        (self.origin == Origin::Layered).then(|| self.node.stored())?
    }

    /// The filesystem that it is on.
    #[inline]
    pub fn volume(&self) -> &Arc<Volume> {
        &self.volume
    }

    /// Its number there.
    #[inline]
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Its type.
    #[inline]
    pub fn kind(&self) -> FileType {
        self.kind
    }

    /// Whether it is a directory.
    #[inline]
    pub fn is_directory(&self) -> bool {
        self.kind == FileType::Directory
    }

    /// Its permission bits.
    #[inline]
    pub fn mode(&self) -> u32 {
        self.mode.load(Relaxed)
    }

    /// Its owner.
    #[inline]
    pub fn uid(&self) -> u32 {
        self.uid.load(Relaxed)
    }

    /// Its group.
    #[inline]
    pub fn gid(&self) -> u32 {
        self.gid.load(Relaxed)
    }

    /// When it was made. Stores don't say.
    pub fn birth(&self) -> Option<Timespec> {
        self.stored().is_none().then(|| self.born.get())
    }

    /// Its length.
    pub fn size(&self) -> u64 {
        self.node.size()
    }

    /// What `stat` reports, as far as it is known.
    #[inline(always)]
    pub fn stat(&self) -> Stat {
        let (size, blocks, rdev) = match self.stored() {
            Some(stored) => (stored.size(), stored.blocks(), stored.device()),
            None => match self.node.contents().map(Contents::cache) {
                Some(cache) => (cache.len(), cache.resident_bytes().div_ceil(512), 0),
                None => (self.node.size(), 0, self.node.device()),
            },
        };
        Stat {
            dev: self.volume.device(),
            ino: self.number,
            nlink: (self.links.load(Relaxed) & !LINKABLE).into(),
            mode: self.kind.mode_bits() | self.mode(),
            uid: self.uid(),
            gid: self.gid(),
            rdev,
            size,
            blksize: 4096,
            blocks,
            atime: self.accessed.get(),
            mtime: self.modified.get(),
            ctime: self.changed.get(),
            ..Stat::default()
        }
    }

    /// Fails with `EACCES` unless the mode or a capability grants `access`.
    #[inline]
    pub fn check(&self, who: &Credentials, access: Access) -> Result<()> {
        let everyone = access.bits() * 0o111;
        if self.mode() & everyone == everyone || self.grants(who, access) {
            Ok(())
        } else {
            Err(Errno::EACCES)
        }
    }

    fn grants(&self, who: &Credentials, access: Access) -> bool {
        let mode = self.mode();
        let granted = if self.uid() == who.user.fs {
            mode >> 6
        } else if who.in_group(self.gid()) {
            mode >> 3
        } else {
            mode
        };
        let runs = !self.is_directory() && access.contains(Access::EXECUTE);
        Access::from_bits_truncate(granted).contains(access)
            || self.yields_to(who, Capabilities::DAC_OVERRIDE) && (!runs || mode & ANY_EXECUTE != 0)
            || self.yields_to(who, Capabilities::DAC_READ_SEARCH)
                && !runs
                && !access.contains(Access::WRITE)
    }

    /// Whether a task has a capability that counts for this file.
    pub fn yields_to(&self, who: &Credentials, capability: Capabilities) -> bool {
        who.can_on(self.uid(), self.gid(), capability)
    }

    /// Whether a task may do what only the owner may.
    pub fn is_owned_by(&self, who: &Credentials) -> bool {
        self.uid() == who.user.fs || self.yields_to(who, Capabilities::FOWNER)
    }

    /// Notes a read, by the rule of `relatime`. A store keeps that time itself.
    #[inline]
    pub(crate) fn note_access(&self) {
        if self.stored().is_some() {
            return;
        }
        let (now, last) = (Timestamp::now(), self.accessed.nanos());
        if last <= self.modified.nanos().max(self.changed.nanos()) || last < now - DAY {
            self.accessed.set(now);
        }
    }

    /// Notes a change of its attributes.
    pub(crate) fn note_change(&self) {
        match self.live() {
            Some(stored) => stored.drift(),
            None => self.changed.set(Timestamp::now()),
        }
    }

    /// Notes a change of its bytes or its entries.
    #[inline]
    pub(crate) fn note_modification(&self) {
        if let Some(stored) = self.live() {
            return stored.drift();
        }
        let now = Timestamp::now();
        self.modified.set(now);
        self.changed.set(now);
    }

    /// Notes a change of its bytes, which costs a program its set-id bits.
    #[inline]
    pub(crate) fn note_write(&self, who: &Credentials) {
        self.note_modification();
        if self.mode() & (S_ISUID | S_ISGID) != 0 && !who.can(Capabilities::FSETID) {
            self.mode.fetch_and(!self.perishable_bits(who), Relaxed);
        }
    }

    /// The set-id bits that are lost when `who` writes the file or gives it away.
    pub(super) fn perishable_bits(&self, who: &Credentials) -> u32 {
        if self.mode() & S_IXGRP == 0 && may_set_group_id(who, self.gid()) {
            S_ISUID
        } else {
            S_ISUID | S_ISGID
        }
    }
}

/// Whether `who` may have a file run as this group.
pub(super) fn may_set_group_id(who: &Credentials, gid: u32) -> bool {
    who.in_group(gid) || who.can_on(who.user.fs, gid, Capabilities::FSETID)
}
