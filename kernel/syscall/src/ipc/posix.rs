//! The calls of POSIX message queues. Their names are in a table, which the filesystem only shows.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use fs::{Caller, Credentials, DirEntry, File, Hidden, Inode, Node, Volume};
use linux_abi::fs::{Access, Fd, FileType, NAME_MAX, OpenFlags};
use linux_abi::general::{SIGEV_NONE, SIGEV_SIGNAL, SIGEV_THREAD};
use linux_abi::ipc::{MQ_PRIO_MAX, MQUEUE_MAGIC, MqAttr};
use linux_abi::task::{Resource, SigEvent, Signal};
use linux_abi::time::Timespec;
use linux_abi::{Capabilities, Errno, Result};
use mm::{UserPtr, UserStr};
use platform::{Tunable, clock};
use task::Task;

use super::queue::{Cookie, Descriptor, Notice, Queue, Wait};
use super::{Objects, objects};
use crate::synthetic::current_namespaces;

/// The most that a queue may ask for, and how many queues a namespace may have.
pub(crate) static MAX_MESSAGES: Tunable = Tunable::new(DEFAULTS.0 as u64, 1..=CEILINGS.0 as u64);
pub(crate) static MAX_SIZE: Tunable = Tunable::new(DEFAULTS.1 as u64, 128..=CEILINGS.1 as u64);
pub(crate) static MAX_QUEUES: Tunable = Tunable::new(256, 0..=i32::MAX as u64);
const DEFAULTS: (usize, usize) = (10, 8192);
/// Of the messages in a queue and of their size. With `CAP_SYS_RESOURCE` they are the only limits.
const CEILINGS: (usize, usize) = (1 << 16, 1 << 20);

pub(super) type Names = BTreeMap<Vec<u8>, (Arc<Inode>, Arc<Queue>)>;

static VOLUME: Hidden = Hidden::new(|| Volume::new("mqueue", MQUEUE_MAGIC));

/// The inode holds only a queue's owner and mode.
struct QueueNode;

impl Node for QueueNode {}

/// The top of `mqueue`. It shows the queues of whoever looks.
struct Folder;

impl Node for Folder {
    fn lookup(&self, _: &dyn Caller, name: &[u8]) -> Result<Arc<Inode>> {
        let namespaces = current_namespaces()?;
        let names = Objects::of(&namespaces).names.lock();
        Ok(names.get(name).ok_or(Errno::ENOENT)?.0.clone())
    }

    fn list(&self, _: &dyn Caller) -> Result<Vec<DirEntry>> {
        let namespaces = current_namespaces()?;
        let (names, mut list) = (Objects::of(&namespaces).names.lock(), Vec::new());
        list.try_reserve(names.len()).or(Err(Errno::ENOMEM))?;
        list.extend(names.iter().map(|(name, (inode, _))| DirEntry {
            name: name.clone(),
            number: inode.number(),
            kind: inode.kind(),
        }));
        Ok(list)
    }
}

pub(crate) fn folder() -> Arc<Inode> {
    VOLUME.inode(&Credentials::new(0, 0), FileType::Directory, 0o1777, Folder)
}

fn read_name(name: UserStr) -> Result<Vec<u8>> {
    name.with_path(|name| match name {
        b"" => Err(Errno::ENOENT),
        _ if name.contains(&b'/') || matches!(name, b"." | b"..") => Err(Errno::EACCES),
        _ if name.len() > NAME_MAX => Err(Errno::ENAMETOOLONG),
        _ => Ok(name.into()),
    })
}

fn new_queue(asked: Option<MqAttr>, is_exempt: bool) -> Result<Arc<Queue>> {
    let most = (MAX_MESSAGES.get() as usize, MAX_SIZE.get() as usize);
    let usual = (DEFAULTS.0.min(most.0), DEFAULTS.1.min(most.1));
    let most = if is_exempt { CEILINGS } else { most };
    match asked.map_or(usual, |it| (it.maxmsg, it.msgsize)) {
        (count @ 1.., size @ 1..) if count <= most.0 && size <= most.1 => {
            Ok(Queue::new(count, size))
        }
        _ => Err(Errno::EINVAL),
    }
}

pub(super) fn mq_open(
    task: &mut Task,
    name: UserStr,
    flags: OpenFlags,
    mode: u32,
    attributes: UserPtr<MqAttr>,
) -> Result<Fd> {
    let (asked, name, who) = (
        attributes.read_optional()?,
        read_name(name)?,
        task.credentials(),
    );
    task.files().check_room(task.limit(Resource::OpenFiles))?;
    let mut access = Access::empty();
    access.set(Access::READ, flags.reads());
    access.set(Access::WRITE, flags.writes());
    let is_exempt = task.capable(Capabilities::SYS_RESOURCE);
    let mut names = objects(task).names.lock();
    let (inode, queue) = match names.get(&name) {
        Some(_) if flags.contains(OpenFlags::CREAT | OpenFlags::EXCL) => return Err(Errno::EEXIST),
        Some(_) if access.is_empty() => return Err(Errno::EINVAL),
        Some(found) => found.0.check(who, access).map(|()| found.clone())?,
        None if !flags.contains(OpenFlags::CREAT) => return Err(Errno::ENOENT),
        None if names.len() as u64 >= MAX_QUEUES.get() && !is_exempt => return Err(Errno::ENOSPC),
        None => {
            let mode = mode & 0o777 & !task.context().umask();
            let inode = VOLUME.inode(who, FileType::Regular, mode, QueueNode);
            let made = (inode, new_queue(asked, is_exempt)?);
            names.insert(name.clone(), made.clone());
            made
        }
    };
    drop(names);
    let location = VOLUME.described(inode, &[b"/", &name[..]].concat());
    let flags = flags & (OpenFlags::WRONLY | OpenFlags::RDWR | OpenFlags::NONBLOCK);
    task.install(
        File::new(location, flags, Box::new(Descriptor(queue))),
        true,
    )
}

pub(super) fn mq_unlink(task: &mut Task, name: UserStr) -> Result<()> {
    let (name, mut names) = (read_name(name)?, objects(task).names.lock());
    let (inode, _) = names.get(&name).ok_or(Errno::ENOENT)?;
    if !inode.is_owned_by(task.credentials()) {
        return Err(Errno::EPERM);
    }
    names.remove(&name);
    Ok(())
}

/// The queue behind a descriptor that is open in a way that `allows` accepts.
fn open_queue(
    task: &Task,
    fd: Fd,
    allows: fn(OpenFlags) -> bool,
) -> Result<(Arc<File>, Arc<Queue>)> {
    let file = task.file(fd)?;
    let descriptor = file
        .downcast::<Descriptor>()
        .filter(|_| allows(file.flags()));
    let queue = descriptor.ok_or(Errno::EBADF)?.0.clone();
    Ok((file, queue))
}

fn patience(file: &File, until: UserPtr<Timespec>) -> Result<Wait> {
    let until = until.read_optional()?.map(Timespec::to_nanos).transpose()?;
    let left = until.map(|until| until.saturating_sub(clock::realtime()));
    Ok(match file.flags().contains(OpenFlags::NONBLOCK) {
        true => Wait::No,
        false => Wait::Until(left.map(|left| clock::monotonic().saturating_add(left))),
    })
}

pub(super) fn mq_timedsend(
    task: &mut Task,
    fd: Fd,
    text: UserPtr<u8>,
    len: usize,
    priority: u32,
    until: UserPtr<Timespec>,
) -> Result<()> {
    if priority >= MQ_PRIO_MAX {
        return Err(Errno::EINVAL);
    }
    let (file, queue) = open_queue(task, fd, OpenFlags::writes)?;
    let wait = patience(&file, until)?;
    if len > queue.size {
        return Err(Errno::EMSGSIZE);
    }
    let mut message = super::zeroed(len)?;
    text.read_slice(&mut message)?;
    queue.send(task, wait, priority, message)
}

pub(super) fn mq_timedreceive(
    task: &mut Task,
    fd: Fd,
    out: UserPtr<u8>,
    room: usize,
    priority_out: UserPtr<u32>,
    until: UserPtr<Timespec>,
) -> Result<usize> {
    let (file, queue) = open_queue(task, fd, OpenFlags::reads)?;
    let wait = patience(&file, until)?;
    if room < queue.size {
        return Err(Errno::EMSGSIZE);
    }
    let (priority, message) = queue.receive(wait)?;
    priority_out.write_optional(&priority)?;
    out.write_slice(&message).map(|()| message.len())
}

pub(super) fn mq_notify(task: &mut Task, fd: Fd, event: UserPtr<SigEvent>) -> Result<()> {
    let notice = |event: SigEvent| match (event.notify, event.signo) {
        (SIGEV_NONE, _) | (SIGEV_SIGNAL, 0) => Ok(Notice::None),
        (SIGEV_SIGNAL, number) => Ok(Notice::Signal(
            Signal::new(number).ok_or(Errno::EINVAL)?,
            event.value,
        )),
        (SIGEV_THREAD, socket) => Cookie::new(
            UserPtr::new(event.value as usize).read()?,
            task.file(Fd(socket as i32))?,
        )
        .map(Notice::Cookie),
        _ => Err(Errno::EINVAL),
    };
    let notice = event.read_optional()?.map(notice).transpose()?;
    let (file, queue) = open_queue(task, fd, |_| true)?;
    match notice {
        Some(notice) => return queue.subscribe(task, &file, notice),
        None => queue.unsubscribe(task),
    }
    Ok(())
}

pub(super) fn mq_getsetattr(
    task: &mut Task,
    fd: Fd,
    new: UserPtr<MqAttr>,
    old: UserPtr<MqAttr>,
) -> Result<()> {
    let (new, nonblock) = (new.read_optional()?, OpenFlags::NONBLOCK.bits() as usize);
    if new.is_some_and(|new| new.flags & !nonblock != 0) {
        return Err(Errno::EINVAL);
    }
    let (file, queue) = open_queue(task, fd, |_| true)?;
    let before = file.flags();
    if let Some(new) = new {
        let mut flags = before;
        flags.set(OpenFlags::NONBLOCK, new.flags != 0);
        file.set_flags(task.credentials(), flags)?;
    }
    old.write_optional(&MqAttr {
        flags: before.bits() as usize & nonblock,
        maxmsg: queue.capacity,
        msgsize: queue.size,
        curmsgs: queue.count(),
        unused: [0; 4],
    })
}
