//! The instructions that may move to a trampoline, and what they do to control flow.
//!
//! The list holds what compilers put around a syscall. It leaves out all that would reveal or
//! depend on its own address, such as a call, a division (whose signal carries the address) and x87
//! code, and `endbr64`, which announces a jump target.

use crate::decode::Instruction;
use crate::decode::Opcode::{Escaped, Plain};

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next one.
    Next,
    /// To a relative target under this condition code, or else to the next one.
    Branch(u8),
    /// To a relative target.
    Jump,
    /// To a computed address.
    Leave,
}

impl Flow {
    /// Whether what follows can run next, which shows that it is code.
    pub fn continues(self) -> bool {
        matches!(self, Self::Next | Self::Branch(_))
    }
}

impl Instruction<'_> {
    /// Its flow, if it may move.
    pub fn movable(&self) -> Option<Flow> {
        let bare = self.prefixes.is_empty();
        match (self.opcode, self.extension) {
            _ if self.prefixes.contains(&0x67) => None,
            (Plain(code @ 0x70..=0x7f) | Escaped(code @ 0x80..=0x8f), _) if bare => Some(Flow::Branch(code & 15)),
            (Plain(0xe9 | 0xeb), _) if bare => Some(Flow::Jump),
            (Plain(0xc3), _) | (Plain(0xff), 4) => Some(Flow::Leave),
            // Arithmetic, shifts and tests.
            (Plain(0x00..=0x3d | 0x69 | 0x6b | 0x80..=0x85 | 0x98 | 0x99 | 0xa8 | 0xa9), _)
            | (Plain(0xc0 | 0xc1 | 0xd0..=0xd3) | Escaped(0x90..=0x9f | 0xaf), _)
            | (Plain(0xf6 | 0xf7), 0..=5)
            | (Plain(0xfe | 0xff), 0 | 1)
            // Moves, exchanges and no-ops.
            | (Plain(0x63 | 0x86..=0x8b | 0x8d | 0x90..=0x97 | 0xb0..=0xbf), _)
            | (Plain(0xc6 | 0xc7), 0)
            | (Escaped(0x1f | 0x40..=0x4f | 0xb0 | 0xb1 | 0xb6 | 0xb7 | 0xbe | 0xbf | 0xc0 | 0xc1), _)
            // The stack.
            | (Plain(0x50..=0x5f | 0x68 | 0x6a | 0xc9), _)
            | (Plain(0xff), 6)
            // SSE moves and clears.
            | (Escaped(0x10 | 0x11 | 0x28 | 0x29 | 0x57 | 0x6c | 0x6e | 0x6f | 0x7e | 0x7f | 0xd6 | 0xef), _) => {
                Some(Flow::Next)
            }
            _ => None,
        }
    }

    /// Whether its immediate is a displacement that control may go to.
    pub fn is_relative_branch(&self) -> bool {
        matches!(self.opcode, Plain(0x70..=0x7f | 0xe0..=0xe3 | 0xe8 | 0xe9 | 0xeb) | Escaped(0x80..=0x8f))
    }

    /// Whether assemblers and linkers fill gaps with it.
    pub fn is_filler(&self) -> bool {
        matches!(self.opcode, Plain(0x90 | 0xcc) | Escaped(0x1f))
            && self
                .prefixes
                .iter()
                .all(|prefix| matches!(prefix, 0x66 | 0x2e))
    }

    /// The constant that it loads into rax, if that is what it does.
    pub fn loads_rax(&self) -> Option<u64> {
        match self.bytes {
            [0xb8, ..] => Some(u64::from(self.value() as u32)),
            [0x48, 0xb8, ..] | [0x48, 0xc7, 0xc0, ..] => Some(self.value() as u64),
            _ => None,
        }
    }

    /// Whether it is the usual test for a syscall's failure.
    pub fn checks_result(&self) -> bool {
        match self.bytes {
            [0x3d, ..] | [0x48, 0x3d, ..] => (-4096..0).contains(&self.value()),
            [0x85, 0xc0] | [0x48, 0x85, 0xc0] => true,
            _ => false,
        }
    }
}
