//! The pages that monitor and kernel both use while a cell runs. All zeros is a valid state of each.

use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize, fence};

/// The scale from the TSC to time. The monitor writes it, and the kernel and its vDSO read it.
///
/// Monotonic nanoseconds are `base_nanos + ((tsc - base_tsc) * scale >> 32)`, with a 128-bit
/// product, and a difference that counts as 0 when it is negative. They follow the host's
/// `CLOCK_MONOTONIC` closely, and never go back.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Clock {
    /// Odd while the monitor is writing.
    pub sequence: AtomicU64,
    /// Nanoseconds per tick, times 2³². It is 0 if the TSC is unusable: ask the host then.
    pub scale: AtomicU64,
    /// The TSC at `base_nanos`.
    pub base_tsc: AtomicU64,
    /// Monotonic time at `base_tsc`.
    pub base_nanos: AtomicU64,
    /// Real time less monotonic time, wrapping.
    pub realtime_offset: AtomicU64,
}

impl Clock {
    /// Monotonic and real time in nanoseconds, or `None` if the TSC is unusable.
    #[inline]
    pub fn read(&self, tsc: impl Fn() -> u64) -> Option<(u64, u64)> {
        loop {
            let sequence = self.sequence.load(Acquire);
            let scale = self.scale.load(Relaxed);
            if scale == 0 {
                return None;
            }
            let ticks = tsc().saturating_sub(self.base_tsc.load(Relaxed));
            let elapsed = ((u128::from(ticks) * u128::from(scale)) >> 32) as u64;
            let monotonic = self.base_nanos.load(Relaxed).wrapping_add(elapsed);
            let real = monotonic.wrapping_add(self.realtime_offset.load(Relaxed));
            fence(Acquire);
            if sequence & 1 == 0 && self.sequence.load(Relaxed) == sequence {
                return Some((monotonic, real));
            }
            core::hint::spin_loop();
        }
    }
}

/// What the kernel reports about itself. It can be read even after the cell has been killed.
#[derive(Debug)]
#[repr(C)]
pub struct Status {
    /// Running totals.
    pub counters: Counters,
    /// Present amounts.
    pub gauges: Gauges,
    /// The process that was last killed for memory.
    pub victim: Victim,
    /// The length of `panic_text`, which is 0 until the kernel panics.
    pub panic_len: AtomicU32,
    /// The panic's location and message.
    pub panic_text: [AtomicU8; 1024],
    /// Where it panicked, and then where things happened that led to that. Each is a list of return
    /// addresses, as offsets in the image, which ends early at a 0.
    pub panic_traces: [[AtomicU32; 24]; 4],
    /// How often each syscall that isn't implemented was made. The last stands for all higher numbers.
    pub unimplemented: [AtomicU32; 512],
}

const _: () = assert!(size_of::<Status>() <= crate::layout::FRAME_SIZE);

/// What the cell has now. These are the kernel's own accounts, so they never lag.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct Gauges {
    /// Frames that have an owner, other than open ones.
    pub used: AtomicUsize,
    /// Frames that an application can bind by touching them, and perhaps has.
    pub open: AtomicUsize,
    /// Frames that are known to be bound.
    pub bound: AtomicUsize,
    /// The part of `used` that is in files: tmpfs, the copy-on-write layer and shared memory.
    pub files: AtomicUsize,
    /// Processes and threads, zombies included.
    pub tasks: AtomicUsize,
}

impl Gauges {
    /// Counts frames at a fixed place in the layout, which are bound for as long as they are used.
    pub fn add_fixed(&self, frames: usize) {
        self.used.fetch_add(frames, Relaxed);
        self.bound.fetch_add(frames, Relaxed);
    }

    /// Reverses [`add_fixed`](Self::add_fixed).
    pub fn remove_fixed(&self, frames: usize) {
        self.used.fetch_sub(frames, Relaxed);
        self.bound.fetch_sub(frames, Relaxed);
    }
}

/// A process that the OOM killer has chosen. It is written before `oom_kills` rises.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Victim {
    /// Its id in the cell.
    pub pid: AtomicU32,
    /// Its name, padded with zeros.
    pub name: [AtomicU8; 16],
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Running totals, as `--stats` reports them.
        #[derive(Debug, Default)]
        #[repr(C)]
        pub struct Counters {
            $($(#[$doc])* pub $name: AtomicU64,)*
        }

        impl Counters {
            /// Starts them from 0 again, but for `oom_kills`, by which tasks tell that there was another.
            pub fn reset(&self) {
                let kills = self.oom_kills.load(Relaxed);
                $(self.$name.store(0, Relaxed);)*
                self.oom_kills.store(kills, Relaxed);
            }

            /// Each counter's name and present value.
            pub fn snapshot(&self) -> impl Iterator<Item = (&'static str, u64)> {
                [$((stringify!($name), self.$name.load(Relaxed)),)*].into_iter()
            }
        }
    };
}

counters! {
    /// Syscalls that came through the gate.
    syscalls_gated,
    /// Syscalls that came by a trap.
    syscalls_trapped,
    /// Syscall sites that were rewritten.
    sites_rewritten,
    /// Page faults that the kernel handled.
    page_faults,
    /// Frames that the host bound on touch, without the kernel.
    secondary_faults,
    /// Requests to bind a run of frames.
    bind_calls,
    /// Requests to unbind a run of frames.
    unbind_calls,
    /// The memory that is bound now.
    bound_bytes,
    /// The memory that is in use now.
    used_bytes,
    /// The most memory that was bound at once.
    peak_bound_bytes,
    /// The most memory that was in use at once.
    peak_used_bytes,
    /// Processes that were killed for memory.
    oom_kills,
}

/// A futex word by which one side wakes a single waiter on the other.
///
/// A ring is remembered until it is taken, and costs a host call only if the waiter is asleep.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct Bell(pub AtomicU32);

impl Bell {
    const QUIET: u32 = 0;
    const RUNG: u32 = 1;
    /// The value on which the waiter sleeps.
    pub const ASLEEP: u32 = 2;

    /// Rings. Returns whether the waiter needs a `FUTEX_WAKE`.
    pub fn ring(&self) -> bool {
        self.0.swap(Self::RUNG, SeqCst) == Self::ASLEEP
    }

    /// Rings only if the waiter is asleep, and returns whether it was.
    pub fn ring_if_asleep(&self) -> bool {
        self.0
            .compare_exchange(Self::ASLEEP, Self::RUNG, SeqCst, SeqCst)
            .is_ok()
    }

    /// Ends a sleep so that nobody takes the waiter for asleep. Returns whether it has rung.
    pub fn silence(&self) -> bool {
        self.0.swap(Self::QUIET, SeqCst) == Self::RUNG
    }

    /// Takes a ring, if there is one. It is cheap enough to poll.
    pub fn take(&self) -> bool {
        self.0.load(Relaxed) == Self::RUNG && self.0.swap(Self::QUIET, SeqCst) == Self::RUNG
    }

    /// Announces a `FUTEX_WAIT` on [`ASLEEP`](Self::ASLEEP). Returns false if there is a ring to
    /// take instead.
    pub fn prepare_sleep(&self) -> bool {
        let unless_rung = |state| (state != Self::RUNG).then_some(Self::ASLEEP);
        self.0.fetch_update(SeqCst, SeqCst, unless_rung).is_ok()
    }
}

/// All of a cell's bells.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Bells {
    /// The monitor rings this when a device has something for the kernel.
    pub interrupt: Bell,
    /// The kernel rings one of these when it has put buffers on a queue.
    pub doorbells: [Bell; crate::device::Stream::MOST],
    /// If a task is asleep on this, the monitor rings it for frames in place of `interrupt`.
    pub lookout: Bell,
    /// On `kvm`, whom those two wake.
    pub board: crate::kvm::Board,
}
