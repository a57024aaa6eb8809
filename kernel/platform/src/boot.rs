//! The kernel's first and last steps, and the pages that it shares with the monitor.

use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use hypercall::boot::BootInfo;
use hypercall::layout::{BOOT_CONFIG, BOOT_INFO, CLOCK, DEVICES, DIRECT_MAP, FRAME_SIZE, STATUS};
use hypercall::shared::{Clock, Counters, Gauges, Status};

use crate::backend::backend;
use crate::carrier::Carrier;
use crate::{memory, slots};

/// The first carrier's stack pointer.
pub const BOOT_STACK: usize = slots::stack_top(0);

static IN_CELL: AtomicBool = AtomicBool::new(false);

/// The kernel's text, and the constants before it.
#[inline]
pub(crate) fn text() -> Range<usize> {
    unsafe extern "C" {
        static __executable_start: u8;
        static _etext: u8;
    }
    &raw const __executable_start as usize..&raw const _etext as usize
}

/// Makes the caller the cell's first carrier.
///
/// # Safety
/// The kernel has just been entered, and the stack is [`BOOT_STACK`].
pub unsafe fn start() {
    IN_CELL.store(true, Relaxed);
    memory::adopt_cell();
    let version = boot_info().version;
    assert!(
        version == hypercall::VERSION,
        "the monitor has contract version {version}"
    );
    // SAFETY: the caller's promise.
    backend().adopt(unsafe { Carrier::create(0) });
    unsafe extern "C" {
        static _edata: u8;
    }
    let data = (&raw const _edata as usize - text().end) / FRAME_SIZE;
    gauges().add_fixed(DEVICES / FRAME_SIZE + 1 + data + slots::USUAL_FRAMES);
}

/// Whether this is a kernel in a cell, and not a unit test.
#[inline]
pub fn in_cell() -> bool {
    IN_CELL.load(Relaxed)
}

/// The types of the shared pages: any bytes are a value, and the kernel writes only atomics.
pub(crate) trait SharedPage: Sync {}
impl SharedPage for BootInfo {}
impl SharedPage for Clock {}
impl SharedPage for Status {}
impl SharedPage for hypercall::shared::Bells {}

#[inline]
pub(crate) fn shared<T: SharedPage>(page: usize) -> &'static T {
    // SAFETY: the page is always mapped, and holds a valid `T` by the trait's promise.
    unsafe { &*memory::direct(page).cast() }
}

/// What the monitor said at boot.
#[inline]
pub fn boot_info() -> &'static BootInfo {
    shared(BOOT_INFO)
}

/// How many CPUs the cell may run on at once.
#[inline]
pub fn cpus() -> usize {
    boot_info().cpus as usize
}

/// What the monitor can read of the cell's state.
#[inline]
pub fn status() -> &'static Status {
    shared(STATUS)
}

/// The totals that `--stats` reports.
#[inline]
pub fn counters() -> &'static Counters {
    &status().counters
}

/// What the cell has now.
#[inline]
pub fn gauges() -> &'static Gauges {
    &status().gauges
}

#[inline]
pub fn clock() -> Option<&'static Clock> {
    // SAFETY: in a cell the page is mapped, and any bytes are a `Clock`.
    in_cell().then(|| unsafe { &*((DIRECT_MAP + CLOCK) as *const Clock) })
}

/// Decodes what the monitor has left for this start, and gives its memory back. Only the first carrier
/// may ask.
pub fn take_config<T: 'static>(decode: fn(&[u8]) -> Option<T>) -> Option<T> {
    assert!(Carrier::current().slot == 0);
    let len = (boot_info().config_len as usize).min(BOOT_CONFIG.len());
    // SAFETY: the range is mapped, only this call uses it, and the result borrows nothing from it.
    unsafe {
        let bytes = core::slice::from_raw_parts(memory::direct(BOOT_CONFIG.start), len);
        let config = decode(bytes);
        memory::unbind(BOOT_CONFIG);
        config
    }
}

/// Ends the whole cell at once. The monitor sees `status`, or 1 for 0.
pub fn die(status: u8) -> ! {
    backend().die(status.max(1))
}
