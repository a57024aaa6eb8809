//! The memory that a cell shares with its [caller](hypercall::call).

use hypercall::boot::BootInfo;
use hypercall::call::Mailbox;
use hypercall::layout::MAILBOX_MAP;
use hypercall::shared::Bell;

use crate::{Parker, bells, boot_info};

/// The mailbox, if the cell has a caller. A copy has another in the same place, or none, so ask again after
/// parking.
pub fn get() -> Option<&'static Mailbox> {
    // SAFETY: with that flag the loader has mapped it, and any bytes are valid atomics.
    (boot_info().flags & BootInfo::CALLER_FLAG != 0)
        .then(|| unsafe { &*(MAILBOX_MAP.start as *const Mailbox) })
}

/// Wakes the caller.
pub fn ring(mailbox: &Mailbox) {
    bells::ring(&mailbox.caller);
}

/// Parks until one of its bells rings, or less. Only one task at a time may wait for each.
pub fn listen(bell: fn(&Mailbox) -> &Bell) {
    /// What never rings but to unpark.
    static SILENT: Bell = Bell(core::sync::atomic::AtomicU32::new(0));
    Parker::current().listen(get().map_or(&SILENT, bell));
}
