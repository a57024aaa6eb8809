//! `/proc`. Its shape is a static tree of [`Entry`]s. An inode is an entry, plus the task and the
//! descriptor that its path has named, and is made afresh at each lookup. It shows what the kernel
//! measures: other lines are left out, and other columns are 0.

mod machine;
mod process;
mod status;
mod text;

use alloc::boxed::Box;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use fs::{Attributes, Caller, DirEntry, FileOps, Inode, Link, Location, Node, Volume};
use linux_abi::fs::{FileType, MountFlags, OpenFlags};
use linux_abi::general::PROC_SUPER_MAGIC;
use linux_abi::task::Pid;
use linux_abi::{Capabilities, Errno, Result};
use task::{Process, Thread};

use self::text::{Text, TextFile};

/// Mounts a procfs on `at`.
pub fn mount_proc(at: &Location) -> Result<()> {
    let volume = Volume::new("proc", PROC_SUPER_MAGIC);
    let root = ProcNode {
        volume,
        entry: &machine::ROOT,
        number: 1,
        subject: Subject::default(),
    };
    fs::mount(
        at,
        root.into_inode(),
        MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
    )
}

/// One name, and what is behind it.
struct Entry {
    name: &'static str,
    mode: u32,
    /// Only one who may inspect the task may open it.
    private: bool,
    kind: Kind,
}

type Print = fn(&Subject, &dyn Caller, &mut Text) -> Result<()>;

enum Kind {
    File(Print),
    Link(fn(&Subject, &dyn Caller) -> Result<Link>),
    Directory(&'static [Entry], Option<Numbered>),
}

/// The part of a directory whose names are numbers: processes, threads or descriptors.
struct Numbered {
    entry: fn() -> &'static Entry,
    /// The lowest number in use that is at least the given one.
    next: fn(&Subject, u32) -> Option<u32>,
    find: fn(&Subject, u32) -> Option<Subject>,
}

impl Entry {
    const fn file(name: &'static str, print: Print) -> Self {
        Self {
            name,
            mode: 0o444,
            private: false,
            kind: Kind::File(print),
        }
    }

    const fn link(name: &'static str, read: fn(&Subject, &dyn Caller) -> Result<Link>) -> Self {
        Self {
            name,
            mode: 0o777,
            private: false,
            kind: Kind::Link(read),
        }
    }

    const fn directory(
        name: &'static str,
        entries: &'static [Self],
        numbered: Option<Numbered>,
    ) -> Self {
        Self {
            name,
            mode: 0o555,
            private: false,
            kind: Kind::Directory(entries, numbered),
        }
    }

    fn file_type(&self) -> FileType {
        match self.kind {
            Kind::File(_) => FileType::Regular,
            Kind::Link(_) => FileType::Symlink,
            Kind::Directory(..) => FileType::Directory,
        }
    }
}

/// What an inode is about.
#[derive(Clone, Default)]
struct Subject {
    /// The process is held so that a later one with its id isn't mistaken for it.
    task: Option<(Arc<Process>, Pid)>,
    /// It is under `task/`, so its accounts are the thread's own.
    is_thread: bool,
    descriptor: u32,
}

impl Subject {
    fn thread(&self) -> Result<Arc<Thread>> {
        let (process, tid) = self.task.as_ref().ok_or(Errno::ESRCH)?;
        let thread = task::find_thread(*tid);
        thread
            .filter(|thread| Arc::ptr_eq(thread.process(), process))
            .ok_or(Errno::ESRCH)
    }

    /// The thread, if the caller may look inside it: Linux's rule for reading with `ptrace`.
    fn inspect(&self, caller: &dyn Caller) -> Result<Arc<Thread>> {
        let thread = self.thread()?;
        let (ours, theirs) = (caller.credentials(), thread.credentials());
        let same = |id, ids: fs::Ids| [ids.real, ids.effective, ids.saved] == [id; 3];
        let is_peer = same(ours.user.fs, theirs.user)
            && same(ours.group.fs, theirs.group)
            && ours.effective.contains(theirs.permitted)
            && thread.process().dumpable.load(Relaxed);
        let allowed =
            is_peer || caller.pid() == thread.process().pid() || ours.can(Capabilities::SYS_PTRACE);
        allowed.then_some(thread).ok_or(Errno::EACCES)
    }
}

struct ProcNode {
    volume: Arc<Volume>,
    entry: &'static Entry,
    number: u64,
    subject: Subject,
}

impl ProcNode {
    fn into_inode(self) -> Arc<Inode> {
        let owner = self.subject.thread().map(|thread| thread.credentials());
        let (uid, gid) = owner.map_or((0, 0), |owner| {
            (owner.user.effective, owner.group.effective)
        });
        let (kind, mode) = (self.entry.file_type(), self.entry.mode);
        Inode::new(
            &self.volume.clone(),
            Attributes {
                number: self.number,
                kind,
                mode,
                uid,
                gid,
            },
            self,
        )
    }

    /// A child's inode number. It is a hash of the path, so it is the same at each lookup.
    fn number_of(&self, name: &[u8]) -> u64 {
        let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        name.iter().chain(b"/").fold(self.number, mix) & i64::MAX as u64
    }

    fn children(&self) -> Result<(&'static [Entry], Option<&'static Numbered>)> {
        let Kind::Directory(entries, numbered) = &self.entry.kind else {
            return Err(Errno::ENOTDIR);
        };
        if self.subject.task.is_some() && self.subject.thread().is_err() {
            return Err(Errno::ENOENT);
        }
        Ok((entries, numbered.as_ref()))
    }
}

impl Node for ProcNode {
    fn lookup(&self, _: &dyn Caller, name: &[u8]) -> Result<Arc<Inode>> {
        let (entries, numbered) = self.children()?;
        let found = match entries.iter().find(|entry| entry.name.as_bytes() == name) {
            Some(entry) => Some((entry, self.subject.clone())),
            None => numbered
                .zip(parse_number(name))
                .and_then(|(numbered, number)| {
                    Some(((numbered.entry)(), (numbered.find)(&self.subject, number)?))
                }),
        };
        let (entry, subject) = found.ok_or(Errno::ENOENT)?;
        Ok(Self {
            volume: self.volume.clone(),
            entry,
            number: self.number_of(name),
            subject,
        }
        .into_inode())
    }

    fn list(&self, _: &dyn Caller) -> Result<Vec<DirEntry>> {
        let (entries, numbered) = self.children()?;
        let mut list = Vec::new();
        let mut add = |name: &str, entry: &Entry| {
            list.try_reserve(1).or(Err(Errno::ENOMEM))?;
            let number = self.number_of(name.as_bytes());
            list.push(DirEntry {
                name: name.into(),
                number,
                kind: entry.file_type(),
            });
            Ok(())
        };
        entries
            .iter()
            .try_for_each(|entry| add(entry.name, entry))?;
        let mut from = 0;
        while let Some(numbered) = numbered
            && let Some(number) = (numbered.next)(&self.subject, from)
        {
            add(&number.to_string(), (numbered.entry)())?;
            from = number + 1;
        }
        Ok(list)
    }

    fn link(&self, caller: &dyn Caller) -> Result<Link> {
        match self.entry.kind {
            Kind::Link(read) => read(&self.subject, caller),
            _ => Err(Errno::EINVAL),
        }
    }

    fn open(&self, caller: &dyn Caller, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        if self.entry.private {
            self.subject.inspect(caller)?;
        }
        match self.entry.kind {
            Kind::File(_) if flags.intersects(OpenFlags::WRONLY | OpenFlags::RDWR) => {
                Err(Errno::EACCES)
            }
            Kind::File(print) => Ok(Box::new(TextFile::new(print, self.subject.clone()))),
            _ => Err(Errno::ENXIO),
        }
    }
}

/// Reads a number as it would be listed: with no sign and no leading zero.
fn parse_number(name: &[u8]) -> Option<u32> {
    match name {
        [b'0'] | [b'1'..=b'9', ..] => str::from_utf8(name).ok()?.parse().ok(),
        _ => None,
    }
}
