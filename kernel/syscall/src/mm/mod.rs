//! Memory.

mod advice;
mod lock;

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
    madvise => advice::madvise, partial "No merging, poisoning, collapsing or guard pages. `MADV_FREE` frees at once.";
    mincore => mincore, note "A page that was only read isn't resident, and one that was mapped ahead is.";
    msync => msync, note "Mappings and files are always coherent. `MS_SYNC` syncs the whole file.";
    mlock => lock::mlock, partial "The host may still swap.";
    mlock2 => lock::mlock2, partial "The host may still swap.";
    munlock => lock::munlock;
    mlockall => lock::mlockall, partial "As `mlock`. With `MCL_FUTURE`, later mappings aren't faulted in or limited.";
    munlockall => lock::munlockall;
    mseal => mseal;
    remap_file_pages => remap_file_pages;
    process_madvise => advice::process_madvise, partial "As `madvise`.";
    process_mrelease => advice::process_mrelease;
    memfd_secret => refused(ENOSYS) "The kernel maps all of a cell's memory.";
    userfaultfd => refused(ENOSYS) "As on a Linux built without it.";
    set_mempolicy_home_node => refused(ENOSYS) "As on a Linux without NUMA: a cell has one node.";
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
    if flags.contains(MapFlags::LOCKED) {
        lock::check_limit(
            task,
            memory.locked_with(0..0).saturating_add(len),
            Errno::EAGAIN,
        )?;
    }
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

fn mseal(task: &mut Task, Address(address): Address, len: usize, flags: usize) -> Result<()> {
    if flags != 0 {
        return Err(Errno::EINVAL);
    }
    task.memory().seal(address, len)
}

fn remap_file_pages(
    task: &mut Task,
    Address(address): Address,
    len: usize,
    prot: usize,
    page: u64,
) -> Result<()> {
    let [start, len] = [address, len].map(|it| it - it % PAGE_SIZE);
    match (start.checked_add(len), page.checked_mul(PAGE_SIZE as u64)) {
        (Some(end), Some(offset)) if prot == 0 && len > 0 => {
            task.memory().rearrange(start..end, offset)
        }
        _ => Err(Errno::EINVAL),
    }
}
