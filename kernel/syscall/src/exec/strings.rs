//! A new program's arguments and environment, gathered in the kernel and held to Linux's limits.

use alloc::vec::Vec;

use linux_abi::{Errno, Result};
use mm::{UserPtr, UserStr};

/// The longest string, with its NUL. A program may also always have this much in all.
const MAX_STRING: usize = 128 << 10;
/// The most room that strings get, however large the stack may be.
const MAX_TOTAL: usize = 6 << 20;
/// How much of a string is read at first. Most are shorter.
const FIRST_READ: usize = 128;

/// Strings, each ended by a NUL.
#[derive(Default)]
pub(super) struct List {
    pub bytes: Vec<u8>,
    pub count: usize,
}

impl List {
    /// What the strings and the pointers to them take of the stack.
    fn cost(&self) -> usize {
        self.bytes.len() + self.count * size_of::<usize>()
    }

    /// Where each string starts in `bytes`.
    pub fn offsets(&self) -> impl Iterator<Item = usize> {
        let strings = self.bytes.split_inclusive(|&byte| byte == 0);
        strings.scan(0, |next, string| {
            Some(core::mem::replace(next, *next + string.len()))
        })
    }

    fn push(&mut self, string: &[u8]) -> Result<()> {
        if string.len() >= MAX_STRING {
            return Err(Errno::E2BIG);
        }
        if string.contains(&0) {
            return Err(Errno::EINVAL);
        }
        self.bytes
            .try_reserve(string.len() + 1)
            .or(Err(Errno::ENOMEM))?;
        self.bytes.extend_from_slice(string);
        self.bytes.push(0);
        self.count += 1;
        Ok(())
    }

    fn push_from_user(&mut self, address: usize) -> Result<()> {
        let start = self.bytes.len();
        loop {
            let end = self.bytes.len();
            let done = end - start;
            if done == MAX_STRING {
                return Err(Errno::E2BIG);
            }
            let step = done.max(FIRST_READ);
            self.bytes.try_reserve(step).or(Err(Errno::ENOMEM))?;
            self.bytes.resize(end + step, 0);
            let piece = &mut self.bytes[end..];
            UserStr::new(address.wrapping_add(done)).read_into(piece)?;
            // Another thread may be changing the string, so only this copy says where it ends.
            if let Some(len) = piece.iter().position(|&byte| byte == 0) {
                self.bytes.truncate(end + len + 1);
                self.count += 1;
                return Ok(());
            }
        }
    }

    /// Reads a list that ends with a null pointer. A null list is an empty one.
    fn from_user(list: UserPtr<usize>, room: usize) -> Result<Self> {
        let mut strings = Self::default();
        while !list.is_null()
            && let address @ 1.. = list.add(strings.count).read()?
        {
            strings.push_from_user(address)?;
            if strings.cost() > room {
                return Err(Errno::E2BIG);
            }
        }
        Ok(strings)
    }

    fn from_kernel(list: &[impl AsRef<[u8]>]) -> Result<Self> {
        let mut strings = Self::default();
        list.iter()
            .try_for_each(|string| strings.push(string.as_ref()))?;
        Ok(strings)
    }
}

/// All the strings that a program starts with.
pub(super) struct Strings {
    /// There is at least one.
    pub args: List,
    pub env: List,
    /// The path by which the program was asked for, without a NUL.
    pub path: Vec<u8>,
    room: usize,
}

impl Strings {
    pub fn from_user(
        path: Vec<u8>,
        args: UserPtr<usize>,
        env: UserPtr<usize>,
        stack_limit: u64,
    ) -> Result<Self> {
        let room = room(stack_limit);
        let args = List::from_user(args, room)?;
        let env = List::from_user(env, room - args.cost())?;
        Self {
            args,
            env,
            path,
            room,
        }
        .checked()
    }

    pub fn from_kernel(
        path: &[u8],
        args: &[Vec<u8>],
        env: &[Vec<u8>],
        stack_limit: u64,
    ) -> Result<Self> {
        let (args, env) = (List::from_kernel(args)?, List::from_kernel(env)?);
        Self {
            args,
            env,
            path: path.to_vec(),
            room: room(stack_limit),
        }
        .checked()
    }

    /// Replaces the zeroth argument with `words`, as running a script does.
    pub fn replace_first(mut self, words: &[&[u8]]) -> Result<Self> {
        let mut args = List::from_kernel(words)?;
        let second = self.args.offsets().nth(1).unwrap_or(self.args.bytes.len());
        let rest = &self.args.bytes[second..];
        args.bytes.try_reserve(rest.len()).or(Err(Errno::ENOMEM))?;
        args.bytes.extend_from_slice(rest);
        args.count += self.args.count - 1;
        self.args = args;
        self.checked()
    }

    fn checked(mut self) -> Result<Self> {
        if self.args.count == 0 {
            self.args.push(b"")?;
        }
        if self.args.cost() + self.env.cost() + self.path.len() + 1 > self.room {
            return Err(Errno::E2BIG);
        }
        Ok(self)
    }
}

/// A quarter of the stack, within bounds.
fn room(stack_limit: u64) -> usize {
    (stack_limit as usize / 4).clamp(MAX_STRING, MAX_TOTAL)
}
