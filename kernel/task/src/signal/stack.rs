//! The alternate signal stack.

use linux_abi::general::{MINSIGSTKSZ, SS_AUTODISARM, SS_DISABLE, SS_ONSTACK};
use linux_abi::task::SigStack;
use linux_abi::{Errno, Result};

use crate::Task;

/// A thread has none while `size` is 0.
#[derive(Clone, Copy, Default)]
pub(super) struct AltStack {
    base: u64,
    size: u64,
    /// It is given up while a handler runs.
    pub auto_disarm: bool,
}

impl AltStack {
    /// Whether `sp` points into it.
    pub fn covers(&self, sp: u64) -> bool {
        sp > self.base && sp - self.base <= self.size
    }

    /// Whether a thread at `sp` counts as running on it.
    pub fn is_in_use(&self, sp: u64) -> bool {
        !self.auto_disarm && self.covers(sp)
    }

    /// Where a thread at `sp` would start on it, unless there is none or the thread is on it.
    pub fn entry(&self, sp: u64) -> Option<u64> {
        (self.size != 0 && !self.is_in_use(sp)).then(|| self.base.wrapping_add(self.size))
    }

    /// Its settings, as a signal frame keeps them.
    pub fn settings(&self) -> SigStack {
        let flags = if self.size == 0 { SS_DISABLE } else { 0 }
            | if self.auto_disarm { SS_AUTODISARM } else { 0 };
        SigStack {
            base: self.base,
            flags,
            padding: 0,
            size: self.size,
        }
    }
}

impl Task {
    /// The alternate stack, as `sigaltstack` reports it.
    pub fn signal_stack(&self) -> SigStack {
        let mut stack = self.signals.stack.settings();
        if self.signals.stack.is_in_use(self.context.regs.rsp) {
            stack.flags |= SS_ONSTACK;
        }
        stack
    }

    /// Changes the alternate stack.
    pub fn set_signal_stack(&mut self, new: &SigStack) -> Result<()> {
        if self.signals.stack.is_in_use(self.context.regs.rsp) {
            return Err(Errno::EPERM);
        }
        let (base, size) = match new.flags & !SS_AUTODISARM {
            SS_DISABLE => (0, 0),
            0 | SS_ONSTACK if new.size < MINSIGSTKSZ.into() => return Err(Errno::ENOMEM),
            0 | SS_ONSTACK => (new.base, new.size),
            _ => return Err(Errno::EINVAL),
        };
        self.signals.stack = AltStack {
            base,
            size,
            auto_disarm: new.flags & SS_AUTODISARM != 0,
        };
        Ok(())
    }
}
