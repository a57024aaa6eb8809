//! Classic BPF, as far as seccomp allows it. A program is decoded once, which is also its check.

use alloc::vec::Vec;

use linux_abi::ptrace::*;
use linux_abi::task::{AUDIT_ARCH_X86_64, BpfInstruction, SeccompData};
use linux_abi::{Errno, Result};

const DATA_WORDS: usize = size_of::<SeccompData>() / 4;
const SCRATCH_WORDS: usize = 16;
/// The machine's words: the scratch ones, the two registers, and then the data.
const A: u8 = SCRATCH_WORDS as u8;
const X: u8 = A + 1;
const DATA: u8 = X + 1;

#[derive(Clone, Copy)]
enum Operand {
    Constant(u32),
    Word(u8),
}

#[derive(Clone, Copy)]
enum Step {
    Move(u8, Operand),
    /// `None` ends the program with 0.
    Compute(fn(u32, u32) -> Option<u32>, Operand),
    /// Skips so many steps if the test holds, and so many if it doesn't.
    Jump(fn(u32, u32) -> bool, Operand, u16, u16),
    Return(Operand),
}

/// A program that ends, and reads no word that it hasn't written.
pub struct Program(Vec<Step>);

fn decode(
    BpfInstruction {
        code,
        if_true,
        if_false,
        operand: k,
    }: BpfInstruction,
) -> Option<Step> {
    let code = u32::from(code);
    let (class, operation, mode) = (code & !0xf8, code & 0xf0, code & 0xf8);
    let source = if code & BPF_X != 0 {
        Operand::Word(X)
    } else {
        Operand::Constant(k)
    };
    let is_constant = code & BPF_X == 0;
    let scratch = || u8::try_from(k).ok().filter(|&word| word < A);
    let register = if matches!(class, BPF_LDX | BPF_STX) {
        X
    } else {
        A
    };
    Some(match (class, mode) {
        (BPF_LD, BPF_ABS) if k.is_multiple_of(4) && k / 4 < DATA_WORDS as u32 => {
            Step::Move(A, Operand::Word(DATA + k as u8 / 4))
        }
        (BPF_LD | BPF_LDX, BPF_LEN) => {
            Step::Move(register, Operand::Constant(4 * DATA_WORDS as u32))
        }
        (BPF_LD | BPF_LDX, BPF_IMM) => Step::Move(register, Operand::Constant(k)),
        (BPF_LD | BPF_LDX, BPF_MEM) => Step::Move(register, Operand::Word(scratch()?)),
        (BPF_ST | BPF_STX, 0) => Step::Move(scratch()?, Operand::Word(register)),
        (BPF_MISC, BPF_TAX) => Step::Move(X, Operand::Word(A)),
        (BPF_MISC, BPF_TXA) => Step::Move(A, Operand::Word(X)),
        (BPF_RET, BPF_K) => Step::Return(Operand::Constant(k)),
        (BPF_RET, BPF_A) => Step::Return(Operand::Word(A)),
        (BPF_ALU, _) => {
            let compute: fn(u32, u32) -> Option<u32> = match operation {
                BPF_ADD => |a, b| Some(a.wrapping_add(b)),
                BPF_SUB => |a, b| Some(a.wrapping_sub(b)),
                BPF_MUL => |a, b| Some(a.wrapping_mul(b)),
                BPF_DIV if !is_constant || k != 0 => u32::checked_div,
                BPF_AND => |a, b| Some(a & b),
                BPF_OR => |a, b| Some(a | b),
                BPF_XOR => |a, b| Some(a ^ b),
                BPF_LSH if !is_constant || k < 32 => |a, b| Some(a.wrapping_shl(b)),
                BPF_RSH if !is_constant || k < 32 => |a, b| Some(a.wrapping_shr(b)),
                BPF_NEG if is_constant => |a, _| Some(a.wrapping_neg()),
                _ => return None,
            };
            Step::Compute(compute, source)
        }
        (BPF_JMP, BPF_JA) => {
            Step::Jump(|_, _| true, source, k.try_into().ok()?, k.try_into().ok()?)
        }
        (BPF_JMP, _) => {
            let test: fn(u32, u32) -> bool = match operation {
                BPF_JEQ => |a, b| a == b,
                BPF_JGT => |a, b| a > b,
                BPF_JGE => |a, b| a >= b,
                BPF_JSET => |a, b| a & b != 0,
                _ => return None,
            };
            Step::Jump(test, source, if_true.into(), if_false.into())
        }
        _ => return None,
    })
}

impl Program {
    /// Decodes one, or fails with `EINVAL`.
    pub fn new(instructions: &[BpfInstruction]) -> Result<Self> {
        let steps: Option<Vec<_>> = instructions.iter().copied().map(decode).collect();
        let steps = steps
            .filter(|it| matches!(it.last(), Some(Step::Return(_))))
            .ok_or(Errno::EINVAL)?;
        // For each step, the scratch words that have been written on every way there.
        let mut written = alloc::vec![u16::MAX; steps.len()];
        written[0] = 0;
        for (at, step) in steps.iter().enumerate() {
            let mut known = written[at];
            let skips = match *step {
                Step::Move(_, Operand::Word(from @ ..A)) if known >> from & 1 == 0 => {
                    return Err(Errno::EINVAL);
                }
                Step::Move(to @ ..A, _) => {
                    known |= 1 << to;
                    [0; 2]
                }
                Step::Jump(_, _, if_true, if_false) => [if_true, if_false],
                Step::Return(_) => continue,
                _ => [0; 2],
            };
            for skip in skips {
                *written
                    .get_mut(at + 1 + usize::from(skip))
                    .ok_or(Errno::EINVAL)? &= known;
            }
        }
        Ok(Self(steps))
    }

    /// Its result for a call.
    pub fn run(&self, data: &SeccompData) -> u32 {
        self.run_within(data, DATA_WORDS).unwrap_or(0)
    }

    /// Its result for a syscall, if that depends on nothing but the number.
    pub fn verdict_on(&self, number: u32) -> Option<u32> {
        let data = SeccompData {
            number,
            arch: AUDIT_ARCH_X86_64,
            ..SeccompData::default()
        };
        self.run_within(&data, core::mem::offset_of!(SeccompData, ip) / 4)
    }

    /// Gives up if it reads beyond the first `known` words of `data`.
    fn run_within(&self, data: &SeccompData, known: usize) -> Option<u32> {
        let mut words = [0; DATA as usize + DATA_WORDS];
        words[DATA.into()..].copy_from_slice(zerocopy::transmute_ref!(data) as &[u32; DATA_WORDS]);
        let mut at = 0;
        loop {
            let value = |operand| match operand {
                Operand::Constant(value) => value,
                Operand::Word(word) => words[usize::from(word)],
            };
            let a = value(Operand::Word(A));
            match self.0[at] {
                Step::Move(_, Operand::Word(from)) if from >= DATA + known as u8 => return None,
                Step::Move(to, from) => words[usize::from(to)] = value(from),
                Step::Compute(compute, operand) => match compute(a, value(operand)) {
                    Some(result) => words[usize::from(A)] = result,
                    None => return Some(0),
                },
                Step::Jump(test, operand, if_true, if_false) => {
                    at += usize::from(if test(a, value(operand)) {
                        if_true
                    } else {
                        if_false
                    })
                }
                Step::Return(operand) => return Some(value(operand)),
            }
            at += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn instruction() -> impl Strategy<Value = BpfInstruction> {
        let operand = prop_oneof![0..70u32, any::<u32>()];
        let any = (0..0x100u16, 0..3u8, 0..3u8, operand);
        any.prop_map(|(code, if_true, if_false, operand)| BpfInstruction {
            code,
            if_true,
            if_false,
            operand,
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_accepted_runs_to_a_return(mut body in prop::collection::vec(instruction(), 0..30), args: [u64; 6]) {
            body.retain(|&it| decode(it).is_some_and(|step| !matches!(step, Step::Return(_))));
            body.extend([BpfInstruction { code: BPF_RET as u16, operand: 7, ..Default::default() }; 2]);
            if let Ok(program) = Program::new(&body) {
                let divides = body.iter().any(|it| u32::from(it.code) == BPF_ALU | BPF_DIV | BPF_X);
                let result = program.run(&SeccompData { args, ..Default::default() });
                prop_assert!(result == 7 || divides && result == 0);
                let data = SeccompData { arch: AUDIT_ARCH_X86_64, args, ..Default::default() };
                prop_assert!(program.verdict_on(0).is_none_or(|it| it == program.run(&data)));
            }
        }
    }
}
