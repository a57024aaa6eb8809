//! `/proc/PID` and `/proc/PID/task/TID`: their shape, and their smaller files.

use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use fs::{Caller, FsContext, Link};
use linux_abi::task::{Resource, Rlimit};
use linux_abi::{Capabilities, Errno, Result};
use task::{Name, Program, Thread};

use super::{descriptors, maps, memory, mounts, namespaces, network, status};
use crate::synthetic::{Entry, Numbered, Subject, Text, value};

pub(super) static PROCESSES: Numbered = Numbered {
    prefix: "",
    entry: &Entry::directory("", ENTRIES.split_at(ENTRIES.len() - 1).0),
    next: |subject, from| {
        let all = core::iter::successors(task::next_process(after(subject, from)), |last| {
            task::next_process(last.pid() + 1)
        });
        all.map(|process| subject.pids.show(process.pid()))
            .find(|&pid| pid != 0)
    },
    find: |subject, tid| Some(subject.of(&*task::find_thread(subject.pids.find(tid))?, false)),
};

static THREADS: Numbered = Numbered {
    prefix: "",
    entry: &Entry::directory("", ENTRIES.split_at(1).1),
    next: |subject, from| {
        Some(
            subject.pids.show(
                subject
                    .task
                    .as_ref()?
                    .0
                    .next_thread(after(subject, from))?
                    .tid(),
            ),
        )
    },
    find: |subject, tid| {
        let thread = task::find_thread(subject.pids.find(tid))?;
        Arc::ptr_eq(thread.process(), &subject.task.as_ref()?.0).then(|| subject.of(&thread, true))
    },
};

/// The kernel's id from which to look for what follows `from - 1`, which has just been listed.
fn after(subject: &Subject, from: u32) -> u32 {
    from.checked_sub(1)
        .map_or(0, |last| subject.pids.find(last) + 1)
}

/// Only a process has the first, and only a thread the last.
static ENTRIES: [Entry; 30 + 2 * cfg!(feature = "fuzz") as usize] = [
    Entry::numbered("task", &[], &THREADS),
    Entry::file("auxv", auxv).mode(0o400).private(),
    value!("cgroup", "0::/"),
    Entry::file("cmdline", cmdline),
    Entry::setting("comm", comm, set_comm),
    value!("cpuset", "/"),
    Entry::link("cwd", |subject, caller| {
        Ok(Link::Jump(context(subject, caller)?.cwd()))
    }),
    Entry::file("environ", environ).mode(0o400).private(),
    Entry::link("exe", |subject, caller| {
        let program = subject.inspect(caller)?.process().program();
        let file = &program.ok_or(Errno::ENOENT)?.file;
        Ok(Link::Jump(file.location().clone()))
    }),
    Entry::numbered("fd", &[], &descriptors::LINKS).mode(0o500),
    Entry::numbered("fdinfo", &[], &descriptors::DESCRIPTIONS),
    namespaces::GID_MAP,
    Entry::file("limits", limits),
    Entry::file("maps", maps::maps).private(),
    Entry::special("mem", memory::open).private(),
    Entry::file("mountinfo", mounts::mountinfo),
    Entry::file("mounts", mounts::mounts),
    Entry::directory("net", network::ALL),
    Entry::directory("ns", namespaces::ALL).mode(0o511),
    Entry::file("oom_score", |subject, _, out| {
        writeln!(out, "{}", subject.thread()?.process().oom_score())
    }),
    Entry::setting("oom_score_adj", oom_score_adj, set_oom_score_adj),
    Entry::link("root", |subject, caller| {
        Ok(Link::Jump(context(subject, caller)?.root()))
    }),
    namespaces::SETGROUPS,
    Entry::file("smaps", maps::smaps).private(),
    Entry::file("smaps_rollup", maps::smaps_rollup).private(),
    Entry::file("stat", status::stat),
    Entry::file("statm", status::statm),
    Entry::file("status", status::status),
    namespaces::UID_MAP,
    #[cfg(feature = "fuzz")]
    crate::fuzz::FAIL_NTH,
    #[cfg(feature = "fuzz")]
    crate::fuzz::MAKE_IT_FAIL,
    Entry::file("children", |subject, _, out| {
        let thread = subject.thread()?;
        thread.try_for_each_child(|child| write!(out, "{} ", subject.pids.show(child)))
    }),
];

fn context(subject: &Subject, caller: &dyn Caller) -> Result<Arc<FsContext>> {
    subject.inspect(caller)?.fs_context().ok_or(Errno::ENOENT)
}

fn comm(subject: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    out.push(subject.thread()?.name().as_bytes())?;
    writeln!(out)
}

fn set_comm(subject: &Subject, caller: &dyn Caller, name: &[u8]) -> Result<()> {
    let thread = subject.thread()?;
    if thread.process().pid() != caller.pid() {
        return Err(Errno::EINVAL);
    }
    thread.set_name(Name::new(Name::new(name).as_bytes()));
    Ok(())
}

fn oom_score_adj(subject: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let adjustment = subject.thread()?.process().oom_adjustment.load(Relaxed);
    writeln!(out, "{adjustment}")
}

fn set_oom_score_adj(subject: &Subject, caller: &dyn Caller, text: &[u8]) -> Result<()> {
    let number = str::from_utf8(text).map(|text| text.trim_end_matches('\0').trim().parse());
    let Ok(Ok(adjustment @ -1000..=1000)) = number else {
        return Err(Errno::EINVAL);
    };
    if adjustment < 0 && !caller.credentials().can(Capabilities::SYS_RESOURCE) {
        return Err(Errno::EACCES);
    }
    let thread = subject.thread()?;
    thread.process().oom_adjustment.store(adjustment, Relaxed);
    Ok(())
}

/// Adds a part of the stack that `execve` made, and returns it. A zombie has none.
fn copy<'a>(
    thread: &Thread,
    pick: fn(&Program) -> Range<usize>,
    out: &'a mut Text,
) -> Result<&'a [u8]> {
    let Some((memory, program)) = thread.process().memory().zip(thread.process().program()) else {
        return Ok(&[]);
    };
    let (range, start) = (pick(&program), out.len());
    let read = memory.read_bytes(range.start, out.grow(range.len())?);
    if read.is_err() {
        out.truncate(start);
    }
    Ok(out.since(start))
}

/// A program that has written a title over the last NUL of its arguments shows that one string,
/// which may run on into its environment.
fn cmdline(subject: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let thread = subject.thread()?;
    if let [.., 1..=u8::MAX] = copy(&thread, |program| program.args.clone(), out)? {
        copy(&thread, |program| program.env.clone(), out)?;
        let end = out.since(0).iter().position(|&byte| byte == 0);
        out.truncate(end.map_or(usize::MAX, |end| end + 1));
    }
    Ok(())
}

/// Like [`copy`], for one who may look inside. It adds nothing if the program is replaced meanwhile.
fn copy_private(
    subject: &Subject,
    caller: &dyn Caller,
    pick: fn(&Program) -> Range<usize>,
    out: &mut Text,
) -> Result<()> {
    let (thread, memory) = (subject.thread()?, subject.memory(caller)?);
    copy(&thread, pick, out)?;
    if !memory
        .zip(thread.process().memory())
        .is_some_and(|(old, new)| Arc::ptr_eq(&old, &new))
    {
        out.truncate(0);
    }
    Ok(())
}

fn environ(subject: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    copy_private(subject, caller, |program| program.env.clone(), out)
}

fn auxv(subject: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    copy_private(subject, caller, |program| program.auxv.clone(), out)
}

fn limits(subject: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    /// A line for each resource, in order, with its unit after a colon.
    const NAMES: &str = "cpu time:seconds\nfile size:bytes\ndata size:bytes\nstack size:bytes\n\
        core file size:bytes\nresident set:bytes\nprocesses:processes\nopen files:files\n\
        locked memory:bytes\naddress space:bytes\nfile locks:locks\npending signals:signals\n\
        msgqueue size:bytes\nnice priority:\nrealtime priority:\nrealtime timeout:us";
    let thread = subject.thread()?;
    writeln!(
        out,
        "Limit                     Soft Limit           Hard Limit           Units     "
    )?;
    let names = NAMES.lines().filter_map(|line| line.split_once(':'));
    for (resource, (name, unit)) in Resource::ALL.into_iter().zip(names) {
        let Rlimit { soft, hard } = thread.process().limit(resource);
        write!(out, "Max {name:<22}")?;
        for value in [soft, hard] {
            match value {
                Rlimit::INFINITY => write!(out, "{:<21}", "unlimited"),
                _ => write!(out, "{value:<21}"),
            }?;
        }
        let width = if unit.is_empty() { 0 } else { 10 };
        writeln!(out, "{unit:<width$}")?;
    }
    Ok(())
}
