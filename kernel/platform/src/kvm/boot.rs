//! A vCPU's first steps. The first one builds the nucleus, finds out what the host really enforces, and
//! chooses how the kernel is kept from applications.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use gate::access;
use hypercall::boot::BootInfo;
use hypercall::kvm::{Call, IDT, NUCLEUS, ROOT, SCRATCH, found};
use hypercall::layout::{BOOT_INFO, DIRECT_MAP, FRAME_SIZE};
use hypercall::process::KEY;
use x86_64::structures::paging::page_table::PageTableEntry;

use super::cpu::{Cpu, call};
use super::tables::{index, table_at};
use super::{direct, nucleus, pager, scheduler, upcall};
use crate::carrier::Carrier;
use crate::{Once, backend, boot_info};

/// What doesn't change once the kernel has booted.
pub struct Machine {
    /// A frame of zeros, which is never written.
    pub zeros: usize,
    /// Whether the CPU has PKRU.
    pub has_keys: bool,
    /// The host's Pager, if it has one.
    pub pager: Option<pager::Host>,
    /// If the kernel is unmapped while an application runs, the application's view of the nucleus.
    pub application_view: Option<PageTableEntry>,
}

static MACHINE: Once<Machine> = Once::new();

/// `None` during the first steps.
pub fn machine() -> Option<&'static Machine> {
    MACHINE.get()
}

/// Frames of zeros, from before there is a Pager.
pub struct Scratch(Range<usize>);

impl Scratch {
    pub fn take(&mut self) -> usize {
        assert!(!self.0.is_empty());
        self.0.start += FRAME_SIZE;
        self.0.start - FRAME_SIZE
    }
}

/// Where each vCPU starts. Only the first returns, and goes on to the image's usual entry.
pub extern "C" fn enter(cpu: usize) {
    match cpu {
        0 => backend::choose_kvm(),
        _ => scheduler::run(Cpu::at(cpu)),
    }
}

/// Makes the caller the first carrier, and starts the other vCPUs.
pub fn set_up(carrier: &'static Carrier) {
    let mut scratch = Scratch(SCRATCH);
    let [kernels, applications] = nucleus::build(&mut scratch);
    nucleus::direct_events_to(upcall::entry(false));
    // SAFETY: nothing else runs yet.
    unsafe { table_at(ROOT)[index(NUCLEUS, 4)] = kernels };
    scheduler::adopt(carrier, false);
    direct::protect_image(&mut scratch);

    let (zeros, flags) = (scratch.take(), boot_info().flags);
    let mut findings = probe();
    let has_keys = findings & found::KEY_REGISTER != 0;
    let is_mpk = flags & BootInfo::MPK_FLAG != 0
        || flags & BootInfo::ADDRESS_SPACE_FLAG == 0 && findings & found::KEYS_ENFORCED != 0;
    // SAFETY: nothing else runs yet, and no reference to the page is in use.
    let info = unsafe { &mut *((DIRECT_MAP + BOOT_INFO) as *mut BootInfo) };
    info.key = if is_mpk && has_keys { KEY } else { 0 };
    if !is_mpk {
        // There is no gate to jump to.
        info.flags &= !BootInfo::REWRITE_FLAG;
        findings |= found::ADDRESS_SPACE;
        if findings & found::KEYS_ENFORCED != 0 {
            gate::lend_keys();
        }
    }
    direct::give_key(info.key);
    let pager = pager::Host::find();
    findings |= pager.map_or(0, |_| found::PAGER);
    let application_view = (!is_mpk).then_some(applications);
    MACHINE.get_or_init(|| Machine {
        zeros,
        has_keys,
        pager,
        application_view,
    });
    scheduler::adopt(carrier, true);
    crate::gauges().add_fixed((scratch.0.start - SCRATCH.start) / FRAME_SIZE + 2 * crate::cpus());
    crate::bells::bells()
        .board
        .deadline
        .store(u64::MAX, Relaxed);
    call(Call::Start, [findings as usize]).expect("the host refused to start the vCPUs");
}

/// Tries what CPUID can only claim.
fn probe() -> u64 {
    const SHUT: u32 = 3 << (2 * KEY);
    let bit = |bit, is_set| if is_set { bit } else { 0 };
    // SAFETY: the accesses may fail, and only one page has the key.
    unsafe {
        let rings = bit(
            found::RINGS_ENFORCED,
            access::load(IDT as *const u32).is_err(),
        );
        if !access::set_keys(0) {
            return rings;
        }
        nucleus::direct_events_to(upcall::entry(true));
        let page = direct::keyed_page(KEY);
        let is_enforced = access::set_keys(SHUT) && access::load(page).is_err();
        access::set_keys(0);
        rings | found::KEY_REGISTER | bit(found::KEYS_ENFORCED, is_enforced)
    }
}
