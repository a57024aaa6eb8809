//! `/sys/fs/cgroup`: the cell's limits and what it uses, as one read-only group of cgroup v2.
//! Runtimes size their heaps and thread pools by it.

use alloc::sync::Arc;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use fs::{Caller, Inode};
use hypercall::boot::CPU_PERIOD;
use linux_abi::Result;
use linux_abi::general::CGROUP2_SUPER_MAGIC;
use platform::{boot_info, counters};

use super::cpus::{List, all};
use crate::synthetic::{Entry, Subject, Text, value};
use crate::system::memory::Memory;

/// The CPU time that the cell is told it has, if that is less than it booted with.
pub static CPU_QUOTA: AtomicU64 = AtomicU64::new(u64::MAX);

static ROOT: Entry = Entry::directory(
    "",
    &[
        value!("cgroup.controllers", "cpuset cpu memory pids"),
        Entry::file("cgroup.procs", processes),
        Entry::file("cgroup.subtree_control", |_, _, _| Ok(())),
        Entry::file("cgroup.threads", threads),
        value!("cgroup.type", "domain"),
        Entry::file("cpu.max", |_, _, out| {
            writeln!(
                out,
                "{} {CPU_PERIOD}",
                CPU_QUOTA.load(Relaxed).min(boot_info().cpu_quota)
            )
        }),
        Entry::file("cpu.stat", cpu_stat),
        value!("cpu.weight", 100),
        value!("cpuset.cpus", List(all)),
        value!("cpuset.cpus.effective", List(all)),
        value!("cpuset.mems", 0),
        value!("cpuset.mems.effective", 0),
        value!("memory.current", Memory::now().used),
        Entry::file("memory.events", |_, _, out| {
            out.pairs(&[("oom", task::oom_kills()), ("oom_kill", task::oom_kills())])
        }),
        value!("memory.high", "max"),
        value!("memory.low", 0),
        value!("memory.max", Memory::now().total),
        value!("memory.min", 0),
        value!("memory.peak", peak_memory()),
        Entry::file("memory.stat", memory_stat),
        value!("memory.swap.current", 0),
        value!("memory.swap.max", 0),
        value!("pids.current", task::task_count()),
        value!("pids.max", task::task_limit()),
    ],
);

/// The root of a new view.
pub(crate) fn cgroup(pids: &fs::Pids) -> Arc<Inode> {
    crate::synthetic::root("cgroup2", CGROUP2_SUPER_MAGIC, &ROOT, pids)
}

fn processes(_: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    core::iter::successors(task::next_process(0), |last| {
        task::next_process(last.pid() + 1)
    })
    .filter(|process| !process.is_zombie())
    .try_for_each(|process| writeln!(out, "{}", caller.credentials().pids.show(process.pid())))
}

fn threads(_: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    let mut result = Ok(());
    task::for_each_thread(|thread| {
        if !thread.process().is_zombie() {
            result = result
                .and_then(|()| writeln!(out, "{}", caller.credentials().pids.show(thread.tid())));
        }
    });
    result
}

fn cpu_stat(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let used = task::census().cpu_time / 1000;
    out.pairs(&[
        ("usage_usec", used),
        ("user_usec", used),
        ("system_usec", 0),
        ("nr_periods", 0),
        ("nr_throttled", 0),
        ("throttled_usec", 0),
    ])
}

fn peak_memory() -> u64 {
    let peak = counters().peak_used_bytes.load(Relaxed);
    peak.max(Memory::now().used)
}

/// `anon` takes in the kernel's own memory.
fn memory_stat(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let Memory { used, files, .. } = Memory::now();
    out.pairs(&[
        ("anon", used - files),
        ("file", files),
        ("shmem", files),
        ("inactive_file", 0),
        ("active_file", 0),
        ("pgfault", counters().page_faults.load(Relaxed)),
    ])
}
