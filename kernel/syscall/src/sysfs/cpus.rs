//! `/sys/devices/system`. The cell's CPUs are numbered from 0, as the cores of one package on one
//! node. Which of the host's they are isn't shown.

use core::fmt::{self, Display, Formatter};

use fs::Caller;
use linux_abi::Result;
use platform::cpus;

use crate::synthetic::{Entry, Numbered, Subject, Text, value};
use crate::system::memory::Memory;
use crate::task::MOST_CPUS;

pub(super) const SYSTEM: &[Entry] = &[
    Entry::numbered(
        "cpu",
        &[
            value!("isolated", ""),
            value!("kernel_max", MOST_CPUS - 1),
            value!("offline", ""),
            value!("online", List(all)),
            value!("possible", List(all)),
            value!("present", List(all)),
        ],
        &CPUS,
    ),
    Entry::directory(
        "node",
        &[
            value!("has_cpu", 0),
            value!("has_memory", 0),
            Entry::directory("node0", NODE),
            value!("online", 0),
            value!("possible", 0),
        ],
    ),
];

const CPUS: Numbered = Numbered {
    prefix: "cpu",
    entry: &Entry::directory(
        "",
        &[value!("online", 1), Entry::directory("topology", TOPOLOGY)],
    ),
    next: |_, from| all(from as usize).then_some(from),
    find: |subject, cpu| all(cpu as usize).then(|| subject.with_number(cpu)),
};

const TOPOLOGY: &[Entry] = &[
    Entry::file("core_cpus", own_mask),
    Entry::file("core_cpus_list", own_number),
    Entry::file("core_id", own_number),
    value!("core_siblings", Mask(all)),
    value!("core_siblings_list", List(all)),
    value!("package_cpus", Mask(all)),
    value!("package_cpus_list", List(all)),
    value!("physical_package_id", 0),
    Entry::file("thread_siblings", own_mask),
    Entry::file("thread_siblings_list", own_number),
];

const NODE: &[Entry] = &[
    value!("cpulist", List(all)),
    value!("cpumap", Mask(all)),
    value!("distance", 10),
    Entry::file("meminfo", |_, _, out| {
        let memory = Memory::now();
        out.kilobytes("Node 0 MemTotal:", 23, memory.total)?;
        out.kilobytes("Node 0 MemFree:", 23, memory.free())?;
        out.kilobytes("Node 0 MemUsed:", 23, memory.used)
    }),
];

fn own_number(subject: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    writeln!(out, "{}", subject.number)
}

fn own_mask(subject: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    writeln!(out, "{}", Mask(|cpu| cpu == subject.number as usize))
}

/// Whether the cell has a CPU.
pub(super) fn all(cpu: usize) -> bool {
    cpu < cpus()
}

/// Shows the CPUs that a function picks as ranges, such as `0-3,6`.
pub(crate) struct List<F>(pub F);
/// Shows them as bits, in groups of 32.
pub(crate) struct Mask<F>(pub F);

impl<F: Fn(usize) -> bool> Display for List<F> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        show_list(&self.0, cpus(), out)
    }
}

impl<F: Fn(usize) -> bool> Display for Mask<F> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        show_mask(&self.0, cpus(), out)
    }
}

fn show_list(has: &dyn Fn(usize) -> bool, count: usize, out: &mut dyn fmt::Write) -> fmt::Result {
    let (mut from, mut comma) = (0, "");
    while let Some(first) = (from..count).find(|&cpu| has(cpu)) {
        from = (first..count).find(|&cpu| !has(cpu)).unwrap_or(count);
        write!(out, "{comma}{first}")?;
        if from - first > 1 {
            write!(out, "-{}", from - 1)?;
        }
        comma = ",";
    }
    Ok(())
}

fn show_mask(has: &dyn Fn(usize) -> bool, count: usize, out: &mut dyn fmt::Write) -> fmt::Result {
    (0..count).step_by(4).rev().try_for_each(|first| {
        let picked = (first..count).take(4).filter(|&cpu| has(cpu));
        let digit: u32 = picked.map(|cpu| 1 << (cpu - first)).sum();
        let comma = if first > 0 && first % 32 == 0 {
            ","
        } else {
            ""
        };
        write!(out, "{digit:x}{comma}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_of_cpus_are_shown_as_linux_shows_them() {
        let show = |has: &dyn Fn(usize) -> bool, count| {
            let (mut list, mut mask) = (String::new(), String::new());
            show_list(has, count, &mut list).unwrap();
            show_mask(has, count, &mut mask).unwrap();
            format!("{list} {mask}")
        };
        assert_eq!(show(&|_| true, 1), "0 1");
        assert_eq!(show(&|_| true, 6), "0-5 3f");
        assert_eq!(show(&|_| true, 32), "0-31 ffffffff");
        let some = |cpu| [0, 1, 4, 33].contains(&cpu);
        assert_eq!(show(&some, 40), "0-1,4,33 02,00000013");
    }
}
