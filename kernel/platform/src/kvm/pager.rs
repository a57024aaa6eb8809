//! Binding, unbinding and shadowing. A host with `host/patches/kvm` does them in its kernel. Otherwise,
//! and for whatever that refuses, the monitor binds and unbinds, and pages are shadowed as they fault.

use core::arch::x86_64::__cpuid;
use core::ops::Range;

use hypercall::kvm::pager::{BIND, DIRECT, FEATURE, LEAF, MAP, MAX_BYTES, UNBIND};
use hypercall::kvm::{Call, MAX_RUNS, cpu_area};
use hypercall::layout::DIRECT_MAP;
use linux_abi::Result;
use smallvec::SmallVec;

use super::boot::machine;
use super::cpu::{call_with_runs, in_batches, masked};
use super::nucleus;
use crate::backend::Runs;

/// A run of this many bytes is long.
const LONG: usize = MAX_BYTES / 2;

/// The host's own Pager.
#[derive(Clone, Copy)]
pub struct Host {
    is_intel: bool,
}

impl Host {
    /// It is tried, since on some hosts ring 3 sees another hypervisor's CPUID.
    pub fn find() -> Option<Self> {
        const KVM: u32 = u32::from_le_bytes(*b"KVMK");
        const AMD_AND_HYGON: [[u8; 4]; 2] = [*b"Auth", *b"Hygo"];
        let is_intel = !AMD_AND_HYGON.contains(&__cpuid(0).ebx.to_le_bytes());
        let is_claimed = __cpuid(LEAF - 1).ebx == KVM && __cpuid(LEAF).eax & FEATURE != 0;
        Some(Self { is_intel }).filter(|it| is_claimed && it.call(MAP, &[], 0))
    }

    /// Returns whether it has succeeded.
    fn call(self, number: usize, runs: &[Range<usize>], flags: usize) -> bool {
        let direct = if flags & DIRECT != 0 { DIRECT_MAP } else { 0 };
        masked(|cpu| {
            cpu.post(runs);
            let args = [cpu_area(cpu.number()).start, runs.len(), flags, direct];
            // SAFETY: we are masked. Only `unbind` changes anything, as its caller has allowed.
            cpu.outside(|| unsafe { nucleus::hypercall(self.is_intel, number, args) }) == 0
        })
    }
}

fn host() -> Option<Host> {
    machine()?.pager
}

/// Makes a call for each batch of runs. A long run goes to the monitor, which also frees its page tables.
fn ask(runs: Runs, request: Call, number: usize, flags: usize) -> Result<()> {
    let Some(host) = host() else {
        return in_batches(request, runs);
    };
    let mut runs = runs.filter(|it| !it.is_empty()).peekable();
    while let Some(first) = runs.next() {
        let is_long = first.len() >= LONG;
        let mut room = if is_long {
            usize::MAX
        } else {
            MAX_BYTES - first.len()
        };
        let mut batch = SmallVec::<[_; MAX_RUNS]>::from_iter([first]);
        while batch.len() < MAX_RUNS
            && let Some(run) = runs.next_if(|it| it.len() <= room && (it.len() >= LONG) == is_long)
        {
            room -= run.len();
            batch.push(run);
        }
        if is_long || !host.call(number, &batch, flags) {
            call_with_runs(request, &batch, [])?;
        }
    }
    Ok(())
}

/// `is_direct` says that the kernel will use them through the direct map.
pub fn bind(runs: Runs, is_direct: bool) -> Result<()> {
    ask(runs, Call::Bind, BIND, if is_direct { DIRECT } else { 0 })
}

/// # Safety
/// Nothing needs their contents.
pub unsafe fn unbind(runs: Runs) -> Result<()> {
    ask(runs, Call::Unbind, UNBIND, 0)
}

/// Has the host shadow what the calling carrier's space now maps at `range`, as far as that is bound.
pub fn shadow(range: Range<usize>) {
    let Some(host) = host() else { return };
    for start in range.clone().step_by(MAX_BYTES) {
        let part = start..range.end.min(start + MAX_BYTES);
        host.call(MAP, core::slice::from_ref(&part), 0);
    }
}
