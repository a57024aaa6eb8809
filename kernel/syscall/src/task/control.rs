//! `prctl` and its kin: the odd settings of a thread.

use core::sync::atomic::Ordering::Relaxed;

use linux_abi::prctl::*;
use linux_abi::task::{
    ARCH_GET_CPUID, ARCH_GET_FS, ARCH_GET_GS, ARCH_SET_CPUID, ARCH_SET_FS, Signal,
};
use linux_abi::{Capabilities, Errno, Result, SecureBits};
use mm::{UserPtr, UserStr};
use task::credentials::change_secure_bits;
use task::{Name, Task};

use crate::args::Address;

fn flag(value: usize) -> Result<bool> {
    (value <= 1).then_some(value == 1).ok_or(Errno::EINVAL)
}

fn capability(number: usize) -> Result<Capabilities> {
    (number < 64)
        .then(|| Capabilities::from_bits(1 << number))
        .flatten()
        .ok_or(Errno::EINVAL)
}

pub fn prctl(
    task: &mut Task,
    option: u32,
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
) -> Result<usize> {
    let (process, mut bits) = (task.process(), task.credentials().secure_bits);
    let put = |value: u32| UserPtr::new(first).write(&value);
    match (option, [first, second, third, fourth]) {
        (PR_GET_DUMPABLE, _) => return Ok(process.dumpable.load(Relaxed).into()),
        (PR_GET_KEEPCAPS, _) => return Ok(bits.contains(SecureBits::KEEP_CAPS).into()),
        (PR_GET_SECUREBITS, _) => return Ok(bits.bits().into()),
        (PR_GET_NO_NEW_PRIVS, [0, 0, 0, 0]) => {
            return Ok(task.thread().has_no_new_privileges().into());
        }
        (PR_GET_SECCOMP, _) => return Ok(task.thread().seccomp().0 as usize),
        (PR_SET_SECCOMP, _) => return super::seccomp::set_mode(task, first, second),
        (PR_GET_TIMERSLACK, _) => return Ok(task.settings.timer_slack as usize),
        (PR_CAPBSET_READ, _) => {
            return Ok(task
                .credentials()
                .bounding
                .contains(capability(first)?)
                .into());
        }
        (PR_CAP_AMBIENT, [.., 0, 0]) => return ambient(task, first, second).map(usize::from),
        (PR_GET_PDEATHSIG, _) => put(process.parent_death_signal.load(Relaxed))?,
        (PR_GET_CHILD_SUBREAPER, _) => put(process.subreaper.load(Relaxed).into())?,
        (PR_GET_NAME, _) => UserPtr::new(first).write(&task.thread().name().0)?,
        (PR_GET_TID_ADDRESS, _) => UserPtr::new(first).write(&task.clear_child_tid.addr())?,
        (PR_SET_PDEATHSIG, [0..=Signal::COUNT, ..]) => {
            process.parent_death_signal.store(first as u32, Relaxed)
        }
        (PR_SET_CHILD_SUBREAPER, _) => process.subreaper.store(first != 0, Relaxed),
        (PR_SET_DUMPABLE, _) => process.dumpable.store(flag(first)?, Relaxed),
        (PR_SET_NO_NEW_PRIVS, [1, 0, 0, 0]) => task.thread().renounce_new_privileges(),
        (PR_SET_TIMERSLACK, [0, ..]) => task.settings.timer_slack = task.settings.inherited_slack,
        (PR_SET_TIMERSLACK, _) => task.settings.timer_slack = first as u64,
        (PR_SET_NAME, _) => {
            let mut name = [0; 15];
            let len = UserStr::new(first).read_into(&mut name)?;
            task.thread().set_name(Name::new(&name[..len]));
        }
        (PR_SET_KEEPCAPS, _) => {
            bits.set(SecureBits::KEEP_CAPS, flag(first)?);
            task.change_credentials(|new| change_secure_bits(new, bits))?
        }
        (PR_CAPBSET_DROP | PR_SET_SECUREBITS, _)
            if !task.credentials().can_here(Capabilities::SETPCAP) =>
        {
            return Err(Errno::EPERM);
        }
        (PR_SET_SECUREBITS, _) => {
            let bits = SecureBits::from_bits_retain(first.try_into().or(Err(Errno::EPERM))?);
            task.change_credentials(|new| change_secure_bits(new, bits))?
        }
        (PR_CAPBSET_DROP, _) => {
            task.change_credentials(|new| capability(first).map(|one| new.bounding.remove(one)))?
        }
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}

fn ambient(task: &mut Task, operation: usize, number: usize) -> Result<bool> {
    let (old, one) = (task.credentials(), capability(number)?);
    let ambient = match u32::try_from(operation) {
        Ok(PR_CAP_AMBIENT_IS_SET) => return Ok(old.ambient.contains(one)),
        Ok(PR_CAP_AMBIENT_RAISE)
            if (old.permitted & old.inheritable).contains(one)
                && !old.secure_bits.contains(SecureBits::NO_CAP_AMBIENT_RAISE) =>
        {
            old.ambient | one
        }
        Ok(PR_CAP_AMBIENT_RAISE) => return Err(Errno::EPERM),
        Ok(PR_CAP_AMBIENT_LOWER) => old.ambient - one,
        Ok(PR_CAP_AMBIENT_CLEAR_ALL) if number == 0 => Capabilities::empty(),
        _ => return Err(Errno::EINVAL),
    };
    task.change_credentials(|new| {
        new.ambient = ambient;
        Ok(())
    })?;
    Ok(false)
}

pub fn arch_prctl(task: &mut Task, option: u32, Address(address): Address) -> Result<usize> {
    match option {
        ARCH_SET_FS if address >= hypercall::layout::USER.end => return Err(Errno::EPERM),
        ARCH_SET_FS => task.context.set_fs_base(address as u64),
        ARCH_GET_FS => UserPtr::new(address).write(&task.context.fs_base())?,
        ARCH_GET_GS => UserPtr::new(address).write(&0u64)?,
        ARCH_GET_CPUID => return Ok(1),
        ARCH_SET_CPUID => return Err(Errno::ENODEV),
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}

/// A persona of -1 only asks for the present one.
pub fn personality(task: &mut Task, persona: u32) -> Result<u32> {
    /// The flags that would change what a program sees, and don't here: `ADDR_COMPAT_LAYOUT` and
    /// `READ_IMPLIES_EXEC`.
    const UNSUPPORTED: u32 = 0x60_0000;
    match persona {
        u32::MAX => Ok(task.settings.persona),
        _ if persona & UNSUPPORTED != 0 => Err(Errno::EINVAL),
        _ => Ok(core::mem::replace(&mut task.settings.persona, persona)),
    }
}
