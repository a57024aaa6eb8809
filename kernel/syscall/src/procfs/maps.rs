//! A task's mappings: `maps`, and `smaps` with the memory that each takes.

use fs::Caller;
use linux_abi::Result;
use linux_abi::fs::device_parts;
use linux_abi::mm::{PAGE_SIZE, Prot};
use mm::{Footprint, Region};

use crate::synthetic::{Subject, Text};

/// The column at which a mapping's name starts.
const NAME_COLUMN: usize = 73;
/// Each right's letter in `maps`, and its word in `smaps`.
const RIGHTS: [(Prot, char, &str); 3] = [
    (Prot::READ, 'r', "rd"),
    (Prot::WRITE, 'w', "wr"),
    (Prot::EXEC, 'x', "ex"),
];

pub(super) fn maps(subject: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    let regions = subject.memory(caller)?.map(|memory| memory.regions());
    (regions.iter().flatten()).try_for_each(|region| heading(region, out))
}

pub(super) fn smaps(subject: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    let Some(memory) = subject.memory(caller)? else {
        return Ok(());
    };
    for region in memory.regions() {
        heading(&region, out)?;
        out.kilobytes("Size:", 16, region.range.len() as u64)?;
        out.kilobytes("KernelPageSize:", 16, PAGE_SIZE as u64)?;
        out.kilobytes("MMUPageSize:", 16, PAGE_SIZE as u64)?;
        let footprint = memory.footprint(region.range);
        let locked = footprint.resident * u64::from(region.locked);
        amounts(footprint, out)?;
        out.kilobytes("Locked:", 16, locked)?;
        write!(out, "VmFlags: ")?;
        let rights = RIGHTS.iter().filter(|right| region.prot.contains(right.0));
        for word in rights
            .map(|right| right.2)
            .chain(region.shared.then_some("sh"))
            .chain(region.locked.then_some("lo"))
        {
            write!(out, "{word} ")?;
        }
        writeln!(out)?;
    }
    Ok(())
}

pub(super) fn smaps_rollup(subject: &Subject, caller: &dyn Caller, out: &mut Text) -> Result<()> {
    let Some(memory) = subject.memory(caller)? else {
        return Ok(());
    };
    let regions = memory.regions();
    let (Some(first), Some(last)) = (regions.first(), regions.last()) else {
        return Ok(());
    };
    let whole = Region {
        range: first.range.start..last.range.end,
        prot: Prot::empty(),
        shared: false,
        locked: false,
        offset: 0,
        label: Some("[rollup]"),
        file: None,
    };
    heading(&whole, out)?;
    amounts(memory.footprint(whole.range), out)
}

fn heading(region: &Region, out: &mut Text) -> Result<()> {
    let line = out.len();
    write!(out, "{:08x}-{:08x} ", region.range.start, region.range.end)?;
    for (right, letter, _) in RIGHTS {
        let has = region.prot.contains(right);
        write!(out, "{}", if has { letter } else { '-' })?;
    }
    let file = region.file.as_ref().map(|file| file.describe());
    let (offset, device, inode) = file
        .as_ref()
        .map_or((0, 0, 0), |file| (region.offset, file.device, file.inode));
    let (major, minor) = device_parts(device);
    let sharing = if region.shared { 's' } else { 'p' };
    write!(
        out,
        "{sharing} {offset:08x} {major:02x}:{minor:02x} {inode} "
    )?;
    let path = file.as_ref().map(|file| &file.path[..]);
    if let Some(name) = path.or(region.label.map(str::as_bytes)) {
        let padding = (line + NAME_COLUMN).saturating_sub(out.len());
        out.grow(padding)?.fill(b' ');
        out.push_escaped(name, b"\n")?;
    }
    writeln!(out)
}

/// All of a cell's pages are dirty, since they have nowhere to be written back to. The kernel knows
/// whether a page has other owners, and not how many, so `Pss` takes it to have two.
fn amounts(Footprint { resident, shared }: Footprint, out: &mut Text) -> Result<()> {
    let lines = [
        ("Rss:", resident),
        ("Pss:", resident - shared / 2),
        ("Shared_Clean:", 0),
        ("Shared_Dirty:", shared),
        ("Private_Clean:", 0),
        ("Private_Dirty:", resident - shared),
        ("Referenced:", resident),
        ("Anonymous:", resident),
        ("Swap:", 0),
        ("SwapPss:", 0),
    ];
    lines
        .iter()
        .try_for_each(|&(name, bytes)| out.kilobytes(name, 16, bytes))
}
