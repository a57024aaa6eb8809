//! The control streams. They need no thread: a command is rare, and the kernel's only report is
//! read after the cell has ended.

use std::collections::VecDeque;
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use hypercall::device::{Command, MESSAGE_SIZE, Message, Report, Stream};
use vm_memory::Bytes;

use super::queue::Queue;
use crate::error::Result;
use crate::memory::Memory;

/// Both control streams.
pub struct Control {
    commands: Queue,
    reports: Queue,
    /// What waits for a buffer. Like pending signals, equal commands merge. Only the last size
    /// and the last allowance matter.
    unsent: VecDeque<Command>,
    retry: Duration,
}

impl Control {
    /// It touches neither queue until it is used.
    pub fn new(memory: &Arc<Memory>) -> Self {
        Self {
            commands: Queue::new(memory, Stream::Commands),
            reports: Queue::new(memory, Stream::Reports),
            unsent: VecDeque::new(),
            retry: Duration::ZERO,
        }
    }

    /// Queues a command for [`flush`](Self::flush).
    pub fn send(&mut self, command: Command) {
        if let Command::Resize(_) | Command::Allow(_) = command {
            self.unsent
                .retain(|it| discriminant(it) != discriminant(&command));
        }
        if !self.unsent.contains(&command) {
            self.unsent.push_back(command);
        }
        self.retry = Duration::from_micros(100);
    }

    /// Sends what the kernel has room for. If something is left, says when to try again.
    pub fn flush(&mut self) -> Result<Option<Duration>> {
        while let Some(command) = self.unsent.front() {
            let Some(buffer) = self.commands.pop()? else {
                self.retry = (self.retry * 2).min(Duration::from_secs(1));
                return Ok(Some(self.retry));
            };
            let written = self.commands.bytes(buffer).write(&command.encode(), 0);
            self.commands.complete(&[buffer], written.unwrap_or(0))?;
            self.unsent.pop_front();
        }
        Ok(None)
    }

    /// The report with which the kernel ended the cell, if it made a valid one.
    pub fn report(&mut self) -> Option<Report> {
        let buffer = self.reports.pop().ok()??;
        let mut message = [0; MESSAGE_SIZE];
        let bytes = self.reports.bytes(buffer);
        bytes.read_slice(&mut message, 0).ok()?;
        Report::decode(&message)
    }
}
