//! Open files: what a descriptor refers to, and `dup` and `fork` share.

mod anonymous;
mod attachment;
mod contents;
mod directory;
mod io;
mod mapping;
mod ops;
mod regular;
mod signals;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::any::Any;
use core::sync::atomic::{
    AtomicU32, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};

pub use anonymous::Hidden;
pub(crate) use attachment::Attachment;
pub use contents::Contents;
pub(crate) use directory::Directory;
use linux_abi::fs::{Events, OpenFlags, PollEvents};
use linux_abi::{Errno, Result};
use mm::PageCache;
pub(crate) use ops::PathOnly;
pub use ops::{Addressing, FileOps, Io, Listed, Seek};
use platform::Once;
pub(crate) use regular::Regular;
pub(crate) use signals::Signaller;
pub use signals::{SignalOwner, SignalSetup, take_due_signals};

use crate::locks::Owner;
use crate::ready::Watchers;
use crate::striped::Stripe;
use crate::turn::Turn;
use crate::{Credentials, Inode, Location, notify};

/// The flags that `F_SETFL` changes.
const SETTABLE: OpenFlags = OpenFlags::APPEND
    .union(OpenFlags::NONBLOCK)
    .union(OpenFlags::DIRECT)
    .union(OpenFlags::NOATIME);

/// What an open file keeps others from doing: a program can't be written and run at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    None = 0,
    Write = 1,
    Execute = -1,
}

impl Claim {
    #[inline]
    pub fn acquire(self, inode: &Inode) -> Result<()> {
        if self != Self::None {
            let step = self as i32;
            let add = |count: i32| count.checked_add(step).filter(|_| count.signum() != -step);
            inode
                .writers
                .fetch_update(Relaxed, Relaxed, add)
                .or(Err(Errno::ETXTBSY))?;
        }
        Ok(())
    }

    #[inline]
    pub fn release(self, inode: &Inode) {
        if self != Self::None {
            inode.writers.fetch_sub(self as i32, Relaxed);
        }
    }
}

/// An open file.
pub struct File {
    location: Location,
    ops: Box<dyn FileOps>,
    flags: AtomicU32,
    claim: Claim,
    /// Where it is counted among its mount's writers.
    stripe: Stripe,
    /// It was opened by a path, so inotify hears of it.
    is_announced: bool,
    _attachment: Attachment,
    position: AtomicU64,
    /// How often it has lost a descriptor. Each is counted under its table's lock.
    pub(crate) closes: AtomicU64,
    /// Held for an operation that moves the position.
    positioning: Turn,
    pub(crate) watchers: Watchers,
    signaller: Once<Arc<Signaller>>,
}

impl File {
    /// A file that is open at its start.
    pub fn new(location: Location, flags: OpenFlags, ops: Box<dyn FileOps>) -> Arc<Self> {
        Self::assemble(location, flags, ops, Claim::None, None)
    }

    /// A file that a path has led to.
    #[inline(always)]
    pub(crate) fn opening(
        location: Location,
        flags: OpenFlags,
        ops: Box<dyn FileOps>,
        claim: Claim,
    ) -> Result<Arc<Self>> {
        claim.acquire(location.inode())?;
        let attachment = Attachment::new(&location, claim == Claim::Write)
            .inspect_err(|_| claim.release(location.inode()))?;
        location.inode().openers.fetch_add(1, SeqCst);
        notify::happened(&location, Events::OPEN);
        let file = Self::assemble(location, flags, ops, claim, Some(attachment));
        file.inode()
            .break_leases(claim == Claim::Write, flags.contains(OpenFlags::NONBLOCK))?;
        Ok(file)
    }

    /// Its own part of its inode's `openers`.
    pub(crate) fn opens(&self) -> u32 {
        self.is_announced.into()
    }

    #[inline]
    fn assemble(
        location: Location,
        flags: OpenFlags,
        ops: Box<dyn FileOps>,
        claim: Claim,
        attachment: Option<Attachment>,
    ) -> Arc<Self> {
        let stripe = Stripe::own();
        if claim == Claim::Write {
            location.mount.writers[stripe].fetch_add(1, Relaxed);
        }
        Arc::new(Self {
            location,
            ops,
            flags: AtomicU32::new((flags - OpenFlags::CLOEXEC).bits()),
            claim,
            stripe,
            is_announced: attachment.is_some(),
            _attachment: attachment.unwrap_or_default(),
            position: AtomicU64::new(0),
            closes: AtomicU64::new(0),
            positioning: Turn::new(),
            watchers: Watchers::new(),
            signaller: Once::new(),
        })
    }

    /// Where it was opened.
    #[inline]
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The file that is open.
    #[inline]
    pub fn inode(&self) -> &Arc<Inode> {
        self.location.inode()
    }

    /// Its behaviour.
    #[inline]
    pub fn ops(&self) -> &dyn FileOps {
        &*self.ops
    }

    /// Its behaviour, if it is of this kind.
    pub fn downcast<T: FileOps>(&self) -> Option<&T> {
        (self.ops() as &dyn Any).downcast_ref()
    }

    /// A regular file's bytes.
    #[inline]
    pub fn contents(&self) -> Option<&Contents> {
        self.inode().node.contents()
    }

    /// The cache that holds them.
    pub fn cache(&self) -> Option<&Arc<PageCache>> {
        self.contents().map(Contents::cache)
    }

    /// Its access mode and status flags.
    #[inline]
    pub fn flags(&self) -> OpenFlags {
        OpenFlags::from_bits_retain(self.flags.load(Relaxed))
    }

    /// `F_SETFL`.
    pub fn set_flags(&self, who: &Credentials, flags: OpenFlags) -> Result<()> {
        let old = self.flags();
        if (flags - old).contains(OpenFlags::NOATIME) && !self.inode().is_owned_by(who) {
            return Err(Errno::EPERM);
        }
        self.flags
            .store(((old - SETTABLE) | flags & SETTABLE).bits(), Relaxed);
        Ok(())
    }

    /// Where the next read or write happens.
    pub fn position(&self) -> u64 {
        self.position.load(Relaxed)
    }

    /// What is ready now, which may be more than is `wanted`.
    #[inline]
    pub fn poll(&self, wanted: PollEvents) -> PollEvents {
        self.ops.poll_for(wanted)
    }

    /// Notes a read in the inode.
    #[inline]
    fn note_access(&self) {
        if !self.flags().contains(OpenFlags::NOATIME) {
            self.location.note_access();
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.watchers.detach(&*self.ops);
        if self.signaller.get().is_some() {
            _ = self.set_signalling(None);
        }
        self.inode().release_locks(Owner::file(self));
        self.cache().inspect(|cache| cache.note_close());
        self.claim.release(self.inode());
        if self.claim == Claim::Write {
            self.location.mount.writers[self.stripe].fetch_sub(1, Relaxed);
        }
        if self.is_announced {
            self.inode().openers.fetch_sub(1, Relaxed);
            let events = match self.flags().writes() {
                true => Events::CLOSE_WRITE,
                false => Events::CLOSE_NOWRITE,
            };
            notify::happened(&self.location, events);
        }
    }
}
