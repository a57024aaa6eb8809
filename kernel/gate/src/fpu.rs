//! The FPU state, in the `xsave` format of Linux's signal frames.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::arch::asm;
use core::arch::x86_64::__cpuid_count;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// x87, SSE, AVX and AVX-512. AMX needs a permission that a cell can't get.
const FEATURES: u32 = 0xe7;
/// [`FEATURES`], for those who save the state in assembly.
pub const FPU_FEATURES: u32 = FEATURES;
/// The room that it takes.
pub const FPU_LEN: usize = CAPACITY;
const X87_AND_SSE: u64 = 3;
const SSE: u64 = 2;
const PKRU: u64 = 1 << 9;

const MXCSR: usize = 24;
const MXCSR_MASK: usize = 28;
const XMM: Range<usize> = 160..416;
/// `struct _fpx_sw_bytes`: a magic word, the frame's length, its features and the state's length.
const SOFTWARE: usize = 464;
const HEADER: Range<usize> = 512..576;
const MAGIC: [u32; 2] = [0x4650_5853, 0x4650_5845];
/// Room for the largest layout of [`FEATURES`] and the closing magic word.
const CAPACITY: usize = 2752;

/// xmm0-15.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(16))]
pub(crate) struct Xmm([u128; 16]);

#[derive(Clone)]
#[repr(C, align(64))]
struct Image([u8; CAPACITY]);

impl Image {
    #[inline]
    fn get<T: FromBytes>(&self, at: usize) -> T {
        T::read_from_prefix(&self.0[at..]).map_or_else(|_| T::new_zeroed(), |(value, _)| value)
    }

    #[inline]
    fn set<T: IntoBytes + Immutable>(&mut self, at: usize, value: T) {
        self.0[at..at + size_of::<T>()].copy_from_slice(value.as_bytes());
    }

    #[inline]
    fn store(&mut self, features: u32) {
        // SAFETY: the image is aligned and long enough for the features, which the CPU has.
        unsafe {
            asm!("xsave64 [{}]", in(reg) self, in("eax") features, in("edx") 0,
                options(nostack, preserves_flags));
        }
    }

    /// # Safety
    /// The header and MXCSR are valid.
    #[inline]
    unsafe fn load(&self) {
        // SAFETY: the caller's promise. The registers that the compiler may use are declared lost.
        unsafe {
            asm!("xrstor64 [{}]", in(reg) self, in("eax") FEATURES, in("edx") 0, clobber_abi("C"),
                options(nostack, preserves_flags, readonly));
        }
    }
}

/// Where a frame has PKRU, or 0 while the keys aren't the applications'.
static KEYS_OFFSET: AtomicU32 = AtomicU32::new(0);

/// Makes PKRU a part of an application's state. Call it before any such state is saved.
pub fn lend_keys() {
    KEYS_OFFSET.store(__cpuid_count(0xd, PKRU.ilog2()).ebx, Relaxed);
}

/// Whether the protection keys are the applications' to use.
#[inline]
pub fn lends_keys() -> bool {
    KEYS_OFFSET.load(Relaxed) != 0
}

/// What this CPU has.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Format {
    mxcsr_mask: u32,
    features: u16,
    len: u16,
}

impl Format {
    #[inline]
    fn get() -> Self {
        static FORMAT: AtomicU64 = AtomicU64::new(0);
        if FORMAT.load(Relaxed) == 0 {
            FORMAT.store(zerocopy::transmute!(Self::probe()), Relaxed);
        }
        zerocopy::transmute!(FORMAT.load(Relaxed))
    }

    #[cold]
    fn probe() -> Self {
        let enabled: u32;
        // SAFETY: the monitor refuses a host without `xsave`.
        unsafe { asm!("xgetbv", in("ecx") 0, out("eax") enabled, out("edx") _, options(nomem)) };
        let features = enabled & FEATURES;
        let len = match features.ilog2() {
            ..2 => HEADER.end as u32,
            last => {
                let leaf = __cpuid_count(0xd, last);
                leaf.ebx + leaf.eax
            }
        };
        let len = len.max(KEYS_OFFSET.load(Relaxed) + 8);
        assert!(
            len as usize + 4 <= CAPACITY,
            "the FPU state takes {len} bytes"
        );
        let mut image = Image([0; CAPACITY]);
        image.store(X87_AND_SSE as u32);
        let mxcsr_mask = Some(image.get(MXCSR_MASK))
            .filter(|&mask| mask != 0)
            .unwrap_or(0xffbf);
        Self {
            mxcsr_mask,
            features: features as u16,
            len: len as u16,
        }
    }
}

/// A buffer for one FPU state.
#[derive(Clone)]
pub struct FpuState(Box<Image>);

impl Default for FpuState {
    fn default() -> Self {
        Self::new()
    }
}

impl FpuState {
    /// An empty buffer.
    pub fn new() -> Self {
        Self(Box::new(Image([0; CAPACITY])))
    }

    /// The state in which a program starts.
    pub(crate) fn initial() -> Self {
        let mut state = Self::new();
        state.save(&Xmm::default());
        let image = &mut *state.0;
        image.0[..SOFTWARE].fill(0);
        image.0[HEADER.end..Self::frame_len() - 4].fill(0);
        image.set(0, 0x37fu16);
        image.set(MXCSR, [0x1f80, Format::get().mxcsr_mask]);
        image.set(HEADER.start, X87_AND_SSE);
        state
    }

    /// The state as `ptrace` shows it: what `xsave` writes, with the enabled features in its unused part.
    pub fn for_debugger(&self) -> Vec<u8> {
        let mut image = self.0.clone();
        image.0[SOFTWARE..HEADER.start].fill(0);
        image.set(SOFTWARE, u64::from(Format::get().features));
        image.0[..Self::frame_len() - 4].into()
    }

    /// Takes the start of such a state, and returns whether the CPU would accept it.
    pub fn set_from_debugger(&mut self, bytes: &[u8]) -> bool {
        let (mut image, format) = (self.0.clone(), Format::get());
        let len = bytes.len().min(format.len.into());
        image.0[..len].copy_from_slice(&bytes[..len]);
        image.0[SOFTWARE..HEADER.start].copy_from_slice(&self.0.0[SOFTWARE..HEADER.start]);
        let is_valid = image.get::<u32>(MXCSR) & !format.mxcsr_mask == 0
            && image.get::<u64>(HEADER.start) & !(u64::from(format.features) | PKRU) == 0
            && image.0[HEADER][8..].iter().all(|&byte| byte == 0);
        if is_valid {
            self.0 = image;
        }
        is_valid
    }

    /// The length of the state in a signal frame.
    #[inline]
    pub fn frame_len() -> usize {
        usize::from(Format::get().len) + 4
    }

    /// The bytes for a signal frame.
    #[inline]
    pub fn frame(&self) -> &[u8] {
        &self.0.0[..Self::frame_len()]
    }

    /// Room for the bytes from a signal frame.
    #[inline]
    pub fn frame_mut(&mut self) -> &mut [u8] {
        &mut self.0.0[..Self::frame_len()]
    }

    /// Takes the CPU's state, with `xmm` in place of the kernel's own xmm0-15.
    #[inline]
    pub(crate) fn save(&mut self, xmm: &Xmm) {
        let (Format { features, len, .. }, image) = (Format::get(), &mut *self.0);
        let (features, len) = (u32::from(features), u32::from(len));
        image.0[SOFTWARE..HEADER.end].fill(0);
        image.store(features);
        image.0[XMM].copy_from_slice(xmm.as_bytes());
        image.set(HEADER.start, image.get::<u64>(HEADER.start) | X87_AND_SSE);
        image.set(SOFTWARE, [MAGIC[0], len + 4, features, 0, len]);
        image.set(len as usize, MAGIC[1]);
    }

    /// Adds PKRU to what has been saved.
    pub(crate) fn save_keys(&mut self, keys: u32) {
        let image = &mut *self.0;
        image.set(KEYS_OFFSET.load(Relaxed) as usize, u64::from(keys));
        for at in [HEADER.start, SOFTWARE + 8] {
            image.set(at, image.get::<u64>(at) | PKRU);
        }
    }

    /// PKRU, as a frame has it.
    pub(crate) fn keys(&self) -> u32 {
        let is_there =
            self.0.get::<u32>(SOFTWARE) == MAGIC[0] && self.0.get::<u64>(HEADER.start) & PKRU != 0;
        if is_there {
            self.0.get(KEYS_OFFSET.load(Relaxed) as usize)
        } else {
            0
        }
    }

    /// Gives the state to the CPU, and returns its xmm0-15. `None` if it is invalid.
    #[inline]
    pub(crate) fn restore(&mut self) -> Option<Xmm> {
        let (format, image) = (Format::get(), &mut *self.0);
        let [magic, _, features, _, len]: [u32; 5] = image.get(SOFTWARE);
        let extended = magic == MAGIC[0]
            && (HEADER.end..=format.len.into()).contains(&(len as usize))
            && image.get::<u32>(len as usize) == MAGIC[1];
        // As in Linux, a frame without the magic words holds only what `fxsave` writes.
        let [present, reserved @ ..]: [u64; 8] = match extended {
            true => image.get(HEADER.start),
            false => [X87_AND_SSE, 0, 0, 0, 0, 0, 0, 0],
        };
        if present & !(u64::from(format.features) | PKRU) != 0
            || reserved[..2] != [0; 2]
            || image.get::<u32>(MXCSR) & !format.mxcsr_mask != 0
        {
            return None;
        }
        let wanted = if extended {
            features & u32::from(format.features)
        } else {
            u32::MAX
        };
        let present = present & u64::from(wanted);
        image.set(HEADER.start, [present, 0, 0, 0, 0, 0, 0, 0]);
        // SAFETY: the header has just been written, and MXCSR checked.
        unsafe { image.load() };
        Some(if present & SSE == 0 {
            Xmm::default()
        } else {
            image.get(XMM.start)
        })
    }
}

/// Gives the CPU the state in which a program starts.
#[inline]
pub(crate) fn reset() {
    static INITIAL: Image = {
        let mut image = Image([0; CAPACITY]);
        (image.0[MXCSR], image.0[MXCSR + 1]) = (0x80, 0x1f);
        image
    };
    // SAFETY: a header of zeros asks for every component's initial state.
    unsafe { INITIAL.load() };
}

/// Runs `action`, during which other tasks may have the CPU, and then restores what an application has
/// left there: the FPU state and the base of FS.
pub fn keeping_registers(action: impl FnOnce()) {
    let mut image = core::mem::MaybeUninit::<Image>::uninit();
    let (image, mut base) = (image.as_mut_ptr(), 0u64);
    // SAFETY: `xsave` needs only a header of zeros, and leaves what `xrstor` accepts.
    unsafe {
        image
            .byte_add(HEADER.start)
            .cast::<[u8; 64]>()
            .write([0; 64]);
        asm!("xsave64 [{}]", "rdfsbase {}", in(reg) image, inout(reg) base, in("eax") FEATURES, in("edx") 0,
            options(nostack, preserves_flags));
        action();
        asm!("wrfsbase rsi", "xrstor64 [rdi]", in("rdi") image, in("rsi") base, in("eax") FEATURES, in("edx") 0,
            clobber_abi("C"), options(nostack, preserves_flags));
    }
}

/// The components to take from a host's signal frame: all but the protection keys.
///
/// # Safety
/// The host has written `frame`.
pub(crate) unsafe fn host_frame_features(frame: *const u8) -> u64 {
    // SAFETY: a frame starts with the aligned `fxsave` area, which holds this word.
    unsafe { frame.add(SOFTWARE + 8).cast::<u64>().read() & !PKRU }
}
