//! Typed arguments and results: how a register becomes a handler's argument, how `--strace` shows
//! it, and how a handler's result becomes a register.

use alloc::string::String;
use core::fmt::Write;

use bitflags::Flags;
use linux_abi::Result;
use linux_abi::mm::{MapFlags, Prot, RemapFlags};
use mm::{UserPtr, UserStr};

/// A type that a handler can take.
pub(crate) trait Arg: Sized {
    /// Decodes a register. Arguments are decoded from left to right, before the handler runs.
    fn decode(raw: u64) -> Result<Self>;

    /// Shows a register, for `--strace`.
    fn show(raw: u64, out: &mut String) {
        show_address(raw, out);
    }
}

/// A type that a handler can return.
pub(crate) trait Return {
    /// The value for `rax`.
    fn encode(self) -> usize;
}

impl Return for () {
    #[inline]
    fn encode(self) -> usize {
        0
    }
}

/// Like Linux, these ignore the part of the register that the type doesn't cover.
macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Arg for $type {
            #[inline]
            fn decode(raw: u64) -> Result<Self> {
                Ok(raw as Self)
            }

            fn show(raw: u64, out: &mut String) {
                // Numbers this large are addresses or masks.
                let value = raw as Self;
                let _ = match i32::try_from(value as i64) {
                    Ok(_) => write!(out, "{}", value as i64),
                    Err(_) => write!(out, "{value:#x}"),
                };
            }
        }

        impl Return for $type {
            #[inline]
            fn encode(self) -> usize {
                self as usize
            }
        }
    )*};
}

integers!(u8 u16 u32 u64 usize i32 i64 isize);

/// An address that the handler doesn't read or write.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address(pub usize);

impl Arg for Address {
    #[inline]
    fn decode(raw: u64) -> Result<Self> {
        Ok(Self(raw as usize))
    }
}

impl<T> Arg for UserPtr<T> {
    #[inline]
    fn decode(raw: u64) -> Result<Self> {
        Ok(Self::new(raw as usize))
    }
}

impl Arg for UserStr {
    #[inline]
    fn decode(raw: u64) -> Result<Self> {
        Ok(Self::new(raw as usize))
    }

    fn show(raw: u64, out: &mut String) {
        crate::strace::show_string(raw, out);
    }
}

/// Makes `bitflags` types arguments, each with the prefix of its names in C. Unknown bits are kept,
/// since it is for the handler to refuse or ignore them.
macro_rules! flags_arg {
    ($($type:ty => $prefix:literal),* $(,)?) => {$(
        impl $crate::args::Arg for $type {
            #[inline]
            fn decode(raw: u64) -> ::linux_abi::Result<Self> {
                Ok(Self::from_bits_retain(raw as _))
            }

            fn show(raw: u64, out: &mut ::alloc::string::String) {
                $crate::args::show_flags(&Self::from_bits_retain(raw as _), $prefix, out);
            }
        }
    )*};
}
pub(crate) use flags_arg;

flags_arg!(Prot => "PROT_", MapFlags => "MAP_", RemapFlags => "MREMAP_");

/// Shows flags as C spells them.
pub(crate) fn show_flags<F>(flags: &F, prefix: &str, out: &mut String)
where
    F: Flags<Bits: core::fmt::LowerHex>,
{
    let mut names = flags.iter_names();
    let mut separator = "";
    for (name, _) in &mut names {
        let _ = write!(out, "{separator}{prefix}{name}");
        separator = "|";
    }
    if !names.remaining().is_empty() {
        let _ = write!(out, "{separator}{:#x}", names.remaining().bits());
    } else if separator.is_empty() {
        out.push('0');
    }
}

/// Shows an address in hexadecimal, or as `NULL`.
pub(crate) fn show_address(raw: u64, out: &mut String) {
    let _ = match raw {
        0 => out.write_str("NULL"),
        _ => write!(out, "{raw:#x}"),
    };
}
