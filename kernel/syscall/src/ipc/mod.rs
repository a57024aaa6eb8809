//! System V's shared memory, semaphores and message queues, and POSIX's message queues. Their keys
//! and names are an IPC namespace's own.

pub(crate) mod memory;
pub(crate) mod messages;
pub(crate) mod posix;
mod queue;
mod registry;
pub(crate) mod semaphores;
mod set;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_abi::ipc::{AttachFlags, GetFlags, MessageFlags};
use linux_abi::{Errno, Result};
use platform::Lock;
use task::{Namespaces, Task};

use self::registry::Registry;
use crate::args::flags_arg;
use crate::synthetic::{Entry, current_namespaces};

crate::table::syscalls! {
    shmget => memory::shmget, partial "No `SHM_HUGETLB`.";
    shmat => memory::shmat;
    shmdt => memory::shmdt;
    shmctl => memory::shmctl, note "The host may still swap a locked segment.";
    semget => semaphores::semget;
    semop => semaphores::semop, note "`SEM_UNDO` belongs to the process, whatever `CLONE_SYSVSEM` said.";
    semtimedop => semaphores::semtimedop, note "As `semop`.";
    semctl => semaphores::semctl;
    msgget => messages::msgget;
    msgsnd => messages::msgsnd;
    msgrcv => messages::msgrcv;
    msgctl => messages::msgctl;

    mq_open => posix::mq_open,
        partial "The `mqueue` filesystem only lists them, and a queue can't be `read`. `RLIMIT_MSGQUEUE` isn't enforced.";
    mq_unlink => posix::mq_unlink;
    mq_timedsend => posix::mq_timedsend;
    mq_timedreceive => posix::mq_timedreceive;
    mq_notify => posix::mq_notify;
    mq_getsetattr => posix::mq_getsetattr;
}

flags_arg!(GetFlags => "IPC_", AttachFlags => "SHM_", MessageFlags => "MSG_");

/// `/proc/sysvipc`.
pub(crate) const LISTS: &[Entry] = &[
    Entry::file("msg", |_, caller, out| {
        messages::list(
            Objects::of(&*current_namespaces()?),
            caller.credentials(),
            out,
        )
    }),
    Entry::file("sem", |_, caller, out| {
        semaphores::list(
            Objects::of(&*current_namespaces()?),
            caller.credentials(),
            out,
        )
    }),
    Entry::file("shm", |_, caller, out| {
        memory::list(
            Objects::of(&*current_namespaces()?),
            caller.credentials(),
            out,
        )
    }),
];

/// What an IPC namespace holds. Segments' lock comes after an address space's.
struct Objects {
    segments: Arc<Lock<Registry<memory::Segment>>>,
    sets: Arc<Lock<Registry<set::Set>>>,
    queues: Lock<Registry<messages::Queue>>,
    names: Lock<posix::Names>,
}

impl Objects {
    fn of(namespaces: &Namespaces) -> &Self {
        let make = || Self {
            segments: Lock::new(Registry::new(&memory::MAX_SEGMENTS)).into(),
            sets: Lock::new(Registry::new(&semaphores::MAX_SETS)).into(),
            queues: Lock::new(Registry::new(&messages::MAX_QUEUES)),
            names: Lock::default(),
        };
        let objects = namespaces.ipc.get_or_init(|| Box::new(make()));
        objects.downcast_ref().expect("nothing else is put there")
    }
}

fn objects(task: &Task) -> &Objects {
    Objects::of(task.namespaces())
}

/// Room for a message, which a setting can make too large to count on.
fn zeroed(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).or(Err(Errno::ENOMEM))?;
    bytes.resize(len, 0);
    Ok(bytes)
}
