//! The stack on which a program starts. From the top down it has a null word, the program's path,
//! its environment and arguments, a random gap, the bytes that the auxiliary vector points at, and
//! the table that the stack pointer points at: argc, argv, envp and the auxiliary vector.

use alloc::vec::Vec;
use core::ops::Range;

use linux_abi::auxvec::{AT_EXECFN, AT_NULL, AT_PLATFORM, AT_RANDOM};
use linux_abi::mm::{PAGE_SIZE, Prot};
use linux_abi::{Errno, Result};
use mm::{AddressSpace, Backing, Mapping, Placement};
use platform::random;
use zerocopy::IntoBytes;

use super::strings::Strings;

const WORD: usize = size_of::<usize>();
/// How much is mapped below the table, if the limit allows. The stack grows from there.
const HEADROOM: usize = 128 << 10;
/// The gap is shorter than this, so that a small program's stack is one page more often than not.
const MAX_GAP: usize = 1024;
/// The value of `AT_PLATFORM`, padded to a word.
const PLATFORM: usize = usize::from_le_bytes(*b"x86_64\0\0");

/// Where things are on a new stack.
pub(super) struct Stack {
    pub pointer: usize,
    pub args: Range<usize>,
    pub env: Range<usize>,
    pub auxv: Range<usize>,
}

/// Maps a stack in `memory` and fills it. To `auxv` it adds the entries that point into the stack.
pub(super) fn build(
    memory: &AddressSpace,
    strings: &Strings,
    auxv: &[(u32, usize)],
    prot: Prot,
    limit: u64,
) -> Result<Stack> {
    let top = memory.stack_top();
    let path = top - WORD - (strings.path.len() + 1);
    let env = path - strings.env.bytes.len()..path;
    let args = env.start - strings.args.bytes.len()..env.start;

    let data = [random::u64() as usize, random::u64() as usize, PLATFORM];
    let table_len = strings.args.count + strings.env.count + 3 + 2 * (auxv.len() + 4);
    let gap = if memory.is_random() {
        random::u64() as usize % MAX_GAP
    } else {
        0
    };
    let pointer = (args.start - gap - (table_len + data.len()) * WORD) & !15;
    let data_at = pointer + table_len * WORD;
    let own = [
        (AT_RANDOM, data_at),
        (AT_EXECFN, path),
        (AT_PLATFORM, data_at + 2 * WORD),
        (AT_NULL, 0),
    ];

    let mut table = Vec::new();
    table
        .try_reserve_exact(table_len + data.len())
        .or(Err(Errno::ENOMEM))?;
    table.push(strings.args.count);
    for (list, start) in [(&strings.args, args.start), (&strings.env, env.start)] {
        table.extend(list.offsets().map(|offset| start + offset));
        table.push(0);
    }
    table.extend(
        auxv.iter()
            .chain(&own)
            .flat_map(|&(key, value)| [key as usize, value]),
    );
    table.extend(data);

    let needed = (top - pointer).next_multiple_of(PAGE_SIZE);
    let len = (needed + HEADROOM)
        .min(limit as usize & !(PAGE_SIZE - 1))
        .max(needed);
    memory.map(Mapping {
        placement: Placement::FixedIfFree(top - len),
        len,
        prot,
        shared: false,
        grows_down: true,
        backing: Backing::Anonymous,
        label: Some("[stack]"),
    })?;
    memory.write_bytes(pointer, table.as_bytes())?;
    memory.write_bytes(args.start, &strings.args.bytes)?;
    memory.write_bytes(env.start, &strings.env.bytes)?;
    memory.write_bytes(path, &strings.path)?;
    let auxv = data_at - 2 * (auxv.len() + own.len()) * WORD..data_at;
    Ok(Stack {
        pointer,
        args,
        env,
        auxv,
    })
}
