//! Runs code without a CPU, and records what it does.
//!
//! An instruction's effect depends only on what it is, with its addresses made absolute, and on the
//! state that those before it have left. So two runs that make the same [`Effect`]s in the same order
//! leave the same registers and memory, whatever those were at the start. `iced-x86` does the decoding.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};
use rewriter::{Edit, Patches};

use crate::reach;

/// How many effects a run has at most.
const STEPS: usize = 12;

/// Each has the address that a signal would show.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    Ran(i64, Instruction),
    /// With what it leaves in rcx.
    Syscall(i64),
    /// Control has gone where no instruction of the program starts.
    Left(i64),
    /// It jumps round for ever.
    Spins,
}

pub fn decode(bytes: &[u8], at: i64) -> Instruction {
    Decoder::with_ip(64, bytes, at as u64, DecoderOptions::NONE).decode()
}

/// Whether the next instruction can run after this one.
fn continues(instruction: &Instruction) -> bool {
    use FlowControl::*;
    matches!(
        instruction.flow_control(),
        Next | ConditionalBranch | Call | IndirectCall
    )
}

#[derive(Clone)]
pub struct Machine {
    pub base: i64,
    pub text: Vec<u8>,
    /// Where the original's instructions start. Padding, which the planner takes to be dead, is left out.
    pub starts: BTreeSet<i64>,
    /// The trampolines, by position, and where the jumps to them are.
    trampolines: BTreeMap<i64, Vec<u8>>,
    jumps: Vec<i64>,
}

impl Machine {
    pub fn new(text: Vec<u8>, base: i64) -> Self {
        let (mut starts, mut is_reached) = (BTreeSet::new(), false);
        for instruction in Decoder::with_ip(64, &text, base as u64, DecoderOptions::NONE) {
            is_reached |= !matches!(
                instruction.mnemonic(),
                Mnemonic::Nop | Mnemonic::Int3 | Mnemonic::Reservednop
            );
            starts.extend(is_reached.then_some(instruction.ip() as i64));
            is_reached &= continues(&instruction);
        }
        Self {
            base,
            text,
            starts,
            trampolines: BTreeMap::new(),
            jumps: Vec::new(),
        }
    }

    pub fn apply(&mut self, edit: &Edit) {
        self.text[(edit.at - self.base) as usize..][..edit.bytes.len()]
            .copy_from_slice(&edit.bytes);
        self.trampolines
            .insert(edit.trampoline_at, edit.trampoline.clone());
        self.jumps.push(edit.at);
    }

    fn trampoline(&self, ip: i64) -> Option<&[u8]> {
        let (start, code) = self.trampolines.range(..=ip).next_back()?;
        code.get((ip - start) as usize..)
            .filter(|it| !it.is_empty())
    }

    pub fn fetch(&self, ip: i64) -> Instruction {
        let in_text = || &self.text[(ip - self.base) as usize..];
        decode(self.trampoline(ip).unwrap_or_else(in_text), ip)
    }

    /// Runs a call of the gate. Returns rcx, and where the gate comes back to.
    fn call_gate(&self, first: Instruction) -> (i64, i64) {
        let second = self.fetch(first.next_ip() as i64);
        let jump = self.fetch(second.next_ip() as i64);
        for (lea, register) in [(first, Register::RCX), (second, Register::R11)] {
            assert_eq!(
                (lea.code(), lea.op0_register()),
                (Code::Lea_r64_m, register)
            );
        }
        let operand = (
            jump.memory_segment(),
            jump.memory_base(),
            jump.memory_displacement64(),
        );
        assert_eq!(
            (jump.code(), operand),
            (Code::Jmp_rm64, (Register::GS, Register::None, 0))
        );
        (
            first.ip_rel_memory_address() as i64,
            second.ip_rel_memory_address() as i64,
        )
    }

    /// Runs from an instruction of the original's. The bits of `branches` say which are taken.
    pub fn run(
        &self,
        original: &Self,
        patches: &Patches,
        start: i64,
        branches: u16,
    ) -> Vec<Effect> {
        // Whether the application chose this address, rather than a patch.
        let (mut ip, mut is_own) = (start, true);
        let (mut effects, mut jumped) = (Vec::new(), Vec::new());
        while effects.len() < STEPS {
            let is_moved = !is_own && self.trampoline(ip).is_some();
            if !is_moved && !self.starts.contains(&ip) {
                effects.push(Effect::Left(ip));
                break;
            }
            let mut instruction = self.fetch(ip);
            let next = instruction.next_ip() as i64;
            if let Some(copy) = patches.redirect(ip).filter(|_| !self.jumps.is_empty()) {
                assert!(
                    instruction.is_invalid() || instruction.is_privileged(),
                    "{ip:#x} runs on"
                );
                assert_eq!(patches.to_original(copy), Some(ip));
                (ip, is_own) = (copy, false);
                reach("redirected");
                continue;
            }
            let shown = if is_moved {
                patches.to_original(ip).expect("it has no mark")
            } else {
                ip
            };
            if instruction.is_jmp_short_or_near() {
                if jumped.contains(&ip) {
                    effects.push(Effect::Spins);
                    break;
                }
                jumped.push(ip);
                is_own = is_moved || !self.jumps.iter().any(|it| (ip..next).contains(it));
                ip = instruction.near_branch_target() as i64;
                continue;
            }
            jumped.clear();
            is_own = !is_moved;
            if is_moved && original.text[(shown - self.base) as usize..].starts_with(&[0x0f, 0x05])
            {
                let (rcx, resume) = self.call_gate(instruction);
                effects.push(Effect::Syscall(rcx));
                ip = resume;
                reach("gated");
                continue;
            } else if instruction.code() == Code::Syscall {
                effects.push(Effect::Syscall(next));
                ip = next;
                continue;
            }
            // A call would push the trampoline's address, and a division's signal would carry it.
            let is_call = matches!(
                instruction.flow_control(),
                FlowControl::Call | FlowControl::IndirectCall
            );
            let divides = matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv);
            assert!(
                !is_moved || !(is_call || divides),
                "{instruction:?} has moved"
            );
            instruction.as_near_branch();
            let is_branch = instruction.flow_control() == FlowControl::ConditionalBranch;
            ip = match is_branch && branches >> effects.len() & 1 != 0 {
                true => {
                    is_own = true;
                    instruction.near_branch_target() as i64
                }
                false => next,
            };
            effects.push(Effect::Ran(shown, instruction));
            if !continues(&instruction) {
                break;
            }
        }
        effects
    }
}
