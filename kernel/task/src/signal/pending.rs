//! The signals that wait for a thread or a process, in the order in which they are taken: those of
//! faults first, then by number, then by age.

use alloc::collections::BTreeMap;

use linux_abi::task::{SigInfo, SigSet, Signal};

use crate::time::TimerId;

/// Names one instance of a signal in its queue.
pub(crate) type Ticket = (Signal, u64);

/// One instance of a signal.
#[derive(Clone, Copy)]
pub(crate) struct Queued {
    pub signal: Signal,
    pub info: SigInfo,
    /// The timer that has to hear when it is taken.
    pub timer: Option<TimerId>,
}

#[derive(Default)]
pub(crate) struct Pending {
    set: SigSet,
    queue: BTreeMap<Ticket, Queued>,
    issued: u64,
}

impl Pending {
    #[inline]
    pub fn set(&self) -> SigSet {
        self.set
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn push(&mut self, queued: Queued) -> Ticket {
        self.issued += 1;
        self.set = self.set.with(queued.signal);
        self.queue.insert((queued.signal, self.issued), queued);
        (queued.signal, self.issued)
    }

    /// Takes the first of the signals in `wanted`.
    pub fn take(&mut self, wanted: SigSet) -> Option<Queued> {
        let ready = self.set & wanted;
        let signal = (ready & SigSet::SYNCHRONOUS).first().or(ready.first())?;
        self.remove(self.oldest(signal)?)
    }

    pub fn contains(&self, ticket: Ticket) -> bool {
        self.queue.contains_key(&ticket)
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<Queued> {
        let queued = self.queue.remove(&ticket)?;
        if self.oldest(queued.signal).is_none() {
            self.set = self.set.without(queued.signal);
        }
        Some(queued)
    }

    pub fn discard(&mut self, signals: SigSet) {
        while self.take(signals).is_some() {}
    }

    fn oldest(&self, signal: Signal) -> Option<Ticket> {
        let (&ticket, _) = self.queue.range((signal, 0)..).next()?;
        (ticket.0 == signal).then_some(ticket)
    }
}
