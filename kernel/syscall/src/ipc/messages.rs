//! System V's message queues.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use fs::Credentials;
use linux_abi::fs::Access;
use linux_abi::ipc::*;
use linux_abi::{Capabilities, Errno, Result};
use mm::UserPtr;
use platform::{Tunable, WaitQueue};
use task::Task;

use super::registry::{By, Object, capacity, now};
use super::{Objects, objects};
use crate::synthetic::Text;

/// Linux's defaults: for one message, for one queue, and for a namespace.
pub(crate) static MAX_MESSAGE: Tunable = Tunable::new(8192, 0..=1 << 20);
pub(crate) static MAX_BYTES: Tunable = Tunable::new(16384, 0..=i32::MAX as u64);
pub(crate) static MAX_QUEUES: Tunable = capacity(32000);

pub(super) struct Queue {
    /// Each with its type.
    messages: VecDeque<(i64, Vec<u8>)>,
    /// Its capacity, what it holds, and who used it when.
    status: MsgStatus,
    changed: Arc<WaitQueue>,
}

impl Queue {
    /// Where the message is that `msgrcv` asks for by this type.
    fn choose(&self, wanted: i64, except: bool) -> Option<usize> {
        let mut kinds = self.messages.iter().map(|message| message.0);
        match wanted {
            0.. => kinds.position(|kind| wanted == 0 || (kind == wanted) != except),
            ..0 => {
                let (kind, index) = kinds.zip(0..).min()?;
                (kind as u64 <= wanted.unsigned_abs()).then_some(index)
            }
        }
    }
}

pub(super) fn msgget(task: &mut Task, key: i32, flags: GetFlags) -> Result<i32> {
    let make = || {
        Ok(Queue {
            messages: VecDeque::new(),
            status: MsgStatus {
                qbytes: MAX_BYTES.get(),
                ..MsgStatus::default()
            },
            changed: Arc::new(WaitQueue::new()),
        })
    };
    (objects(task).queues.lock()).get(task.credentials(), (key, flags), |_| true, make)
}

/// Repeats `attempt` whenever the queue changes, until it gives a value. With `NOWAIT` there is
/// only one, and then the error is `not_now`.
fn exchange<T>(
    task: &Task,
    (id, access): (i32, Access),
    (flags, not_now): (MessageFlags, Errno),
    mut attempt: impl FnMut(&mut Queue) -> Result<Option<T>>,
) -> Result<T> {
    let changed = objects(task).queues.lock().find(id)?.body.changed.clone();
    let mut finished = || {
        let mut queues = objects(task).queues.lock();
        let queue = queues.find(id).or(Err(Errno::EIDRM))?;
        queue.check(task.credentials(), access)?;
        match attempt(&mut queue.body)? {
            None if flags.contains(MessageFlags::NOWAIT) => Err(not_now),
            value => Ok(value),
        }
    };
    let outcome = changed.wait_until(None, || finished().transpose());
    (outcome.or(Err(Errno::ERESTARTNOHAND))?).inspect(|_| changed.notify(0))
}

pub(super) fn msgsnd(
    task: &mut Task,
    id: i32,
    message: UserPtr<i64>,
    len: usize,
    flags: MessageFlags,
) -> Result<()> {
    let kind = message.read()?;
    if kind < 1 || len > MAX_MESSAGE.get() as usize {
        return Err(Errno::EINVAL);
    }
    let mut text = super::zeroed(len)?;
    message.add(1).cast().read_slice(&mut text)?;
    exchange(task, (id, Access::WRITE), (flags, Errno::EAGAIN), |queue| {
        let (status, count) = (&mut queue.status, queue.messages.len() as u64);
        if (status.cbytes + len as u64).max(count + 1) > status.qbytes {
            return Ok(None);
        }
        queue.messages.try_reserve(1).or(Err(Errno::ENOMEM))?;
        queue.messages.push_back((kind, core::mem::take(&mut text)));
        status.cbytes += len as u64;
        (status.stime, status.lspid) = (now(), task.pid());
        Ok(Some(()))
    })
}

pub(super) fn msgrcv(
    task: &mut Task,
    id: i32,
    out: UserPtr<i64>,
    room: isize,
    wanted: i64,
    flags: MessageFlags,
) -> Result<usize> {
    let room = usize::try_from(room).or(Err(Errno::EINVAL))?;
    let copies = flags.contains(MessageFlags::COPY);
    if copies && flags & (MessageFlags::NOWAIT | MessageFlags::EXCEPT) != MessageFlags::NOWAIT {
        return Err(Errno::EINVAL);
    }
    let (kind, text) = exchange(task, (id, Access::READ), (flags, Errno::ENOMSG), |queue| {
        let index = match copies {
            true => usize::try_from(wanted)
                .ok()
                .filter(|&it| it < queue.messages.len()),
            false => queue.choose(wanted, flags.contains(MessageFlags::EXCEPT)),
        };
        let Some(index) = index else {
            return Ok(None);
        };
        let len = queue.messages[index].1.len();
        if len > room && !flags.contains(MessageFlags::NOERROR) {
            return Err(Errno::E2BIG);
        }
        if copies {
            let ((kind, text), mut copy) = (&queue.messages[index], super::zeroed(len)?);
            copy.copy_from_slice(text);
            return Ok(Some((*kind, copy)));
        }
        queue.status.cbytes -= len as u64;
        (queue.status.rtime, queue.status.lrpid) = (now(), task.pid());
        Ok(queue.messages.remove(index))
    })?;
    let text = &text[..room.min(text.len())];
    out.write(&kind)?;
    out.add(1).cast().write_slice(text).map(|()| text.len())
}

pub(super) fn msgctl(
    task: &mut Task,
    id: i32,
    command: u32,
    at: UserPtr<MsgStatus>,
) -> Result<i32> {
    let who = task.credentials();
    let changed = match command {
        IPC_STAT => return status(task, (By::Id, id), at),
        MSG_STAT => return status(task, (By::Index, id), at),
        MSG_STAT_ANY => return status(task, (By::AnyIndex, id), at),
        IPC_INFO | MSG_INFO => return limits(task, command == MSG_INFO, at.cast()),
        IPC_SET => {
            let (new, mut queues) = (at.read()?, objects(task).queues.lock());
            let queue = queues.own(who, id)?;
            if new.qbytes > MAX_BYTES.get() && !who.can(Capabilities::SYS_RESOURCE) {
                return Err(Errno::EPERM);
            }
            queue.set(who, new.perm)?;
            queue.body.status.qbytes = new.qbytes;
            queue.body.changed.clone()
        }
        IPC_RMID => {
            let mut queues = objects(task).queues.lock();
            queues.own(who, id)?;
            queues.remove(id).ok_or(Errno::EINVAL)?.changed
        }
        _ => return Err(Errno::EINVAL),
    };
    changed.notify(0);
    Ok(0)
}

fn status(task: &Task, which: (By, i32), out: UserPtr<MsgStatus>) -> Result<i32> {
    let describe = |queue: &Object<Queue>| MsgStatus {
        perm: queue.shown(task.credentials()),
        lspid: task.show_pid(queue.body.status.lspid),
        lrpid: task.show_pid(queue.body.status.lrpid),
        ctime: queue.changed,
        qnum: queue.body.messages.len() as u64,
        ..queue.body.status
    };
    let (status, result) =
        objects(task)
            .queues
            .lock()
            .status(task.credentials(), which, describe)?;
    out.write(&status).map(|()| result)
}

fn limits(task: &Task, with_usage: bool, out: UserPtr<MsgLimits>) -> Result<i32> {
    let mut limits = MsgLimits {
        max: MAX_MESSAGE.get() as u32,
        mnb: MAX_BYTES.get() as u32,
        mni: MAX_QUEUES.get() as u32,
        ..MsgLimits::default()
    };
    let mut queues = objects(task).queues.lock();
    for queue in queues.bodies().filter(|_| with_usage) {
        limits.pool += 1;
        limits.map += queue.messages.len() as u32;
        limits.tql = limits.tql.saturating_add(queue.status.cbytes as u32);
    }
    let highest = queues.highest_index();
    drop(queues);
    out.write(&limits).map(|()| highest)
}

pub(super) fn list(objects: &Objects, who: &Credentials, out: &mut Text) -> Result<()> {
    writeln!(
        out,
        "key msqid perms cbytes qnum lspid lrpid uid gid cuid cgid stime rtime ctime"
    )?;
    objects.queues.lock().list(
        who,
        out,
        |Queue {
             messages, status, ..
         }| {
            let [sender, receiver] =
                [status.lspid, status.lrpid].map(|pid| who.pids.show(pid).into());
            [
                vec![status.cbytes, messages.len() as u64, sender, receiver],
                vec![status.stime, status.rtime],
                vec![],
            ]
        },
    )
}
