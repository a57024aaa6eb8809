//! A directory's names, as its store gave them, packed.
//!
//! A listing never changes, so an open directory reads on in its own whatever happens to the
//! cache. One that would take too much of the cache comes in parts, which aren't cached.

use alloc::vec::Vec;

use hashbrown::HashTable;
use linux_abi::fs::FileType;
use linux_abi::{Errno, Result};

use super::{FOREVER, Item, Weight};
use crate::vfs::tree::NameHasher;

pub(crate) struct Listing {
    /// How many names the earlier parts have.
    pub first: u64,
    /// Where the store goes on, unless this is the last part.
    pub(super) next: Option<u64>,
    pub(super) expires: u64,
    names: Vec<u8>,
    records: Vec<Record>,
    /// The records' indexes, by name.
    index: HashTable<u32>,
    weight: Weight,
}

struct Record {
    number: u64,
    start: u32,
    len: u8,
    kind: FileType,
}

impl Listing {
    pub(super) fn new(first: u64) -> Self {
        Self {
            first,
            next: None,
            expires: FOREVER,
            names: Vec::new(),
            records: Vec::new(),
            index: HashTable::new(),
            weight: Weight::default(),
        }
    }

    pub(super) fn push(&mut self, item: &Item) -> Result<()> {
        let len = u8::try_from(item.name.len()).or(Err(Errno::ENAMETOOLONG))?;
        let room = self.names.try_reserve(item.name.len());
        room.and(self.records.try_reserve(1))
            .or(Err(Errno::ENOMEM))?;
        self.records.push(Record {
            number: item.number,
            start: self.names.len() as u32,
            len,
            kind: item.kind,
        });
        self.names.extend_from_slice(item.name);
        Ok(())
    }

    /// Readies a whole listing for the cache.
    pub(super) fn index(&mut self, hasher: &NameHasher) -> Result<()> {
        let mut index = HashTable::new();
        let hash = |&at: &u32| hasher.hash(self.name(at as usize));
        index.try_reserve(self.len(), hash).or(Err(Errno::ENOMEM))?;
        for at in 0..self.len() as u32 {
            index.insert_unique(hash(&at), at, hash);
        }
        (self.index, self.weight) = (index, Weight::new(self.bytes()));
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        self.names.capacity() + self.records.capacity() * size_of::<Record>() + self.len() * 8
    }

    /// How many names it has, with the earlier parts.
    pub fn end(&self) -> u64 {
        self.first + self.len() as u64
    }

    pub fn is_last(&self) -> bool {
        self.next.is_none()
    }

    pub(super) fn name(&self, at: usize) -> &[u8] {
        let record = &self.records[at];
        &self.names[record.start as usize..][..record.len.into()]
    }

    pub(super) fn contains(&self, hash: u64, name: &[u8]) -> bool {
        let is_it = |&at: &u32| self.name(at as usize) == name;
        self.index.find(hash, is_it).is_some()
    }

    /// Its names from the directory's `from`th on, each with its index in the directory.
    pub fn items(&self, from: u64) -> impl Iterator<Item = (u64, Item<'_>)> {
        (from.max(self.first)..self.end()).map(|index| {
            let at = (index - self.first) as usize;
            let Record { number, kind, .. } = self.records[at];
            let (name, entry) = (self.name(at), None);
            let item = Item {
                name,
                number,
                kind,
                entry,
            };
            (index, item)
        })
    }
}
