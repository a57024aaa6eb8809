//! Guest text in a trace. It is quoted and escaped as in C, so that it stays on its line and can't
//! command a terminal, and it is cut short, so that a line stays a line.

use alloc::string::String;
use core::fmt::Write;

use mm::{UserPtr, UserStr};

use crate::args::show_address;

/// The most bytes that are shown of a buffer.
const BUFFER_SHOWN: usize = 32;
/// The most bytes that are shown of a string.
const STRING_SHOWN: usize = 256;
/// The most strings that are shown of a list.
const LIST_SHOWN: usize = 32;

/// Shows the string at `address`, or the address if it can't be read.
pub(crate) fn show_string(address: u64, out: &mut String) {
    let mut buffer = [0; STRING_SHOWN];
    match UserStr::new(address as usize).read_into(&mut buffer) {
        Ok(len) if len < buffer.len() => quote(&buffer[..len], out),
        _ => show_at_most(address, usize::MAX, &mut buffer, out),
    }
}

/// Shows the start of the `len` bytes at `address`.
pub(super) fn show_bytes(address: u64, len: usize, out: &mut String) {
    show_at_most(address, len, &mut [0; BUFFER_SHOWN], out);
}

fn show_at_most(address: u64, len: usize, buffer: &mut [u8], out: &mut String) {
    let shown = len.min(buffer.len());
    if UserPtr::new(address as usize)
        .read_slice(&mut buffer[..shown])
        .is_err()
    {
        return show_address(address, out);
    }
    quote(&buffer[..shown], out);
    if shown < len {
        out.push_str("...");
    }
}

/// Shows a list of strings that ends with a null pointer.
pub(super) fn show_strings(address: u64, out: &mut String) {
    let list = UserPtr::<u64>::new(address as usize);
    if list.read().is_err() {
        return show_address(address, out);
    }
    out.push('[');
    for index in 0..=LIST_SHOWN {
        let Ok(string @ 1..) = list.add(index).read() else {
            break;
        };
        if index > 0 {
            out.push_str(", ");
        }
        match index {
            LIST_SHOWN => out.push_str("..."),
            _ => show_string(string, out),
        }
    }
    out.push(']');
}

fn quote(bytes: &[u8], out: &mut String) {
    out.push('"');
    for &byte in bytes {
        match byte {
            b'\'' => out.push('\''),
            _ => _ = write!(out, "{}", byte.escape_ascii()),
        }
    }
    out.push('"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_leaves_only_printable_ascii() {
        let mut out = String::new();
        quote(b"it's \"a\"\\\n\x1b[2J\x9b\0", &mut out);
        assert_eq!(out, r#""it's \"a\"\\\n\x1b[2J\x9b\x00""#);

        quote(&Vec::from_iter(0..=u8::MAX), &mut out);
        assert!(out.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
    }
}
