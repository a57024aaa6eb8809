//! Checks a patch against the truth: code decoded from its start by `iced-x86`.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};
use paracell_rewriter::{AREA_LEN, CONTEXT, Edit, Patches, Refusal, Site, Step};

const PAGE: i64 = 4096;

/// Code, with its patches so far.
pub struct Text {
    bytes: Vec<u8>,
    base: i64,
    pub instructions: BTreeMap<i64, Instruction>,
    /// Where direct branches land.
    pub targets: BTreeSet<i64>,
    pub patches: Patches,
    written: BTreeSet<i64>,
}

impl Text {
    pub fn new(bytes: &[u8], base: i64) -> Self {
        let instructions: BTreeMap<_, _> =
            decode(bytes, base).map(|i| (i.ip() as i64, i)).collect();
        let branches = instructions
            .values()
            .filter(|i| i.op0_kind() == OpKind::NearBranch64);
        Self {
            bytes: bytes.into(),
            base,
            targets: branches.map(|i| i.near_branch64() as i64).collect(),
            instructions,
            patches: Patches::new(-(AREA_LEN as i64)),
            written: BTreeSet::new(),
        }
    }

    /// Every site, with the number that the code before it seems to load.
    pub fn sites(&self) -> Vec<(i64, Option<u64>)> {
        let sites = self
            .instructions
            .iter()
            .filter(|(_, i)| i.code() == Code::Syscall);
        sites.map(|(&at, _)| (at, self.number(at))).collect()
    }

    fn number(&self, site: i64) -> Option<u64> {
        let before = self.instructions.range(..site).rev().map(|(_, i)| i);
        let mut run = before.take_while(|i| {
            matches!(
                i.flow_control(),
                FlowControl::Next | FlowControl::ConditionalBranch
            )
        });
        let load = run.find(|i| matches!(i.op0_register(), Register::EAX | Register::RAX))?;
        matches!(load.code(), Code::Mov_r32_imm32 | Code::Mov_rm64_imm32).then(|| load.immediate(1))
    }

    /// Plans a patch as the kernel would, and panics if it is wrong in any way.
    pub fn patch(&mut self, syscall: i64, number: u64) -> Result<Edit, Refusal> {
        let page = syscall & -PAGE;
        let base = (page - CONTEXT as i64).max(self.base);
        let end = (page + PAGE + CONTEXT as i64).min(self.base + self.bytes.len() as i64);
        let text = &self.bytes[(base - self.base) as usize..(end - self.base) as usize];
        let edit = self.patches.add(Site {
            text,
            base,
            syscall,
            number,
        })?;

        for (at, len) in [
            (edit.at, edit.bytes.len()),
            (edit.trampoline_at, edit.trampoline.len()),
        ] {
            let end = at + len as i64;
            assert_eq!(at & -PAGE, (end - 1) & -PAGE, "{edit:x?} spans pages");
            assert!(
                (at..end).all(|byte| self.written.insert(byte)),
                "{edit:x?} overlaps"
            );
        }
        assert_eq!(edit.at & -PAGE, page);
        assert!((-(AREA_LEN as i64)..0).contains(&edit.trampoline_at));
        let jump = decode(&edit.bytes, edit.at).next().unwrap();
        assert_eq!(jump.code(), Code::Jmp_rel32_64);
        assert_eq!(jump.near_branch64() as i64, edit.trampoline_at);

        let moved_end = self.audit_trampoline(&edit, syscall);
        self.audit_overwritten(&edit, moved_end);
        Ok(edit)
    }

    /// Walks the trampoline in step with the original. Returns where the original has got to.
    fn audit_trampoline(&self, edit: &Edit, syscall: i64) -> i64 {
        let mut copies = decode(&edit.trampoline, edit.trampoline_at);
        let (mut at, mut left) = (edit.at, false);
        while let Some(copy) = copies.next() {
            assert!(!left, "{edit:x?} has unreachable code");
            assert_eq!(
                self.patches.to_original(copy.ip() as i64),
                Some(at),
                "{edit:x?}"
            );
            let is_last =
                copy.next_ip() as i64 == edit.trampoline_at + edit.trampoline.len() as i64;
            if is_last && copy.code() == Code::Jmp_rel32_64 && copy.near_branch64() as i64 == at {
                assert!(
                    at >= edit.at + edit.bytes.len() as i64,
                    "{edit:x?} returns into itself"
                );
                return at;
            }
            let original = *self
                .instructions
                .get(&at)
                .expect("an instruction starts here");
            if at == syscall {
                left = self
                    .audit_gate_call([copy, copies.next().unwrap(), copies.next().unwrap()], at);
            } else {
                assert_eq!(normal(copy), normal(original), "{edit:x?}");
                left = !matches!(
                    copy.flow_control(),
                    FlowControl::Next | FlowControl::ConditionalBranch
                );
            }
            at = original.next_ip() as i64;
        }
        assert!(left && at > syscall, "{edit:x?} runs off its end");
        at
    }

    /// Says whether the call resumes in the original text.
    fn audit_gate_call(&self, [rcx, r11, jump]: [Instruction; 3], syscall: i64) -> bool {
        for (lea, register) in [(rcx, Register::RCX), (r11, Register::R11)] {
            assert_eq!(
                (lea.code(), lea.op0_register()),
                (Code::Lea_r64_m, register)
            );
        }
        assert_eq!(rcx.ip_rel_memory_address() as i64, syscall + 2);
        assert_eq!(
            (jump.code(), jump.memory_segment()),
            (Code::Jmp_rm64, Register::GS)
        );
        assert_eq!(
            (jump.memory_base(), jump.memory_displacement64()),
            (Register::None, 0)
        );
        for ip in [r11.ip() as i64, jump.ip() as i64] {
            assert_eq!(self.patches.to_original(ip), Some(syscall));
            assert_eq!(self.patches.step(ip), Step::Syscall);
        }
        let resume = r11.ip_rel_memory_address();
        assert!(resume == jump.next_ip() || resume as i64 == syscall + 2);
        resume != jump.next_ip()
    }

    /// Whoever lands on a changed byte must fault at once, and be sent to the same instruction.
    fn audit_overwritten(&self, edit: &Edit, moved_end: i64) {
        for at in edit.at + 1..edit.at + edit.bytes.len() as i64 {
            assert!(
                !self.targets.contains(&at) || self.patches.redirect(at).is_some(),
                "{edit:x?} is entered"
            );
            match self.instructions.get(&at) {
                Some(filler) if at >= moved_end => {
                    assert!(
                        matches!(filler.mnemonic(), Mnemonic::Nop | Mnemonic::Int3),
                        "{edit:x?} covers code"
                    );
                }
                Some(_) if self.patches.redirect(at).is_some() || at < edit.at + 5 => {
                    let copy = self
                        .patches
                        .redirect(at)
                        .expect("a covered start is redirected");
                    assert_eq!(self.patches.to_original(copy), Some(at));
                    // Whatever follows the patch must make no difference.
                    for next in 0..=255 {
                        let bytes = [&edit.bytes[(at - edit.at) as usize..], &[next; 15]].concat();
                        let landed = decode(&bytes, at).next().unwrap();
                        let faults = landed.is_invalid() || landed.is_privileged();
                        assert!(faults, "{edit:x?} runs on at {at:#x}");
                    }
                }
                start => assert!(start.is_none(), "{edit:x?} loses {at:#x}"),
            }
        }
    }
}

fn decode(bytes: &[u8], at: i64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, bytes, at as u64, DecoderOptions::NONE).into_iter()
}

/// Equality ignores an instruction's address, and compares its targets as absolute ones.
fn normal(mut instruction: Instruction) -> Instruction {
    instruction.as_near_branch();
    instruction
}
