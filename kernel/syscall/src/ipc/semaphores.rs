//! The calls of semaphores.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use fs::Credentials;
use linux_abi::fs::Access;
use linux_abi::ipc::*;
use linux_abi::time::Timespec;
use linux_abi::{Errno, Result};
use mm::UserPtr;
use platform::{Once, Tunable, WaitError, WaitQueue, clock};
use task::Task;

use super::registry::{By, Object, capacity, now};
use super::set::{MAX_VALUE, Request, Set};
use super::{Objects, objects};
use crate::synthetic::Text;

/// Linux's defaults.
pub(crate) static MAX_SETS: Tunable = capacity(32000);
pub(crate) const LIMITS: SemLimits = SemLimits {
    mni: 0,
    msl: 32000,
    mns: 32000 * 32000,
    map: 32000 * 32000,
    mnu: 32000 * 32000,
    opm: 500,
    ume: 500,
    usz: 20,
    vmx: MAX_VALUE as u32,
    aem: MAX_VALUE as u32,
};

pub(super) fn semget(task: &mut Task, key: i32, count: u32, flags: GetFlags) -> Result<i32> {
    if count > LIMITS.msl {
        return Err(Errno::EINVAL);
    }
    let fits = |set: &Set| count as usize <= set.semaphores.len();
    let make = || match count {
        0 => Err(Errno::EINVAL),
        _ => Set::new(count as usize),
    };
    (objects(task).sets.lock()).get(task.credentials(), (key, flags), fits, make)
}

pub(super) fn semop(task: &mut Task, id: i32, list: UserPtr<SemOp>, count: u32) -> Result<()> {
    semtimedop(task, id, list, count, UserPtr::default())
}

pub(super) fn semtimedop(
    task: &mut Task,
    id: i32,
    list: UserPtr<SemOp>,
    count: u32,
    timeout: UserPtr<Timespec>,
) -> Result<()> {
    let mut operations = match count {
        0 => return Err(Errno::EINVAL),
        _ if count > LIMITS.opm => return Err(Errno::E2BIG),
        _ => vec![SemOp::default(); count as usize],
    };
    list.read_slice(&mut operations)?;
    let timeout = timeout
        .read_optional()?
        .map(Timespec::to_nanos)
        .transpose()?;
    let deadline = timeout.map(|nanos| clock::monotonic().saturating_add(nanos));
    if operations.iter().any(|it| it.flags & SemOp::UNDO != 0) {
        let (sets, pid) = (objects(task).sets.clone(), task.pid());
        let undo = move || sets.lock().bodies().for_each(|set| set.undo(pid));
        task.process()
            .undo
            .lock()
            .get_or_insert_with(|| Box::new(undo));
    }
    let request = Arc::new(Request {
        operations,
        pid: task.pid(),
        outcome: Once::new(),
        finished: WaitQueue::new(),
    });
    submit(task, id, &request)?;

    let outcome = || request.outcome.get().copied();
    (request.finished.wait_until(deadline, outcome)).unwrap_or_else(|why| {
        if let Ok(set) = objects(task).sets.lock().find(id) {
            set.body.withdraw(&request);
        }
        outcome().unwrap_or(Err(match why {
            WaitError::TimedOut => Errno::EAGAIN,
            WaitError::Interrupted => Errno::ERESTARTNOHAND,
        }))
    })
}

fn submit(task: &Task, id: i32, request: &Arc<Request>) -> Result<()> {
    let mut sets = objects(task).sets.lock();
    let (set, operations) = (sets.find(id)?, &request.operations);
    let count = set.body.semaphores.len();
    if operations.iter().any(|it| usize::from(it.num) >= count) {
        return Err(Errno::EFBIG);
    }
    let alters = operations.iter().any(|it| it.op != 0);
    let access = if alters { Access::WRITE } else { Access::READ };
    set.check(task.credentials(), access)?;
    set.body.submit(request)
}

pub(super) fn semctl(
    task: &mut Task,
    id: i32,
    index: u32,
    command: u32,
    argument: usize,
) -> Result<i32> {
    let (who, index) = (task.credentials(), index as usize);
    let at = UserPtr::<SemStatus>::new(argument);
    match command {
        IPC_STAT => return status(task, (By::Id, id), at),
        SEM_STAT => return status(task, (By::Index, id), at),
        SEM_STAT_ANY => return status(task, (By::AnyIndex, id), at),
        IPC_INFO | SEM_INFO => return limits(task, command == SEM_INFO, at.cast()),
        GETVAL | GETPID | GETNCNT | GETZCNT => {
            let mut sets = objects(task).sets.lock();
            let set = &sets.open(who, id, Access::READ)?.body;
            let semaphore = set.semaphores.get(index).ok_or(Errno::EINVAL)?;
            return Ok(match command {
                GETVAL => semaphore.value.into(),
                GETPID => task.show_pid(semaphore.pid) as i32,
                _ => set.waiters(index, command == GETZCNT) as i32,
            });
        }
        GETALL => at.cast().write_slice(&values(task, id, Access::READ)?)?,
        SETALL => {
            let mut values = values(task, id, Access::WRITE)?;
            at.cast().read_slice(&mut values)?;
            assign(task, id, 0, &values)?;
        }
        SETVAL => {
            let value = u16::try_from(argument as i32).or(Err(Errno::ERANGE))?;
            assign(task, id, index, &[value])?;
        }
        IPC_SET => {
            let new = at.read()?.perm;
            objects(task).sets.lock().own(who, id)?.set(who, new)?;
        }
        IPC_RMID => {
            let mut sets = objects(task).sets.lock();
            sets.own(who, id)?;
            sets.remove(id);
        }
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}

fn values(task: &Task, id: i32, access: Access) -> Result<Vec<u16>> {
    let (mut sets, mut values) = (objects(task).sets.lock(), Vec::new());
    let semaphores = &sets.open(task.credentials(), id, access)?.body.semaphores;
    (values.try_reserve_exact(semaphores.len())).or(Err(Errno::ENOMEM))?;
    values.extend(semaphores.iter().map(|semaphore| semaphore.value));
    Ok(values)
}

fn assign(task: &Task, id: i32, first: usize, values: &[u16]) -> Result<()> {
    if values.iter().any(|&value| value > MAX_VALUE) {
        return Err(Errno::ERANGE);
    }
    let mut sets = objects(task).sets.lock();
    let set = sets.open(task.credentials(), id, Access::WRITE)?;
    if first + values.len() > set.body.semaphores.len() {
        return Err(Errno::EINVAL);
    }
    set.changed = now();
    set.body.assign(first, values, task.pid());
    Ok(())
}

fn status(task: &Task, which: (By, i32), out: UserPtr<SemStatus>) -> Result<i32> {
    let describe = |set: &Object<Set>| SemStatus {
        perm: set.shown(task.credentials()),
        otime: set.body.used,
        ctime: set.changed,
        nsems: set.body.semaphores.len() as u64,
        ..SemStatus::default()
    };
    let (status, result) = objects(task)
        .sets
        .lock()
        .status(task.credentials(), which, describe)?;
    out.write(&status).map(|()| result)
}

fn limits(task: &Task, with_usage: bool, out: UserPtr<SemLimits>) -> Result<i32> {
    let (mut sets, mut limits) = (objects(task).sets.lock(), LIMITS);
    limits.mni = MAX_SETS.get() as u32;
    if with_usage {
        limits.usz = sets.bodies().len() as u32;
        limits.aem = sets.bodies().map(|set| set.semaphores.len() as u32).sum();
    }
    let highest = sets.highest_index();
    drop(sets);
    out.write(&limits).map(|()| highest)
}

pub(super) fn list(objects: &Objects, who: &Credentials, out: &mut Text) -> Result<()> {
    writeln!(out, "key semid perms nsems uid gid cuid cgid otime ctime")?;
    objects.sets.lock().list(who, out, |set| {
        [vec![set.semaphores.len() as u64], vec![set.used], vec![]]
    })
}
