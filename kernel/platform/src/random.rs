//! Random numbers: ChaCha20, seeded by the monitor.
//!
//! Built without `std`, the generator uses only SSE2, so it leaves an application's AVX state alone.

use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use crate::{Lock, boot_info};

fn with<R>(draw: impl FnOnce(&mut ChaCha20Rng) -> R) -> R {
    static GENERATOR: Lock<Option<ChaCha20Rng>> = Lock::new(None);
    draw(
        GENERATOR
            .lock()
            .get_or_insert_with(|| ChaCha20Rng::from_seed(boot_info().seed)),
    )
}

/// Fills `bytes`.
pub fn fill(bytes: &mut [u8]) {
    with(|generator| generator.fill_bytes(bytes));
}

/// One number.
pub fn u64() -> u64 {
    with(RngCore::next_u64)
}

/// Starts again from the monitor's seed, which in a copy is a new one.
pub(crate) fn reseed() {
    with(|generator| *generator = ChaCha20Rng::from_seed(boot_info().seed));
}
