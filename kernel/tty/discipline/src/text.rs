//! Classes of characters. To Linux's terminals, a byte above 127 is Latin-1.

use linux_abi::terminal::{InputModes, Termios};

const CASE: u8 = b'a' - b'A';

fn is_upper(byte: u8) -> bool {
    matches!(byte, b'A'..=b'Z' | 0xc0..=0xd6 | 0xd8..=0xde)
}

fn is_lower(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | 0xdf..=0xf6 | 0xf8..=0xff)
}

pub fn to_lower(byte: u8) -> u8 {
    if is_upper(byte) { byte + CASE } else { byte }
}

pub fn to_upper(byte: u8) -> u8 {
    if is_lower(byte) { byte - CASE } else { byte }
}

pub fn is_in_word(byte: u8) -> bool {
    is_upper(byte) || is_lower(byte) || byte.is_ascii_digit() || byte == b'_'
}

/// Whether it is a later byte of a character, and so takes no column.
pub fn continues(byte: u8, termios: &Termios) -> bool {
    termios.input.contains(InputModes::IUTF8) && byte & 0xc0 == 0x80
}
