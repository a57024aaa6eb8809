//! The two shapes of a patch, and the choice between them.
//!
//! **Before:** the jump replaces one earlier instruction of five bytes or more. No other instruction
//! changes, so a jump into the site finds the original code, and traps at the `syscall` as before.
//!
//! **Over:** the jump starts at the `syscall` and covers the starts of what follows. The trampoline
//! is placed so that the jump's own bytes fault at each of those, and the kernel redirects whoever
//! arrives there. That is right but slow, so the shape isn't used where a branch is seen to land.

use alloc::vec::Vec;
use core::ops::Range;

use crate::decode::Instruction;
use crate::movable::Flow;
use crate::site::{Site, Targets};

/// The length of `jmp rel32`.
pub const JUMP_LEN: i64 = 5;
/// A prefix that means nothing to a jump. It puts the displacement's lowest byte right after the
/// `syscall`, where a trampoline can satisfy it by moving a few bytes rather than a few hundred.
const IDLE_PREFIX: u8 = 0x2e;
const LOCK: u8 = 0xf0;
/// How many plain instructions in a row are taken to be code.
const LONG_RUN: usize = 4;
/// `rt_sigreturn`, `execve`, `exit`, `exit_group` and `execveat`: data may follow these.
const MAY_NOT_RETURN: [u32; 5] = [15, 59, 60, 231, 322];

/// One way to patch a site.
pub struct Shape {
    /// The instructions that the trampoline stands for, the `syscall` among them.
    pub moved: Range<i64>,
    /// How many bytes are written from `moved.start` on.
    written: i64,
    prefixed: bool,
    /// The instruction starts that the jump covers.
    pub covered: Vec<i64>,
}

impl Shape {
    /// The shapes that fit `site`, in groups of equal merit, best first.
    ///
    /// The bytes before a site could be data that happens to decode, so they need evidence. The best
    /// is that they load the very number that the call was made with. A long run of plain
    /// instructions will do where nothing else fits, as in musl's cancellable calls.
    pub fn candidates(site: &Site<'_>) -> [[Option<Self>; 2]; 3] {
        let targets = site.targets();
        let lead_in: Vec<_> = site.lead_in().collect();
        let loaded = lead_in
            .iter()
            .find_map(|(_, instruction)| instruction.loads_rax());
        let before = |evidence: bool| {
            [
                Self::before(site, &lead_in, &targets).filter(|_| evidence),
                None,
            ]
        };
        [
            before(loaded == Some(site.number)),
            [true, false].map(|prefixed| Self::over(site, prefixed, &targets)),
            before(loaded.is_none() && lead_in.len() >= LONG_RUN),
        ]
    }

    fn before(
        site: &Site<'_>,
        lead_in: &[(i64, Instruction<'_>)],
        targets: &Targets,
    ) -> Option<Self> {
        // Code may jump over a `lock` prefix, into the middle of the instruction.
        let &(start, _) = lead_in.iter().find(|(_, instruction)| {
            instruction.len() >= JUMP_LEN && !instruction.prefixes.contains(&LOCK)
        })?;
        let shape = Self {
            moved: start..site.next(),
            written: JUMP_LEN,
            prefixed: false,
            covered: Vec::new(),
        };
        let bypassed = targets.any_in(start + 1..site.syscall + 1);
        (!bypassed && site.page_holds(&shape.moved)).then_some(shape)
    }

    fn over(site: &Site<'_>, prefixed: bool, targets: &Targets) -> Option<Self> {
        if MAY_NOT_RETURN.contains(&(site.number as u32))
            && !expects_return(site.decode(site.next())?)
        {
            return None;
        }
        let jump_end = site.syscall + JUMP_LEN + i64::from(prefixed);
        let (mut end, mut covered, mut continues) = (site.next(), Vec::new(), true);
        while end < jump_end && continues {
            let instruction = site.decode(end)?;
            covered.push(end);
            end += instruction.len();
            continues = instruction.movable()?.continues();
        }
        // A start in the jump's last byte can only be made to fault with the help of one more.
        let tail = !continues && covered.last() == Some(&(jump_end - 1));
        let span = site.syscall..end.max(jump_end + i64::from(tail));
        let fits = site.page_holds(&span) && (end == span.end || site.is_padding(end, span.end));
        let shape = Self {
            moved: site.syscall..end,
            written: span.end - span.start,
            prefixed,
            covered,
        };
        (fits && !targets.any_in(site.next()..span.end)).then_some(shape)
    }

    /// The text that no other patch may use.
    pub fn claim(&self) -> Range<i64> {
        self.moved.start..self.moved.end.max(self.moved.start + self.written)
    }

    /// Where the jump's displacement starts, and what it is for a trampoline at `target`.
    fn displacement(&self, target: i64) -> (i64, i64) {
        let at = self.moved.start + i64::from(self.prefixed) + 1;
        (at, target - (at + 4))
    }

    /// How far a trampoline must move up from `target`, at least, for every covered start to fault.
    pub fn misfit(&self, target: i64) -> i64 {
        let (first, displacement) = self.displacement(target);
        let has_tail = self.moved.start + self.written > first + 4;
        let misfits = self
            .covered
            .iter()
            .map(|start| start - first)
            .filter(|&index| {
                let byte = (displacement >> (8 * index)) as u8;
                let before_ff = if index == 3 {
                    has_tail
                } else {
                    (displacement >> (8 * index + 8)) as u8 == 0xff
                };
                !(faults_alone(byte) || byte >= 0xfe && before_ff)
            });
        misfits
            .map(|index| 1 << (8 * index))
            .map(|unit| unit - displacement.rem_euclid(unit))
            .max()
            .unwrap_or(0)
    }

    /// The bytes to write at `moved.start`, unless `target` is out of reach.
    pub fn jump(&self, target: i64) -> Option<Vec<u8>> {
        let mut bytes = Vec::from_iter(self.prefixed.then_some(IDLE_PREFIX));
        bytes.push(0xe9);
        bytes.extend(
            i32::try_from(self.displacement(target).1)
                .ok()?
                .to_le_bytes(),
        );
        // `FF FF` and `FE FF` are invalid, and the top byte of a displacement is usually one of those.
        bytes.resize(self.written as usize, 0xff);
        Some(bytes)
    }
}

/// Whether `next` shows that its author thought the call could return: it checks, or tries again.
fn expects_return(next: Instruction<'_>) -> bool {
    next.checks_result() || next.movable() == Some(Flow::Jump) && (-32..0).contains(&next.value())
}

/// Whether `byte` is a whole instruction that is invalid or privileged.
fn faults_alone(byte: u8) -> bool {
    let invalid = matches!(
        byte,
        0x06 | 0x07
            | 0x0e
            | 0x16
            | 0x17
            | 0x1e
            | 0x1f
            | 0x27
            | 0x2f
            | 0x37
            | 0x3f
            | 0x60
            | 0x61
            | 0xce
    );
    invalid || matches!(byte, 0x6c..=0x6f | 0xec..=0xef | 0xf4 | 0xfa | 0xfb)
}
