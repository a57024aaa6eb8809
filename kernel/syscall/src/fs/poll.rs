//! `poll` and `select`, and their variants with a signal mask.

use alloc::vec::Vec;

use fs::Poller;
use linux_abi::fs::{Fd, PollEvents, PollFd};
use linux_abi::task::{Resource, STICKY_TIMEOUTS, SigSet};
use linux_abi::time::{Timespec, Timeval};
use linux_abi::{Errno, Result};
use mm::UserPtr;
use platform::clock;
use task::Task;

/// What makes a descriptor count in each of `select`'s sets.
const SELECTED: [PollEvents; 3] = [
    PollEvents::READABLE
        .union(PollEvents::RDBAND)
        .union(PollEvents::ALWAYS),
    PollEvents::WRITABLE
        .union(PollEvents::WRBAND)
        .union(PollEvents::ERR),
    PollEvents::PRI,
];

/// The monotonic time that is `nanos` from now. Zero stays zero, which is past.
fn after(nanos: u64) -> u64 {
    if nanos == 0 {
        0
    } else {
        clock::monotonic().saturating_add(nanos)
    }
}

/// The deadline for a timeout in milliseconds. A negative one has none.
pub(super) fn after_millis(millis: i32) -> Option<u64> {
    u64::try_from(millis)
        .ok()
        .map(|millis| after(millis * 1_000_000))
}

/// The deadline for a timeout that may be null.
pub(crate) fn after_timespec(timeout: UserPtr<Timespec>) -> Result<Option<u64>> {
    Ok(timeout
        .read_optional()?
        .map(Timespec::to_nanos)
        .transpose()?
        .map(after))
}

/// Tells the application how much time is left, which also lets the call restart. If that can't be
/// done, a restart would wait too long.
fn note_remainder(
    task: &Task,
    result: Result<usize>,
    deadline: Option<u64>,
    write: impl FnOnce(u64) -> Result<()>,
) -> Result<usize> {
    let deadline = deadline.filter(|&deadline| deadline != 0);
    let note = |deadline: u64| match task.settings.persona & STICKY_TIMEOUTS {
        0 => write(deadline.saturating_sub(clock::monotonic())),
        _ => Err(Errno::EPERM),
    };
    match (result, deadline.map(note)) {
        (Err(Errno::ERESTARTNOHAND), Some(Err(_))) => Err(Errno::EINTR),
        _ => result,
    }
}

fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(len).or(Err(Errno::ENOMEM))?;
    items.resize(len, value);
    Ok(items)
}

pub(super) fn poll(
    task: &mut Task,
    fds: UserPtr<PollFd>,
    count: u32,
    timeout: i32,
) -> Result<usize> {
    poll_restarting(task, fds.addr(), count, after_millis(timeout))
}

fn poll_restarting(
    task: &mut Task,
    fds: usize,
    count: u32,
    deadline: Option<u64>,
) -> Result<usize> {
    match poll_until(task, UserPtr::new(fds), count, deadline) {
        Err(Errno::ERESTARTNOHAND) => {
            Err(task.restart_with(move |task| poll_restarting(task, fds, count, deadline)))
        }
        result => result,
    }
}

pub(super) fn ppoll(
    task: &mut Task,
    fds: UserPtr<PollFd>,
    count: u32,
    timeout: UserPtr<Timespec>,
    mask: UserPtr<SigSet>,
    mask_size: usize,
) -> Result<usize> {
    let deadline = after_timespec(timeout)?;
    let result = task.with_signal_mask(mask, mask_size, |task| {
        poll_until(task, fds, count, deadline)
    });
    note_remainder(task, result, deadline, |left| {
        timeout.write(&Timespec::from_nanos(left))
    })
}

fn poll_until(
    task: &Task,
    fds: UserPtr<PollFd>,
    count: u32,
    deadline: Option<u64>,
) -> Result<usize> {
    if u64::from(count) > task.limit(Resource::OpenFiles) {
        return Err(Errno::EINVAL);
    }
    let mut entries = filled(
        count as usize,
        PollFd {
            fd: Fd(-1),
            events: 0,
            revents: 0,
        },
    )?;
    fds.read_slice(&mut entries)?;
    let result = Poller::wait(deadline, |poller| {
        for entry in &mut entries {
            let wanted = PollEvents::from_bits_truncate(entry.events.into()) | PollEvents::ALWAYS;
            let events = match task.file(entry.fd) {
                Ok(file) => poller.poll(file, wanted)? & wanted,
                Err(_) if entry.fd.0 < 0 => PollEvents::empty(),
                Err(_) => PollEvents::NVAL,
            };
            entry.revents = events.bits() as u16;
        }
        Ok(entries.iter().filter(|entry| entry.revents != 0).count())
    });
    // Only `revents` is written, since another thread may be changing the rest.
    for (index, entry) in entries.iter().enumerate() {
        fds.add(index).cast::<u16>().add(3).write(&entry.revents)?;
    }
    result
}

pub(super) fn select(
    task: &mut Task,
    count: i32,
    read: UserPtr<u64>,
    write: UserPtr<u64>,
    except: UserPtr<u64>,
    timeout: UserPtr<Timeval>,
) -> Result<usize> {
    // Unlike the other calls, this takes any number of microseconds.
    let carry = |time: Timeval| Timeval {
        sec: time.sec.saturating_add(time.usec / 1_000_000),
        usec: time.usec % 1_000_000,
    };
    let deadline = timeout
        .read_optional()?
        .map(|time| carry(time).to_nanos())
        .transpose()?
        .map(after);
    let result = select_until(task, count, [read, write, except], deadline);
    note_remainder(task, result, deadline, |left| {
        timeout.write(&Timeval::from_nanos(left))
    })
}

pub(super) fn pselect6(
    task: &mut Task,
    count: i32,
    read: UserPtr<u64>,
    write: UserPtr<u64>,
    except: UserPtr<u64>,
    timeout: UserPtr<Timespec>,
    mask: UserPtr<[usize; 2]>,
) -> Result<usize> {
    let [mask, mask_size] = mask.read_optional()?.unwrap_or_default();
    let deadline = after_timespec(timeout)?;
    let wait = |task: &mut Task| select_until(task, count, [read, write, except], deadline);
    let result = task.with_signal_mask(UserPtr::new(mask), mask_size, wait);
    note_remainder(task, result, deadline, |left| {
        timeout.write(&Timespec::from_nanos(left))
    })
}

fn select_until(
    task: &Task,
    count: i32,
    sets: [UserPtr<u64>; 3],
    deadline: Option<u64>,
) -> Result<usize> {
    // As on Linux, bits beyond the table are neither read nor written.
    let count = (super::unsigned(count.into())? as usize)
        .min(task.files().extent().next_multiple_of(64).max(64));
    let words = || (0..count.div_ceil(64)).flat_map(|word| (0..3).map(move |set| (word, set)));
    let mut asked = filled(count.div_ceil(64), [0u64; 3])?;
    for (word, set) in words().filter(|&(_, set)| !sets[set].is_null()) {
        let within = u64::MAX >> (64 * (word + 1)).saturating_sub(count);
        asked[word][set] = sets[set].add(word).read()? & within;
    }
    let mut ready = filled(asked.len(), [0u64; 3])?;
    let total = Poller::wait(deadline, |poller| {
        for (word, (asked, ready)) in asked.iter().zip(&mut ready).enumerate() {
            let mut rest = asked[0] | asked[1] | asked[2];
            while rest != 0 {
                let bit = rest.trailing_zeros();
                rest &= rest - 1;
                let sets = (0..3).filter(|&set| asked[set] >> bit & 1 != 0);
                let wanted = sets.map(|set| SELECTED[set]).collect();
                let file = task.file(Fd((word as u32 * 64 + bit) as i32))?;
                let events = poller.poll(file, wanted)?;
                for set in 0..3 {
                    ready[set] |= asked[set] & u64::from(events.intersects(SELECTED[set])) << bit;
                }
            }
        }
        Ok(ready
            .iter()
            .flatten()
            .map(|word| word.count_ones() as usize)
            .sum())
    })?;
    for (word, set) in words().filter(|&(_, set)| !sets[set].is_null()) {
        sets[set].add(word).write(&ready[word][set])?;
    }
    Ok(total)
}
