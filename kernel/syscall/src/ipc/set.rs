//! A set of semaphores. Whoever changes it carries out the requests that this lets through, oldest
//! first, so a waiter misses no value however briefly it held.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use linux_abi::ipc::SemOp;
use linux_abi::task::Pid;
use linux_abi::{Errno, Result};
use platform::{Once, WaitQueue};

use super::registry::now;

/// The greatest value of a semaphore.
pub(super) const MAX_VALUE: u16 = i16::MAX as u16;

#[derive(Clone, Copy, Default)]
pub(super) struct Semaphore {
    pub value: u16,
    /// Who last used it.
    pub pid: Pid,
}

/// Operations that are carried out together or not at all.
pub(super) struct Request {
    pub operations: Vec<SemOp>,
    pub pid: Pid,
    pub outcome: Once<Result<()>>,
    pub finished: WaitQueue,
}

impl Request {
    fn finish(&self, outcome: Result<()>) {
        self.outcome.get_or_init(|| outcome);
        self.finished.notify(0);
    }
}

/// Why a request wasn't carried out.
enum Refusal {
    Failed(Errno),
    Waits(SemOp),
}

#[derive(Default)]
pub(super) struct Set {
    pub semaphores: Vec<Semaphore>,
    /// When an operation was last carried out.
    pub used: u64,
    /// Each with the operation that holds it up.
    waiting: Vec<(Arc<Request>, SemOp)>,
    /// What to add to a semaphore when a process ends.
    undo: BTreeMap<(Pid, u16), i16>,
}

impl Set {
    pub fn new(count: usize) -> Result<Self> {
        let mut set = Self::default();
        (set.semaphores.try_reserve_exact(count)).or(Err(Errno::ENOMEM))?;
        set.semaphores.resize(count, Semaphore::default());
        Ok(set)
    }

    /// Carries a request out, or else queues it. Its indexes have been checked.
    pub fn submit(&mut self, request: &Arc<Request>) -> Result<()> {
        match self.attempt(request) {
            Ok(()) => request.finish(Ok(())),
            Err(Refusal::Failed(errno)) => return Err(errno),
            Err(Refusal::Waits(blocked)) => {
                self.waiting.try_reserve(1).or(Err(Errno::ENOMEM))?;
                self.waiting.push((request.clone(), blocked));
                return Ok(());
            }
        }
        self.serve();
        Ok(())
    }

    /// Takes back a request, if it still waits.
    pub fn withdraw(&mut self, request: &Arc<Request>) {
        self.waiting.retain(|(it, _)| !Arc::ptr_eq(it, request));
    }

    /// How many requests wait for a semaphore to be zero, or else to rise.
    pub fn waiters(&self, index: usize, for_zero: bool) -> usize {
        let counts = |it: &SemOp| usize::from(it.num) == index && (it.op == 0) == for_zero;
        self.waiting.iter().filter(|(_, it)| counts(it)).count()
    }

    /// Gives new values to the semaphores from `first` on, which nobody's end will undo.
    pub fn assign(&mut self, first: usize, values: &[u16], pid: Pid) {
        let range: Range<usize> = first..first + values.len();
        self.undo.retain(|key, _| !range.contains(&key.1.into()));
        for (semaphore, &value) in self.semaphores[range].iter_mut().zip(values) {
            *semaphore = Semaphore { value, pid };
        }
        self.serve();
    }

    /// Undoes what a process that has ended asked to have undone.
    pub fn undo(&mut self, pid: Pid) {
        let own = self
            .undo
            .extract_if((pid, 0)..=(pid, u16::MAX), |_, _| true);
        for ((_, index), amount) in own {
            let semaphore = &mut self.semaphores[usize::from(index)];
            let value = semaphore.value.saturating_add_signed(amount).min(MAX_VALUE);
            *semaphore = Semaphore { value, pid };
        }
        self.serve();
    }

    fn serve(&mut self) {
        let mut index = 0;
        while let Some((request, _)) = self.waiting.get(index).cloned() {
            let outcome = match self.attempt(&request) {
                Ok(()) => Ok(()),
                Err(Refusal::Failed(errno)) => Err(errno),
                Err(Refusal::Waits(blocked)) => {
                    self.waiting[index].1 = blocked;
                    index += 1;
                    continue;
                }
            };
            self.waiting.remove(index);
            request.finish(outcome);
            // What it changed may let an earlier one through.
            if request.operations.iter().any(|it| it.op != 0) {
                index = 0;
            }
        }
    }

    fn attempt(&mut self, request: &Request) -> core::result::Result<(), Refusal> {
        for (done, operation) in request.operations.iter().enumerate() {
            if let Err(refusal) = self.check(operation, request.pid) {
                let earlier = request.operations[..done].iter().rev();
                earlier.for_each(|it| self.apply(it, it.op.wrapping_neg(), request.pid));
                return Err(refusal);
            }
            self.apply(operation, operation.op, request.pid);
        }
        for operation in &request.operations {
            self.semaphores[usize::from(operation.num)].pid = request.pid;
        }
        self.used = now();
        Ok(())
    }

    fn check(&self, operation: &SemOp, pid: Pid) -> core::result::Result<(), Refusal> {
        let SemOp { num, op, flags } = *operation;
        let value = i32::from(self.semaphores[usize::from(num)].value) + i32::from(op);
        let undone = self.undo.get(&(pid, num)).copied().unwrap_or(0);
        let must_wait = value < 0 || op == 0 && value != 0;
        if must_wait && flags & SemOp::NOWAIT != 0 {
            Err(Refusal::Failed(Errno::EAGAIN))
        } else if must_wait {
            Err(Refusal::Waits(*operation))
        } else if value > MAX_VALUE.into()
            || flags & SemOp::UNDO != 0 && undone.checked_sub(op).is_none()
        {
            Err(Refusal::Failed(Errno::ERANGE))
        } else {
            Ok(())
        }
    }

    fn apply(&mut self, operation: &SemOp, amount: i16, pid: Pid) {
        let semaphore = &mut self.semaphores[usize::from(operation.num)];
        semaphore.value = semaphore.value.wrapping_add_signed(amount);
        if operation.flags & SemOp::UNDO != 0 {
            let undone = self.undo.entry((pid, operation.num)).or_default();
            *undone = undone.wrapping_sub(amount);
            if *undone == 0 {
                self.undo.remove(&(pid, operation.num));
            }
        }
    }
}

impl Drop for Set {
    fn drop(&mut self) {
        for (request, _) in &self.waiting {
            request.finish(Err(Errno::EIDRM));
        }
    }
}
