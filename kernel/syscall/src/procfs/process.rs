//! `/proc/PID` and `/proc/PID/task/TID`: a task's files, links and memory.

use alloc::sync::Arc;
use core::ops::Range;

use fs::{Caller, File, Link};
use linux_abi::fs::{Fd, device_parts};
use linux_abi::mm::Prot;
use linux_abi::{Errno, Result};
use task::{Program, Thread};

use super::{Entry, Numbered, Subject, Text, machine, status};

/// The column at which a mapping's name starts.
const NAME_COLUMN: usize = 73;

pub(super) const PROCESSES: Numbered = Numbered {
    entry: || &PROCESS,
    next: |_, from| Some(task::next_process(from)?.pid()),
    find: |_, tid| Some(subject_of(&*task::find_thread(tid)?, false)),
};

static PROCESS: Entry = Entry::directory("", &ENTRIES, None);
static DESCRIPTOR: Entry = Entry::link("", |subject, caller| {
    subject.inspect(caller)?;
    jump(open_file(subject, subject.descriptor).as_ref())
});
/// A thread's directory has all of a process's but the first.
static THREAD: Entry = Entry::directory("", ENTRIES.split_at(1).1, None);

const THREADS: Numbered = Numbered {
    entry: || &THREAD,
    next: |subject, from| Some(subject.task.as_ref()?.0.next_thread(from)?.tid()),
    find: |subject, tid| {
        let task = Some((subject.task.as_ref()?.0.clone(), tid));
        Some(subject_of(
            &*Subject {
                task,
                ..Subject::default()
            }
            .thread()
            .ok()?,
            true,
        ))
    },
};

const DESCRIPTORS: Numbered = Numbered {
    entry: || &DESCRIPTOR,
    next: |subject, from| {
        let files = subject.thread().ok()?.files()?;
        (from..files.extent() as u32).find(|&fd| files.get_any(Fd(fd as i32)).is_ok())
    },
    find: |subject, descriptor| {
        open_file(subject, descriptor).map(|_| Subject {
            descriptor,
            ..subject.clone()
        })
    },
};

static ENTRIES: [Entry; 13] = [
    Entry::directory("task", &[], Some(THREADS)),
    Entry::file("cmdline", |subject, _, out| {
        strings(&*subject.thread()?, |program| &program.args, out)
    }),
    Entry::file("comm", |subject, _, out| {
        out.push(subject.thread()?.name().as_bytes())?;
        writeln!(out)
    }),
    Entry::link("cwd", |subject, caller| {
        Ok(Link::Jump(
            subject
                .inspect(caller)?
                .fs_context()
                .ok_or(Errno::ENOENT)?
                .cwd(),
        ))
    }),
    Entry {
        mode: 0o400,
        private: true,
        ..Entry::file("environ", environ)
    },
    Entry::link("exe", |subject, caller| {
        jump(
            subject
                .inspect(caller)?
                .process()
                .program()
                .as_ref()
                .map(|program| &program.file),
        )
    }),
    Entry {
        mode: 0o500,
        ..Entry::directory("fd", &[], Some(DESCRIPTORS))
    },
    Entry {
        private: true,
        ..Entry::file("maps", maps)
    },
    Entry::file("mounts", machine::mounts),
    Entry::link("root", |subject, caller| {
        Ok(Link::Jump(
            subject
                .inspect(caller)?
                .fs_context()
                .ok_or(Errno::ENOENT)?
                .root(),
        ))
    }),
    Entry::file("stat", status::stat),
    Entry::file("statm", status::statm),
    Entry::file("status", status::status),
];

fn subject_of(thread: &Thread, is_thread: bool) -> Subject {
    Subject {
        task: Some((thread.process().clone(), thread.tid())),
        is_thread,
        descriptor: 0,
    }
}

fn open_file(subject: &Subject, descriptor: u32) -> Option<Arc<File>> {
    subject
        .thread()
        .ok()?
        .files()?
        .get_any(Fd(descriptor as i32))
        .ok()
}

fn jump(file: Option<&Arc<File>>) -> Result<Link> {
    Ok(Link::Jump(file.ok_or(Errno::ENOENT)?.location().clone()))
}

fn environ(subject: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    strings(&*subject.inspect(caller)?, |program| &program.env, out)
}

/// Copies strings from where `execve` put them. A zombie has none.
fn strings(thread: &Thread, pick: fn(&Program) -> &Range<usize>, out: &mut Text) -> Result<()> {
    let Some((memory, program)) = thread.process().memory().zip(thread.process().program()) else {
        return Ok(());
    };
    let range = pick(&program);
    if memory
        .read_bytes(range.start, out.grow(range.len())?)
        .is_err()
    {
        *out = Text::default();
    }
    Ok(())
}

fn maps(subject: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    let Some(memory) = subject.inspect(caller)?.process().memory() else {
        return Ok(());
    };
    for region in memory.regions() {
        let line = out.len();
        write!(out, "{:08x}-{:08x} ", region.range.start, region.range.end)?;
        let letters = [(Prot::READ, b'r'), (Prot::WRITE, b'w'), (Prot::EXEC, b'x')];
        out.push(&letters.map(|(prot, letter)| {
            if region.prot.contains(prot) {
                letter
            } else {
                b'-'
            }
        }))?;
        let file = region.file.map(|file| file.describe());
        let (offset, device, inode) = file
            .as_ref()
            .map_or((0, 0, 0), |file| (region.offset, file.device, file.inode));
        let (major, minor) = device_parts(device);
        let sharing = if region.shared { 's' } else { 'p' };
        write!(
            out,
            "{sharing} {offset:08x} {major:02x}:{minor:02x} {inode} "
        )?;
        if let Some(name) = file
            .as_ref()
            .map(|file| &file.path[..])
            .or(region.label.map(str::as_bytes))
        {
            let padding = (line + NAME_COLUMN).saturating_sub(out.len());
            out.grow(padding)?.fill(b' ');
            out.push_escaped(name, b"\n")?;
        }
        writeln!(out)?;
    }
    Ok(())
}
