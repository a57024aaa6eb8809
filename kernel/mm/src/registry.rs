//! Every address space in the cell, for the rare things that must visit them all.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};

use platform::Lock;

use crate::AddressSpace;

/// By address. Nothing else is locked while this is.
static SPACES: Lock<BTreeMap<usize, Weak<AddressSpace>>> = Lock::new(BTreeMap::new());

pub fn add(space: &Arc<AddressSpace>) {
    SPACES
        .lock()
        .insert(Arc::as_ptr(space) as usize, Arc::downgrade(space));
}

pub fn remove(space: &AddressSpace) {
    SPACES.lock().remove(&(core::ptr::from_ref(space) as usize));
}

/// Each address space that exists from the start of the walk to its end, and perhaps others.
pub fn all() -> impl Iterator<Item = Arc<AddressSpace>> {
    all_from(0)
}

/// The same, of those at this address and above.
pub fn all_from(mut from: usize) -> impl Iterator<Item = Arc<AddressSpace>> {
    core::iter::from_fn(move || {
        let space = SPACES
            .lock()
            .range(from..)
            .find_map(|(_, space)| space.upgrade())?;
        from = Arc::as_ptr(&space) as usize + 1;
        Some(space)
    })
}
