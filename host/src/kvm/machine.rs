//! The virtual machine and its memory: the memory file, and the DAX window above it.
//!
//! One reservation of the runner's addresses stands for both, so a guest-physical address is an offset
//! in it. The runner itself touches only atomics in the fixed pages. The rest it passes to the host.

#[cfg(feature = "seams")]
pub mod seam;

use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use std::sync::{Mutex, OnceLock};

use hypercall::kvm::{
    DIRECT_TABLE, DIRECTORIES, FIRST_GRANULES, GRANULE, Mailbox, RAM, ROOT, WINDOW, cpu_area,
    reachable,
};
use hypercall::layout::{BELLS, BLOCK_SIZE, DIRECT_MAP, FRAME_SIZE};
use hypercall::process::MEMORY_FD;
use hypercall::shared::Bells;
use kvm_bindings::{KVM_CAP_PRE_FAULT_MEMORY, kvm_enable_cap, kvm_userspace_memory_region};
use kvm_ioctls::{Kvm, VmFd};
use rustix::io::{Errno, Result};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous};

use super::runner::{Failure, Step};
use crate::lock;
use crate::process::reports::Reports;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const KVM_SET_NR_MMU_PAGES: libc::Ioctl = 0xae44;
const KVM_CAP_X86_PAGER: u32 = 1000;
const KVM_X86_PAGER_PUNCH_HOLE: u64 = 1;
/// No descriptor is as high as this.
const MAX_HANDLES: usize = 1 << 17;

/// The memory file.
// SAFETY: it stays open for as long as the runner lasts.
pub const MEMORY: BorrowedFd = unsafe { BorrowedFd::borrow_raw(MEMORY_FD as RawFd) };

pub struct Machine<'a> {
    pub vm: VmFd,
    pub reports: &'a Reports,
    base: usize,
    /// The granules that have slots, and where they may lie.
    granules: Mutex<Vec<usize>>,
    reachable: [Range<usize>; 2],
    pub can_pre_fault: AtomicBool,
    /// The host's kernel answers the calls of [`hypercall::kvm::pager`].
    pub has_pager: bool,
    /// It becomes 1 when the first vCPU lets the others run.
    pub has_started: AtomicU32,
    /// Each vCPU's thread, and KVM's counters for each.
    pub threads: Vec<AtomicI32>,
    pub statistics: OnceLock<Vec<OwnedFd>>,
    /// A bit for each descriptor that is an attached file.
    handles: Vec<AtomicU64>,
}

impl<'a> Machine<'a> {
    pub fn new(
        kvm: &Kvm,
        reports: &'a Reports,
        cpus: usize,
        limit: u64,
    ) -> std::result::Result<Self, Failure> {
        let vm = kvm.create_vm().step("make a virtual machine")?;
        // After the window, each vCPU has a block through which it binds huge pages.
        let (len, flags) = (
            WINDOW.end + (cpus + 1) * BLOCK_SIZE,
            MapFlags::PRIVATE | MapFlags::NORESERVE,
        );
        // SAFETY: the mapping is new.
        let start = unsafe { mmap_anonymous(null_mut(), len, ProtFlags::empty(), flags) };
        // KVM's own bound is in proportion to the slots, which may be empty. Not every KVM has the request.
        // SAFETY: it takes an integer.
        unsafe {
            libc::ioctl(
                vm.as_raw_fd(),
                KVM_SET_NR_MMU_PAGES,
                4096 + limit as usize / FRAME_SIZE / 32,
            )
        };
        // Only a host with `host/patches/kvm` has it. The window's files are not the guest's to punch.
        let pager = kvm_enable_cap {
            cap: KVM_CAP_X86_PAGER,
            args: [
                RAM.start as u64,
                RAM.len() as u64,
                KVM_X86_PAGER_PUNCH_HOLE,
                0,
            ],
            ..Default::default()
        };
        let machine = Self {
            has_pager: vm.enable_cap(&pager).is_ok(),
            base: start
                .step("reserve addresses for guest memory")?
                .expose_provenance()
                .next_multiple_of(BLOCK_SIZE),
            can_pre_fault: (vm.check_extension_raw(KVM_CAP_PRE_FAULT_MEMORY.into()) > 0).into(),
            vm,
            reports,
            granules: Mutex::new(Vec::with_capacity(WINDOW.end / GRANULE)),
            reachable: reachable(limit),
            has_started: 0.into(),
            threads: (0..cpus).map(|_| 0.into()).collect(),
            statistics: OnceLock::new(),
            handles: (0..MAX_HANDLES / 64).map(|_| 0.into()).collect(),
        };
        machine.map_memory(RAM).step("map guest memory")?;
        FIRST_GRANULES
            .into_iter()
            .try_for_each(|start| machine.reach(start))
            .step("give the virtual machine memory")?;
        write_first_tables().step("write the first page tables")?;
        Ok(machine)
    }

    pub fn pointer(&self, physical: usize) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.base + physical)
    }

    /// # Safety
    /// `T` consists of atomic integers, and lies aligned within guest memory.
    pub unsafe fn shared<T>(&self, physical: usize) -> &T {
        // SAFETY: the caller's promise.
        unsafe { &*self.pointer(physical).cast() }
    }

    pub fn mailbox(&self, cpu: usize) -> &Mailbox {
        // SAFETY: it is all atomics.
        unsafe { self.shared(cpu_area(cpu).start) }
    }

    pub fn bells(&self) -> &Bells {
        // SAFETY: it is all atomics.
        unsafe { self.shared(BELLS) }
    }

    /// Maps a part of [`RAM`] afresh, which frees the runner's page tables for it.
    pub fn map_memory(&self, range: Range<usize>) -> Result<()> {
        self.map(range.clone(), READ_WRITE, MEMORY, range.start as u64)
    }

    /// The range must lie within the reservation.
    pub fn map(
        &self,
        range: Range<usize>,
        prot: ProtFlags,
        file: BorrowedFd,
        offset: u64,
    ) -> Result<()> {
        // SAFETY: nothing of the runner's own is there.
        unsafe { map_over(self.pointer(range.start), range.len(), prot, file, offset) }
    }

    /// Makes a pane show a block of a file, for writing too if its descriptor allows that.
    pub fn show(&self, pane: Range<usize>, file: BorrowedFd, offset: u64) -> Result<()> {
        self.map(pane.clone(), READ_WRITE, file, offset)
            .or_else(|_| self.map(pane, ProtFlags::READ, file, offset))
    }

    /// Makes a part of the reservation show nothing.
    pub fn hide(&self, range: Range<usize>) -> Result<()> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED;
        // SAFETY: nothing of the runner's own is there.
        unsafe {
            mmap_anonymous(
                self.pointer(range.start),
                range.len(),
                ProtFlags::empty(),
                flags,
            )
        }
        .map(drop)
    }

    /// Gives a granule a slot.
    pub fn reach(&self, start: usize) -> Result<()> {
        let mut granules = lock(&self.granules);
        if !start.is_multiple_of(GRANULE) || start >= WINDOW.end || granules.contains(&start) {
            return Err(Errno::INVAL);
        } else if !self.reachable.iter().any(|part| part.contains(&start)) {
            return Err(Errno::NOMEM);
        }
        let region = kvm_userspace_memory_region {
            slot: granules.len() as u32,
            flags: 0,
            guest_phys_addr: start as u64,
            memory_size: GRANULE as u64,
            userspace_addr: (self.base + start) as u64,
        };
        // SAFETY: the range is within the reservation, and has no other slot.
        unsafe { self.vm.set_user_memory_region(region) }.or(Err(Errno::NOMEM))?;
        granules.push(start);
        Ok(())
    }

    fn bit(&self, handle: usize) -> Result<(&AtomicU64, u64)> {
        Ok((
            self.handles.get(handle / 64).ok_or(Errno::BADF)?,
            1 << (handle % 64),
        ))
    }

    /// Notes that a descriptor is an attached file.
    pub fn attach(&self, handle: usize) -> Result<()> {
        self.bit(handle)
            .map(|(word, bit)| _ = word.fetch_or(bit, Relaxed))
    }

    /// An attached file. If another vCPU closes it meanwhile, only another can take its number.
    pub fn file(&self, handle: usize) -> Result<BorrowedFd<'_>> {
        let (word, bit) = self.bit(handle)?;
        // SAFETY: as said.
        (word.load(Relaxed) & bit != 0)
            .then(|| unsafe { BorrowedFd::borrow_raw(handle as RawFd) })
            .ok_or(Errno::BADF)
    }

    pub fn close(&self, handle: usize) -> Result<()> {
        let (word, bit) = self.bit(handle)?;
        // SAFETY: only one vCPU finds the bit set.
        (word.fetch_and(!bit, Relaxed) & bit != 0)
            .then(|| unsafe { rustix::io::close(handle as RawFd) })
            .ok_or(Errno::BADF)
    }
}

/// Maps a file in place of what is there, and leaves no gap if that fails.
///
/// The host unmaps the old pages before it asks the file, which may refuse, as FUSE does for direct I/O.
/// Whatever the runner then mapped in the gap would be the guest's to read and write.
///
/// # Safety
/// Nothing refers to what is there.
unsafe fn map_over(
    start: *mut c_void,
    len: usize,
    prot: ProtFlags,
    file: BorrowedFd,
    offset: u64,
) -> Result<()> {
    let filler = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED_NOREPLACE;
    // SAFETY: the caller's promise.
    unsafe {
        mmap(
            start,
            len,
            prot,
            MapFlags::SHARED | MapFlags::FIXED,
            file,
            offset,
        )
        .inspect_err(|_| _ = mmap_anonymous(start, len, ProtFlags::empty(), filler))?;
        madvise(start, len, Advice::LinuxDontDump)
    }
}

/// Maps the first granules in the direct map.
fn write_first_tables() -> Result<()> {
    /// Present, writable, open to ring 3 and accessed; and a dirty huge page.
    const LINK: usize = 0x27;
    const BLOCK: usize = LINK | 0xc0;
    let write = |table: usize, address: usize, shift: u32, entries: &[usize]| {
        let offset = table + (address >> shift) % 512 * 8;
        rustix::io::pwrite(
            MEMORY,
            zerocopy::IntoBytes::as_bytes(entries),
            offset as u64,
        )
        .map(drop)
    };
    write(ROOT, DIRECT_MAP, 39, &[DIRECT_TABLE | LINK])?;
    FIRST_GRANULES.into_iter().try_for_each(|start| {
        let directory = DIRECTORIES.start + (start >> 30) * FRAME_SIZE;
        let blocks: Vec<_> = (start..start + GRANULE)
            .step_by(BLOCK_SIZE)
            .map(|it| it | BLOCK)
            .collect();
        write(DIRECT_TABLE, DIRECT_MAP + start, 30, &[directory | LINK])
            .and(write(directory, start, 21, &blocks))
    })
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixDatagram;

    use rustix::mm::{MsyncFlags, msync, munmap};

    use super::*;

    #[test]
    fn a_file_that_refuses_to_be_mapped_leaves_no_gap() {
        let socket = UnixDatagram::unbound().unwrap();
        // SAFETY: the mapping is the test's own.
        unsafe {
            let start =
                mmap_anonymous(null_mut(), BLOCK_SIZE, READ_WRITE, MapFlags::PRIVATE).unwrap();
            assert_eq!(
                map_over(start, BLOCK_SIZE, READ_WRITE, socket.as_fd(), 0),
                Err(Errno::NODEV)
            );
            assert_eq!(msync(start, BLOCK_SIZE, MsyncFlags::ASYNC), Ok(()));
            munmap(start, BLOCK_SIZE).unwrap();
        }
    }
}
