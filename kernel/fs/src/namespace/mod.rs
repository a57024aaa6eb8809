//! What all namespaces have, and the two that change how a task sees ids.
//!
//! The kernel keeps only the cell's own ids. A task's [`Credentials`](crate::Credentials) say how it sees
//! them, and they are translated where they cross to or from its memory.

mod pids;
mod users;

use core::ops::Deref;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

pub use self::pids::Pids;
pub use self::users::{IdKind, OVERFLOW_ID, Users};

/// How deeply user and PID namespaces nest.
const MAX_LEVEL: usize = 32;

/// A namespace that holds a `T`.
#[derive(Debug)]
pub struct Namespace<T> {
    /// Its inode's number, which is never used again.
    pub number: u64,
    /// The user namespace in which it was made.
    pub owner: Users,
    body: T,
}

impl<T> Namespace<T> {
    /// A new one.
    pub fn new(owner: Users, body: T) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0xf000_0000);
        Self {
            number: NEXT.fetch_add(1, Relaxed),
            owner,
            body,
        }
    }
}

impl<T> Deref for Namespace<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.body
    }
}
