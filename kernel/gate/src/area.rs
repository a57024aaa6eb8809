//! A carrier's gate area: the few words that the gate needs while the kernel's key is shut.
//!
//! GS points at it. It has key 0, and the carrier's signal stack follows it.

use core::arch::asm;
use core::mem::offset_of;

use crate::UserContext;

/// What the host said about an exception.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Trap {
    /// The host's signal.
    pub signal: u32,
    /// Its `si_code`.
    pub code: i32,
    /// Its `si_addr`. For `SIGSYS`, that is where the call came from.
    pub address: usize,
    /// For `SIGSYS`, the call's number.
    pub syscall: u32,
    /// For `SIGSYS`, the call's `AUDIT_ARCH_*`.
    pub arch: u32,
    /// The CPU's exception vector.
    pub vector: u64,
    /// The CPU's error code.
    pub error: u64,
}

/// Where the way back leaves an application's last registers, if only a nucleus can run it: rax, rcx,
/// rdx and a frame for `iretq`. It then faults at [`door_site`](crate::door_site).
pub type Door = [u64; 8];

/// The head of a gate area.
#[repr(C)]
pub struct Area {
    /// The syscall gate. Trampolines expect this word first.
    pub(crate) entry: usize,
    /// The application's rax, rcx and rdx, which `wrpkru` needs for itself.
    pub(crate) scratch: [u64; 3],
    /// Where the application goes on.
    pub(crate) target: u64,
    /// Not 0 if there are protection keys.
    pub(crate) keys: u64,
    /// Not 0 if the next attempt to run the application must come straight back.
    pub(crate) kicked: u64,
    pub(crate) context: *mut UserContext,
    pub(crate) kernel_sp: u64,
    pub(crate) kernel_ip: u64,
    pub(crate) local: *const (),
    pub(crate) this: *mut Self,
    /// The flags that make the way back take its slow path.
    pub(crate) slow_flags: u64,
    /// Null, unless that path leads through a nucleus.
    pub(crate) door: *mut Door,
    /// Not 0 if PKRU is then the application's own.
    pub(crate) own_keys: u64,
    pub(crate) iret_frame: [u64; 5],
    pub(crate) trap: Trap,
}

impl Area {
    /// The size and alignment of a gate area, signal stack included.
    pub const SIZE: usize = 32 << 10;
    /// The offset at which the signal stack starts.
    pub const SIGNAL_STACK: usize = 512;

    /// Makes `area` the calling carrier's. [`local`] will return `local`.
    ///
    /// # Safety
    /// `area` is aligned to [`SIZE`](Self::SIZE), is as long, and is this carrier's for good. `keys`
    /// is true only if the CPU has protection keys.
    pub unsafe fn install(area: *mut Self, keys: bool, local: *const ()) {
        let head = Self {
            entry: crate::switch::entry(keys),
            scratch: [0; 3],
            target: 0,
            keys: keys.into(),
            kicked: 0,
            context: core::ptr::null_mut(),
            kernel_sp: 0,
            kernel_ip: 0,
            local,
            this: area,
            slow_flags: crate::switch::RARE_FLAGS.into(),
            door: core::ptr::null_mut(),
            own_keys: 0,
            iret_frame: [0; 5],
            trap: Trap::default(),
        };
        // SAFETY: the caller gives us the area, and nothing else in the kernel uses GS.
        unsafe {
            area.write(head);
            asm!("wrgsbase {}", in(reg) area, options(nostack, preserves_flags));
        }
    }

    /// Makes the calling carrier's way back lead through `door`. With `own_keys`, it gives PKRU the
    /// value that the application last left there.
    ///
    /// # Safety
    /// The door is the carrier's until it is next interrupted, and `own_keys` is true only if the CPU
    /// has that register.
    pub unsafe fn use_door(door: *mut Door, own_keys: bool) {
        // SAFETY: only this carrier uses its area.
        let area = unsafe { &mut *Self::current() };
        (area.door, area.own_keys, area.slow_flags) = (door, own_keys.into(), u64::MAX);
    }

    /// The calling carrier's area.
    #[inline]
    pub(crate) fn current() -> *mut Self {
        read::<{ offset_of!(Area, this) }>() as *mut Self
    }
}

const _: () = assert!(size_of::<Area>() <= Area::SIGNAL_STACK && offset_of!(Area, entry) == 0);

#[inline(always)]
fn read<const OFFSET: usize>() -> usize {
    let value;
    // SAFETY: a carrier installs its area before it does anything else.
    unsafe {
        asm!("mov {}, gs:[{}]", out(reg) value, const OFFSET,
            options(nostack, preserves_flags, readonly, pure));
    }
    value
}

/// The pointer that the calling carrier gave to [`Area::install`].
#[inline(always)]
pub fn local() -> *const () {
    read::<{ offset_of!(Area, local) }>() as *const ()
}

/// Makes the calling carrier's next [`run`](UserContext::run) return at once, as if kicked.
pub fn force_exit() {
    // SAFETY: a carrier installs its area before it does anything else.
    unsafe {
        asm!("mov qword ptr gs:[{}], 1", const offset_of!(Area, kicked),
            options(nostack, preserves_flags));
    }
}
