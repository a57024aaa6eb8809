//! `unshare` and `setns`, and the files that stand for namespaces.

use alloc::boxed::Box;
use alloc::format;

use fs::{Caller, File, FileOps, Hidden, IdKind, Location, Node, Users, Volume};
use linux_abi::fs::{Fd, OpenFlags};
use linux_abi::general::NSFS_MAGIC;
use linux_abi::ioctl::{NS_GET_NSTYPE, NS_GET_OWNER_UID, NS_GET_PARENT, NS_GET_USERNS};
use linux_abi::task::CloneFlags;
use linux_abi::{Capabilities, Errno, Result};
use mm::UserPtr;
use task::{AnyNamespace, Task, Thread, pidfd};

/// Each kind with its name, in the order in which they are joined.
const KINDS: [(CloneFlags, &str); 8] = [
    (CloneFlags::NEWUSER, "user"),
    (CloneFlags::NEWNS, "mnt"),
    (CloneFlags::NEWUTS, "uts"),
    (CloneFlags::NEWIPC, "ipc"),
    (CloneFlags::NEWPID, "pid"),
    (CloneFlags::NEWCGROUP, "cgroup"),
    (CloneFlags::NEWNET, "net"),
    (CloneFlags::NEWTIME, "time"),
];

/// A namespace's inode, and an open file of it.
#[derive(Clone)]
pub(crate) enum Handle {
    Of(AnyNamespace),
    /// The one that a cell has of this kind.
    Only(CloneFlags),
}

impl Handle {
    /// A thread's namespace of one kind.
    pub fn of(thread: &Thread, kind: CloneFlags) -> Result<Self> {
        let (who, all) = (
            thread.credentials(),
            thread.namespaces().ok_or(Errno::ENOENT),
        );
        Ok(Self::Of(match kind {
            CloneFlags::NEWUSER => AnyNamespace::Users(who.users.clone()),
            CloneFlags::NEWPID => AnyNamespace::Pids(who.pids.clone()),
            CloneFlags::NEWNS => AnyNamespace::Mounts(all?.mounts.clone()),
            CloneFlags::NEWUTS => AnyNamespace::Names(all?.names.clone()),
            CloneFlags::NEWIPC => AnyNamespace::Ipc(all?.ipc.clone()),
            CloneFlags::NEWCGROUP => AnyNamespace::Cgroups(all?.cgroups.clone()),
            _ => return Ok(Self::Only(kind)),
        }))
    }

    fn identity(&self) -> (CloneFlags, u64, Option<Users>) {
        match self {
            Self::Of(namespace) => namespace.identity(),
            Self::Only(kind) => (
                *kind,
                0xefff_0000 + u64::from(kind.bits().ilog2()),
                Some(Users::default()),
            ),
        }
    }

    fn joinable(self) -> Option<AnyNamespace> {
        if let Self::Of(namespace) = self {
            Some(namespace)
        } else {
            None
        }
    }

    pub fn into_location(self) -> Location {
        static VOLUME: Hidden = Hidden::new(|| Volume::new("nsfs", NSFS_MAGIC));
        let (kind, number, _) = self.identity();
        let name = KINDS.iter().find(|it| it.0 == kind).map_or("", |it| it.1);
        VOLUME.described(
            VOLUME.numbered(number, self),
            format!("{name}:[{number}]").as_bytes(),
        )
    }
}

impl Node for Handle {
    fn open(&self, _: &dyn Caller, _: OpenFlags) -> Result<Box<dyn FileOps>> {
        Ok(Box::new(self.clone()))
    }
}

impl FileOps for Handle {}

/// The requests of ioctl_nsfs(2).
pub(crate) fn ioctl(task: &Task, handle: &Handle, command: u32, argument: usize) -> Result<usize> {
    let (who, (kind, _, owner)) = (task.credentials(), handle.identity());
    let is_visible = |users: &Users| users.lineage().any(|it| it.number() == who.users.number());
    let other = match (command, handle) {
        (NS_GET_NSTYPE, _) => return Ok(kind.bits() as usize),
        (NS_GET_OWNER_UID, Handle::Of(AnyNamespace::Users(users))) => {
            return UserPtr::new(argument)
                .write(&who.users.show(IdKind::User, users.maker()))
                .and(Ok(0));
        }
        (NS_GET_USERNS, _) | (NS_GET_PARENT, Handle::Of(AnyNamespace::Users(_))) => {
            owner.filter(is_visible).map(AnyNamespace::Users)
        }
        (NS_GET_PARENT, Handle::Of(AnyNamespace::Pids(pids))) => {
            let parent = pids.lineage().nth(1).filter(|it| it.is_within(&who.pids));
            parent.cloned().map(AnyNamespace::Pids)
        }
        (NS_GET_OWNER_UID | NS_GET_PARENT, _) => return Err(Errno::EINVAL),
        _ => return Err(Errno::ENOTTY),
    };
    let other = Handle::Of(other.ok_or(Errno::EPERM)?);
    let file = File::new(
        other.clone().into_location(),
        OpenFlags::empty(),
        Box::new(other),
    );
    task.install(file, true).map(|fd| fd.0 as usize)
}

pub fn unshare(task: &mut Task, flags: u64) -> Result<()> {
    use CloneFlags as F;
    let flags = F::from_bits_retain(flags);
    // These can't be unshared, and so mustn't be shared.
    let fixed = F::THREAD | F::SIGHAND | F::VM;
    if !(F::NAMESPACES | F::FILES | F::FS | F::SYSVSEM | fixed).contains(flags)
        || flags.intersects(fixed) && task.process().thread_count() != 1
    {
        return Err(Errno::EINVAL);
    }
    if flags.intersects(F::NAMESPACES) {
        task.unshare_namespaces(flags)?;
    }
    if flags.contains(F::SYSVSEM) && task.process().thread_count() == 1 {
        task.process().undo_semaphores();
    }
    if flags.contains(F::FILES) {
        task.unshare_files()?;
    }
    if flags.contains(F::FS) {
        task.unshare_context();
    }
    Ok(())
}

pub fn setns(task: &mut Task, fd: Fd, kinds: u32) -> Result<()> {
    let (file, kinds) = (task.file(fd)?, CloneFlags::from_bits_retain(kinds.into()));
    if let Some(handle) = file.downcast::<Handle>() {
        if !kinds.is_empty() && kinds != handle.identity().0 {
            return Err(Errno::EINVAL);
        }
        if matches!(handle, Handle::Only(_)) && !task.capable(Capabilities::SYS_ADMIN) {
            return Err(Errno::EPERM);
        }
        return task.join(handle.clone().joinable());
    }
    let process = pidfd::process(&file).map_err(|errno| {
        if errno == Errno::EBADF {
            Errno::EINVAL
        } else {
            errno
        }
    })?;
    if kinds.is_empty() || !CloneFlags::NAMESPACES.contains(kinds) {
        return Err(Errno::EINVAL);
    }
    let thread = super::inspect::attach(task, process.next_thread(0))?;
    let wanted = KINDS.iter().filter(|it| kinds.contains(it.0));
    let handles: Result<alloc::vec::Vec<_>> = wanted.map(|it| Handle::of(&thread, it.0)).collect();
    task.join(
        handles
            .or(Err(Errno::ESRCH))?
            .into_iter()
            .filter_map(Handle::joinable),
    )
}
