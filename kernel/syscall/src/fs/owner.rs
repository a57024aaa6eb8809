//! The requests of `fcntl` and `ioctl` that make a file signal its owner.

use fs::{File, SignalOwner, Tenure};
use linux_abi::fs::{Fd, FileType, OpenFlags};
use linux_abi::ioctl::{FIOASYNC, FIOGETOWN, FIOSETOWN, SIOCGPGRP, SIOCSPGRP};
use linux_abi::task::{Pid, Signal};
use linux_abi::{Capabilities, Errno, Result, general as raw};
use mm::UserPtr;
use task::Task;
use task::signal::owner_exists;

/// `struct f_owner_ex`: a kind, and an id.
type Extended = UserPtr<[u32; 2]>;

/// `F_SETOWN`, `F_SETSIG` and their kin.
pub(super) fn fcntl(task: &Task, file: &File, command: u32, argument: usize) -> Result<usize> {
    match command {
        raw::F_SETOWN => set_owner(task, file, from_signed(argument as i32)?)?,
        raw::F_GETOWN => return Ok(signed_owner(task, file) as usize),
        raw::F_SETOWN_EX => {
            let owner = match Extended::new(argument).read()? {
                [raw::F_OWNER_TID, id] => SignalOwner::Thread(id),
                [raw::F_OWNER_PID, id] => SignalOwner::Process(id),
                [raw::F_OWNER_PGRP, id] => SignalOwner::Group(id),
                _ => return Err(Errno::EINVAL),
            };
            set_owner(task, file, owner)?;
        }
        raw::F_GETOWN_EX => Extended::new(argument).write(&owner(task, file))?,
        raw::F_SETSIG => {
            let signal = Signal::new(argument as u32);
            if signal.is_none() && argument as u32 != 0 {
                return Err(Errno::EINVAL);
            }
            file.signal_setup(|setup| setup.signal = signal);
        }
        raw::F_GETLEASE => {
            return Ok(match file.lease() {
                Tenure::None => raw::F_UNLCK,
                Tenure::Read => raw::F_RDLCK,
                Tenure::Write => raw::F_WRLCK,
            } as usize);
        }
        raw::F_GETSIG => {
            let signal = file.signal_setup(|setup| setup.signal);
            return Ok(signal.map_or(0, Signal::number) as usize);
        }
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}

/// `F_SETLEASE`. A file that has no owner is given one.
pub(super) fn set_lease(task: &Task, fd: Fd, file: &File, kind: u32) -> Result<()> {
    let who = task.credentials();
    if file.inode().uid() != who.user.fs && !task.capable(Capabilities::LEASE) {
        return Err(Errno::EACCES);
    }
    let tenure = match kind {
        raw::F_UNLCK => Tenure::None,
        raw::F_RDLCK => Tenure::Read,
        raw::F_WRLCK => Tenure::Write,
        _ => return Err(Errno::EINVAL),
    };
    let own = (SignalOwner::Process(task.pid()), who.user);
    let before = file.signal_setup(|setup| *setup.owner.get_or_insert(own));
    file.set_lease(tenure, fd).inspect(|()| {
        file.signal_setup(|setup| setup.owner = (tenure != Tenure::None).then_some(before))
    })
}

/// `FIOASYNC`, and a socket's requests about its owner.
pub(super) fn ioctl(
    task: &Task,
    fd: Fd,
    file: &File,
    command: u32,
    at: UserPtr<i32>,
) -> Result<()> {
    let is_socket = file.inode().kind() == FileType::Socket;
    match command {
        FIOASYNC => match at.read()? != 0 {
            true if !file.can_signal() => Err(Errno::ENOTTY),
            on => switch(task, fd, file, on),
        },
        FIOSETOWN | SIOCSPGRP if is_socket => set_owner(task, file, from_signed(at.read()?)?),
        FIOGETOWN | SIOCGPGRP if is_socket => at.write(&signed_owner(task, file)),
        _ => Err(Errno::ENOTTY),
    }
}

/// Sets or clears `O_ASYNC`. A terminal that has no owner is given one.
pub(super) fn switch(task: &Task, fd: Fd, file: &File, on: bool) -> Result<()> {
    if on == file.flags().contains(OpenFlags::ASYNC) {
        return Ok(());
    }
    if let Some(owner) = tty::usual_owner(file, task.tid()).filter(|_| on) {
        let user = task.credentials().user;
        file.signal_setup(|setup| setup.owner = setup.owner.or(Some((owner, user))));
    }
    file.set_signalling(on.then_some(fd))
}

fn from_signed(id: i32) -> Result<SignalOwner> {
    match id {
        i32::MIN => Err(Errno::EINVAL),
        _ if id < 0 => Ok(SignalOwner::Group(id.unsigned_abs())),
        _ => Ok(SignalOwner::Process(id as Pid)),
    }
}

fn parts(owner: SignalOwner) -> [u32; 2] {
    match owner {
        SignalOwner::Thread(id) => [raw::F_OWNER_TID, id],
        SignalOwner::Process(id) => [raw::F_OWNER_PID, id],
        SignalOwner::Group(id) => [raw::F_OWNER_PGRP, id],
    }
}

/// The id 0 is nobody. Any other must be in use, though not necessarily by that kind of owner.
fn set_owner(task: &Task, file: &File, owner: SignalOwner) -> Result<()> {
    let owner = match owner {
        SignalOwner::Thread(id) => SignalOwner::Thread(task.find_pid(id)),
        SignalOwner::Process(id) => SignalOwner::Process(task.find_pid(id)),
        SignalOwner::Group(id) => SignalOwner::Group(task.find_pid(id)),
    };
    let [_, id] = parts(owner);
    if id != 0 && !owner_exists(SignalOwner::Thread(id)) && !owner_exists(SignalOwner::Group(id)) {
        return Err(Errno::ESRCH);
    }
    let owner = (id != 0).then_some((owner, task.credentials().user));
    file.signal_setup(|setup| setup.owner = owner);
    Ok(())
}

/// Its kind and id. The id is 0 if there is none, or it has gone.
fn owner(task: &Task, file: &File) -> [u32; 2] {
    let Some((owner, _)) = file.signal_setup(|setup| setup.owner) else {
        return [raw::F_OWNER_TID, 0];
    };
    let [kind, id] = parts(owner);
    [
        kind,
        if owner_exists(owner) {
            task.show_pid(id)
        } else {
            0
        },
    ]
}

fn signed_owner(task: &Task, file: &File) -> i32 {
    match owner(task, file) {
        [raw::F_OWNER_PGRP, id] => -(id as i32),
        [_, id] => id as i32,
    }
}
