//! Memory.

use hypercall::layout::{BLOCK_SIZE, MEMORY_SIZE};
use linux_abi::fs::Fd;
use linux_abi::mm::{MapFlags, PAGE_SIZE, Prot, RemapFlags};
use linux_abi::{Errno, Result, general as raw};
use mm::{Advice, Backing, Mapping, Placement, UserPtr};
use task::Task;

use crate::args::Address;

crate::table::syscalls! {
    brk => brk;
    mmap => mmap, partial "No `MAP_HUGETLB`. Any right implies reading.";
    munmap => munmap;
    mprotect => mprotect;
    pkey_mprotect => pkey_mprotect, partial "Syscalls can use a page whose key is shut.";
    pkey_alloc => pkey_alloc, note "`ENOSPC`, unless the keys are [the program's](platforms.md#keys-for-programs).";
    pkey_free => pkey_free;
    mremap => mremap, partial "The range must lie in one mapping.";
    madvise => madvise, partial "No merging, poisoning, collapsing or guard pages. `MADV_FREE` frees at once.";
    mincore => mincore, note "A page that was only read isn't resident, and one that was mapped ahead is.";
    msync => msync, note "Mappings and files are always coherent. `MS_SYNC` syncs the whole file.";
    mlock => mlock, partial "The host may still swap. `RLIMIT_MEMLOCK` isn't enforced.";
    mlock2 => mlock2, partial "As `mlock`.";
    munlock => munlock;
    mlockall => mlockall, partial "As `mlock`, and nothing is faulted in.";
    munlockall => munlockall;
    get_mempolicy => refused(ENOSYS) "As on a Linux without NUMA: a cell has one node.";
    set_mempolicy => refused(ENOSYS) "As on a Linux without NUMA: a cell has one node.";
    mbind => refused(ENOSYS) "As on a Linux without NUMA: a cell has one node.";
    migrate_pages => refused(ENOSYS) "As on a Linux without NUMA: a cell has one node.";
    move_pages => refused(ENOSYS) "As on a Linux without NUMA: a cell has one node.";
}

fn brk(task: &mut Task, Address(end): Address) -> Result<usize> {
    Ok(task.memory().brk(end))
}

fn mmap(
    task: &mut Task,
    Address(address): Address,
    len: usize,
    prot: Prot,
    flags: MapFlags,
    fd: Fd,
    offset: u64,
) -> Result<usize> {
    if !offset.is_multiple_of(PAGE_SIZE as u64) {
        return Err(Errno::EINVAL);
    }
    let file = (!flags.contains(MapFlags::ANONYMOUS))
        .then(|| task.file(fd))
        .transpose()?;
    let shared = match flags.bits() & raw::MAP_TYPE {
        _ if len == 0 => return Err(Errno::EINVAL),
        raw::MAP_PRIVATE => false,
        raw::MAP_SHARED => true,
        raw::MAP_SHARED_VALIDATE if file.is_some() && MapFlags::all().contains(flags) => true,
        raw::MAP_SHARED_VALIDATE if file.is_some() => return Err(Errno::EOPNOTSUPP),
        _ => return Err(Errno::EINVAL),
    };
    let grows_down = flags.contains(MapFlags::GROWSDOWN);
    let backing = match &file {
        Some(_) if flags.contains(MapFlags::HUGETLB) => return Err(Errno::EINVAL),
        None if flags.contains(MapFlags::HUGETLB) => return Err(Errno::ENOMEM),
        _ if grows_down && (shared || file.is_some()) => return Err(Errno::EINVAL),
        Some(file) => file.backing(offset, prot, shared)?,
        None => Backing::Anonymous,
    };
    // Like Linux by default, refuse only what could never be had.
    let commits = if shared {
        file.is_none()
    } else {
        prot.contains(Prot::WRITE)
    };
    if commits && len > MEMORY_SIZE && !flags.contains(MapFlags::NORESERVE) {
        return Err(Errno::ENOMEM);
    }
    let placement = match flags {
        _ if flags.contains(MapFlags::FIXED_NOREPLACE) => Placement::FixedIfFree(address),
        _ if flags.contains(MapFlags::FIXED) => Placement::Fixed(address),
        _ if flags.contains(MapFlags::LOW_32BIT) => Placement::Low,
        _ => Placement::Anywhere { hint: address },
    };
    let memory = task.memory();
    let start = memory.map(Mapping {
        placement,
        len,
        prot,
        shared,
        grows_down,
        backing,
        label: None,
    })?;
    if flags.contains(MapFlags::LOCKED) {
        memory.advise(start, len, Advice::Lock(true))?;
    }
    if flags.contains(MapFlags::LOCKED)
        || flags & (MapFlags::POPULATE | MapFlags::NONBLOCK) == MapFlags::POPULATE
    {
        // As in Linux, the mapping stands even if this fails.
        let _ = memory.populate(start..start + len);
    }
    Ok(start)
}

fn munmap(task: &mut Task, Address(address): Address, len: usize) -> Result<()> {
    task.memory().unmap(address, len)
}

fn mprotect(task: &mut Task, address: Address, len: usize, prot: Prot) -> Result<()> {
    pkey_mprotect(task, address, len, prot, -1)
}

fn pkey_mprotect(
    task: &mut Task,
    Address(address): Address,
    len: usize,
    prot: Prot,
    key: i32,
) -> Result<()> {
    if len != 0 && !Prot::all().contains(prot) {
        return Err(Errno::EINVAL);
    }
    let key = (key != -1).then(|| key.try_into().unwrap_or(u8::MAX));
    task.memory().protect(address, len, prot, key)
}

fn pkey_alloc(task: &mut Task, flags: usize, rights: usize) -> Result<usize> {
    const ALL_RIGHTS: u32 = raw::PKEY_DISABLE_ACCESS | raw::PKEY_DISABLE_WRITE;
    if flags != 0 || rights > ALL_RIGHTS as usize {
        return Err(Errno::EINVAL);
    }
    let key = task.memory().allocate_key()?;
    let keys = &mut task.context.keys;
    *keys = *keys & !(ALL_RIGHTS << (2 * key)) | (rights as u32) << (2 * key);
    Ok(key.into())
}

fn pkey_free(task: &mut Task, key: i32) -> Result<()> {
    task.memory()
        .free_key(key.try_into().or(Err(Errno::EINVAL))?)
}

fn mremap(
    task: &mut Task,
    Address(address): Address,
    old_len: usize,
    new_len: usize,
    flags: RemapFlags,
    Address(target): Address,
) -> Result<usize> {
    task.memory()
        .remap(address, old_len, new_len, flags, target)
}

fn madvise(task: &mut Task, Address(address): Address, len: usize, advice: u32) -> Result<()> {
    let advice = match advice {
        raw::MADV_NORMAL
        | raw::MADV_RANDOM
        | raw::MADV_SEQUENTIAL
        | raw::MADV_WILLNEED
        | raw::MADV_COLD
        | raw::MADV_PAGEOUT
        | raw::MADV_DONTDUMP
        | raw::MADV_DODUMP => Advice::Hint,
        raw::MADV_DONTNEED => Advice::Discard,
        raw::MADV_DONTNEED_LOCKED => Advice::DiscardLocked,
        raw::MADV_FREE => Advice::Free,
        raw::MADV_REMOVE => Advice::Remove,
        raw::MADV_POPULATE_READ => Advice::PopulateRead,
        raw::MADV_POPULATE_WRITE => Advice::PopulateWrite,
        raw::MADV_DONTFORK | raw::MADV_DOFORK => Advice::DontFork(advice == raw::MADV_DONTFORK),
        raw::MADV_WIPEONFORK | raw::MADV_KEEPONFORK => {
            Advice::WipeOnFork(advice == raw::MADV_WIPEONFORK)
        }
        raw::MADV_NOHUGEPAGE | raw::MADV_HUGEPAGE => Advice::NoHuge(advice == raw::MADV_NOHUGEPAGE),
        _ => return Err(Errno::EINVAL),
    };
    task.memory().advise(address, len, advice)
}

fn mincore(
    task: &mut Task,
    Address(address): Address,
    len: usize,
    vector: UserPtr<u8>,
) -> Result<()> {
    if !address.is_multiple_of(PAGE_SIZE) {
        return Err(Errno::EINVAL);
    }
    address.checked_add(len).ok_or(Errno::ENOMEM)?;
    (0..len).step_by(BLOCK_SIZE).try_for_each(|done| {
        let residency = task
            .memory()
            .residency(address + done, BLOCK_SIZE.min(len - done))?;
        vector.add(done / PAGE_SIZE).write_slice(&residency)
    })
}

fn msync(task: &mut Task, Address(address): Address, len: usize, flags: u32) -> Result<()> {
    const BOTH: u32 = raw::MS_ASYNC | raw::MS_SYNC;
    if flags & !(BOTH | raw::MS_INVALIDATE) != 0
        || flags & BOTH == BOTH
        || !address.is_multiple_of(PAGE_SIZE)
    {
        return Err(Errno::EINVAL);
    }
    let end = address.checked_add(len).ok_or(Errno::ENOMEM)?;
    if flags & raw::MS_INVALIDATE != 0 && task.memory().is_locked(address..end) {
        return Err(Errno::EBUSY);
    }
    if flags & raw::MS_SYNC != 0 {
        task.memory().sync(address..end)?;
    }
    task.memory().advise(address, len, Advice::Hint)
}

/// The locking calls take any address, and mean the pages that the range touches.
fn set_lock(task: &mut Task, address: usize, len: usize, on: bool) -> Result<()> {
    let within = address % PAGE_SIZE;
    task.memory().advise(
        address - within,
        len.checked_add(within).ok_or(Errno::EINVAL)?,
        Advice::Lock(on),
    )
}

fn mlock(task: &mut Task, address: Address, len: usize) -> Result<()> {
    mlock2(task, address, len, 0)
}

fn mlock2(task: &mut Task, Address(address): Address, len: usize, flags: u32) -> Result<()> {
    if flags & !raw::MLOCK_ONFAULT != 0 {
        return Err(Errno::EINVAL);
    }
    set_lock(task, address, len, true)?;
    if flags == 0 {
        task.memory().populate(address..address + len)?;
    }
    Ok(())
}

fn munlock(task: &mut Task, Address(address): Address, len: usize) -> Result<()> {
    set_lock(task, address, len, false)
}

fn mlockall(task: &mut Task, flags: u32) -> Result<()> {
    const WHICH: u32 = raw::MCL_CURRENT | raw::MCL_FUTURE;
    if flags & WHICH == 0 || flags & !(WHICH | raw::MCL_ONFAULT) != 0 {
        return Err(Errno::EINVAL);
    }
    task.memory().lock_all(
        (flags & raw::MCL_CURRENT != 0).then_some(true),
        flags & raw::MCL_FUTURE != 0,
    )
}

fn munlockall(task: &mut Task) -> Result<()> {
    task.memory().lock_all(Some(false), false)
}
