//! The two ways in which Linux spells a time.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Errno, Result};

/// Nanoseconds in a second.
pub const NANOS_PER_SEC: u64 = 1_000_000_000;

macro_rules! time_struct {
    ($(#[$doc:meta])* $name:ident, $(#[$field_doc:meta])* $field:ident, $unit:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(C)]
        pub struct $name {
            /// Whole seconds.
            pub sec: i64,
            $(#[$field_doc])*
            pub $field: i64,
        }

        impl $name {
            /// The time that is `nanos` nanoseconds long, rounded down.
            pub const fn from_nanos(nanos: u64) -> Self {
                Self {
                    sec: (nanos / NANOS_PER_SEC) as i64,
                    $field: (nanos % NANOS_PER_SEC / $unit) as i64,
                }
            }

            /// Nanoseconds, saturating; `EINVAL` if negative or not normalised.
            pub fn to_nanos(self) -> Result<u64> {
                if self.sec < 0 || self.$field as u64 >= NANOS_PER_SEC / $unit {
                    return Err(Errno::EINVAL);
                }
                let whole = (self.sec as u64).saturating_mul(NANOS_PER_SEC);
                Ok(whole.saturating_add(self.$field as u64 * $unit))
            }
        }
    };
}

time_struct!(
    /// `struct timespec`.
    Timespec,
    /// Nanoseconds.
    nsec,
    1
);
time_struct!(
    /// `struct timeval`.
    Timeval,
    /// Microseconds.
    usec,
    1000
);
