//! The loop behind `poll` and `select`.
//!
//! A first scan only looks, since something is often ready already. The second subscribes the task
//! to each file before it looks, so that no event is missed, and the task then sleeps between
//! scans.

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_abi::fs::PollEvents;
use linux_abi::{Errno, Result};
use platform::{Listener, Parker, WaitError, clock};

use crate::File;

/// One task's wait for any of several files.
pub struct Poller {
    listener: Option<Arc<dyn Listener>>,
    subscribing: bool,
    subscribed: Vec<Arc<File>>,
}

impl Poller {
    /// Repeats `scan` until it counts something or the deadline passes. A signal gives
    /// `ERESTARTNOHAND`.
    pub fn wait(
        deadline: Option<u64>,
        mut scan: impl FnMut(&mut Self) -> Result<usize>,
    ) -> Result<usize> {
        let mut poller = Self {
            listener: None,
            subscribing: false,
            subscribed: Vec::new(),
        };
        let mut last =
            deadline.is_some_and(|deadline| deadline == 0 || deadline <= clock::monotonic());
        loop {
            let ready = scan(&mut poller)?;
            if ready > 0 {
                return Ok(ready);
            }
            if platform::interrupted() {
                return Err(Errno::ERESTARTNOHAND);
            }
            if last {
                return Ok(0);
            }
            poller.subscribing = poller.listener.is_none();
            if poller.subscribing {
                poller.listener = Some(Parker::current());
            } else {
                last = matches!(platform::park(deadline), Err(WaitError::TimedOut));
            }
        }
    }

    /// What is ready in a file.
    pub fn poll(&mut self, file: Arc<File>, wanted: PollEvents) -> Result<PollEvents> {
        match (&self.listener, file.ops().queue()) {
            (Some(listener), Some(queue)) if self.subscribing => {
                self.subscribed.try_reserve(1).or(Err(Errno::ENOMEM))?;
                queue.try_subscribe(listener.clone())?;
                let events = file.poll(wanted);
                self.subscribed.push(file);
                Ok(events)
            }
            _ => Ok(file.poll(wanted)),
        }
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        if let Some(listener) = &self.listener {
            for queue in self.subscribed.iter().filter_map(|file| file.ops().queue()) {
                queue.unsubscribe(listener);
            }
        }
    }
}
