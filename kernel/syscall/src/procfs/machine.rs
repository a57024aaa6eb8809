//! The top of `/proc`: what describes the cell.

use alloc::format;

use fs::{Caller, Link};
use linux_abi::Result;
use linux_abi::fs::MountFlags;
use linux_abi::system::UtsField;
use linux_abi::time::NANOS_PER_SEC;

use super::{Entry, Subject, Text, process};
use crate::system::{self, cpu, names};

pub(super) static ROOT: Entry = Entry::directory("", &TOP, Some(process::PROCESSES));

static TOP: [Entry; 8] = [
    Entry::file("cpuinfo", cpuinfo),
    Entry::file("meminfo", meminfo),
    Entry::link("mounts", |_, _| Ok(Link::Text(b"self/mounts".into()))),
    Entry::link("self", |_, caller| {
        Ok(Link::Text(format!("{}", caller.pid()).into()))
    }),
    Entry::directory("sys", &[Entry::directory("kernel", &KERNEL, None)], None),
    Entry::link("thread-self", |_, caller| {
        Ok(Link::Text(
            format!("{}/task/{}", caller.pid(), caller.tid()).into(),
        ))
    }),
    Entry::file("uptime", uptime),
    Entry::file("version", version),
];

static KERNEL: [Entry; 6] = [
    Entry::file("domainname", |_, _, out| {
        name_line(&names::current().domainname, out)
    }),
    Entry::file("hostname", |_, _, out| {
        name_line(&names::current().nodename, out)
    }),
    Entry::file("osrelease", |_, _, out| writeln!(out, "{}", names::RELEASE)),
    Entry::file("ostype", |_, _, out| {
        name_line(&names::current().sysname, out)
    }),
    Entry::file("pid_max", |_, _, out| writeln!(out, "{}", task::PID_MAX)),
    Entry::file("version", |_, _, out| writeln!(out, "{}", names::VERSION)),
];

fn name_line(field: &UtsField, out: &mut Text) -> Result<()> {
    out.push(field.split(|&byte| byte == 0).next().unwrap_or_default())?;
    writeln!(out)
}

fn version(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    writeln!(out, "Linux version {} {}", names::RELEASE, names::VERSION)
}

fn uptime(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let hundredths = system::uptime() / (NANOS_PER_SEC / 100);
    writeln!(out, "{}.{:02} 0.00", hundredths / 100, hundredths % 100)
}

/// A cell has no swap, and no cache that it could drop.
fn meminfo(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let usage = pager::usage();
    let free = usage.limit.saturating_sub(usage.used);
    let lines = [
        ("MemTotal:", usage.limit),
        ("MemFree:", free),
        ("MemAvailable:", free),
        ("Buffers:", 0),
        ("Cached:", 0),
        ("SwapTotal:", 0),
        ("SwapFree:", 0),
        ("SReclaimable:", 0),
    ];
    lines
        .iter()
        .try_for_each(|(name, bytes)| writeln!(out, "{name:<16}{:>8} kB", bytes >> 10))
}

fn cpuinfo(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let cpu::Model {
        vendor,
        family,
        model,
        stepping,
        name,
        flags,
    } = cpu::model();
    let count = platform::cpus();
    (0..count).try_for_each(|index| {
        writeln!(
            out,
            "processor\t: {index}\nvendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\n\
            model name\t: {name}\nstepping\t: {stepping}\nphysical id\t: 0\nsiblings\t: {count}\n\
            core id\t\t: {index}\ncpu cores\t: {count}\nflags\t\t: {flags}\n"
        )
    })
}

pub(super) fn mounts(_: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    let root = caller.context().root();
    for mount in fs::mounts() {
        let (kind, flags) = (mount.inode().volume().name(), mount.mount_flags());
        write!(out, "{kind} ")?;
        out.push_escaped(&mount.path(&root), b" \t\n\\")?;
        write!(
            out,
            " {kind} {}",
            if flags.contains(MountFlags::RDONLY) {
                "ro"
            } else {
                "rw"
            }
        )?;
        for (name, _) in flags.difference(MountFlags::RDONLY).iter_names() {
            write!(out, ",{}", name.to_ascii_lowercase())?;
        }
        writeln!(out, " 0 0")?;
    }
    Ok(())
}
