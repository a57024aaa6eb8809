//! Sending a signal.
//!
//! Some of its effects can't wait for delivery. `SIGCONT` and the stopping signals cancel each
//! other, `SIGCONT` wakes a stopped process, and a signal that is sure to be fatal begins the
//! process's end, which also reaches threads that sleep through other signals.

use linux_abi::task::{DefaultAction, Pid, Resource, SigInfo, SigSet, Signal, WaitStatus};
use linux_abi::{Capabilities, Errno, Result, general};

use super::{Pending, Queued, Ticket, effect, file};
use crate::process::{Member, State};
use crate::tree::{FIRST_PID, TREE};
use crate::{Process, Task, Thread, find_process, find_thread};

/// Whom an application sends a signal to, by the kernel's ids.
#[derive(Clone, Copy, Debug)]
pub enum Recipient {
    /// The process that has a thread with this id.
    Process(Pid),
    /// A thread, which must be in `process` if that is given.
    #[allow(missing_docs, reason = "as above")]
    Thread { tid: Pid, process: Option<Pid> },
    /// A process group.
    Group(Pid),
    /// All processes but the first and the sender's.
    Everyone,
}

/// Sends the first process a signal from outside the cell.
pub fn forward_signal(signal: Signal) {
    if let Some(process) = find_process(FIRST_PID) {
        process.signal_from_outside(signal);
    }
}

/// The same for every process.
pub fn forward_signal_to_all(signal: Signal) {
    for node in TREE.lock().nodes.values().rev() {
        node.process.signal_from_outside(signal);
    }
}

/// Sends a signal from the host's terminal to the first process's group, or if that process has a
/// terminal, to the group in its foreground.
pub fn forward_signal_to_group(signal: Signal) {
    let Some(first) = find_process(FIRST_PID) else {
        return;
    };
    if let Some(terminal) = first.terminal() {
        return terminal.control().signal_foreground(signal);
    }
    let tree = TREE.lock();
    for process in tree.group(first.group()) {
        process.notify(SigInfo::sent(signal, general::SI_KERNEL as i32, 0, 0));
    }
}

impl Task {
    /// Sends a signal. If its number is 0, only checks that one could be sent.
    pub fn send_signal(&self, recipient: Recipient, info: SigInfo) -> Result<()> {
        let send = |target: &Thread, tid| {
            if info.signo as usize > Signal::COUNT {
                return Err(Errno::EINVAL);
            }
            self.check_may_signal(target, info.signo)?;
            // Whether such a signal is spared depends on who really sends it.
            let stern = Signal::new(info.signo).filter(|it| SigSet::UNBLOCKABLE.contains(*it));
            let info = match stern.filter(|_| target.process.is_init()) {
                Some(signal) => SigInfo::sent(
                    signal,
                    general::SI_USER as i32,
                    self.pid(),
                    self.credentials.user.real,
                ),
                None => info,
            };
            target.process.send(tid, info)
        };
        match recipient {
            Recipient::Process(pid) if pid == self.pid() => send(&self.thread, None),
            Recipient::Process(pid) => send(&*find_thread(pid).ok_or(Errno::ESRCH)?, None),
            Recipient::Thread { tid, process }
                if tid == self.tid() && process.is_none_or(|pid| pid == self.pid()) =>
            {
                match self.try_raise(info) {
                    true => Ok(()),
                    false => send(&self.thread, Some(tid)),
                }
            }
            Recipient::Thread { tid, process } => {
                let target = find_thread(tid)
                    .filter(|target| process.is_none_or(|pid| pid == target.process.pid));
                send(&*target.ok_or(Errno::ESRCH)?, Some(tid))
            }
            Recipient::Group(group) => {
                let tree = TREE.lock();
                let leaders = tree
                    .groups
                    .of(group)
                    .filter_map(|pid| tree.threads.get(&pid));
                leaders
                    .map(|leader| send(leader, None))
                    .reduce(Result::or)
                    .unwrap_or(Err(Errno::ESRCH))
            }
            Recipient::Everyone => {
                let tree = TREE.lock();
                let pids = tree
                    .nodes
                    .keys()
                    .filter(|&&pid| self.show_pid(pid) > FIRST_PID && pid != self.pid());
                let results = pids
                    .filter_map(|pid| tree.threads.get(pid))
                    .map(|leader| send(leader, None));
                let forgiven = results.map(|result| {
                    if result == Err(Errno::EPERM) {
                        Ok(())
                    } else {
                        result
                    }
                });
                forgiven.reduce(Result::or).unwrap_or(Err(Errno::ESRCH))
            }
        }
    }

    fn check_may_signal(&self, target: &Thread, number: u32) -> Result<()> {
        if target.process.pid == self.pid()
            || self
                .credentials
                .can_in(&target.credentials().users, Capabilities::KILL)
        {
            return Ok(());
        }
        let same_user = target.shares_user_with(self.credentials.user);
        let continues_job = number == Signal::SIGCONT.number()
            && target.process.session() == self.process().session();
        (same_user || continues_job)
            .then_some(())
            .ok_or(Errno::EPERM)
    }
}

impl Thread {
    /// Whether a sender with these ids needs no privilege to signal it.
    pub(super) fn shares_user_with(&self, sender: fs::Ids) -> bool {
        let own = self.credentials().user;
        [sender.real, sender.effective]
            .iter()
            .any(|uid| [own.real, own.saved].contains(uid))
    }

    /// Sends it a signal from the kernel.
    pub fn notify(&self, info: SigInfo) {
        let _ = self.process.send(Some(self.tid()), info);
    }
}

impl Process {
    /// Sends it a signal from the kernel.
    pub fn notify(&self, info: SigInfo) {
        let _ = self.send(None, info);
    }

    /// Sends it a signal from outside the cell.
    pub fn signal_from_outside(&self, signal: Signal) {
        self.notify(SigInfo::sent(signal, general::SI_USER as i32, 0, 0));
    }

    /// Sends a signal to the thread `tid`, or to any.
    pub(super) fn send(&self, tid: Option<Pid>, info: SigInfo) -> Result<()> {
        let Some(signal) = Signal::new(info.signo) else {
            return Ok(());
        };
        self.enqueue(
            tid,
            Queued {
                signal,
                info,
                timer: None,
            },
        )
        .map(drop)
    }

    /// Gives no ticket if the signal was dropped, or has had its whole effect.
    pub(crate) fn enqueue(&self, tid: Option<Pid>, mut queued: Queued) -> Result<Option<Ticket>> {
        let signal = queued.signal;
        let mut state = self.state.lock();
        if state.exit.is_some() {
            if signal == Signal::SIGKILL {
                state
                    .members
                    .values()
                    .for_each(|member| member.thread.release(0));
            }
            return Ok(None);
        }
        let is_from_inside = state.show_sender(&mut queued.info);
        let is_spared = self.is_init() && spares_init(&queued, is_from_inside);
        if is_spared && SigSet::UNBLOCKABLE.contains(signal) {
            return Ok(None);
        }
        self.stir(&state, tid);
        state.apply_job_control(signal);
        let effect = effect(signal, &state.actions.lock().get(signal));
        let effect = effect.map(|it| if is_spared { DefaultAction::Ignore } else { it });
        let taker = state.taker(tid, self.pid, signal);
        // A tracer sees even those signals whose effect is certain.
        let unblocked =
            taker.is_some_and(|it| !it.thread.blocked().contains(signal) && !it.thread.is_traced());
        match effect {
            Some(DefaultAction::Ignore) if unblocked => return Ok(None),
            Some(DefaultAction::Terminate)
                if signal == Signal::SIGKILL || unblocked && state.stop.is_none() =>
            {
                state.end(WaitStatus::Killed(signal));
                return Ok(None);
            }
            _ => {}
        }
        let taker = taker.map(|member| member.thread.tid());
        let Some(pending) = state.queue(tid) else {
            return Ok(None);
        };
        let is_full = pending.len() as u64 >= self.limits.soft(Resource::PendingSignals);
        if queued.timer.is_none_or(|timer| !timer.is_posix()) {
            if signal.is_realtime() && is_full && queued.info.code != general::SI_USER as i32 {
                return Err(Errno::EAGAIN);
            }
            if pending.set().contains(signal) && (is_full || !signal.is_realtime()) {
                return Ok(None);
            }
        }
        let ticket = pending.push(queued);
        if let Some(member) = taker.and_then(|tid| state.members.get(&tid)) {
            member.thread.parker.interrupt();
        }
        drop(state);
        file::notify_readers();
        Ok(Some(ticket))
    }
}

/// Whether the first process of a PID namespace ignores a signal that it doesn't handle.
pub(super) fn spares_init(Queued { signal, info, .. }: &Queued, is_from_inside: bool) -> bool {
    match SigSet::UNBLOCKABLE.contains(*signal) {
        true => is_from_inside,
        false => info.code <= 0 || !SigSet::SYNCHRONOUS.contains(*signal),
    }
}

/// Gives a sender's ids as `who` knows them, and returns whether it can see the sender.
#[inline]
pub(super) fn show_sender(info: &mut SigInfo, who: &fs::Credentials) -> bool {
    let Some((pid, uid)) = info.sender() else {
        return info.code < 0;
    };
    let pid = who.pids.show(pid);
    info.set_sender(pid, who.users.show(fs::IdKind::User, uid));
    pid != 0
}

impl Member {
    fn wanted(&self) -> SigSet {
        !self.thread.blocked() | self.awaited
    }
}

impl State {
    #[inline]
    fn show_sender(&self, info: &mut SigInfo) -> bool {
        match self.members.values().next() {
            Some(member) => show_sender(info, &member.thread.attributes.lock().credentials),
            None => info.code < 0,
        }
    }

    /// The queue of the thread `tid`, or the shared one.
    pub(crate) fn queue(&mut self, tid: Option<Pid>) -> Option<&mut Pending> {
        match tid {
            Some(tid) => Some(&mut self.members.get_mut(&tid)?.pending),
            None => Some(&mut self.pending),
        }
    }

    pub(super) fn pending_for(&self, tid: Pid) -> SigSet {
        self.pending.set()
            | self
                .members
                .get(&tid)
                .map_or(SigSet::EMPTY, |member| member.pending.set())
    }

    /// A thread that would take `signal` now. The process's first is preferred.
    fn taker(&self, tid: Option<Pid>, pid: Pid, signal: Signal) -> Option<&Member> {
        let wants = |member: &&Member| member.wanted().contains(signal);
        let preferred = self.members.get(&tid.unwrap_or(pid)).filter(wants);
        preferred.or_else(|| {
            self.members
                .values()
                .take_while(|_| tid.is_none())
                .find(wants)
        })
    }

    /// Finds other threads for those of the shared signals in `signals`.
    #[inline]
    pub(crate) fn retarget(&self, signals: SigSet) {
        let mut left = self.pending.set() & signals;
        for member in self.members.values() {
            if left.is_empty() {
                break;
            }
            if !(left & member.wanted()).is_empty() {
                left = left & !member.wanted();
                member.thread.parker.interrupt();
            }
        }
    }

    pub(super) fn discard(&mut self, signals: SigSet) {
        self.pending.discard(signals);
        self.members
            .values_mut()
            .for_each(|member| member.pending.discard(signals));
    }

    fn apply_job_control(&mut self, signal: Signal) {
        if SigSet::STOPPING.contains(signal) {
            self.discard(SigSet::of(Signal::SIGCONT));
        } else if signal == Signal::SIGCONT {
            self.discard(SigSet::STOPPING);
            self.continues += 1;
            let threads = self.members.values().map(|member| &member.thread);
            threads
                .filter(|it| it.with_tracee(|tracee| tracee.is_seized) == Some(true))
                .for_each(|it| it.demand_trap());
            if self.stop.take().is_some() {
                self.stopped = 0;
                self.members
                    .values_mut()
                    .for_each(|member| member.stopped = false);
                (self.report, self.news) =
                    (Some(WaitStatus::Continued), Some(WaitStatus::Continued));
                self.interrupt_all();
            }
        }
    }
}
