//! What the three kinds of object share: keys, ids, owners and permissions.
//!
//! An id is a slot's index with a count above it, so that a stale id doesn't name the slot's next
//! object. Each kind has one lock for all its objects. Nobody touches user memory under it.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use fs::{Credentials, IdKind};
use linux_abi::fs::Access;
use linux_abi::ipc::{GetFlags, IPC_PRIVATE, IpcPerm};
use linux_abi::time::NANOS_PER_SEC;
use linux_abi::{Capabilities, Errno, Result};
use platform::{Tunable, clock};

use crate::synthetic::Text;

const INDEX_BITS: u32 = 15;
const PERMISSIONS: u32 = 0o777;

/// The limit on how many objects there are of one kind.
pub(super) const fn capacity(initial: u64) -> Tunable {
    Tunable::new(initial, 0..=1 << INDEX_BITS)
}

/// The time, as objects record it.
pub(super) fn now() -> u64 {
    clock::timestamp() / NANOS_PER_SEC
}

/// How a status command names its object.
#[derive(Clone, Copy)]
pub(super) enum By {
    Id,
    /// By its slot. The call returns its id.
    Index,
    /// Likewise, whatever its mode.
    AnyIndex,
}

pub(super) struct Object<T> {
    pub id: i32,
    pub perm: IpcPerm,
    /// When it was made or last set.
    pub changed: u64,
    pub body: T,
}

impl<T> Object<T> {
    fn is_owned_by(&self, who: &Credentials) -> bool {
        [self.perm.uid, self.perm.cuid].contains(&who.user.effective)
    }

    pub fn check(&self, who: &Credentials, access: Access) -> Result<()> {
        let granted = if self.is_owned_by(who) {
            self.perm.mode >> 6
        } else if who.in_group(self.perm.gid) || who.in_group(self.perm.cgid) {
            self.perm.mode >> 3
        } else {
            self.perm.mode
        };
        (Access::from_bits_truncate(granted).contains(access)
            || who.can_on(self.perm.uid, self.perm.gid, Capabilities::IPC_OWNER))
        .then_some(())
        .ok_or(Errno::EACCES)
    }

    /// Its owner and mode, by the ids that `who` knows.
    pub fn shown(&self, who: &Credentials) -> IpcPerm {
        let [uid, cuid] =
            [self.perm.uid, self.perm.cuid].map(|id| who.users.show(IdKind::User, id));
        let [gid, cgid] =
            [self.perm.gid, self.perm.cgid].map(|id| who.users.show(IdKind::Group, id));
        IpcPerm {
            uid,
            cuid,
            gid,
            cgid,
            ..self.perm
        }
    }

    /// `IPC_SET`.
    pub fn set(&mut self, who: &Credentials, new: IpcPerm) -> Result<()> {
        (self.perm.uid, self.perm.gid) = (
            who.users.find(IdKind::User, new.uid)?,
            who.users.find(IdKind::Group, new.gid)?,
        );
        self.perm.mode = self.perm.mode & !PERMISSIONS | new.mode & PERMISSIONS;
        self.changed = now();
        Ok(())
    }
}

pub(super) struct Registry<T> {
    slots: BTreeMap<i32, Object<T>>,
    /// Each key's id.
    keys: BTreeMap<i32, i32>,
    capacity: &'static Tunable,
    /// Where the search for a free slot starts, and how often it has wrapped.
    next: i32,
    laps: u16,
}

fn index(id: i32) -> i32 {
    id & ((1 << INDEX_BITS) - 1)
}

impl<T> Registry<T> {
    pub const fn new(capacity: &'static Tunable) -> Self {
        Self {
            slots: BTreeMap::new(),
            keys: BTreeMap::new(),
            capacity,
            next: 0,
            laps: 0,
        }
    }

    /// The id for a key. An object that exists must `fit`, and a new one is made by `make`.
    pub fn get(
        &mut self,
        who: &Credentials,
        (key, flags): (i32, GetFlags),
        fits: impl FnOnce(&T) -> bool,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<i32> {
        let mode = flags.bits() & PERMISSIONS;
        match self.keys.get(&key) {
            Some(_) if flags.contains(GetFlags::CREAT | GetFlags::EXCL) => Err(Errno::EEXIST),
            Some(&id) => {
                let object = self.find(id)?;
                fits(&object.body).then_some(()).ok_or(Errno::EINVAL)?;
                let wanted = Access::from_bits_truncate(mode | mode >> 3 | mode >> 6);
                object.check(who, wanted).map(|()| id)
            }
            None if key != IPC_PRIVATE && !flags.contains(GetFlags::CREAT) => Err(Errno::ENOENT),
            None => self.add(who, key, mode, make()?),
        }
    }

    fn add(&mut self, who: &Credentials, key: i32, mode: u32, body: T) -> Result<i32> {
        if self.slots.len() as u64 >= self.capacity.get() {
            return Err(Errno::ENOSPC);
        }
        // Indexes stay low, because `ipcs` asks about each up to the highest.
        let end = (self.slots.len() as i32 * 3 / 2).clamp(64, 1 << INDEX_BITS);
        let mut candidates = (self.next..end).chain(0..self.next.min(end));
        let index =
            (candidates.find(|index| !self.slots.contains_key(index))).ok_or(Errno::ENOSPC)?;
        self.laps = self.laps.wrapping_add((index < self.next).into());
        self.next = index + 1;
        let id = i32::from(self.laps) << INDEX_BITS | index;
        let (uid, gid) = (who.user.effective, who.group.effective);
        let perm = IpcPerm {
            key,
            uid,
            gid,
            cuid: uid,
            cgid: gid,
            mode,
            seq: self.laps,
            ..IpcPerm::default()
        };
        let changed = now();
        self.slots.insert(
            index,
            Object {
                id,
                perm,
                changed,
                body,
            },
        );
        if key != IPC_PRIVATE {
            self.keys.insert(key, id);
        }
        Ok(id)
    }

    pub fn find(&mut self, id: i32) -> Result<&mut Object<T>> {
        let object = self.slots.get_mut(&index(id));
        object.filter(|object| object.id == id).ok_or(Errno::EINVAL)
    }

    /// An object that `who` may use in this way.
    pub fn open(&mut self, who: &Credentials, id: i32, access: Access) -> Result<&mut Object<T>> {
        let object = self.find(id)?;
        object.check(who, access).map(|()| object)
    }

    /// An object that `who` may change or remove.
    pub fn own(&mut self, who: &Credentials, id: i32) -> Result<&mut Object<T>> {
        let object = self.find(id)?;
        (object.is_owned_by(who)
            || who.can_on(object.perm.uid, object.perm.gid, Capabilities::SYS_ADMIN))
        .then_some(object)
        .ok_or(Errno::EPERM)
    }

    /// What `describe` says of the object that a status command names, and the call's result.
    pub fn status<S>(
        &mut self,
        who: &Credentials,
        (by, id): (By, i32),
        describe: impl FnOnce(&Object<T>) -> S,
    ) -> Result<(S, i32)> {
        let object = match by {
            By::Id => &*self.find(id)?,
            By::Index | By::AnyIndex => self.slots.get(&id).ok_or(Errno::EINVAL)?,
        };
        if !matches!(by, By::AnyIndex) {
            object.check(who, Access::READ)?;
        }
        let result = if matches!(by, By::Id) { 0 } else { object.id };
        Ok((describe(object), result))
    }

    /// Frees an object's key for another.
    pub fn unname(&mut self, id: i32) -> Result<()> {
        let key = core::mem::replace(&mut self.find(id)?.perm.key, IPC_PRIVATE);
        self.keys.remove(&key);
        Ok(())
    }

    pub fn remove(&mut self, id: i32) -> Option<T> {
        self.unname(id).ok()?;
        Some(self.slots.remove(&index(id))?.body)
    }

    pub fn bodies(&mut self) -> impl ExactSizeIterator<Item = &mut T> {
        self.slots.values_mut().map(|object| &mut object.body)
    }

    /// Writes a line of `/proc/sysvipc` for each object. `own` gives the columns before the owners,
    /// between them and the time of change, and after that.
    pub fn list(
        &self,
        who: &Credentials,
        out: &mut Text,
        own: impl Fn(&T) -> [Vec<u64>; 3],
    ) -> Result<()> {
        self.slots.values().try_for_each(|object| {
            let (perm, [before, after, last]) = (object.shown(who), own(&object.body));
            write!(out, "{:10} {:10}  {:4o}", perm.key, object.id, perm.mode)?;
            let owners = [perm.uid, perm.gid, perm.cuid, perm.cgid].map(u64::from);
            let columns = [&before[..], &owners, &after, &[object.changed], &last].concat();
            columns
                .iter()
                .try_for_each(|column| write!(out, " {column:10}"))?;
            writeln!(out)
        })
    }

    /// What the commands that give limits return.
    pub fn highest_index(&self) -> i32 {
        self.slots.last_key_value().map_or(0, |(&index, _)| index)
    }
}
