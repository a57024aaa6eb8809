//! Moves an errand's bytes between its files and the monitor, until it is over.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;

use drivers::control::Report;
use drivers::errands::send;
use fs::{Caller, File};
use hypercall::errand::{CHUNK, News, Order, WINDOW};
use linux_abi::Errno;
use linux_abi::fs::RwFlags;
use linux_abi::task::Signal;
use mm::{Sink, Source};
use platform::{Listener, Parker, WaitQueue};
use task::Process;
use tty::Pair;

use super::Inbox;
use crate::launch;

/// The kernel's ends of an errand's files.
#[derive(Default)]
pub struct Pump {
    pub process: Option<Arc<Process>>,
    pub terminal: Option<Pair>,
    pub input: Option<Arc<File>>,
    /// The output and the errors.
    pub outputs: [Option<Arc<File>>; 2],
    /// The chunks that wait for room in `input`, and then `None` if that is to be closed.
    pub unfed: VecDeque<Option<Vec<u8>>>,
    /// How many chunks have been sent and not yet taken.
    pub lent: usize,
    /// How much has been read since the process ended.
    pub late: usize,
    /// Why a read or a write has failed, which matters if there is no process.
    pub failure: Option<Errno>,
}

/// Closes one of the files, which others may keep its queue beyond.
fn close(file: &mut Option<Arc<File>>) {
    let listener: Arc<dyn Listener> = Parker::current();
    if let Some(queue) = file.take().as_ref().and_then(|it| it.ops().queue()) {
        queue.unsubscribe(&listener);
    }
}

impl Pump {
    pub fn run(&mut self, number: u32, inbox: &Inbox, kernel: &dyn Caller) -> Report {
        send(number, &News::Started);
        let files = self.outputs.iter().chain([&self.input]).flatten();
        let queues = files.filter_map(|file| file.ops().queue());
        for queue in queues.chain(self.process.as_deref().map(Process::mourners)) {
            WaitQueue::subscribe(queue, Parker::current());
        }
        let report = loop {
            let ending = match &self.process {
                Some(process) => process.ending().map(|it| launch::ending(process.pid(), it)),
                None => (self.outputs[0].is_none() && self.input.is_none())
                    .then(|| self.failure.map_or(Report::Exited(0), launch::failed)),
            };
            if inbox.is_disowned.load(SeqCst) {
                break Report::Exited(0);
            }
            let orders = core::mem::take(&mut *inbox.orders.lock());
            if !orders.into_iter().all(|order| self.obey(order)) {
                break Report::Killed(Signal::SIGKILL.number() as u8);
            }
            let had_input = self.input.is_some();
            self.feed(number, kernel);
            let has_moved = [0, 1].map(|index| self.drain(index, number, kernel, ending.is_some()));
            match ending {
                _ if has_moved != [false; 2] || had_input != self.input.is_some() => {}
                Some(report) if self.lent < WINDOW => break report,
                _ => _ = platform::park_uninterruptible(None),
            }
        };
        close(&mut self.input);
        if self.process.is_none() || self.terminal.is_some() {
            self.outputs.iter_mut().for_each(close);
        }
        report
    }

    /// Throws away what is written by those whom the process has left behind, so that they live on.
    pub fn linger(mut self, kernel: &dyn Caller) {
        (self.process, self.terminal) = (None, None);
        let mut bytes = vec![0; CHUNK];
        while self.outputs.iter().any(Option::is_some) {
            let mut has_moved = false;
            for output in &mut self.outputs {
                let Some(file) = output else { continue };
                match file.read_with(kernel, None, RwFlags::NOWAIT, &mut Sink::kernel(&mut bytes)) {
                    Err(Errno::EAGAIN) => continue,
                    Ok(1..) => {}
                    _ => close(output),
                }
                has_moved = true;
            }
            if !has_moved {
                _ = platform::park_uninterruptible(None);
            }
        }
    }

    /// Returns whether to go on.
    fn obey(&mut self, order: Order) -> bool {
        let signal = |signal| {
            self.process
                .iter()
                .for_each(|it| it.signal_from_outside(signal))
        };
        match order {
            Order::Input(bytes) => self.unfed.push_back(Some(bytes)),
            Order::InputEnded if self.terminal.is_some() => {
                close(&mut self.input);
                close(&mut self.outputs[0]);
            }
            Order::InputEnded => self.unfed.push_back(None),
            Order::Taken => self.lent = self.lent.saturating_sub(1),
            Order::Refuse(_) if self.terminal.is_some() => return self.obey(Order::InputEnded),
            Order::Refuse(is_errors) => close(&mut self.outputs[usize::from(is_errors)]),
            Order::Signal(number) => Signal::new(number.into()).into_iter().for_each(signal),
            Order::Resize(size) => self.terminal.iter().for_each(|it| it.resize(size)),
            Order::Abandon
            | Order::Run { .. }
            | Order::Fetch(_)
            | Order::Release(_)
            | Order::Store { .. } => {
                signal(Signal::SIGKILL);
                return false;
            }
        }
        true
    }

    /// Once nobody reads the input, no more is said to be taken, so no more comes.
    fn feed(&mut self, number: u32, kernel: &dyn Caller) {
        while let Some((file, chunk)) = self.input.as_ref().zip(self.unfed.front_mut()) {
            let write = |it: &Vec<u8>| {
                file.write_with(kernel, None, RwFlags::NOWAIT, &mut Source::kernel(it))
            };
            match (chunk.as_ref().map(write), chunk) {
                (Some(Ok(len)), Some(bytes)) if len < bytes.len() => _ = bytes.drain(..len),
                (Some(Ok(_)), _) => {
                    self.unfed.pop_front();
                    send(number, &News::Taken);
                }
                (Some(Err(Errno::EAGAIN)), _) => return,
                (written, _) => {
                    self.failure = written.and_then(Result::err);
                    close(&mut self.input);
                }
            }
        }
    }

    /// Sends a chunk from one of the outputs, and returns whether anything has changed.
    fn drain(&mut self, index: usize, number: u32, kernel: &dyn Caller, has_ended: bool) -> bool {
        let Some(file) = self.outputs[index].as_ref().filter(|_| self.lent < WINDOW) else {
            return false;
        };
        let mut bytes = vec![0; CHUNK];
        match file.read_with(kernel, None, RwFlags::NOWAIT, &mut Sink::kernel(&mut bytes)) {
            // Beyond what the pipes can hold, it is the writing of those who were left behind.
            Ok(len @ 1..) if self.late <= 2 * fs::MAX_PIPE_CAPACITY.get() as usize => {
                bytes.truncate(len);
                self.lent += 1;
                self.late += if has_ended { len } else { 0 };
                send(number, &[News::Output, News::Errors][index](bytes));
            }
            Err(Errno::EAGAIN) => return false,
            read => {
                self.failure = read.err();
                close(&mut self.outputs[index]);
            }
        }
        true
    }
}
