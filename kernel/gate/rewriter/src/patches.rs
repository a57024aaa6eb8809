//! The patches of one file: adds to them, and translates addresses through them.

use alloc::vec::Vec;
use core::ops::Range;

use crate::area::Area;
use crate::shape::Shape;
use crate::site::Site;
use crate::trampoline::{Mark, Step, Trampoline};

/// What to write so that a site takes the gate. The trampoline must be in place first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    /// Where the text changes.
    pub at: i64,
    /// The new text, which lies within the site's page and must appear all at once.
    pub bytes: Vec<u8>,
    /// Where the trampoline goes.
    pub trampoline_at: i64,
    /// Its code, which lies within one page of the area and never changes.
    pub trampoline: Vec<u8>,
}

/// Why a site was left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The text has no `syscall` there.
    NotASyscall,
    /// It has a patch, and the application came in behind that patch's jump.
    AlreadyPatched,
    /// The instructions around it can't safely make room for a jump.
    NoSafeShape,
    /// The area is full, out of reach, or has no position that suits the jump.
    NoRoom,
}

/// All the patches of one file, for one position of its trampoline area.
#[derive(Clone, Debug)]
pub struct Patches {
    area: Area,
    /// The text that each patch owns, in order.
    claims: Vec<Range<i64>>,
    /// In order of position.
    marks: Vec<Mark>,
    /// The marks of overwritten instruction starts, in order of original.
    redirects: Vec<Mark>,
}

impl Patches {
    /// No patches yet. The area starts at `area_start`, a multiple of the page size.
    pub const fn new(area_start: i64) -> Self {
        Self {
            area: Area::new(area_start),
            claims: Vec::new(),
            marks: Vec::new(),
            redirects: Vec::new(),
        }
    }

    /// Where the area starts.
    pub fn area_start(&self) -> i64 {
        self.area.start
    }

    /// Plans a patch for `site` and records it. A refusal changes nothing.
    pub fn add(&mut self, site: Site<'_>) -> Result<Edit, Refusal> {
        if !site.bytes(site.syscall).starts_with(&[0x0f, 0x05]) {
            return Err(Refusal::NotASyscall);
        }
        if self.is_claimed(&(site.syscall..site.next())) {
            return Err(Refusal::AlreadyPatched);
        }
        let mut refusal = Refusal::NoSafeShape;
        for group in Shape::candidates(&site) {
            let free = group
                .iter()
                .flatten()
                .filter(|shape| !self.is_claimed(&shape.claim()));
            let placed = free
                .inspect(|_| refusal = Refusal::NoRoom)
                .filter_map(|shape| self.place(&site, shape));
            if let Some((shape, edit, marks)) = placed.min_by_key(|(_, edit, _)| edit.trampoline_at)
            {
                self.record(shape, &edit, marks);
                return Ok(edit);
            }
        }
        Err(refusal)
    }

    /// The original address that `ip`, an instruction boundary of a trampoline, stands for.
    pub fn to_original(&self, ip: i64) -> Option<i64> {
        self.mark(ip).map(|mark| mark.original)
    }

    /// Where the instruction that started at `ip` has gone, if a patch overwrote its start with
    /// bytes that fault.
    pub fn redirect(&self, ip: i64) -> Option<i64> {
        let index = self
            .redirects
            .binary_search_by_key(&ip, |mark| mark.original)
            .ok()?;
        Some(self.redirects[index].at)
    }

    /// What a single-step trap at `ip` means.
    pub fn step(&self, ip: i64) -> Step {
        self.mark(ip).map_or(Step::Report, |mark| mark.step)
    }

    fn mark(&self, ip: i64) -> Option<&Mark> {
        self.marks
            .get(self.marks.binary_search_by_key(&ip, |mark| mark.at).ok()?)
    }

    fn is_claimed(&self, range: &Range<i64>) -> bool {
        let index = self
            .claims
            .partition_point(|claim| claim.end <= range.start);
        self.claims
            .get(index)
            .is_some_and(|claim| claim.start < range.end)
    }

    fn place<'s>(&self, site: &Site<'_>, shape: &'s Shape) -> Option<(&'s Shape, Edit, Vec<Mark>)> {
        let len = Trampoline::assemble(site, &shape.moved, self.area.start)?
            .code
            .len();
        let trampoline_at = self.area.find(len as i64, |at| shape.misfit(at))?;
        let Trampoline { code, marks, .. } =
            Trampoline::assemble(site, &shape.moved, trampoline_at)?;
        let edit = Edit {
            at: shape.moved.start,
            bytes: shape.jump(trampoline_at)?,
            trampoline_at,
            trampoline: code,
        };
        Some((shape, edit, marks))
    }

    fn record(&mut self, shape: &Shape, edit: &Edit, marks: Vec<Mark>) {
        self.area
            .take(edit.trampoline_at..edit.trampoline_at + edit.trampoline.len() as i64);

        let index = self.claims.partition_point(|claim| claim.start < edit.at);
        self.claims.insert(index, shape.claim());

        let index = self
            .redirects
            .partition_point(|mark| mark.original < edit.at);
        let covered = marks
            .iter()
            .filter(|mark| shape.covered.contains(&mark.original));
        self.redirects.splice(index..index, covered.copied());

        let index = self
            .marks
            .partition_point(|mark| mark.at < edit.trampoline_at);
        self.marks.splice(index..index, marks);
    }
}
