//! Finds the length and the fields of one 64-bit instruction.
//!
//! The decoder must be right about every valid instruction, and may accept invalid ones: an extra
//! reading of some bytes can only make a proof of their boundaries fail. Its tables are constants,
//! so it costs nothing at start-up.

/// The longest instruction that a CPU accepts.
pub const MAX_LEN: usize = 15;

// What follows each opcode. A capital is its small letter after a ModRM byte.
//   .  nothing           b  imm8      w  imm16     z  imm16 or imm32     v  imm16, imm32 or imm64
//   d  rel32             e  imm24     o  an address                      r  ModRM, never memory
//   M  ModRM             T  ModRM, and an immediate if it is `test`      x  invalid, or a prefix
const ONE_BYTE: &[u8; 256] = b"\
    MMMMbzxxMMMMbzxx\
    MMMMbzxxMMMMbzxx\
    MMMMbzxxMMMMbzxx\
    MMMMbzxxMMMMbzxx\
    xxxxxxxxxxxxxxxx\
    ................\
    xxxMxxxxzZbB....\
    bbbbbbbbbbbbbbbb\
    BZxBMMMMMMMMMMMM\
    ..........x.....\
    oooo....bz......\
    bbbbbbbbvvvvvvvv\
    BBw.xxBZe.w..bx.\
    MMMMxxx.MMMMMMMM\
    bbbbbbbbddxb....\
    x.xx..TT......MM";
const TWO_BYTE: &[u8; 256] = b"\
    MMMMx.....x.xM.B\
    MMMMMMMMMMMMMMMM\
    rrrrxxxxMMMMMMMM\
    ......x.xxxxxxxx\
    MMMMMMMMMMMMMMMM\
    MMMMMMMMMMMMMMMM\
    MMMMMMMMMMMMMMMM\
    BBBBMMM.MMxxMMMM\
    dddddddddddddddd\
    MMMMMMMMMMMMMMMM\
    ...MBMMM...MBMMM\
    MMMMMMMMMMBMMMMM\
    MMBMBBBM........\
    MMMMMMMMMMMMMMMM\
    MMMMMMMMMMMMMMMM\
    MMMMMMMMMMMMMMMM";

/// An opcode, with the table that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    /// One byte.
    Plain(u8),
    /// The byte after `0F`.
    Escaped(u8),
    /// A three-byte or vector opcode, of which only the length matters.
    Other,
}

/// A decoded instruction.
#[derive(Clone, Copy, Debug)]
pub struct Instruction<'a> {
    /// All of its bytes.
    pub bytes: &'a [u8],
    /// The bytes before the opcode, REX included.
    pub prefixes: &'a [u8],
    /// What it does.
    pub opcode: Opcode,
    /// The ModRM byte's middle field, which extends some opcodes.
    pub extension: u8,
    /// Where the displacement of a rip-relative operand starts.
    pub rip_relative: Option<usize>,
    /// The immediate, or a branch's displacement.
    pub immediate: &'a [u8],
}

impl Instruction<'_> {
    /// The length in bytes.
    pub fn len(&self) -> i64 {
        self.bytes.len() as i64
    }

    /// The immediate, sign-extended.
    pub fn value(&self) -> i64 {
        signed(self.immediate)
    }
}

/// Reads a signed little-endian number of up to eight bytes.
pub fn signed(bytes: &[u8]) -> i64 {
    let sign = bytes.last().map_or(0, |&top| i64::from(top as i8) >> 7);
    bytes
        .iter()
        .rfold(sign, |high, &byte| high << 8 | i64::from(byte))
}

/// Decodes the instruction that `text` starts with, unless it is invalid or cut short.
pub fn decode(text: &[u8]) -> Option<Instruction<'_>> {
    let text = &text[..text.len().min(MAX_LEN)];
    let (prefixes, rest) = text.split_at(text.iter().position(|&byte| !is_prefix(byte))?);
    let (opcode, opcode_len, form) = opcode(prefixes, rest)?;

    let mut at = prefixes.len() + opcode_len;
    let (mut extension, mut rip_relative) = (0, None);
    if form.is_ascii_uppercase() {
        let modrm = *text.get(at)?;
        extension = modrm >> 3 & 7;
        rip_relative = (modrm & 0xc7 == 5).then_some(at + 1);
        at += operand_len(&text[at..])?;
    }

    let wide = prefixes.last().is_some_and(|rex| rex & 0xf8 == 0x48);
    let word = if prefixes.contains(&0x66) && !wide {
        2
    } else {
        4
    };
    let immediate_len = match form.to_ascii_lowercase() {
        b'.' | b'm' => 0,
        b'b' | b'r' => 1,
        b'w' => 2,
        b'e' => 3,
        b'd' => 4,
        b'v' if wide => 8,
        b'v' | b'z' => word,
        b'o' if prefixes.contains(&0x67) => 4,
        b'o' => 8,
        b't' if extension > 1 => 0,
        b't' if opcode == Opcode::Plain(0xf6) => 1,
        b't' => word,
        _ => return None,
    };
    let bytes = text.get(..at + immediate_len)?;
    Some(Instruction {
        bytes,
        prefixes,
        opcode,
        extension,
        rip_relative,
        immediate: &bytes[at..],
    })
}

fn is_prefix(byte: u8) -> bool {
    matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)
}

/// The opcode that `text` starts with, its length, and the form of what follows it.
fn opcode(prefixes: &[u8], text: &[u8]) -> Option<(Opcode, usize, u8)> {
    let vector = |len: usize, map: u8| {
        let form = match (map, *text.get(len - 1)?) {
            (1, 0x77) => b'.',
            (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) | (3 | 8, _) => b'B',
            (10, _) => b'D',
            _ => b'M',
        };
        Some((Opcode::Other, len, form))
    };
    let sse4a = || prefixes.contains(&0x66) || prefixes.contains(&0xf2);
    match *text {
        [0xc5, ..] => vector(3, 1),
        [0xc4, map, ..] => vector(4, map & 0x1f),
        [0x8f, map, ..] if map & 0x1f >= 8 => vector(4, map & 0x1f),
        [0x62, map, ..] => vector(5, map & 7),
        [0x0f, 0x38, ..] => Some((Opcode::Other, 3, b'M')),
        [0x0f, 0x3a, ..] => Some((Opcode::Other, 3, b'B')),
        [0x0f, 0x78, ..] if sse4a() => Some((Opcode::Other, 2, b'W')),
        [0x0f, code, ..] => Some((Opcode::Escaped(code), 2, TWO_BYTE[usize::from(code)])),
        [code, ..] => Some((Opcode::Plain(code), 1, ONE_BYTE[usize::from(code)])),
        [] => None,
    }
}

/// The length of the ModRM byte that `text` starts with, its SIB byte and its displacement.
fn operand_len(text: &[u8]) -> Option<usize> {
    let (mode, register) = (text[0] >> 6, text[0] & 7);
    let has_sib = mode != 3 && register == 4;
    let base = if has_sib { text.get(1)? & 7 } else { register };
    let displacement = match (mode, base) {
        (0, 5) | (2, _) => 4,
        (1, _) => 1,
        _ => 0,
    };
    Some(1 + usize::from(has_sib) + displacement)
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LEADS: &[&[u8]] = &[
        &[],
        &[0x66],
        &[0x67],
        &[0x48],
        &[0x66, 0x48],
        &[0x48, 0x66],
        &[0x0f],
        &[0x66, 0x0f],
        &[0xf2, 0x0f],
        &[0xf3, 0x0f],
        &[0x66, 0x0f, 0x38],
        &[0x66, 0x0f, 0x3a],
        &[0xc5, 0xf8],
        &[0xc5, 0xf9],
        &[0xc4, 0xe1, 0x79],
        &[0xc4, 0xe2, 0x79],
        &[0xc4, 0xe3, 0x79],
        &[0x8f, 0xe8, 0x78],
        &[0x8f, 0xe9, 0x78],
        &[0x8f, 0xea, 0x78],
        &[0x62, 0xf1, 0x7d, 0x48],
        &[0x62, 0xf2, 0x7d, 0x48],
        &[0x62, 0xf3, 0x7d, 0x48],
        &[0x62, 0xf5, 0x7c, 0x48],
    ];

    fn check(text: &[u8]) {
        let ours = decode(text);
        let theirs = Decoder::new(64, text, DecoderOptions::NONE).decode();
        if !theirs.is_invalid() {
            let ours = ours.unwrap_or_else(|| panic!("refused {text:02x?}"));
            assert_eq!(ours.bytes.len(), theirs.len(), "{text:02x?}");
            assert_eq!(
                ours.rip_relative.is_some(),
                theirs.is_ip_rel_memory_operand(),
                "{text:02x?}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn every_valid_opcode_has_the_length_that_iced_gives(tail: [u8; 14]) {
            for lead in LEADS {
                for code in 0..=255 {
                    check(&[lead, &[code][..], &tail].concat());
                }
            }
        }

        #[test]
        fn any_bytes_agree_with_iced(text in prop::collection::vec(any::<u8>(), 2000)) {
            (0..=text.len()).for_each(|start| check(&text[start..]));
        }
    }

    #[test]
    fn every_operand_form_has_the_length_that_iced_gives() {
        for [modrm, sib] in (0..=u16::MAX).map(u16::to_le_bytes) {
            check(&[0xf7, modrm, sib, 0, 0, 0, 0, 0, 0, 0, 0]);
        }
    }
}
