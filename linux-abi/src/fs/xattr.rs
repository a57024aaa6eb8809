//! Extended attributes.

use bitflags::bitflags;
use linux_raw_sys::general as raw;

/// The longest name of an attribute.
pub const XATTR_NAME_MAX: usize = raw::XATTR_NAME_MAX as usize;
/// The longest value, and the longest list of names.
pub const XATTR_SIZE_MAX: usize = raw::XATTR_SIZE_MAX as usize;

bitflags! {
    /// `XATTR_*`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct XattrFlags: u32 {
        /// Fail if the attribute exists.
        const CREATE = raw::XATTR_CREATE;
        /// Fail unless it does.
        const REPLACE = raw::XATTR_REPLACE;
    }
}
