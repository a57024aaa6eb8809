//! Spaces as page tables.
//!
//! A space has one top table in which the kernel is mapped. Where applications mustn't have it so, it
//! has a second one, which shares only the user range.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use hypercall::kvm::{MAX_RUNS, NUCLEUS, ROOT, WINDOW};
use hypercall::layout::{BLOCK_SIZE, DIRECT_MAP, FRAME_SIZE, USER};
use linux_abi::mm::Prot;
use linux_abi::{Errno, Result};
use smallvec::SmallVec;
use x86_64::structures::paging::PageTableFlags as Flags;

use super::boot::machine;
use super::cpu::{self, Cpu, masked};
use super::pager;
use super::panes::{self, Uses};
use super::tables::{
    Change, KEPT, READY, Walk, frame_of, free_table, index, key_flags, new_table, set, table_at,
    translate,
};
use crate::backend::Mapping;
use crate::carrier::Carrier;
use crate::{Extent, HostFile, Lock};

const _: () = assert!(USER.end.is_multiple_of(1 << 39));

/// Those of spaces that have gone, which a vCPU may still have loaded.
#[expect(clippy::vec_box, reason = "a vCPU knows them by their address")]
static RETIRED: Lock<Vec<Box<Tables>>> = Lock::new(Vec::new());

pub struct Tables {
    kernel_root: usize,
    application_root: Option<usize>,
    /// How many lie below those. It is the lock for them all.
    count: Lock<usize>,
}

/// A space's hold on its tables, which are made when they are first needed.
#[derive(Default)]
pub struct OwnedTables(AtomicPtr<Tables>);

impl OwnedTables {
    pub fn get(&self) -> &Tables {
        if self.0.load(Acquire).is_null() {
            let new = Box::into_raw(Box::new(Tables::new()));
            if self
                .0
                .compare_exchange(core::ptr::null_mut(), new, Release, Acquire)
                .is_err()
            {
                // SAFETY: nobody else has seen them.
                drop(unsafe { Box::from_raw(new) });
            }
        }
        // SAFETY: they last as long as `self`.
        unsafe { &*self.0.load(Acquire) }
    }
}

impl Drop for OwnedTables {
    fn drop(&mut self) {
        if !self.0.get_mut().is_null() {
            // SAFETY: they came from a box, and no carrier is in the space any more.
            let tables = unsafe { Box::from_raw(*self.0.get_mut()) };
            tables.restrict(0..USER.end, Prot::empty());
            RETIRED.lock().push(tables);
        }
    }
}

/// Frees the retired tables that no vCPU has loaded.
pub fn sweep() {
    RETIRED
        .lock()
        .retain(|tables| Cpu::all().any(|cpu| cpu.uses(tables)));
}

/// Makes these the calling carrier's tables.
pub fn enter(tables: Option<&Tables>) {
    let pointer = tables.map_or(core::ptr::null(), core::ptr::from_ref);
    Carrier::current()
        .kvm
        .tables
        .store(pointer.cast_mut(), Relaxed);
    tables.inspect(|tables| masked(|cpu| cpu.load(tables)));
}

/// The calling carrier's.
pub fn current() -> Option<&'static Tables> {
    // SAFETY: they outlast the carrier's stay in the space.
    unsafe { Carrier::current().kvm.tables.load(Relaxed).as_ref() }
}

fn flags_for(prot: Prot) -> Option<Flags> {
    let mut flags = READY | Flags::USER_ACCESSIBLE;
    flags.set(Flags::WRITABLE, prot.contains(Prot::WRITE));
    flags.set(Flags::NO_EXECUTE, !prot.contains(Prot::EXEC));
    (!prot.is_empty()).then_some(flags)
}

/// Gives the pages from `start` on the frames from `frame` on, or all that one frame.
struct Show<'a> {
    start: usize,
    frame: usize,
    is_repeated: bool,
    flags: Flags,
    lost: &'a mut Uses,
}

impl Change for Show<'_> {
    const MAPS: bool = true;

    fn allows_huge(&self, address: usize) -> bool {
        !self.is_repeated
            && !WINDOW.contains(&self.frame)
            && (self.frame + address - self.start).is_multiple_of(BLOCK_SIZE)
    }

    fn apply(&mut self, address: usize, old: Option<(usize, Flags)>) -> Option<(usize, Flags)> {
        old.inspect(|old| self.lost.add(old.0));
        Some((
            self.frame
                + if self.is_repeated {
                    0
                } else {
                    address - self.start
                },
            self.flags,
        ))
    }
}

/// Leaves pages no rights but these, or unmaps them.
struct Restrict<'a>(Option<Flags>, &'a mut Uses);

impl Change for Restrict<'_> {
    const MAPS: bool = false;

    fn allows_huge(&self, _: usize) -> bool {
        true
    }

    fn apply(&mut self, _: usize, old: Option<(usize, Flags)>) -> Option<(usize, Flags)> {
        let (frame, had) = old?;
        let Some(flags) = self.0 else {
            self.1.add(frame);
            return None;
        };
        Some((
            frame,
            (flags - (Flags::WRITABLE - had)) | (had & key_flags(15)),
        ))
    }
}

impl Tables {
    fn new() -> Self {
        let view = machine().and_then(|it| it.application_view.as_ref());
        let tables = Self {
            kernel_root: new_table(),
            application_root: view.map(|_| new_table()),
            count: Lock::new(0),
        };
        // SAFETY: the tables are new, and the kernel's own entries never change.
        unsafe {
            for index in [DIRECT_MAP, NUCLEUS].map(|address| index(address, 4)) {
                table_at(tables.kernel_root)[index] = table_at(ROOT)[index].clone();
            }
            if let Some((root, view)) = tables.application_root.zip(view) {
                table_at(root)[index(NUCLEUS, 4)] = view.clone();
            }
        }
        tables
    }

    pub fn roots(&self) -> [u64; 2] {
        [
            self.kernel_root as u64,
            self.application_root.unwrap_or(0) as u64,
        ]
    }

    pub fn is_bulky(&self) -> bool {
        *self.count.lock() > KEPT
    }

    /// Changes a range. When this returns, no vCPU can use what it showed before.
    fn change(&self, range: Range<usize>, change: &mut impl Change) {
        let mut count = self.count.lock();
        let mut walk = Walk {
            count: &mut count,
            is_stale: false,
            cut: 0,
        };
        // SAFETY: we hold the lock, and the shootdown comes before anything is freed.
        unsafe {
            walk.visit(self.kernel_root, 4, range.clone(), change);
            for index in index(range.start, 4)..=index(range.end - 1, 4) {
                let entry = &table_at(self.kernel_root)[index];
                let copy = self.application_root.map(|root| &mut table_at(root)[index]);
                if let Some(copy) = copy.filter(|it| frame_of(it) != frame_of(entry)) {
                    set(copy, frame_of(entry), entry.flags());
                }
            }
            if walk.is_stale {
                cpu::flush(Cpu::all().filter(|cpu| cpu.uses(self)));
            }
            walk.finish();
        }
    }

    fn show(&self, range: Range<usize>, frame: usize, is_repeated: bool, flags: Flags) {
        let lost = &mut Uses::default();
        self.change(
            range.clone(),
            &mut Show {
                start: range.start,
                frame,
                is_repeated,
                flags,
                lost,
            },
        );
    }

    pub fn restrict(&self, range: Range<usize>, prot: Prot) {
        if !range.is_empty() {
            self.change(range, &mut Restrict(flags_for(prot), &mut Uses::default()));
        }
    }

    pub fn map(
        &self,
        Mapping {
            range,
            prot,
            key,
            extent,
            populate,
            focus,
        }: Mapping,
    ) -> Result<Range<usize>> {
        let Some(flags) = flags_for(prot).filter(|_| !range.is_empty()) else {
            self.restrict(range.clone(), prot);
            return Ok(range);
        };
        let flags = flags | key_flags(key.into());
        // Zeros and files can be of any length, and each page takes an entry.
        let block = focus.map_or(0..USER.end, |at| {
            at - at % BLOCK_SIZE..at - at % BLOCK_SIZE + BLOCK_SIZE
        });
        let near = range.start.max(block.start)..range.end.min(block.end);
        match extent {
            Extent::Frames(frame) => {
                if populate {
                    _ = pager::bind(&mut core::iter::once(frame..frame + range.len()), false);
                }
                self.show(range.clone(), frame, false, flags);
                if current().is_some_and(|it| core::ptr::eq(it, self)) {
                    pager::shadow(range.clone());
                }
                Ok(range)
            }
            Extent::Zeros => {
                self.show(
                    near.clone(),
                    machine().map_or(0, |it| it.zeros),
                    true,
                    flags - Flags::WRITABLE,
                );
                Ok(near)
            }
            Extent::File(file, offset) => {
                let offset = offset + (near.start - range.start) as u64;
                let end = self.map_file(near.clone(), file, offset, flags)?;
                (focus.unwrap_or(near.start) < end)
                    .then_some(near.start..end)
                    .ok_or(Errno::EFAULT)
            }
        }
    }

    /// Maps as much of `range` as lies within the file, and returns where that ends.
    fn map_file(
        &self,
        range: Range<usize>,
        file: &HostFile,
        offset: u64,
        flags: Flags,
    ) -> Result<usize> {
        let mut at = range.start;
        while at < range.end {
            let borrow = || panes::borrow(file, offset + (at - range.start) as u64, range.end - at);
            // This space may be what keeps every pane in use.
            let frames = borrow().or_else(|_| {
                self.restrict(0..range.start, Prot::empty());
                self.restrict(range.end..USER.end, Prot::empty());
                borrow()
            })?;
            if frames.is_empty() {
                break;
            }
            self.show(at..at + frames.len(), frames.start, false, flags);
            at += frames.len();
        }
        Ok(at)
    }

    /// Lends `attempt` the frames of `range` in batches, as far as they are mapped, and tells it how much
    /// has been done. It returns how much more it does. They stay mapped meanwhile.
    pub fn lend(
        &self,
        range: Range<usize>,
        is_written: bool,
        attempt: impl Fn(&[Range<usize>], usize) -> Result<usize>,
    ) -> Result<usize> {
        let (_locked, mut done) = (self.count.lock(), 0);
        loop {
            let (mut runs, mut at) = (
                SmallVec::<[Range<usize>; MAX_RUNS]>::new(),
                range.start + done,
            );
            while at < range.end && runs.len() < MAX_RUNS {
                // SAFETY: we hold the lock.
                let found = unsafe { translate(self.kernel_root, at) };
                let Some((bytes, _)) =
                    found.filter(|it| !is_written || it.1.contains(Flags::WRITABLE))
                else {
                    break;
                };
                let end = bytes.start + bytes.len().min(range.end - at);
                at += end - bytes.start;
                match runs.last_mut() {
                    Some(last) if last.end == bytes.start => last.end = end,
                    _ => runs.push(bytes.start..end),
                }
            }
            match if runs.is_empty() {
                Err(Errno::EFAULT)
            } else {
                attempt(&runs, done)
            } {
                Ok(count) => done += count,
                Err(errno) if done == 0 => return Err(errno),
                Err(_) => return Ok(done),
            }
            if range.start + done != at || at == range.end {
                return Ok(done);
            }
        }
    }
}

const _: () = assert!(FRAME_SIZE == size_of::<x86_64::structures::paging::PageTable>());

impl Drop for Tables {
    fn drop(&mut self) {
        for root in [self.kernel_root].into_iter().chain(self.application_root) {
            // SAFETY: nothing lies below it any more, and no vCPU has it loaded.
            unsafe { free_table(root) };
        }
    }
}
