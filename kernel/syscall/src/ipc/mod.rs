//! System V IPC: shared memory, semaphores and message queues. Their keys are the cell's own.

pub(crate) mod memory;
pub(crate) mod messages;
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
}

flags_arg!(GetFlags => "IPC_", AttachFlags => "SHM_", MessageFlags => "MSG_");
