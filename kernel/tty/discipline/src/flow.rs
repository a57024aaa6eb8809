//! Stopping and flushing, and packet mode, in which the master hears of both.

use linux_abi::general as raw;

use crate::{Discipline, News};

/// Whether output goes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    Running,
    /// By the stop key.
    Stopped,
    /// By `tcflow`, which no key undoes.
    Held,
}

impl Discipline {
    /// The master's `TCOOFF` and `TCOON`.
    pub fn hold_input(&mut self, hold: bool) {
        self.input_held = hold;
    }

    /// The slave's.
    pub fn hold_output(&mut self, hold: bool) {
        if hold {
            self.stop();
            self.flow = Flow::Held;
        } else if self.flow == Flow::Held {
            self.flow = Flow::Stopped;
            self.start();
        }
    }

    pub(crate) fn stop(&mut self) {
        if self.flow == Flow::Running {
            self.flow = Flow::Stopped;
            self.report(raw::TIOCPKT_STOP, raw::TIOCPKT_START);
        }
    }

    pub(crate) fn start(&mut self) {
        if self.flow == Flow::Stopped {
            self.flow = Flow::Running;
            self.report(raw::TIOCPKT_START, raw::TIOCPKT_STOP);
            self.show_echoes();
        }
    }

    /// Discards all that has been typed and not read.
    pub fn flush_input(&mut self) {
        self.flush_backlog();
        self.forget_input();
    }

    /// Discards what has been typed and not yet looked at.
    pub fn flush_backlog(&mut self) {
        self.backlog.clear();
    }

    pub(crate) fn forget_input(&mut self) {
        self.input.clear();
        self.erasing = false;
        self.report(raw::TIOCPKT_FLUSHREAD, 0);
    }

    /// Discards the output that hasn't reached the master.
    pub fn flush_output(&mut self) {
        self.output.bytes.truncate(self.output_len());
        self.report(raw::TIOCPKT_FLUSHWRITE, 0);
    }

    /// Discards all output, as the master asks.
    pub fn discard_output(&mut self) {
        self.output.bytes.clear();
    }

    /// Turns packet mode on or off.
    pub fn set_packet_mode(&mut self, on: bool) {
        self.status = on.then(|| self.status.unwrap_or(0));
    }

    /// In packet mode, the `TIOCPKT_*` bits that the master has yet to read.
    pub fn status(&self) -> Option<u8> {
        self.status
    }

    /// Notes that the master has read them.
    pub fn clear_status(&mut self) {
        self.status = self.status.and(Some(0));
    }

    /// Sets a bit of the status, and clears the one that it cancels.
    pub(crate) fn report(&mut self, bit: u32, opposite: u32) {
        if let Some(status) = &mut self.status {
            *status = *status & !(opposite as u8) | bit as u8;
            self.news |= News::STATUS;
        }
    }
}
