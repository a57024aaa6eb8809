//! The hypercalls. Their arguments are a hostile guest's, and may change: each is copied, checked, and
//! then used.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use hypercall::kvm::{Call, MAX_RUNS, RAM, WINDOW};
use hypercall::layout::{BLOCK_SIZE, FRAME_SIZE};
use hypercall::process::{ATTACHMENTS_FD, TO_MONITOR};
use kvm_bindings::kvm_pre_fault_memory;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::mm::{Advice, ProtFlags, madvise};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::thread::futex;
use rustix::time::{ClockId, clock_gettime};

use super::machine::MEMORY;
use super::vcpu::{KICK, Vcpu};
use crate::error::checked;

pub const KVM_PRE_FAULT_MEMORY: libc::Ioctl = 0xc040_aed5;
/// A vCPU that may sleep for longer than this sleeps until it is woken.
const FOR_EVER: Duration = Duration::from_secs(1 << 32);

/// A copy of a mailbox's runs.
struct Runs([Range<usize>; MAX_RUNS], usize);

impl Runs {
    fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        self.0[..self.1].iter().cloned()
    }
}

/// A range that lies within `bounds`, and whose ends are multiples of `unit`.
fn within(start: usize, len: usize, bounds: &Range<usize>, unit: usize) -> Result<Range<usize>> {
    let end = start
        .checked_add(len)
        .filter(|&end| bounds.start <= start && end <= bounds.end);
    end.filter(|end| (start | end).is_multiple_of(unit))
        .map(|end| start..end)
        .ok_or(Errno::INVAL)
}

fn find(file: BorrowedFd, offset: usize, whence: usize) -> Result<usize> {
    let from = match i32::try_from(whence) {
        Ok(libc::SEEK_END) => SeekFrom::End(offset as i64),
        Ok(libc::SEEK_DATA) => SeekFrom::Data(offset as u64),
        Ok(libc::SEEK_HOLE) => SeekFrom::Hole(offset as u64),
        _ => return Err(Errno::INVAL),
    };
    retry_on_intr(|| seek(file, from)).map(|offset| offset as usize)
}

fn wake(word: &AtomicU32, count: u32) -> Result<usize> {
    futex::wake(word, futex::Flags::empty(), count)
}

impl Vcpu<'_> {
    pub fn answer(&mut self, call: Call) -> Result<usize> {
        let (machine, bells) = (self.machine, self.machine.bells());
        let [first, second, third, _] = machine
            .mailbox(self.number)
            .args
            .each_ref()
            .map(|it| it.load(Relaxed) as usize);
        let done = |result: Result<()>| result.and(Ok(0));
        match call {
            Call::Start if machine.has_started.swap(1, SeqCst) != 0 => Err(Errno::ALREADY),
            Call::Start => {
                let statistics: Vec<_> = machine
                    .statistics
                    .get()
                    .into_iter()
                    .flatten()
                    .map(AsFd::as_fd)
                    .collect();
                machine.reports.send(&[first as u8], &statistics);
                wake(&machine.has_started, i32::MAX as u32)
            }
            Call::Reach => done(machine.reach(first)),
            Call::Bind => done(
                self.runs(first, RAM, FRAME_SIZE)?
                    .iter()
                    .try_for_each(|run| self.bind(run, second != 0)),
            ),
            Call::Unbind => done(
                self.runs(first, RAM, FRAME_SIZE)?
                    .iter()
                    .try_for_each(|run| self.unbind(run)),
            ),
            Call::Survey => self.survey(),
            Call::Idle => {
                if self.sleep_on(first as u32) == Err(Errno::INTR) {
                    // It has slept until a tick, and so may well sleep for long.
                    self.set_ticking(false);
                    _ = self.sleep_on(first as u32);
                }
                Ok(0)
            }
            Call::Rouse => wake(&bells.board.signal, 1),
            Call::Interrupt => {
                let thread = machine
                    .threads
                    .get(first)
                    .ok_or(Errno::INVAL)?
                    .load(Relaxed);
                // SAFETY: the call takes integers.
                checked(unsafe {
                    libc::syscall(
                        libc::SYS_tgkill,
                        machine.threads[0].load(Relaxed),
                        thread,
                        KICK,
                    )
                })
                .and(Ok(0))
            }
            Call::Yield => yield_to(0),
            Call::AwaitFiles => yield_to(TO_MONITOR),
            Call::Ring => wake(&bells.doorbells.get(first).ok_or(Errno::INVAL)?.0, 1),
            Call::Clock => {
                let id = if first == libc::CLOCK_REALTIME as usize {
                    ClockId::Realtime
                } else {
                    ClockId::Monotonic
                };
                Ok(Duration::try_from(clock_gettime(id))
                    .unwrap_or_default()
                    .as_nanos() as usize)
            }
            Call::Receive => self.receive(),
            Call::Close => done(machine.close(first)),
            Call::Poll => {
                let mut entry = [PollFd::from_borrowed_fd(
                    machine.file(first)?,
                    PollFlags::IN,
                )];
                retry_on_intr(|| poll(&mut entry, Some(&Timespec::default())))
            }
            Call::Seek => find(machine.file(first)?, second, third),
            Call::Read | Call::Write => self.transfer(
                call,
                &self.runs(first, 0..WINDOW.end, 1)?,
                machine.file(second)?,
                third,
            ),
            Call::Show => {
                let (pane, file) = (
                    within(first, BLOCK_SIZE, &WINDOW, BLOCK_SIZE)?,
                    machine.file(second)?,
                );
                machine.show(pane, file, third as u64)?;
                find(file, 0, libc::SEEK_END as usize)
            }
            Call::Hide => done(
                self.runs(first, WINDOW, BLOCK_SIZE)?
                    .iter()
                    .try_for_each(|run| machine.hide(run)),
            ),
        }
    }

    /// Sleeps until the board's signal changes or its deadline comes.
    fn sleep_on(&self, signal: u32) -> Result<()> {
        let board = &self.machine.bells().board;
        let left = Duration::from_nanos(board.deadline.load(Relaxed).saturating_sub(self.now()));
        let timeout = Some(left)
            .filter(|&it| it < FOR_EVER)
            .and_then(|it| it.try_into().ok());
        futex::wait(
            &board.signal,
            futex::Flags::empty(),
            signal,
            timeout.as_ref(),
        )
    }

    fn runs(&self, count: usize, bounds: Range<usize>, unit: usize) -> Result<Runs> {
        let given = self
            .machine
            .mailbox(self.number)
            .runs
            .get(..count)
            .ok_or(Errno::INVAL)?;
        let mut runs = Runs([const { 0..0 }; MAX_RUNS], count);
        for (run, [start, len]) in runs.0.iter_mut().zip(given) {
            *run = within(
                start.load(Relaxed) as usize,
                len.load(Relaxed) as usize,
                &bounds,
                unit,
            )?;
        }
        Ok(runs)
    }

    fn bind(&self, run: Range<usize>, is_huge: bool) -> Result<()> {
        let machine = self.machine;
        let advise = |at: &Range<usize>, advice| {
            // SAFETY: no advice here changes any contents.
            retry_on_intr(|| unsafe { madvise(machine.pointer(at.start), at.len(), advice) })
        };
        if is_huge && run.len() == BLOCK_SIZE {
            // The advice goes to a passing mapping. If it stayed, the host would fill in later holes.
            let start = WINDOW.end + self.number * BLOCK_SIZE;
            let passing = start..start + BLOCK_SIZE;
            machine.map(
                passing.clone(),
                ProtFlags::READ | ProtFlags::WRITE,
                MEMORY,
                run.start as u64,
            )?;
            _ = advise(&passing, Advice::LinuxHugepage)
                .and_then(|()| advise(&passing, Advice::LinuxPopulateWrite));
            machine.hide(passing)?;
        }
        advise(&run, Advice::LinuxPopulateWrite)?;
        if machine.can_pre_fault.load(Relaxed) {
            let mut request = kvm_pre_fault_memory {
                gpa: run.start as u64,
                size: run.len() as u64,
                ..Default::default()
            };
            // SAFETY: the request takes this struct. What it leaves undone is faulted in on touch.
            let result = checked(unsafe {
                libc::ioctl(
                    self.file.as_raw_fd(),
                    KVM_PRE_FAULT_MEMORY,
                    &raw mut request,
                )
            });
            machine
                .can_pre_fault
                .store(result != Err(Errno::OPNOTSUPP), Relaxed);
        }
        Ok(())
    }

    fn unbind(&self, run: Range<usize>) -> Result<()> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        retry_on_intr(|| fallocate(MEMORY, flags, run.start as u64, run.len() as u64))?;
        let blocks = run.start.next_multiple_of(BLOCK_SIZE)..run.end / BLOCK_SIZE * BLOCK_SIZE;
        if blocks.len() >= 8 * BLOCK_SIZE {
            self.machine.map_memory(blocks)
        } else {
            Ok(())
        }
    }

    fn survey(&self) -> Result<usize> {
        let range = self.runs(1, RAM, FRAME_SIZE)?.0[0].clone();
        let found =
            hypercall::runs::of_data(range, |at, whence| find(MEMORY, at, whence as usize).ok());
        let slots = self.machine.mailbox(self.number).runs.iter();
        let put = |([start, len], run): (&[AtomicU64; 2], Range<usize>)| {
            start.store(run.start as u64, Relaxed);
            len.store(run.len() as u64, Relaxed);
        };
        Ok(slots.zip(found).map(put).count())
    }

    fn receive(&self) -> Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        // SAFETY: it stays open for as long as the runner lasts.
        let socket = unsafe { BorrowedFd::borrow_raw(ATTACHMENTS_FD as RawFd) };
        recvmsg(socket, &mut [], &mut control, RecvFlags::DONTWAIT)?;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        let handle = file.ok_or(Errno::NFILE)?.into_raw_fd() as usize;
        self.machine.attach(handle).and(Ok(handle))
    }

    fn transfer(&self, call: Call, runs: &Runs, file: BorrowedFd, offset: usize) -> Result<usize> {
        let parts = runs.0.each_ref().map(|run| libc::iovec {
            iov_base: self.machine.pointer(run.start),
            iov_len: run.len(),
        });
        let number = if call == Call::Read {
            libc::SYS_preadv
        } else {
            libc::SYS_pwritev
        };
        let attempt = || {
            // SAFETY: the parts are guest memory, of which the runner makes no reference but to atomics.
            checked(unsafe {
                libc::syscall(
                    number,
                    file.as_raw_fd(),
                    parts.as_ptr(),
                    runs.1,
                    offset,
                    0usize,
                )
            })
        };
        retry_on_intr(attempt).map(|count| count as usize)
    }
}

/// With [`TO_MONITOR`], the host holds the call until the file server has answered.
fn yield_to(whom: u32) -> Result<usize> {
    // SAFETY: the call takes an integer.
    retry_on_intr(|| checked(unsafe { libc::syscall(libc::SYS_sched_yield, whom as usize) }))
        .and(Ok(0))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn edge() -> impl Strategy<Value = usize> {
        let near = prop::sample::select(vec![
            0,
            WINDOW.start,
            WINDOW.end,
            1 << 63,
            usize::MAX - BLOCK_SIZE + 1,
        ]);
        (
            near,
            -2isize..3,
            prop::sample::select(vec![1, BLOCK_SIZE as isize]),
        )
            .prop_map(|(at, steps, unit)| at.wrapping_add_signed(steps * unit))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_run_is_accepted_only_if_it_lies_within_its_bounds(start in edge(), len in edge()) {
            let (low, high) = (start as u128, start as u128 + len as u128);
            let is_valid = low >= WINDOW.start as u128 && high <= WINDOW.end as u128 && (start | len).is_multiple_of(BLOCK_SIZE);
            prop_assert_eq!(within(start, len, &WINDOW, BLOCK_SIZE).is_ok(), is_valid);
        }
    }
}
