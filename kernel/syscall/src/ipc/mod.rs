//! System V's shared memory, semaphores and message queues, and POSIX's message queues. Their keys
//! and names are the cell's own.

pub(crate) mod memory;
pub(crate) mod messages;
pub(crate) mod posix;
mod queue;
mod registry;
pub(crate) mod semaphores;
mod set;

use linux_abi::ipc::{AttachFlags, GetFlags, MessageFlags};

use crate::args::flags_arg;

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
    msgrcv => messages::msgrcv, partial "No `MSG_COPY` (`ENOSYS`).";
    msgctl => messages::msgctl;

    mq_open => posix::mq_open,
        partial "No `/dev/mqueue`, and a queue can't be `read`. `RLIMIT_MSGQUEUE` isn't enforced.";
    mq_unlink => posix::mq_unlink;
    mq_timedsend => posix::mq_timedsend;
    mq_timedreceive => posix::mq_timedreceive;
    mq_notify => posix::mq_notify, partial "No `SIGEV_THREAD`.";
    mq_getsetattr => posix::mq_getsetattr;
}

flags_arg!(GetFlags => "IPC_", AttachFlags => "SHM_", MessageFlags => "MSG_");
