//! The top of `/proc`: what describes the cell.

use alloc::format;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use fs::{Caller, Link};
use linux_abi::Result;
use linux_abi::mm::PAGE_SIZE;
use linux_abi::time::NANOS_PER_SEC;
use platform::{clock, cpus};

use super::{mounts, process, settings};
use crate::synthetic::{Entry, Subject, Text, value};
use crate::system::memory::Memory;
use crate::system::{self, cpu, load, names, ticks};

pub(super) static ROOT: Entry = Entry::numbered("", &TOP, &process::PROCESSES);

static TOP: [Entry; 17] = [
    Entry::file("cgroups", cgroups),
    value!("cmdline", ""),
    Entry::file("cpuinfo", cpuinfo),
    Entry::file("filesystems", mounts::filesystems),
    Entry::file("loadavg", loadavg),
    Entry::file("meminfo", meminfo),
    Entry::link("mounts", |_, _| Ok(Link::Text(b"self/mounts".into()))),
    Entry::link("net", |_, _| Ok(Link::Text(b"self/net".into()))),
    Entry::link("self", |subject, caller| {
        Ok(Link::Text(
            format!("{}", shown(subject, caller.pid())?).into(),
        ))
    }),
    Entry::file("stat", stat),
    value!("swaps", "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority"),
    Entry::directory("sys", settings::ALL),
    Entry::directory("sysvipc", crate::ipc::LISTS),
    Entry::link("thread-self", |subject, caller| {
        let path = format!(
            "{}/task/{}",
            shown(subject, caller.pid())?,
            shown(subject, caller.tid())?
        );
        Ok(Link::Text(path.into()))
    }),
    Entry::file("uptime", uptime),
    Entry::file("version", version),
    Entry::file("vmstat", vmstat),
];

fn shown(subject: &Subject, pid: u32) -> Result<u32> {
    Some(subject.pids.show(pid))
        .filter(|&pid| pid != 0)
        .ok_or(linux_abi::Errno::ENOENT)
}

fn version(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    writeln!(out, "Linux version {} {}", names::RELEASE, names::VERSION)
}

/// Hierarchy 0 is that of cgroup v2. The JVM looks no further unless it finds all of these.
fn cgroups(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    writeln!(out, "#subsys_name\thierarchy\tnum_cgroups\tenabled")?;
    ["cpuset", "cpu", "cpuacct", "memory", "pids"]
        .iter()
        .try_for_each(|name| writeln!(out, "{name}\t0\t1\t1"))
}

/// The time of all the CPUs that the cell hasn't used, in ticks. It never goes back.
fn idle_ticks(busy: u64) -> u64 {
    static MOST: AtomicU64 = AtomicU64::new(0);
    let idle = (ticks(system::uptime()) * cpus() as u64).saturating_sub(ticks(busy));
    MOST.fetch_max(idle, Relaxed).max(idle)
}

fn hundredths(out: &mut Text, value: u64, end: char) -> Result<()> {
    write!(out, "{}.{:02}{end}", value / 100, value % 100)
}

fn uptime(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    hundredths(out, ticks(system::uptime()), ' ')?;
    hundredths(out, idle_ticks(task::census().cpu_time), '\n')
}

fn loadavg(subject: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    for average in load::averages() {
        hundredths(out, (average * 100 + load::ONE / 2) / load::ONE, ' ')?;
    }
    let census = task::census();
    let (running, all) = (census.running, task::task_count());
    writeln!(
        out,
        "{running}/{all} {}",
        subject.pids.last().unwrap_or(census.last_pid)
    )
}

/// The host moves carriers between CPUs unseen, so each CPU shows an equal share.
fn stat(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let (census, count) = (task::census(), cpus() as u64);
    let (busy, idle) = (ticks(census.cpu_time), idle_ticks(census.cpu_time));
    writeln!(out, "cpu  {busy} 0 0 {idle} 0 0 0 0 0 0")?;
    for cpu in 0..count {
        let share = |ticks| (ticks + cpu) / count;
        let (busy, idle) = (share(busy), share(idle));
        writeln!(out, "cpu{cpu} {busy} 0 0 {idle} 0 0 0 0 0 0")?;
    }
    let boot = clock::realtime().saturating_sub(system::uptime());
    out.pairs(&[
        ("intr", 0),
        ("ctxt", 0),
        ("btime", boot / NANOS_PER_SEC),
        ("processes", census.started),
        ("procs_running", census.running as u64),
        ("procs_blocked", 0),
    ])
}

/// A cell has no swap, and no cache of file data that it could drop: that is the host's.
fn meminfo(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let memory = Memory::now();
    let lines = [
        ("MemTotal:", memory.total),
        ("MemFree:", memory.free()),
        ("MemAvailable:", memory.free()),
        ("Buffers:", 0),
        ("Cached:", memory.files),
        ("SwapCached:", 0),
        ("Active:", memory.used),
        ("Inactive:", 0),
        ("SwapTotal:", 0),
        ("SwapFree:", 0),
        ("Dirty:", 0),
        ("Writeback:", 0),
        ("Shmem:", memory.files),
        ("SReclaimable:", 0),
    ];
    lines
        .iter()
        .try_for_each(|&(name, bytes)| out.kilobytes(name, 16, bytes))
}

fn vmstat(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let (memory, page) = (Memory::now(), PAGE_SIZE as u64);
    out.pairs(&[
        ("nr_free_pages", memory.free() / page),
        ("nr_file_pages", memory.files / page),
        ("nr_shmem", memory.files / page),
        ("pgpgin", 0),
        ("pgpgout", 0),
        ("pswpin", 0),
        ("pswpout", 0),
        ("pgfault", platform::counters().page_faults.load(Relaxed)),
        ("pgmajfault", 0),
        ("oom_kill", task::oom_kills()),
    ])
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
    let count = cpus();
    (0..count).try_for_each(|index| {
        writeln!(
            out,
            "processor\t: {index}\nvendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\n\
            model name\t: {name}\nstepping\t: {stepping}\nphysical id\t: 0\nsiblings\t: {count}\n\
            core id\t\t: {index}\ncpu cores\t: {count}\nflags\t\t: {flags}\n"
        )
    })
}
