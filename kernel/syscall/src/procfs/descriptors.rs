//! `/proc/PID/fd` and `/proc/PID/fdinfo`.

use alloc::sync::Arc;

use fs::{Caller, FdTable, File, Link};
use linux_abi::fs::{Fd, OpenFlags};
use linux_abi::{Errno, Result};

use crate::synthetic::{Entry, Numbered, Subject, Text};

pub(super) static LINKS: Numbered = each(&Entry::link("", link).mode(0o700));
pub(super) static DESCRIPTIONS: Numbered = each(&Entry::file("", describe).private());

const fn each(entry: &'static Entry) -> Numbered {
    Numbered {
        prefix: "",
        entry,
        next: |subject, from| {
            let files = subject.thread().ok()?.files()?;
            (from..files.extent() as u32).find(|&fd| files.get(Fd(fd as i32)).is_ok())
        },
        find: |subject, fd| {
            let files = subject.thread().ok()?.files()?;
            let flags = files.get(Fd(fd as i32)).ok()?.flags();
            let (reads, writes) = (u32::from(flags.reads()), u32::from(flags.writes()));
            Some(Subject {
                denied: !((reads * 0o500) | (writes * 0o300)),
                ..subject.with_number(fd)
            })
        },
    }
}

fn open_file(subject: &Subject, caller: &dyn Caller) -> Result<(Arc<FdTable>, Fd, Arc<File>)> {
    let files = subject.inspect(caller)?.files().ok_or(Errno::ENOENT)?;
    let fd = Fd(subject.number as i32);
    let file = files.get(fd).or(Err(Errno::ENOENT))?;
    Ok((files, fd, file))
}

fn link(subject: &Subject, caller: &dyn Caller) -> Result<Link> {
    let (.., file) = open_file(subject, caller)?;
    Ok(Link::Jump(file.location().clone()))
}

fn describe(subject: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    let (files, fd, file) = open_file(subject, caller)?;
    let mut flags = file.flags();
    flags.set(OpenFlags::CLOEXEC, files.is_close_on_exec(fd) == Ok(true));
    writeln!(
        out,
        "pos:\t{}\nflags:\t0{:o}",
        file.position(),
        flags.bits()
    )?;
    let (mount, inode) = (file.location().mount_id(), file.inode().number());
    writeln!(out, "mnt_id:\t{mount}\nino:\t{inode}")?;
    file.ops().describe(out).or(Err(Errno::ENOMEM))
}
