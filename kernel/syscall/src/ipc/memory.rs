//! Shared memory. A segment is a file in memory, and attaching maps it. One that is removed stays
//! until its last mapping has gone, however that goes.

use alloc::sync::Arc;
use alloc::{format, vec};

use fs::{Credentials, Volume};
use linux_abi::fs::Access;
use linux_abi::general::TMPFS_MAGIC;
use linux_abi::ipc::*;
use linux_abi::mm::{PAGE_SIZE, Prot};
use linux_abi::{Errno, Result};
use mm::{Backing, MappedFile, MappedName, Mapping, PageCache, Placement, Region, UserPtr};
use platform::{Lock, Once, Tunable};
use task::Task;

use super::registry::{By, Object, Registry, capacity, now};
use super::{Objects, objects};
use crate::args::Address;
use crate::synthetic::Text;

/// Linux's defaults, which leave it to the cell's memory to be the limit.
pub(crate) static MAX_SIZE: Tunable = Tunable::new(u64::MAX - (1 << 24), 0..=u64::MAX);
pub(crate) const MAX_PAGES: u64 = u64::MAX - (1 << 24);
pub(crate) static MAX_SEGMENTS: Tunable = capacity(4096);

fn limits() -> ShmLimits {
    let most = MAX_SEGMENTS.get();
    ShmLimits {
        max: MAX_SIZE.get(),
        min: 1,
        mni: most,
        seg: most,
        all: MAX_PAGES,
        unused: [0; 4],
    }
}

pub(super) struct Segment {
    cache: Arc<PageCache>,
    /// How many [`Attachment`]s it has.
    attachments: usize,
    /// Its size, and who used it when.
    status: ShmStatus,
}

/// What the areas from one `shmat` hold, in all the processes that have inherited them.
struct Attachment {
    id: i32,
    key: i32,
    segments: Arc<Lock<Registry<Segment>>>,
}

/// The device that segments show as being on.
fn device() -> u64 {
    static DEVICE: Once<u64> = Once::new();
    *DEVICE.get_or_init(|| Volume::new("tmpfs", TMPFS_MAGIC).device())
}

impl MappedFile for Attachment {
    fn describe(&self) -> MappedName {
        MappedName {
            path: format!("/SYSV{:08x} (deleted)", self.key).into(),
            device: device(),
            inode: self.id as u64,
        }
    }

    fn outlives_its_area(&self) -> bool {
        let stays =
            |it: &mut Object<Segment>| it.perm.mode & SHM_DEST == 0 || it.body.cache.mappings() > 1;
        self.segments.lock().find(self.id).is_ok_and(stays)
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let mut segments = self.segments.lock();
        if let Ok(segment) = segments.find(self.id) {
            segment.body.attachments -= 1;
            segment.body.status.dtime = now();
            collect(&mut segments, self.id);
        }
    }
}

/// Frees a segment if it has been removed and nothing maps it.
fn collect(segments: &mut Registry<Segment>, id: i32) {
    let is_dead =
        |it: &mut Object<Segment>| it.perm.mode & SHM_DEST != 0 && it.body.attachments == 0;
    if segments.find(id).is_ok_and(is_dead) {
        segments.remove(id);
    }
}

pub(super) fn shmget(task: &mut Task, key: i32, size: u64, flags: GetFlags) -> Result<i32> {
    let make = || {
        let len = size.checked_next_multiple_of(PAGE_SIZE as u64);
        let len = len
            .filter(|&len| len > 0 && size <= MAX_SIZE.get())
            .ok_or(Errno::EINVAL)?;
        if flags.contains(GetFlags::HUGETLB) {
            return Err(Errno::EINVAL);
        }
        let cache = PageCache::new();
        cache.set_len(len).or(Err(Errno::EINVAL))?;
        let status = ShmStatus {
            segsz: size,
            cpid: task.pid(),
            ..ShmStatus::default()
        };
        Ok(Segment {
            cache,
            attachments: 0,
            status,
        })
    };
    let fits = |segment: &Segment| size <= segment.status.segsz;
    (objects(task).segments.lock()).get(task.credentials(), (key, flags), fits, make)
}

pub(super) fn shmat(
    task: &mut Task,
    id: i32,
    Address(address): Address,
    flags: AttachFlags,
) -> Result<usize> {
    let start = address - address % PAGE_SIZE;
    let placement = match (address, flags.contains(AttachFlags::REMAP)) {
        _ if start != address && !flags.contains(AttachFlags::RND) => return Err(Errno::EINVAL),
        (_, true) if start == 0 => return Err(Errno::EINVAL),
        (_, true) => Placement::Fixed(start),
        (0, false) => Placement::Anywhere { hint: 0 },
        (_, false) => Placement::FixedIfFree(start),
    };
    let (may_write, runs) = (
        !flags.contains(AttachFlags::RDONLY),
        flags.contains(AttachFlags::EXEC),
    );
    let (mut prot, mut access) = (Prot::READ, Access::READ);
    prot.set(Prot::WRITE, may_write);
    prot.set(Prot::EXEC, runs);
    access.set(Access::WRITE, may_write);
    access.set(Access::EXECUTE, runs);

    let mut segments = objects(task).segments.lock();
    let Object { perm, body, .. } = segments.open(task.credentials(), id, access)?;
    body.attachments += 1;
    (body.status.atime, body.status.lpid) = (now(), task.pid());
    let (cache, key) = (body.cache.clone(), perm.key);
    drop(segments);
    let mapped = task.memory().map(Mapping {
        placement,
        len: cache.len() as usize,
        prot,
        shared: true,
        grows_down: false,
        backing: Backing::File {
            cache,
            offset: 0,
            may_write,
            file: Some(Arc::new(Attachment {
                id,
                key,
                segments: objects(task).segments.clone(),
            })),
        },
        label: None,
    });
    mapped.map_err(|errno| match errno {
        Errno::EEXIST => Errno::EINVAL,
        _ => errno,
    })
}

pub(super) fn shmdt(task: &mut Task, Address(address): Address) -> Result<()> {
    let segment_at = |region: &Region| {
        let starts_there = region.range.start.wrapping_sub(region.offset as usize) == address;
        let name = region.file.as_ref().filter(|_| starts_there)?.describe();
        (name.device == device()).then_some(name.inode as i32)
    };
    let regions = task.memory().regions();
    let id = regions.iter().find_map(segment_at).ok_or(Errno::EINVAL)?;
    for region in regions.iter().filter(|it| segment_at(it) == Some(id)) {
        (task.memory()).unmap(region.range.start, region.range.len())?;
    }
    if let Ok(Object { body, .. }) = objects(task).segments.lock().find(id) {
        (body.status.dtime, body.status.lpid) = (now(), task.pid());
    }
    Ok(())
}

pub(super) fn shmctl(
    task: &mut Task,
    id: i32,
    command: u32,
    at: UserPtr<ShmStatus>,
) -> Result<i32> {
    let who = task.credentials();
    match command {
        IPC_STAT => return status(task, (By::Id, id), at),
        SHM_STAT => return status(task, (By::Index, id), at),
        SHM_STAT_ANY => return status(task, (By::AnyIndex, id), at),
        IPC_INFO | SHM_INFO => {
            match command {
                IPC_INFO => at.cast().write(&limits()),
                _ => at.cast().write(&usage(task)),
            }?;
            return Ok(objects(task).segments.lock().highest_index());
        }
        IPC_SET => {
            let new = at.read()?.perm;
            objects(task).segments.lock().own(who, id)?.set(who, new)?;
        }
        IPC_RMID => {
            let mut segments = objects(task).segments.lock();
            segments.own(who, id)?.perm.mode |= SHM_DEST;
            segments.unname(id)?;
            collect(&mut segments, id);
        }
        SHM_LOCK => objects(task).segments.lock().own(who, id)?.perm.mode |= SHM_LOCKED,
        SHM_UNLOCK => objects(task).segments.lock().own(who, id)?.perm.mode &= !SHM_LOCKED,
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}

fn status(task: &Task, which: (By, i32), out: UserPtr<ShmStatus>) -> Result<i32> {
    let describe = |segment: &Object<Segment>| ShmStatus {
        perm: segment.shown(task.credentials()),
        cpid: task.show_pid(segment.body.status.cpid),
        lpid: task.show_pid(segment.body.status.lpid),
        ctime: segment.changed,
        nattch: segment.body.cache.mappings() as u64,
        ..segment.body.status
    };
    let (status, result) =
        (objects(task).segments.lock()).status(task.credentials(), which, describe)?;
    out.write(&status).map(|()| result)
}

fn usage(task: &Task) -> ShmUsage {
    let mut usage = ShmUsage::default();
    for Segment { cache, .. } in objects(task).segments.lock().bodies() {
        usage.used_ids += 1;
        usage.tot += cache.len() / PAGE_SIZE as u64;
        usage.rss += cache.resident_bytes() / PAGE_SIZE as u64;
    }
    usage
}

pub(super) fn list(objects: &Objects, who: &Credentials, out: &mut Text) -> Result<()> {
    writeln!(
        out,
        "key shmid perms size cpid lpid nattch uid gid cuid cgid atime dtime ctime rss swap"
    )?;
    objects
        .segments
        .lock()
        .list(who, out, |Segment { cache, status, .. }| {
            let [creator, last] = [status.cpid, status.lpid].map(|pid| who.pids.show(pid).into());
            [
                vec![status.segsz, creator, last, cache.mappings() as u64],
                vec![status.atime, status.dtime],
                vec![cache.resident_bytes(), 0],
            ]
        })
}
