//! Assembles a trampoline: the moved instructions, with a call of the gate for the `syscall`.
//!
//! That call sets only rcx and r11, which `syscall` destroys anyway. So at every boundary of a
//! trampoline the registers are right for some original address, and a [`Mark`] records which.

use alloc::vec::Vec;
use core::ops::Range;

use crate::decode::{Instruction, signed};
use crate::movable::Flow;
use crate::site::Site;

const LEA_RCX: [u8; 3] = [0x48, 0x8d, 0x0d];
const LEA_R11: [u8; 3] = [0x4c, 0x8d, 0x1d];
/// `jmp qword ptr gs:[0]`
const JUMP_TO_GATE: [u8; 8] = [0x65, 0xff, 0x24, 0x25, 0, 0, 0, 0];
const JUMP: [u8; 1] = [0xe9];

/// What a single-step trap inside a trampoline means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// One of the application's instructions has finished: report it, at the original address.
    Report,
    /// Only the patch's jump has run: carry on from here, and report nothing.
    Continue,
    /// The jump stood for the `syscall` at the original address: run that as if it had trapped.
    Syscall,
}

/// An instruction boundary of a trampoline.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub at: i64,
    pub original: i64,
    pub step: Step,
}

/// Code for one site, assembled for one position.
pub struct Trampoline {
    start: i64,
    pub code: Vec<u8>,
    pub marks: Vec<Mark>,
}

impl Trampoline {
    /// Assembles `moved` at `start`, unless a target is out of reach. The length never varies.
    pub fn assemble(site: &Site<'_>, moved: &Range<i64>, start: i64) -> Option<Self> {
        let mut this = Self {
            start,
            code: Vec::new(),
            marks: Vec::new(),
        };
        let mut falls_off = false;
        for (at, instruction) in site
            .run_from(moved.start)
            .take_while(|(at, _)| *at < moved.end)
        {
            if at == site.syscall {
                falls_off = false;
                this.call_gate(site, moved.end > site.next())?;
            } else {
                this.mark(
                    at,
                    if at == moved.start {
                        Step::Continue
                    } else {
                        Step::Report
                    },
                );
                falls_off = this.copy(at, instruction)?.continues();
            }
        }
        if falls_off {
            this.mark(moved.end, Step::Report);
            this.relative(&JUMP, moved.end, &[])?;
        }
        Some(this)
    }

    fn here(&self) -> i64 {
        self.start + self.code.len() as i64
    }

    fn mark(&mut self, original: i64, step: Step) {
        self.marks.push(Mark {
            at: self.here(),
            original,
            step,
        });
    }

    fn call_gate(&mut self, site: &Site<'_>, resume_here: bool) -> Option<()> {
        self.mark(
            site.syscall,
            if self.code.is_empty() {
                Step::Syscall
            } else {
                Step::Report
            },
        );
        self.relative(&LEA_RCX, site.next(), &[])?;
        self.mark(site.syscall, Step::Syscall);
        let after = self.here() + (LEA_R11.len() + 4 + JUMP_TO_GATE.len()) as i64;
        self.relative(&LEA_R11, if resume_here { after } else { site.next() }, &[])?;
        self.mark(site.syscall, Step::Syscall);
        self.code.extend(JUMP_TO_GATE);
        Some(())
    }

    /// Adds one instruction that does what `instruction` does at `at`.
    fn copy(&mut self, at: i64, instruction: Instruction<'_>) -> Option<Flow> {
        let (flow, end) = (instruction.movable()?, at + instruction.len());
        match (flow, instruction.rip_relative) {
            (Flow::Branch(condition), _) => {
                self.relative(&[0x0f, 0x80 | condition], end + instruction.value(), &[])?
            }
            (Flow::Jump, _) => self.relative(&JUMP, end + instruction.value(), &[])?,
            (_, Some(field)) => {
                let (head, rest) = instruction.bytes.split_at(field);
                self.relative(head, end + signed(&rest[..4]), &rest[4..])?;
            }
            (_, None) => self.code.extend(instruction.bytes),
        }
        Some(flow)
    }

    /// Adds an instruction that has, between `head` and `tail`, the distance from its end to `target`.
    fn relative(&mut self, head: &[u8], target: i64, tail: &[u8]) -> Option<()> {
        let end = self.here() + (head.len() + 4 + tail.len()) as i64;
        let displacement = i32::try_from(target - end).ok()?.to_le_bytes();
        self.code
            .extend(head.iter().chain(&displacement).chain(tail));
        Some(())
    }
}
