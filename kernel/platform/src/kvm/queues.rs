//! Who waits for what: the state of the scheduler. A carrier may sleep inside the heap, so nothing here
//! allocates.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use hypercall::kvm::{Board, TICK};
use hypercall::shared::Bell;
use intrusive_collections::{
    Bound, KeyAdapter, LinkedList, LinkedListAtomicLink, RBTree, RBTreeAtomicLink,
    intrusive_adapter,
};

use super::Context;
use crate::bells::bells;

intrusive_adapter!(InLine = &'static Context: Context { in_line => LinkedListAtomicLink });
intrusive_adapter!(ByWord = &'static Context: Context { by_word => RBTreeAtomicLink });
intrusive_adapter!(ByDeadline = &'static Context: Context { by_deadline => RBTreeAtomicLink });

impl KeyAdapter<'_> for ByWord {
    type Key = usize;

    fn get_key(&self, context: &Context) -> usize {
        context.word.load(Relaxed)
    }
}

impl KeyAdapter<'_> for ByDeadline {
    type Key = u64;

    fn get_key(&self, context: &Context) -> u64 {
        context.deadline.load(Relaxed)
    }
}

pub struct Queues {
    /// Those that are ready: after a sleep, and after being preempted. The first go first, but for no
    /// longer than a tick at a time.
    woken: LinkedList<InLine>,
    preempted: LinkedList<InLine>,
    ready: u32,
    /// When one that was preempted last had a vCPU.
    pub last_turn: u64,
    sleepers: RBTree<ByWord>,
    timers: RBTree<ByDeadline>,
    /// How many idle vCPUs are polling the board, and how many are asleep.
    pub polling: u32,
    pub asleep: u32,
    /// One of those has been roused, and hasn't come yet.
    pub is_rousing: bool,
}

pub fn board() -> &'static Board {
    &bells().board
}

impl Queues {
    pub const fn new() -> Self {
        Self {
            woken: LinkedList::new(InLine::NEW),
            preempted: LinkedList::new(InLine::NEW),
            ready: 0,
            last_turn: 0,
            sleepers: RBTree::new(ByWord::NEW),
            timers: RBTree::new(ByDeadline::NEW),
            polling: 0,
            asleep: 0,
            is_rousing: false,
        }
    }

    pub fn make_ready(&mut self, context: &'static Context, was_preempted: bool) {
        if was_preempted {
            &mut self.preempted
        } else {
            &mut self.woken
        }
        .push_back(context);
        self.ready += 1;
    }

    pub fn has_ready(&self) -> bool {
        self.ready != 0
    }

    /// Takes the next to run, and says whether it had been preempted.
    pub fn pick(&mut self, now: u64) -> Option<(&'static Context, bool)> {
        let is_overdue = now.saturating_sub(self.last_turn) >= TICK && !self.preempted.is_empty();
        let was_preempted = is_overdue || self.woken.is_empty();
        let context = if was_preempted {
            &mut self.preempted
        } else {
            &mut self.woken
        }
        .pop_front()?;
        self.ready -= 1;
        if was_preempted {
            self.last_turn = now;
        }
        Some((context, was_preempted))
    }

    pub fn add_sleeper(
        &mut self,
        context: &'static Context,
        word: &AtomicU32,
        deadline: Option<u64>,
    ) {
        context.word.store(word.as_ptr().addr(), Relaxed);
        self.sleepers.insert(context);
        if let Some(deadline) = deadline {
            context.deadline.store(deadline, Relaxed);
            self.timers.insert(context);
        }
    }

    fn end_sleep(&mut self, context: &'static Context) {
        // SAFETY: a sleeper is in the first tree, and in the second if it is linked there.
        unsafe {
            self.sleepers.cursor_mut_from_ptr(context).remove();
            if context.by_deadline.is_linked() {
                self.timers.cursor_mut_from_ptr(context).remove();
            }
        }
        self.make_ready(context, false);
    }

    /// Wakes up to `count` who sleep on `word`, in the order in which they came.
    pub fn wake(&mut self, word: &AtomicU32, count: u32) {
        let address = word.as_ptr().addr();
        for _ in 0..count {
            match self
                .sleepers
                .lower_bound(Bound::Included(&address))
                .clone_pointer()
            {
                Some(context) if context.word.load(Relaxed) == address => self.end_sleep(context),
                _ => break,
            }
        }
    }

    /// Wakes those whose time has come, or for whom the monitor has rung.
    pub fn wake_due(&mut self, now: u64) {
        while let Some(first) = self
            .timers
            .front()
            .clone_pointer()
            .filter(|it| it.deadline.load(Relaxed) <= now)
        {
            self.end_sleep(first);
        }
        let signal = board().signal.load(SeqCst);
        if board().seen.load(Relaxed) != signal {
            board().seen.store(signal, Relaxed);
            for Bell(word) in [&bells().interrupt, &bells().lookout] {
                if word.load(SeqCst) != Bell::ASLEEP {
                    self.wake(word, u32::MAX);
                }
            }
        }
    }

    /// Brings the board up to date, and returns whether the caller is to rouse a vCPU.
    pub fn publish(&mut self) -> bool {
        let deadline = self
            .timers
            .front()
            .get()
            .map_or(u64::MAX, |it| it.deadline.load(Relaxed));
        board().deadline.store(deadline, Relaxed);
        board().waiting.store(self.ready, Relaxed);
        let must_rouse = self.ready > self.polling && self.asleep > 0 && !self.is_rousing;
        if must_rouse {
            self.is_rousing = true;
            board().signal.fetch_add(1, SeqCst);
        }
        must_rouse
    }
}
