//! `ptrace`: its requests, and the forms in which it shows registers.

use alloc::vec::Vec;

use linux_abi::general::SIGTRAP;
use linux_abi::ptrace::*;
use linux_abi::task::{AUDIT_ARCH_X86_64, SigSet, Signal, SyscallInfo, UserRegisters, UserSigInfo};
use linux_abi::{Errno, Result};
use mm::{IoVec, UserPtr};
use platform::Registers;
use task::Task;
use task::trace::{Pace, Stop, Traced, Tracee};
use zerocopy::{FromBytes, IntoBytes};

use crate::args::Address;
use crate::synthetic::may_inspect;

/// The sets of registers, by their numbers in a core dump.
const GENERAL: usize = 1;
const FLOATING: usize = 2;
const EXTENDED: usize = 0x202;
const FLOATING_LEN: usize = 512;
/// In `struct user`, whose end this is.
const DEBUG_REGISTERS: core::ops::Range<usize> = 848..912;
/// CF, PF, AF, ZF, SF, TF, DF, OF, NT, RF and AC.
const CHANGEABLE_FLAGS: u64 = 0x5_4dd5;

pub fn ptrace(
    task: &mut Task,
    request: u64,
    tid: i32,
    Address(address): Address,
    Address(data): Address,
) -> Result<usize> {
    let request = u32::try_from(request).unwrap_or(u32::MAX);
    match request {
        PTRACE_TRACEME => task.ask_to_be_traced()?,
        PTRACE_ATTACH | PTRACE_SEIZE => {
            let thread = task.find_thread(tid as u32).ok_or(Errno::ESRCH)?;
            let options = match request {
                PTRACE_SEIZE => Some(
                    options(data)
                        .ok()
                        .filter(|_| address == 0)
                        .ok_or(Errno::EIO)?,
                ),
                _ => None,
            };
            task.attach(&thread, options, || {
                may_inspect(task, &thread, |ids| ids.real)
            })?;
        }
        PTRACE_KILL => task.traced(tid as u32)?.kill(),
        PTRACE_INTERRUPT => task.traced(tid as u32)?.interrupt()?,
        _ => return while_stopped(&task.traced(tid as u32)?, request, address, data),
    }
    Ok(0)
}

fn options(data: usize) -> Result<u32> {
    let known = PTRACE_O_MASK & !PTRACE_O_SUSPEND_SECCOMP;
    u32::try_from(data)
        .ok()
        .filter(|it| it & !known == 0)
        .ok_or(Errno::EINVAL)
}

fn while_stopped(traced: &Traced, request: u32, address: usize, data: usize) -> Result<usize> {
    let info = traced.stopped(|tracee| Ok(tracee.stop()?.info))?;
    let signal = || {
        (data <= Signal::COUNT)
            .then_some(data as u32)
            .ok_or(Errno::EIO)
    };
    match request {
        PTRACE_CONT => traced.resume(Pace::Free, signal()?)?,
        PTRACE_SYSCALL => traced.resume(Pace::Syscall, signal()?)?,
        PTRACE_SYSEMU => traced.resume(Pace::Emulate, signal()?)?,
        PTRACE_SINGLESTEP => traced.resume(Pace::Step, signal()?)?,
        PTRACE_LISTEN if info.is_some_and(|it| it.code >> 8 == PTRACE_EVENT_STOP as i32) => {
            traced.resume(Pace::Listen, 0)?
        }
        PTRACE_DETACH => traced.detach(signal()?)?,
        PTRACE_PEEKTEXT | PTRACE_PEEKDATA => {
            let mut word = [0; 8];
            traced
                .memory()?
                .read_bytes(address, &mut word)
                .or(Err(Errno::EIO))?;
            UserPtr::new(data).write(&word)?;
        }
        PTRACE_POKETEXT | PTRACE_POKEDATA => traced
            .memory()?
            .force_bytes(address, data.as_bytes())
            .or(Err(Errno::EIO))?,
        PTRACE_PEEKUSR | PTRACE_POKEUSR
            if !address.is_multiple_of(8) || address >= DEBUG_REGISTERS.end =>
        {
            return Err(Errno::EIO);
        }
        PTRACE_PEEKUSR => {
            let set = read_set(traced, GENERAL)?;
            UserPtr::new(data).write_slice(set.get(address..address + 8).unwrap_or(&[0; 8]))?;
        }
        PTRACE_POKEUSR if DEBUG_REGISTERS.contains(&address) && data == 0 => {}
        PTRACE_POKEUSR => {
            let mut set = read_set(traced, GENERAL)?;
            set.get_mut(address..address + 8)
                .ok_or(Errno::EIO)?
                .copy_from_slice(data.as_bytes());
            write_set(traced, GENERAL, &set)?;
        }
        PTRACE_GETREGS | PTRACE_SETREGS => {
            _ = transfer(traced, request == PTRACE_SETREGS, GENERAL, data, usize::MAX)?
        }
        PTRACE_GETFPREGS | PTRACE_SETFPREGS => {
            _ = transfer(
                traced,
                request == PTRACE_SETFPREGS,
                FLOATING,
                data,
                usize::MAX,
            )?
        }
        PTRACE_GETREGSET | PTRACE_SETREGSET => {
            let IoVec { base, len } = UserPtr::new(data).read()?;
            if !len.is_multiple_of(8) {
                return Err(Errno::EINVAL);
            }
            let len = transfer(traced, request == PTRACE_SETREGSET, address, base, len)?;
            UserPtr::new(data).write(&[base, len])?;
        }
        PTRACE_SETOPTIONS | PTRACE_OLDSETOPTIONS => {
            traced.stopped(|tracee| options(data).map(|it| tracee.options = it))?
        }
        PTRACE_GETEVENTMSG => {
            UserPtr::new(data).write(&traced.stopped(|tracee| Ok(tracee.message))?)?
        }
        PTRACE_GETSIGINFO => {
            UserPtr::new(data).write(&UserSigInfo::from(info.ok_or(Errno::EINVAL)?))?
        }
        PTRACE_SETSIGINFO => {
            let new = UserPtr::<UserSigInfo>::new(data).read()?.info;
            traced.stopped(|tracee| {
                tracee
                    .stop()?
                    .info
                    .as_mut()
                    .map(|it| *it = new)
                    .ok_or(Errno::EINVAL)
            })?;
        }
        PTRACE_GETSIGMASK if address == size_of::<SigSet>() => {
            UserPtr::new(data).write(&traced.thread().blocked())?
        }
        PTRACE_GETSIGMASK => return Err(Errno::EINVAL),
        PTRACE_SETSIGMASK => {
            traced.set_blocked(task::signal::read_set(UserPtr::new(data), address)?)?
        }
        PTRACE_GET_SYSCALL_INFO => {
            let (info, len) = traced.stopped(syscall_info)?;
            UserPtr::new(data).write_slice(&info.as_bytes()[..len.min(address)])?;
            return Ok(len);
        }
        _ => return Err(Errno::EIO),
    }
    Ok(0)
}

/// The description, and how much of it means something.
fn syscall_info(tracee: &mut Tracee) -> Result<(SyscallInfo, usize)> {
    const AT_SYSCALL: u32 = SIGTRAP | 0x80;
    const AT_FILTER: u32 = SIGTRAP | PTRACE_EVENT_SECCOMP << 8;
    let (message, stop) = (tracee.message, tracee.stop()?);
    let Registers {
        rip: ip,
        rsp: sp,
        rax,
        ..
    } = stop.context.regs;
    let mut values = [stop.syscall, 0, 0, 0, 0, 0, 0, message];
    values[1..7].copy_from_slice(&stop.context.arguments());
    let (op, len) = match (stop.info.map_or(0, |it| it.code as u32), message as u32) {
        (AT_SYSCALL, PTRACE_EVENTMSG_SYSCALL_ENTRY) => (PTRACE_SYSCALL_INFO_ENTRY, 56),
        (AT_SYSCALL, _) => {
            (values[0], values[1]) = (rax, (-4095..0).contains(&(rax as i64)).into());
            (PTRACE_SYSCALL_INFO_EXIT, 9)
        }
        (AT_FILTER, _) => (PTRACE_SYSCALL_INFO_SECCOMP, 60),
        _ => (PTRACE_SYSCALL_INFO_NONE, 0),
    };
    let info = SyscallInfo {
        op,
        arch: AUDIT_ARCH_X86_64,
        ip,
        sp,
        values,
    };
    Ok((info, core::mem::offset_of!(SyscallInfo, values) + len))
}

/// Reads or writes up to `most` bytes of a set of registers, and returns how many.
fn transfer(
    traced: &Traced,
    is_write: bool,
    kind: usize,
    buffer: usize,
    most: usize,
) -> Result<usize> {
    let mut set = read_set(traced, kind)?;
    let len = set.len().min(most);
    if is_write {
        UserPtr::new(buffer).read_slice(&mut set[..len])?;
        write_set(traced, kind, &set)?;
    } else {
        UserPtr::new(buffer).write_slice(&set[..len])?;
    }
    Ok(len)
}

/// Copies the registers that have the same names in both layouts.
macro_rules! convert {
    ($from:expr => $to:ident { $($rest:tt)* }) => {
        convert!($from => $to [r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx rsp rip] { $($rest)* })
    };
    ($from:expr => $to:ident [$($name:ident)*] { $($rest:tt)* }) => {
        $to { $($name: $from.$name,)* $($rest)* }
    };
}

fn general(
    Stop {
        context, syscall, ..
    }: &Stop,
) -> UserRegisters {
    convert!(context.regs => UserRegisters {
        orig_rax: *syscall,
        rflags: context.regs.rflags,
        fs_base: context.fs_base(),
        cs: 0x33,
        ss: 0x2b,
        ..UserRegisters::default()
    })
}

fn read_set(traced: &Traced, kind: usize) -> Result<Vec<u8>> {
    traced.stopped(|tracee| {
        let stop = tracee.stop()?;
        let mut extended = || {
            stop.context
                .stored_fpu()
                .map(|it| it.for_debugger())
                .ok_or(Errno::ENODEV)
        };
        match kind {
            GENERAL => Ok(general(stop).as_bytes().into()),
            FLOATING => Ok(extended()?[..FLOATING_LEN].into()),
            EXTENDED => extended(),
            _ => Err(Errno::EINVAL),
        }
    })
}

fn write_set(traced: &Traced, kind: usize, set: &[u8]) -> Result<()> {
    traced.stopped(|tracee| {
        let stop = tracee.stop()?;
        stop.is_changed = true;
        if kind != GENERAL {
            let is_valid = stop
                .context
                .stored_fpu()
                .is_some_and(|it| it.set_from_debugger(set));
            return is_valid.then_some(()).ok_or(Errno::EINVAL);
        }
        let (old, new) = (
            general(stop),
            UserRegisters::read_from_bytes(set).or(Err(Errno::EIO))?,
        );
        if (new.cs, new.ss, new.gs_base) != (old.cs, old.ss, 0)
            || new.fs_base >= hypercall::layout::USER.end as u64
        {
            return Err(Errno::EIO);
        }
        let rflags = old.rflags & !CHANGEABLE_FLAGS | new.rflags & CHANGEABLE_FLAGS;
        (stop.context.regs, stop.syscall) = (convert!(new => Registers { rflags }), new.orig_rax);
        stop.context.set_fs_base(new.fs_base);
        Ok(())
    })
}
