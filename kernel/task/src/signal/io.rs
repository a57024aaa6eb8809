//! The signals that files with `O_ASYNC` send to their owners.

use fs::{Ids, SignalOwner, SignalSetup};
use linux_abi::fs::PollEvents;
use linux_abi::general as raw;
use linux_abi::task::{Pid, SigInfo, SigSet, Signal};

use crate::Thread;
use crate::tree::{TREE, Tree};

/// Each event, with its `si_code` and `si_band`.
const REASONS: [(PollEvents, u32, PollEvents); 4] = [
    (PollEvents::IN, raw::POLL_IN, PollEvents::READABLE),
    (
        PollEvents::OUT,
        raw::POLL_OUT,
        PollEvents::WRITABLE.union(PollEvents::WRBAND),
    ),
    (
        PollEvents::MSG,
        raw::POLL_MSG,
        PollEvents::READABLE.union(PollEvents::MSG),
    ),
    (PollEvents::HUP, raw::POLL_HUP, PollEvents::ALWAYS),
];

/// Sends those that are due. The service task calls it.
pub fn send_io_signals() {
    for (setup, events) in fs::take_due_signals() {
        for (_, code, band) in REASONS.into_iter().filter(|row| events.contains(row.0)) {
            TREE.lock()
                .send_to_owner(&setup, describe(&setup, code, band));
        }
    }
}

/// Whether a thread, a process or a group that could own a file is there.
pub fn owner_exists(owner: SignalOwner) -> bool {
    let tree = TREE.lock();
    match owner {
        SignalOwner::Thread(tid) => tree.threads.contains_key(&tid),
        SignalOwner::Process(pid) => tree.process(pid).is_some(),
        SignalOwner::Group(group) => tree.groups.first(group).is_some(),
    }
}

fn describe(setup: &SignalSetup, code: u32, band: PollEvents) -> SigInfo {
    let Some((signal, fd)) = setup.signal.zip(setup.fd) else {
        return SigInfo::kernel(Signal::SIGIO);
    };
    // These signals give the codes meanings of their own.
    let code = match SigSet::SYNCHRONOUS.with(Signal::SIGCHLD).contains(signal) {
        true => raw::SI_SIGIO,
        false => code as i32,
    };
    SigInfo::ready(signal, code, band.bits(), fd.0)
}

impl Tree {
    fn send_to_owner(&self, setup: &SignalSetup, info: SigInfo) {
        let Some((owner, sender)) = setup.owner else {
            return;
        };
        let send = |id: Pid, tid| {
            let target = self.threads.get(&id).filter(|it| may_signal(sender, it));
            // A full queue of real-time signals overflows into a plain one.
            if let Some(target) = target
                && target.process.send(tid, info).is_err()
            {
                _ = target.process.send(tid, SigInfo::kernel(Signal::SIGIO));
            }
        };
        match owner {
            SignalOwner::Thread(tid) => send(tid, Some(tid)),
            SignalOwner::Process(pid) => send(pid, None),
            SignalOwner::Group(group) => self.groups.of(group).for_each(|pid| send(pid, None)),
        }
    }
}

fn may_signal(sender: Ids, target: &Thread) -> bool {
    sender.effective == 0 || target.shares_user_with(sender)
}
