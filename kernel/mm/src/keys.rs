//! The protection keys that an application allocates, where the platform lends it any.

use linux_abi::{Errno, Result};

use crate::AddressSpace;
use crate::space::State;

impl State {
    /// A bit for each that is allocated. Key 0 is from the start.
    fn keys(&self) -> u16 {
        self.layout.keys.unwrap_or(platform::lends_keys().into())
    }

    pub fn has_key(&self, key: u8) -> bool {
        key < 16 && self.keys() >> key & 1 != 0
    }
}

impl AddressSpace {
    /// `pkey_alloc`.
    pub fn allocate_key(&self) -> Result<u8> {
        let state = &mut *self.state.lock();
        let key = state.keys().trailing_ones();
        if key == u16::BITS || !platform::lends_keys() {
            return Err(Errno::ENOSPC);
        }
        state.layout.keys = Some(state.keys() | 1 << key);
        Ok(key as u8)
    }

    /// `pkey_free`. As in Linux, pages keep the key.
    pub fn free_key(&self, key: u8) -> Result<()> {
        let state = &mut *self.state.lock();
        if !state.has_key(key) {
            return Err(Errno::EINVAL);
        }
        state.layout.keys = Some(state.keys() & !(1 << key));
        Ok(())
    }

    /// The key of the page at `address`.
    pub fn key_at(&self, address: usize) -> u8 {
        self.state
            .lock()
            .areas
            .find(address)
            .map_or(0, |area| area.key)
    }
}
