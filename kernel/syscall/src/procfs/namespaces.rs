//! `/proc/PID/ns`, and the files that set a user namespace up.

use fs::{Caller, IdKind, Link};
use linux_abi::task::CloneFlags;
use linux_abi::{Errno, Result};
use task::AnyNamespace;

use crate::synthetic::{Entry, Subject, Text};
use crate::task::namespaces::Handle;

macro_rules! link {
    ($name:literal, $kind:ident) => {
        Entry::link($name, |subject, caller| {
            Ok(Link::Jump(
                Handle::of(&*subject.inspect(caller)?, CloneFlags::$kind)?.into_location(),
            ))
        })
    };
}

pub(super) const ALL: &[Entry] = &[
    link!("cgroup", NEWCGROUP),
    link!("ipc", NEWIPC),
    link!("mnt", NEWNS),
    link!("net", NEWNET),
    link!("pid", NEWPID),
    Entry::link("pid_for_children", |subject, caller| {
        let pids = subject
            .inspect(caller)?
            .namespaces()
            .ok_or(Errno::ENOENT)?
            .child_pids
            .clone();
        Ok(Link::Jump(
            Handle::Of(AnyNamespace::Pids(pids)).into_location(),
        ))
    }),
    link!("time", NEWTIME),
    link!("user", NEWUSER),
    link!("uts", NEWUTS),
];

macro_rules! map {
    ($name:literal, $kind:ident) => {
        Entry::setting(
            $name,
            |subject, caller, out| map(subject, caller, IdKind::$kind, out),
            |subject, caller, text| {
                subject.thread()?.credentials().users.set_map(
                    IdKind::$kind,
                    [subject.opener()?, caller.credentials()],
                    text,
                )
            },
        )
    };
}

pub(super) const UID_MAP: Entry = map!("uid_map", User);
pub(super) const GID_MAP: Entry = map!("gid_map", Group);
pub(super) const SETGROUPS: Entry = Entry::setting("setgroups", setgroups, set_setgroups);

fn map(subject: &Subject, caller: &dyn Caller, kind: IdKind, out: &mut Text) -> Result<()> {
    let who = subject.thread()?.credentials();
    let mut lines = who.users.map(kind, &caller.credentials().users);
    lines.try_for_each(|[inner, outer, len]| writeln!(out, "{inner:10} {outer:10} {len:10}"))
}

fn setgroups(subject: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let is_allowed = subject.thread()?.credentials().users.allows_setgroups();
    writeln!(out, "{}", if is_allowed { "allow" } else { "deny" })
}

fn set_setgroups(subject: &Subject, _: &dyn Caller, text: &[u8]) -> Result<()> {
    let allow = match text.trim_ascii_end() {
        b"allow" => true,
        b"deny" => false,
        _ => return Err(Errno::EINVAL),
    };
    subject
        .thread()?
        .credentials()
        .users
        .set_setgroups(subject.opener()?, allow)
}
