//! Taking a signal without a handler.

use linux_abi::task::{SigInfo, SigSet};
use linux_abi::{Errno, Result};
use platform::WaitError;

use crate::{Task, Thread};

impl Thread {
    /// Takes one of the `wanted` signals, if one is pending.
    pub(super) fn take_signal(&self, wanted: SigSet) -> Option<SigInfo> {
        let queued = self.process.state.lock().take(self, wanted)?;
        Some(self.claim(queued))
    }

    fn set_awaited(&self, awaited: SigSet) {
        if let Some(member) = self.process.state.lock().members.get_mut(&self.tid()) {
            member.awaited = awaited;
        }
    }
}

impl Task {
    /// Waits until `deadline` for one of the `wanted` signals.
    pub fn await_signal(&self, wanted: SigSet, deadline: Option<u64>) -> Result<SigInfo> {
        let wanted = wanted & !SigSet::UNBLOCKABLE;
        self.thread.set_awaited(wanted);
        let mut failure = None;
        let result = loop {
            match (self.thread.take_signal(wanted), failure) {
                (Some(info), _) => break Ok(info),
                (None, Some(WaitError::TimedOut)) => break Err(Errno::EAGAIN),
                (None, Some(WaitError::Interrupted)) => break Err(Errno::EINTR),
                (None, None) => failure = platform::park(deadline).err(),
            }
        };
        self.thread.set_awaited(SigSet::EMPTY);
        self.process().state.lock().retarget(wanted);
        result
    }
}
