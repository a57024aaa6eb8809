//! The DAX window, through which host files are mapped. Each of its *panes* shows one block of a file.
//!
//! A pane is in use once for each page that maps it, and once more while its file is attached. So, as on
//! `process`, a mapping outlasts its descriptor, and the host lets go of a file when both have gone.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use hypercall::kvm::{Call, WINDOW, reachable};
use hypercall::layout::{BLOCK_SIZE, FRAME_SIZE};
use linux_abi::{Errno, Result};

use super::cpu::{call, in_batches};
use super::direct;
use crate::{HostFile, Lock, boot_info};

/// Lock it after a space's tables.
static WINDOW_STATE: Lock<Window> = Lock::new(Window {
    shown: BTreeMap::new(),
    uses: BTreeMap::new(),
    free: Vec::new(),
    epoch: 0,
});

struct Window {
    /// By a file's serial number and a block's.
    shown: BTreeMap<(u64, u64), Shown>,
    /// Of each pane that shows something.
    uses: BTreeMap<u16, usize>,
    free: Vec<u16>,
    /// It changes when a file may have become shorter.
    epoch: u64,
}

#[derive(Clone, Copy)]
struct Shown {
    pane: u16,
    /// The file's length, in whole pages, as of an epoch.
    len: u64,
    epoch: u64,
}

fn frames_of(pane: u16) -> Range<usize> {
    let start = WINDOW.start + usize::from(pane) * BLOCK_SIZE;
    start..start + BLOCK_SIZE
}

impl Window {
    fn take(&mut self) -> Option<u16> {
        let panes = reachable(boot_info().memory_limit)[1].len() / BLOCK_SIZE;
        if self.uses.len() == panes {
            let uses = &self.uses;
            let unmapped = self
                .shown
                .extract_if(.., |_, it| uses[&it.pane] == 1)
                .take(panes / 8);
            let unmapped: Vec<_> = unmapped.map(|(_, it)| (it.pane, 1)).collect();
            self.release(unmapped);
        }
        let unused = Some(self.uses.len() as u16).filter(|&it| usize::from(it) < panes);
        let pane = self
            .free
            .pop()
            .or_else(|| unused.filter(|&it| direct::reach(frames_of(it))))?;
        self.uses.insert(pane, 1);
        Some(pane)
    }

    fn release(&mut self, uses: impl IntoIterator<Item = (u16, usize)>) {
        let before = self.free.len();
        for (pane, count) in uses {
            let left = self.uses.get_mut(&pane).expect("it is in use");
            *left -= count;
            if *left == 0 {
                self.uses.remove(&pane);
                self.free.push(pane);
            }
        }
        _ = in_batches(
            Call::Hide,
            &mut self.free[before..].iter().map(|&pane| frames_of(pane)),
        );
    }
}

/// The frames that show up to `len` bytes of a file from `offset`, as far as they lie in one pane and
/// within the file. The caller must map each one once.
pub fn borrow(file: &HostFile, offset: u64, len: usize) -> Result<Range<usize>> {
    let (block, skip) = (offset / BLOCK_SIZE as u64, offset as usize % BLOCK_SIZE);
    let (key, len, window) = (
        (file.serial, block),
        len.min(BLOCK_SIZE - skip),
        &mut *WINDOW_STATE.lock(),
    );
    let shown = match window.shown.get(&key).copied() {
        Some(shown) if shown.epoch == window.epoch && offset + len as u64 <= shown.len => shown,
        Some(shown) => {
            let end = file.seek(0, linux_abi::general::SEEK_END)?;
            Shown {
                len: end.next_multiple_of(FRAME_SIZE as u64),
                epoch: window.epoch,
                ..shown
            }
        }
        None => {
            let pane = window.take().ok_or(Errno::ENOMEM)?;
            let args = [
                frames_of(pane).start,
                file.handle() as usize,
                offset as usize - skip,
            ];
            let end = call(Call::Show, args).inspect_err(|_| window.release([(pane, 1)]))?;
            Shown {
                pane,
                len: end.next_multiple_of(FRAME_SIZE) as u64,
                epoch: window.epoch,
            }
        }
    };
    window.shown.insert(key, shown);
    let (start, len) = (
        frames_of(shown.pane).start + skip,
        shown.len.saturating_sub(offset).min(len as u64) as usize,
    );
    *window.uses.entry(shown.pane).or_default() += len / FRAME_SIZE;
    Ok(start..start + len)
}

/// Notes that a file is no longer attached.
pub fn forget(file: &HostFile) {
    let mut window = WINDOW_STATE.lock();
    while let Some((&key, shown)) = window
        .shown
        .range((file.serial, 0)..(file.serial + 1, 0))
        .next()
    {
        let pane = shown.pane;
        window.shown.remove(&key);
        window.release([(pane, 1)]);
    }
}

/// Has each file's length be asked for again before more of it is mapped.
pub fn doubt_lengths() {
    WINDOW_STATE.lock().epoch += 1;
}

/// The uses of panes by pages that have been unmapped. Drop it after the shootdown.
#[derive(Default)]
pub struct Uses(BTreeMap<u16, usize>);

impl Uses {
    /// Notes a page that showed `frame`.
    pub fn add(&mut self, frame: usize) {
        if WINDOW.contains(&frame) {
            *self
                .0
                .entry(((frame - WINDOW.start) / BLOCK_SIZE) as u16)
                .or_default() += 1;
        }
    }
}

impl Drop for Uses {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            WINDOW_STATE.lock().release(core::mem::take(&mut self.0));
        }
    }
}
