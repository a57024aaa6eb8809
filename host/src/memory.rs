//! The monitor's view of guest memory, which is hostile and changes under it.
//!
//! The fixed pages are reached as atomics, and everything else through `vm-memory`, which checks
//! ranges and never makes a reference. A kernel can also punch a hole beneath the monitor and fill
//! the tmpfs, so that a mere access raises `SIGBUS`. The handler then puts a private page there,
//! and the monitor goes on with wrong bytes, which it never trusted anyway.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Once};
use std::{io, mem, ptr};

use hypercall::device::Registers;
use hypercall::layout::{BELLS, CLOCK, DEVICES, FRAME_SIZE, MEMORY_SIZE, STATUS};
use hypercall::shared::{Bell, Bells, Clock, Status};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::thread::futex;
use vm_memory::mmap::{FromRangesError, MmapRegionError};
use vm_memory::{FileOffset, GuestAddress, GuestMemoryBackend, GuestMemoryMmap};

use crate::config::Platform;

/// The addresses of the mappings that exist. One may outlive its cell while a thread lets go.
static MAPPINGS: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; 64];

/// How many pages the handler has replaced.
static REPLACED: AtomicUsize = AtomicUsize::new(0);

/// All of a cell's guest-physical memory.
pub struct Memory {
    file: Arc<File>,
    mapping: GuestMemoryMmap,
    base: usize,
    slot: &'static AtomicUsize,
    replaced_before: usize,
    platform: Platform,
}

impl Memory {
    /// Maps the memory file.
    pub fn new(file: File, platform: Platform) -> io::Result<Self> {
        let file = Arc::new(file);
        let whole = FileOffset::from_arc(file.clone(), 0);
        let ranges = [(GuestAddress(0), MEMORY_SIZE, Some(whole))];
        let mapping = GuestMemoryMmap::from_ranges_with_files(ranges);
        let mapping = mapping.map_err(|error| match error {
            FromRangesError::MmapRegion(MmapRegionError::Mmap(cause)) => cause,
            error => io::Error::other(error),
        })?;
        let base = mapping.get_host_address(GuestAddress(0));
        let base = base.map_err(io::Error::other)?.expose_provenance();
        // A dump of the monitor would bind every frame, and a fork of it may run another cell.
        for advice in [libc::MADV_DONTDUMP, libc::MADV_DONTFORK] {
            // SAFETY: the advice changes no contents.
            unsafe { libc::madvise(base as *mut _, MEMORY_SIZE, advice) };
        }

        static HANDLER: Once = Once::new();
        HANDLER.call_once(install_handler);
        let claim = |slot: &&AtomicUsize| slot.compare_exchange(0, base, SeqCst, SeqCst).is_ok();
        let slot = MAPPINGS.iter().find(claim);
        Ok(Self {
            file,
            mapping,
            base,
            slot: slot.ok_or(io::ErrorKind::OutOfMemory)?,
            replaced_before: REPLACED.load(SeqCst),
            platform,
        })
    }

    /// Its bytes.
    pub fn guest(&self) -> &GuestMemoryMmap {
        &self.mapping
    }

    /// Its file.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// How much of it the host holds.
    pub fn bound_bytes(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.blocks() * 512)
    }

    /// Gives a range back to the host.
    pub fn unbind(&self, range: Range<usize>) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        _ = fallocate(&self.file, flags, range.start as u64, range.len() as u64);
    }

    /// Whether a page has been replaced. A thread asleep on a bell there can never be woken.
    pub fn is_damaged(&self) -> bool {
        REPLACED.load(SeqCst) != self.replaced_before
    }

    /// The clock page.
    pub fn clock(&self) -> &Clock {
        // SAFETY: it is all atomics.
        unsafe { self.shared(CLOCK) }
    }

    /// The status page.
    pub fn status(&self) -> &Status {
        // SAFETY: it is all atomics.
        unsafe { self.shared(STATUS) }
    }

    /// The page of bells.
    pub fn bells(&self) -> &Bells {
        // SAFETY: it is all atomics.
        unsafe { self.shared(BELLS) }
    }

    /// Wakes the task that sleeps on one of the kernel's bells, which has been rung.
    pub fn wake(&self, bell: &Bell) -> bool {
        let word = match self.platform {
            Platform::Process => &bell.0,
            // Only the kernel can wake a task there, so a vCPU is told to look.
            Platform::Kvm => {
                self.bells().board.signal.fetch_add(1, SeqCst);
                &self.bells().board.signal
            }
        };
        futex::wake(word, futex::Flags::empty(), 1).is_ok()
    }

    /// The virtio device's registers.
    pub fn registers(&self) -> &Registers {
        // SAFETY: it is all atomics.
        unsafe { self.shared(DEVICES) }
    }

    /// # Safety
    ///
    /// `T` must consist of atomic integers, so that any bytes are valid and may change.
    pub unsafe fn shared<T>(&self, physical: usize) -> &T {
        assert!(physical.is_multiple_of(align_of::<T>()));
        assert!(physical <= MEMORY_SIZE - size_of::<T>());
        // SAFETY: it is aligned, and within a mapping that lasts as long as `self`.
        unsafe { &*ptr::with_exposed_provenance(self.base + physical) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.slot.store(0, SeqCst);
    }
}

fn install_handler() {
    // SAFETY: zeros are a valid action, and the handler makes only async-signal-safe calls.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, ptr::null_mut());
    }
}

extern "C" fn on_bus_error(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the host passes valid information.
    let page = unsafe { (*info).si_addr() }.map_addr(|address| address & !(FRAME_SIZE - 1));
    let mut bases = MAPPINGS.iter().map(|slot| slot.load(SeqCst));
    let ours = bases.any(|base| base != 0 && (base..base + MEMORY_SIZE).contains(&page.addr()));
    // A kernel that does this again and again must not make the monitor grow.
    const MOST: usize = 4096;
    let (prot, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::FIXED);
    // SAFETY: the page is guest memory, whose contents may change at any time. Any other fault gets
    // the default action.
    unsafe {
        if !ours
            || REPLACED.fetch_add(1, SeqCst) >= MOST
            || mmap_anonymous(page, FRAME_SIZE, prot, flags | MapFlags::PRIVATE).is_err()
        {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
