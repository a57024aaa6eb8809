//! `membarrier`. Each carrier that may be running is kicked, and fences before the call returns.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::fence;

use linux_abi::{Errno, Result};
use task::Task;

const QUERY: u32 = 0;
const GLOBAL: u32 = 1;
/// Each of these three is followed by the command that registers for it.
const GLOBAL_EXPEDITED: u32 = 1 << 1;
const PRIVATE: u32 = 1 << 3;
const PRIVATE_SYNC_CORE: u32 = 1 << 5;
const REGISTER: u32 = (GLOBAL_EXPEDITED | PRIVATE | PRIVATE_SYNC_CORE) << 1;
const GET_REGISTRATIONS: u32 = 1 << 9;
const SUPPORTED: u32 = GLOBAL | REGISTER >> 1 | REGISTER | GET_REGISTRATIONS;

pub fn membarrier(task: &mut Task, command: u32, flags: u32) -> Result<u32> {
    let registered = &task.process().barriers;
    match command {
        _ if flags != 0 => return Err(Errno::EINVAL),
        QUERY => return Ok(SUPPORTED),
        GET_REGISTRATIONS => return Ok(registered.load(Relaxed)),
        GLOBAL | GLOBAL_EXPEDITED => task::for_each_thread(|thread| thread.fence(false)),
        PRIVATE | PRIVATE_SYNC_CORE if registered.load(Relaxed) & command << 1 == 0 => {
            return Err(Errno::EPERM);
        }
        PRIVATE | PRIVATE_SYNC_CORE => task::for_each_thread(|thread| {
            let is_ours = |memory| Arc::ptr_eq(&memory, task.memory());
            if thread.process().memory().is_some_and(is_ours) {
                thread.fence(command == PRIVATE_SYNC_CORE);
            }
        }),
        _ if command.is_power_of_two() && command & REGISTER != 0 => {
            registered.fetch_or(command, Relaxed);
        }
        _ => return Err(Errno::EINVAL),
    }
    fence(SeqCst);
    Ok(0)
}
