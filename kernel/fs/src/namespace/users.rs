//! User namespaces, as user_namespaces(7) describes them.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use linux_abi::{Capabilities, Errno, Result};
use platform::{Lock, Once};

use super::{MAX_LEVEL, Namespace};
use crate::Credentials;

/// What an id shows as where it isn't mapped.
pub const OVERFLOW_ID: u32 = 65534;
const MAX_EXTENTS: usize = 340;

/// Which of the two maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum IdKind {
    User,
    Group,
}

/// A user namespace. The default is the cell's first, whose ids are the kernel's own.
#[derive(Clone, Default)]
pub struct Users(Option<Arc<Namespace<Nested>>>);

struct Nested {
    /// The user who made it.
    maker: u32,
    maps: [Once<Vec<Extent>>; 2],
    /// Whether `setgroups` is allowed. It is also the lock for writing the maps.
    may_set_groups: Lock<bool>,
}

#[derive(Clone, Copy)]
struct Extent {
    inner: u32,
    /// The kernel's.
    outer: u32,
    len: u32,
}

const EVERYONE: [Extent; 1] = [Extent {
    inner: 0,
    outer: 0,
    len: u32::MAX,
}];

impl fmt::Debug for Users {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "user:[{}]", self.number())
    }
}

impl Users {
    /// A new one within that of `who`.
    pub fn nested(who: &Credentials) -> Result<Self> {
        let (parent, maker) = (&who.users, who.user.effective);
        if parent.lineage().count() > MAX_LEVEL {
            return Err(Errno::ENOSPC);
        } else if !parent.maps(maker, who.group.effective) {
            return Err(Errno::EPERM);
        }
        let may_set_groups = Lock::new(parent.allows_setgroups());
        let nested = Nested {
            maker,
            maps: [Once::new(), Once::new()],
            may_set_groups,
        };
        Ok(Self(Some(Arc::new(Namespace::new(parent.clone(), nested)))))
    }

    /// Its inode's number.
    pub fn number(&self) -> u64 {
        self.0.as_ref().map_or(0xefff_fffd, |it| it.number)
    }

    /// Whether it is the cell's first.
    #[inline]
    pub fn is_first(&self) -> bool {
        self.0.is_none()
    }

    /// The one in which it was made.
    pub fn parent(&self) -> Option<&Self> {
        Some(&self.0.as_ref()?.owner)
    }

    /// The user who made it.
    pub fn maker(&self) -> u32 {
        self.0.as_ref().map_or(0, |it| it.maker)
    }

    /// This one, and then those that it is within.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        core::iter::successors(Some(self), |it| it.parent())
    }

    fn extents(&self, kind: IdKind) -> &[Extent] {
        self.0.as_ref().map_or(&EVERYONE, |it| {
            it.maps[kind as usize].get().map_or(&[], Vec::as_slice)
        })
    }

    fn inner(&self, kind: IdKind, id: u32) -> Option<u32> {
        let mut extents = self.extents(kind).iter();
        extents
            .find(|it| id.wrapping_sub(it.outer) < it.len)
            .map(|it| it.inner + (id - it.outer))
    }

    fn outer(&self, kind: IdKind, first: u32, len: u32) -> Option<u32> {
        let holds = |it: &&Extent| {
            it.len
                .checked_sub(first.wrapping_sub(it.inner))
                .is_some_and(|room| room >= len)
        };
        self.extents(kind)
            .iter()
            .find(holds)
            .map(|it| it.outer + (first - it.inner))
    }

    /// What it calls one of the kernel's ids.
    #[inline]
    pub fn show(&self, kind: IdKind, id: u32) -> u32 {
        if self.is_first() {
            id
        } else {
            self.inner(kind, id).unwrap_or(OVERFLOW_ID)
        }
    }

    /// The kernel's id for one of its own, or `EINVAL`.
    pub fn find(&self, kind: IdKind, id: u32) -> Result<u32> {
        self.outer(kind, id, 1).ok_or(Errno::EINVAL)
    }

    /// Whether it has names for both of these.
    pub fn maps(&self, uid: u32, gid: u32) -> bool {
        self.is_first()
            || self
                .inner(IdKind::User, uid)
                .and(self.inner(IdKind::Group, gid))
                .is_some()
    }

    /// Whether one of the kernel's users is its root.
    pub fn is_root(&self, uid: u32) -> bool {
        self.inner(IdKind::User, uid) == Some(0)
    }

    /// What its `setgroups` file says.
    pub fn allows_setgroups(&self) -> bool {
        self.0.as_ref().is_none_or(|it| *it.may_set_groups.lock())
    }

    /// Writes that file.
    pub fn set_setgroups(&self, who: &Credentials, allow: bool) -> Result<()> {
        let Some(nested) = self
            .0
            .as_ref()
            .filter(|_| who.can_in(self, Capabilities::SYS_ADMIN))
        else {
            return (allow && self.is_first()).then_some(()).ok_or(Errno::EPERM);
        };
        let mut allowed = nested.may_set_groups.lock();
        if allow && !*allowed || !allow && !self.extents(IdKind::Group).is_empty() {
            return Err(Errno::EPERM);
        }
        *allowed = allow;
        Ok(())
    }

    /// The lines of a map, as a task in `reader` sees them.
    pub fn map<'a>(&'a self, kind: IdKind, reader: &'a Self) -> impl Iterator<Item = [u32; 3]> {
        let outside = self
            .parent()
            .filter(|_| reader.number() == self.number())
            .unwrap_or(reader);
        (self.extents(kind).iter()).map(move |it| {
            [
                it.inner,
                outside.inner(kind, it.outer).unwrap_or(u32::MAX),
                it.len,
            ]
        })
    }

    /// Writes a map, which can be done once. `who` has opened its file, and may have passed that to a
    /// more privileged `writer`.
    pub fn set_map(
        &self,
        kind: IdKind,
        [who, writer]: [&Credentials; 2],
        text: &[u8],
    ) -> Result<()> {
        let nested = self.0.as_ref().ok_or(Errno::EPERM)?;
        let (parent, may_set_groups) = (&nested.owner, nested.may_set_groups.lock());
        let is_near = [self, parent]
            .iter()
            .any(|it| it.number() == who.users.number());
        if !is_near || !self.extents(kind).is_empty() || !who.can_in(self, Capabilities::SYS_ADMIN)
        {
            return Err(Errno::EPERM);
        }
        let mut extents = parse(text).ok_or(Errno::EINVAL)?;
        for extent in &mut extents {
            extent.outer = parent
                .outer(kind, extent.outer, extent.len)
                .ok_or(Errno::EPERM)?;
        }
        let (own, capability) = match kind {
            IdKind::User => (Some(who.user.effective), Capabilities::SETUID),
            IdKind::Group => (
                Some(who.group.effective).filter(|_| !*may_set_groups),
                Capabilities::SETGID,
            ),
        };
        let is_modest = matches!(extents[..], [Extent { outer, len: 1, .. }] if Some(outer) == own);
        let is_privileged = who.can_in(parent, capability) && writer.can_in(parent, capability);
        if !(is_modest && nested.maker == who.user.effective || is_privileged) {
            return Err(Errno::EPERM);
        }
        nested.maps[kind as usize].get_or_init(|| extents);
        Ok(())
    }
}

/// Reads lines of three numbers, whose ranges overlap on neither side.
fn parse(text: &[u8]) -> Option<Vec<Extent>> {
    let mut extents: Vec<Extent> = Vec::new();
    for line in str::from_utf8(text).ok()?.trim_end_matches('\0').lines() {
        let numbers: Option<Vec<u32>> = line
            .split_ascii_whitespace()
            .map(|it| it.parse().ok())
            .collect();
        let [inner, outer, len @ 1..=u32::MAX] = numbers?[..] else {
            return None;
        };
        inner.max(outer).checked_add(len)?;
        let meet = |start: u32, other: u32, other_len: u32| {
            start < other + other_len && other < start + len
        };
        if extents.len() == MAX_EXTENTS
            || extents
                .iter()
                .any(|it| meet(inner, it.inner, it.len) || meet(outer, it.outer, it.len))
        {
            return None;
        }
        extents.push(Extent { inner, outer, len });
    }
    Some(extents).filter(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn number() -> impl Strategy<Value = u32> {
        prop_oneof![0..12u32, u32::MAX - 12..=u32::MAX]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_map_that_is_accepted_is_one_to_one(lines in prop::collection::vec([number().boxed(), number().boxed(), (0..6_u32).boxed()], 1..4), id in number()) {
            let who = Credentials::new(0, 0);
            let users = Users::nested(&who).unwrap();
            let text: String = lines.iter().map(|[a, b, c]| format!("{a} {b} {c}\n")).collect();
            let is_set = users.set_map(IdKind::User, [&who; 2], text.as_bytes()).is_ok();
            let is_listed = lines.iter().any(|&[inner, _, len]| id >= inner && id - inner < len);
            let found = users.find(IdKind::User, id);
            prop_assert_eq!(found.map(|outer| users.show(IdKind::User, outer)).ok(), (is_set && is_listed).then_some(id));
        }
    }
}
