//! `seccomp`.

use linux_abi::ptrace::*;
use linux_abi::task::{BpfInstruction, BpfProgram};
use linux_abi::{Errno, Result};
use mm::UserPtr;
use task::Task;

use crate::args::Address;

const FILTER_FLAGS: u32 = SECCOMP_FILTER_FLAG_TSYNC
    | SECCOMP_FILTER_FLAG_TSYNC_ESRCH
    | SECCOMP_FILTER_FLAG_LOG
    | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
const ACTIONS: [u32; 7] = [
    SECCOMP_RET_KILL_PROCESS,
    SECCOMP_RET_KILL_THREAD,
    SECCOMP_RET_TRAP,
    SECCOMP_RET_ERRNO,
    SECCOMP_RET_TRACE,
    SECCOMP_RET_LOG,
    SECCOMP_RET_ALLOW,
];

pub fn seccomp(
    task: &mut Task,
    operation: u32,
    flags: u32,
    Address(argument): Address,
) -> Result<usize> {
    match (operation, flags) {
        (SECCOMP_SET_MODE_STRICT, 0) if argument == 0 => task.become_strict().and(Ok(0)),
        (SECCOMP_SET_MODE_FILTER, _) if flags & !FILTER_FLAGS == 0 => {
            let program: BpfProgram = UserPtr::new(argument).read()?;
            if !(1..=BPF_MAXINSNS).contains(&program.len.into()) {
                return Err(Errno::EINVAL);
            }
            let mut instructions = alloc::vec![BpfInstruction::default(); program.len.into()];
            UserPtr::new(program.instructions).read_slice(&mut instructions)?;
            match task.add_filter(&instructions, flags & SECCOMP_FILTER_FLAG_TSYNC != 0)? {
                Some(_) if flags & SECCOMP_FILTER_FLAG_TSYNC_ESRCH != 0 => Err(Errno::ESRCH),
                obstacle => Ok(obstacle.unwrap_or(0) as usize),
            }
        }
        (SECCOMP_GET_ACTION_AVAIL, 0) => ACTIONS
            .contains(&UserPtr::new(argument).read()?)
            .then_some(0)
            .ok_or(Errno::EOPNOTSUPP),
        _ => Err(Errno::EINVAL),
    }
}

/// `PR_SET_SECCOMP`.
pub fn set_mode(task: &mut Task, mode: usize, filter: usize) -> Result<usize> {
    match u32::try_from(mode) {
        Ok(SECCOMP_MODE_STRICT) => seccomp(task, SECCOMP_SET_MODE_STRICT, 0, Address(0)),
        Ok(SECCOMP_MODE_FILTER) => seccomp(task, SECCOMP_SET_MODE_FILTER, 0, Address(filter)),
        _ => Err(Errno::EINVAL),
    }
}
