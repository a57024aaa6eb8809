//! Leases: an open file is signalled when another open would conflict with it, and that open waits
//! until it gives way, or for [`LEASE_BREAK_TIME`].

use alloc::sync::Arc;
use core::sync::atomic::Ordering::SeqCst;

use linux_abi::fs::Fd;
use linux_abi::time::NANOS_PER_SEC;
use linux_abi::{Errno, Result};
use platform::{Tunable, WaitError, clock};

use super::{Held, Locks, Owner};
use crate::file::Signaller;
use crate::{File, Inode};

/// In seconds. With 0, an open waits for ever.
pub static LEASE_BREAK_TIME: Tunable = Tunable::new(45, 0..=i32::MAX as u64);

/// What a lease keeps others from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tenure {
    /// Nothing: there is no lease.
    None,
    /// Writing.
    Read,
    /// Opening at all.
    Write,
}

pub(super) struct Lease {
    pub owner: Owner,
    tenure: Tenure,
    /// What it has been told to come down to, and by when.
    notice: Option<(Tenure, u64)>,
    signaller: Arc<Signaller>,
    fd: Fd,
}

impl Held {
    /// Takes from those whose time is up.
    fn expire(&mut self) {
        let now = clock::monotonic();
        self.leases.retain_mut(|lease| {
            lease.tenure = lease
                .notice
                .take_if(|it| it.1 <= now)
                .map_or(lease.tenure, |it| it.0);
            lease.tenure != Tenure::None
        });
    }

    /// Tells the leases above `most` to give way, and says when the next of them has to.
    fn give_notice(&mut self, most: Tenure) -> Option<u64> {
        self.expire();
        let deadline = match LEASE_BREAK_TIME.get() {
            0 => u64::MAX,
            seconds => clock::monotonic() + seconds * NANOS_PER_SEC,
        };
        let tell = |lease: &mut Lease| {
            if lease.notice.is_none_or(|it| it.0 > most) {
                lease.notice = Some((most, deadline));
                lease.signaller.announce_break(lease.fd);
            }
            lease.notice.map(|it| it.1)
        };
        self.leases
            .iter_mut()
            .filter(|it| it.tenure > most)
            .filter_map(tell)
            .min()
    }
}

impl Inode {
    /// Waits until no lease is in the way of an open that is already counted.
    #[inline]
    pub(crate) fn break_leases(&self, writes: bool, nonblocking: bool) -> Result<()> {
        self.locks
            .get()
            .map_or(Ok(()), |locks| locks.break_leases(writes, nonblocking))
    }
}

impl Locks {
    fn break_leases(&self, writes: bool, nonblocking: bool) -> Result<()> {
        let most = if writes { Tenure::None } else { Tenure::Read };
        let next = || self.held.lock().give_notice(most);
        while let Some(deadline) = next() {
            if nonblocking {
                return Err(Errno::EAGAIN);
            }
            let deadline = Some(deadline).filter(|&it| it != u64::MAX);
            if self
                .queue
                .wait_until(deadline, || next().is_none().then_some(()))
                == Err(WaitError::Interrupted)
            {
                return Err(Errno::ERESTARTSYS);
            }
        }
        Ok(())
    }
}

impl File {
    /// `F_GETLEASE`: its lease, or what that has been told to come down to.
    pub fn lease(&self) -> Tenure {
        let Some(mut held) = self.inode().locks.get().map(|locks| locks.held.lock()) else {
            return Tenure::None;
        };
        held.expire();
        let own = held.leases.iter().find(|it| it.owner == Owner::file(self));
        own.map_or(Tenure::None, |lease| {
            lease.notice.map_or(lease.tenure, |it| it.0)
        })
    }

    /// `F_SETLEASE`. Its signals name `fd`.
    pub fn set_lease(&self, tenure: Tenure, fd: Fd) -> Result<()> {
        let (inode, owner) = (self.inode(), Owner::file(self));
        // The cell isn't told when the host opens a file.
        if self.contents().is_none() || inode.live().is_some() {
            return Err(Errno::EINVAL);
        }
        let locks = inode.locks();
        let mut held = locks.held.lock();
        held.expire();
        let own = held.leases.iter().position(|it| it.owner == owner);
        let mut others = held.leases.iter().filter(|it| it.owner != owner);
        let is_refused = match tenure {
            Tenure::None => own.is_none(),
            Tenure::Read => inode.writers.load(SeqCst) > 0 || others.any(|it| it.notice.is_some()),
            Tenure::Write => inode.openers.load(SeqCst) > self.opens() || others.next().is_some(),
        };
        if is_refused {
            return Err(Errno::EAGAIN);
        }
        held.leases.try_reserve(1).or(Err(Errno::ENOMEM))?;
        let notice = own
            .and_then(|own| held.leases.swap_remove(own).notice)
            .filter(|it| it.0 < tenure);
        if tenure != Tenure::None {
            held.leases.push(Lease {
                owner,
                tenure,
                notice,
                signaller: self.signaller().clone(),
                fd,
            });
        }
        drop(held);
        locks.queue.notify(u32::MAX);
        Ok(())
    }
}
