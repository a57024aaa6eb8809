//! One pseudo-terminal: its state, and how a change of that state makes itself felt.

use alloc::sync::Arc;

use discipline::{Discipline, News};
use linux_abi::fs::{PollEvents, device_number};
use linux_abi::task::Signal;
use linux_abi::terminal::{Termios, WindowSize};
use platform::{Lock, WaitQueue};
use task::{Control, Terminal};

use crate::console::{self, Link};
use crate::devpts;

const SLAVE_MAJOR: u32 = 136;

const SIGNALS: [(News, Signal); 3] = [
    (News::INTERRUPT, Signal::SIGINT),
    (News::QUIT, Signal::SIGQUIT),
    (News::SUSPEND, Signal::SIGTSTP),
];

const EVENTS: [(News, Side, PollEvents); 3] = [
    (News::INPUT, Side::Slave, PollEvents::READABLE),
    (News::OUTPUT, Side::Master, PollEvents::READABLE),
    (
        News::STATUS,
        Side::Master,
        PollEvents::READABLE.union(PollEvents::PRI),
    ),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Master,
    Slave,
}

pub(crate) struct Pty {
    pub number: u32,
    pub control: Control,
    pub state: Lock<State>,
    queues: [WaitQueue; 2],
}

#[derive(Default)]
pub(crate) struct State {
    pub discipline: Discipline,
    pub size: WindowSize,
    /// The slave may be opened.
    pub unlocked: bool,
    /// `TIOCEXCL`, for each side.
    pub exclusive: [bool; 2],
    /// `TIOCSLCKTRMIOS`: marks the settings that stay as they are.
    pub fixed: Option<Termios>,
    pub writers: [Writers; 2],
    /// How many files have the slave open, if any ever has.
    pub slaves: Option<usize>,
    /// The master has gone.
    pub hung_up: bool,
    pub console: Option<Link>,
}

/// Those who write to one side.
#[derive(Default)]
pub(crate) struct Writers {
    /// A write is under way, which no other may cut into.
    pub busy: bool,
    /// Another has been turned away for that.
    pub queued: bool,
    /// Someone has found no room, and hasn't been told otherwise.
    starved: bool,
}

impl State {
    /// How much a write is sure to have room for. If that is nothing, the side will be woken.
    pub fn room(&mut self, side: Side) -> usize {
        let room = match side {
            Side::Master => self.discipline.input_room(),
            Side::Slave if self.console.is_some() => console::room(&self.discipline),
            Side::Slave => self.discipline.output_room(),
        };
        self.writers[side as usize].starved |= room == 0;
        room
    }

    fn has_new_room(&mut self, side: Side) -> bool {
        core::mem::take(&mut self.writers[side as usize].starved) && self.room(side) > 0
    }

    /// Whether the slave has been opened, and is closed again.
    pub fn is_deserted(&self) -> bool {
        self.slaves == Some(0)
    }
}

impl Pty {
    pub fn new(number: u32) -> Arc<Self> {
        Arc::new(Self {
            number,
            control: Control::default(),
            state: Lock::default(),
            queues: Default::default(),
        })
    }

    pub fn queue(&self, side: Side) -> &WaitQueue {
        &self.queues[side as usize]
    }

    /// Changes its state, sends the signals that are then due, and wakes whom it concerns.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let result = change(state);
        let link = state.console.filter(|_| !state.hung_up);
        let broken = link.is_some_and(|link| link.pump(&mut state.discipline).is_err());
        let news = state.discipline.take_news();
        let relieved = [Side::Master, Side::Slave].map(|side| state.has_new_room(side));
        // Under the lock, so that nobody reads what was typed after a key before its signal comes.
        for (_, signal) in SIGNALS.into_iter().filter(|row| news.contains(row.0)) {
            self.control.signal_foreground(signal);
        }
        drop(guard);
        for (_, side, events) in EVENTS.into_iter().filter(|row| news.contains(row.0)) {
            self.queue(side).notify(events.bits());
        }
        for (queue, _) in self.queues.iter().zip(relieved).filter(|it| it.1) {
            queue.notify(PollEvents::WRITABLE.bits());
        }
        if broken {
            self.hang_up();
        }
        result
    }

    /// Sets the size, and tells the foreground group if that changes it.
    pub fn resize(&self, size: WindowSize) {
        let mut state = self.state.lock();
        if core::mem::replace(&mut state.size, size) != size {
            self.control.signal_foreground(Signal::SIGWINCH);
        }
    }

    /// Ends its life as the master goes. The slave's files stay open, and are of no more use.
    pub fn hang_up(&self) {
        let mut state = self.state.lock();
        (state.hung_up, state.discipline) = (true, Discipline::default());
        self.control.hang_up();
        drop(state);
        self.queue(Side::Slave).notify(u32::MAX);
    }
}

impl Terminal for Pty {
    fn device(&self) -> u64 {
        slave_device(self.number)
    }

    fn control(&self) -> &Control {
        &self.control
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        devpts::free(self.number);
    }
}

/// The device number of a terminal's slave.
pub(crate) fn slave_device(number: u32) -> u64 {
    device_number(SLAVE_MAJOR, number)
}
