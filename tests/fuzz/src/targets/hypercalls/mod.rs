//! The runner's loop, on a [mock of KVM](kvm): hypercalls with any arguments, and the other exits.
//! Guest memory is a file in the jail, which bounds what can be bound.

mod kvm;

use std::cell::RefCell;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::Ordering::SeqCst;

use hypercall::kvm::*;
use hypercall::layout::{BLOCK_SIZE, CLOCK, FRAME_SIZE, FRAMES, MEMORY_SIZE};
use hypercall::process::{ATTACHMENTS_FD, MEMORY_FD};
use kvm_bindings::{KVM_EXIT_HLT, KVM_EXIT_IRQ_WINDOW_OPEN, KVM_EXIT_MMIO, kvm_run};
use paracell::seams::{Reports, Runner, send_file};
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::mm::{MsyncFlags, msync};
use zerocopy::{IntoBytes, TryFromBytes};

use self::kvm::{Exit, Requests};
use crate::observe::{contents, file_of, fixed_file_of};
use crate::{Input, Jail, Target, reach};

pub const TARGET: Target = Target {
    name: "hypercalls",
    rounds: 300,
    goals: "Start Reach Bind Unbind Survey Idle Rouse Interrupt Yield Ring Clock Receive Close Poll \
            Seek Read Write Show Hide raised",
    body,
};

const LIMIT: u64 = 1 << 30;
const CONTENTS: [u8; 5000] = [b'c'; 5000];
const PLACES: [usize; 8] = [
    FRAMES.start,
    WINDOW.start,
    0,
    WINDOW.start + BLOCK_SIZE,
    WINDOW.start - BLOCK_SIZE,
    WINDOW.end - BLOCK_SIZE,
    WINDOW.end,
    BLOCK_SIZE.wrapping_neg(),
];
const LENGTHS: [usize; 8] = [
    FRAME_SIZE, FRAME_SIZE, 0, 1, BLOCK_SIZE, BLOCK_SIZE, GRANULE, RAM.end,
];

/// A runner can't be undone, so every run has the same.
struct Bench {
    runner: Runner,
    memory: File,
    attachments: UnixDatagram,
    /// A descriptor of the runner's own.
    secret: File,
    _reports: Reports,
}

/// Moves a file to a descriptor of the contract's, for good.
fn place(file: &impl AsFd, number: u32) {
    // SAFETY: nothing of this process's uses that one.
    let placed = unsafe { libc::dup2(file.as_fd().as_raw_fd(), number as i32) };
    assert_ne!(placed, -1);
}

impl Bench {
    fn new(jail: &Jail) -> Self {
        // Until its socket is there, no other file may take that number.
        place(&std::io::stderr(), ATTACHMENTS_FD);
        let mut options = File::options();
        options.read(true).write(true).create_new(true);
        let memory = options.open(jail.bench().join("memory")).unwrap();
        memory.set_len(MEMORY_SIZE as u64).unwrap();
        let (attachments, theirs) = UnixDatagram::pair().unwrap();
        place(&memory, MEMORY_FD);
        place(&theirs, ATTACHMENTS_FD);
        let (_reports, reports) = Reports::pair().unwrap();
        Self {
            runner: Runner::new(file_of(&[]).into(), reports, LIMIT).unwrap(),
            memory,
            attachments,
            secret: fixed_file_of(&CONTENTS),
            _reports,
        }
    }

    fn empty_memory(&self) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(&self.memory, flags, 0, MEMORY_SIZE as u64).unwrap();
    }

    fn first_bound(&self, from: usize) -> usize {
        seek(&self.memory, SeekFrom::Data(from as u64)).map_or(usize::MAX, |it| it as usize)
    }
}

struct Cell<'a> {
    bench: &'a mut Bench,
    /// The attachments that it has taken and not closed.
    handles: Vec<u64>,
    slots: Vec<u64>,
    /// A file that it is only ever given to read.
    constant: File,
}

fn store(address: u64, value: u64, len: u32) -> Exit {
    Box::new(move |page: &mut kvm_run| {
        page.exit_reason = KVM_EXIT_MMIO;
        page.__bindgen_anon_1.mmio.phys_addr = address;
        page.__bindgen_anon_1.mmio.data = value.to_le_bytes();
        page.__bindgen_anon_1.mmio.len = len;
        page.__bindgen_anon_1.mmio.is_write = 1;
        Ok(())
    })
}

fn is_within(runs: &[[u64; 2]], bounds: Range<usize>, unit: usize) -> bool {
    runs.iter().all(|&[start, len]| {
        let end = u128::from(start) + u128::from(len);
        start >= bounds.start as u64
            && end <= bounds.end as u128
            && (start | len) % unit as u64 == 0
    })
}

impl Cell<'_> {
    fn exit(&mut self, exit: Exit) -> Requests {
        let (_, requests) = kvm::with_exit(exit, || self.bench.runner.run());
        let base = self.bench.runner.base();
        // What is mapped in a gap, such as the runner's heap, would be the guest's to read and write.
        // SAFETY: with this flag it only looks for gaps.
        let is_whole = unsafe { msync(base as *mut _, WINDOW.end + BLOCK_SIZE, MsyncFlags::ASYNC) };
        assert_eq!(is_whole, Ok(()), "the guest's addresses have a gap");
        for slot in &requests.slots {
            let (start, len) = (slot.guest_phys_addr, slot.memory_size);
            let mut allowed = reachable(LIMIT).into_iter();
            assert!(
                allowed.any(|it| is_within(&[[start, len]], it, GRANULE)),
                "{slot:x?}"
            );
            assert_eq!(
                (slot.userspace_addr, slot.slot),
                (base as u64 + start, self.slots.len() as u32)
            );
            assert!(!self.slots.contains(&start));
            self.slots.push(start);
        }
        for fault in &requests.faults {
            assert!(
                is_within(&[[fault.gpa, fault.size]], RAM, FRAME_SIZE),
                "{fault:x?}"
            );
        }
        requests
    }

    fn call(&mut self, call: Call, args: [u64; 3], runs: &[[u64; 2]]) -> Option<u64> {
        let (mailbox, _) = self.bench.runner.pages();
        let given = runs.iter().flatten().chain(std::iter::repeat(&0));
        let words =
            (mailbox.runs.iter().flatten().zip(given)).chain(mailbox.args.iter().zip(&args));
        words.for_each(|(word, &value)| word.store(value, SeqCst));
        self.exit(store(DOORBELL as u64, call as u64, 8));
        Some(mailbox.args[0].load(SeqCst)).filter(|&it| it < 4095u64.wrapping_neg())
    }

    /// Sends a file, as the file server does. A socket stands for one whose filesystem refuses mappings.
    fn attach(&self, input: &mut Input) {
        let file: OwnedFd = match input.below(3) {
            0 => fixed_file_of(&CONTENTS).into(),
            1 => File::open(format!("/proc/self/fd/{}", self.constant.as_raw_fd()))
                .unwrap()
                .into(),
            _ => UnixDatagram::unbound().unwrap().into(),
        };
        send_file(&self.bench.attachments, file.as_fd()).unwrap();
    }

    fn handle(&self, input: &mut Input) -> u64 {
        let own = [&self.bench.secret, &self.constant, &self.bench.memory];
        match input.below(8) {
            0..=5 if !self.handles.is_empty() => input.pick(&self.handles),
            6 => input.pick(&own).as_raw_fd() as u64,
            _ => input.near(&[
                MEMORY_FD as usize,
                ATTACHMENTS_FD as usize,
                1 << 17,
                1 << 32,
            ]),
        }
    }

    /// Gives the clock and the board any values with which the vCPU doesn't sleep or spin for long.
    fn set_time(&self, signal: u64, input: &mut Input) {
        let clock = [
            0,
            input.mostly(0, 2),
            input.mostly(0, 4),
            input.mostly(0u64, 4),
        ];
        self.bench
            .memory
            .write_all_at(clock.as_bytes(), CLOCK as u64)
            .unwrap();
        let (board, deadline) = (&self.bench.runner.pages().1.board, input.mostly(0, 2));
        board.deadline.store(deadline, SeqCst);
        board
            .signal
            .store(signal as u32 ^ u32::from(deadline != 0), SeqCst);
    }

    fn hypercall(&mut self, input: &mut Input) {
        let number = input.below(Call::Hide as usize + 1) as u64;
        let call = Call::try_read_from_bytes(number.as_bytes()).unwrap();
        let run = |input: &mut Input| [input.near(&PLACES), input.near(&LENGTHS)];
        let mut runs = match call {
            Call::Bind | Call::Unbind | Call::Survey | Call::Read | Call::Write | Call::Hide => {
                [vec![run(input)], input.list(1, run)].concat()
            }
            _ => Vec::new(),
        };
        let count = match input.one_in(16) {
            true => input.near(&[0, MAX_RUNS]),
            false => runs.len() as u64,
        };
        let (handle, offset) = (
            self.handle(input),
            input.near(&[0, 0, 4096, usize::MAX >> 1]),
        );
        let args = match call {
            Call::Bind | Call::Unbind | Call::Survey | Call::Hide => {
                [count, input.below(2) as u64, 0]
            }
            Call::Read | Call::Write => [count, handle, offset],
            Call::Reach => [
                input
                    .near(&PLACES)
                    .wrapping_add((input.below(4) * GRANULE) as u64),
                0,
                0,
            ],
            Call::Show => [input.near(&PLACES[1..4]), handle, offset],
            Call::Close | Call::Poll | Call::Seek => [handle, offset, input.near(&[2, 3, 4])],
            _ => [input.near(&[0, 1, 32]), 0, 0],
        };
        match call {
            Call::Receive => self.attach(input),
            Call::Idle => self.set_time(args[0], input),
            _ => {}
        }
        let result = self.call(call, args, &runs);
        // A touch of the fixed pages must find room.
        if call == Call::Bind && self.bench.memory.metadata().unwrap().blocks() * 512 > 8 << 20 {
            self.bench.empty_memory();
        }
        let Some(result) = result else {
            return;
        };
        reach(format_args!("{call:?}"));
        runs.truncate(if call == Call::Survey {
            1
        } else {
            count as usize
        });
        self.check_success(call, args, &runs, result);
    }

    fn check_success(&mut self, call: Call, args: [u64; 3], runs: &[[u64; 2]], result: u64) {
        let is_attached = |handle| self.handles.contains(&handle);
        let is_allowed = match call {
            Call::Bind | Call::Unbind | Call::Survey => is_within(runs, RAM, FRAME_SIZE),
            Call::Hide => is_within(runs, WINDOW, BLOCK_SIZE),
            Call::Read | Call::Write => is_attached(args[1]) && is_within(runs, 0..WINDOW.end, 1),
            Call::Show => {
                is_attached(args[1])
                    && is_within(&[[args[0], BLOCK_SIZE as u64]], WINDOW, BLOCK_SIZE)
            }
            Call::Close | Call::Poll | Call::Seek => is_attached(args[0]),
            Call::Interrupt => args[0] == 0,
            _ => true,
        };
        assert!(is_allowed, "{call:?} has taken {args:x?} and {runs:x?}");
        match call {
            Call::Receive => self.handles.push(result),
            Call::Close => self.handles.retain(|&it| it != args[0]),
            // The runner itself touches the fixed pages.
            Call::Unbind => {
                for [start, len] in runs.iter().map(|it| it.map(|it| it as usize)) {
                    assert!(self.bench.first_bound(start.max(FRAMES.start)) >= start + len);
                }
            }
            Call::Survey => {
                let found = &self.bench.runner.pages().0.runs[..result as usize];
                let found = Vec::from_iter(
                    found
                        .iter()
                        .map(|it| it.each_ref().map(|it| it.load(SeqCst))),
                );
                let [start, len] = runs[0].map(|it| it as usize);
                assert!(
                    is_within(&found, start..start + len, FRAME_SIZE),
                    "{found:x?}"
                );
            }
            _ => {}
        }
    }

    /// An exit that isn't a sound hypercall. An interrupt is raised only if the guest can take one.
    fn other_exit(&mut self, input: &mut Input) {
        self.set_time(0, input);
        let (mailbox, _) = self.bench.runner.pages();
        let [blocked, pending, is_ready, has_flag] = [4, 2, 4, 4].map(|it| input.one_in(it));
        let kinds = [
            Err(libc::EINTR),
            Err(libc::EFAULT),
            Ok(KVM_EXIT_IRQ_WINDOW_OPEN),
            Ok(KVM_EXIT_HLT),
            Err(libc::ENOMEM),
        ];
        let kind = input.pick(&kinds);
        // The power switch would end this process, as it does a runner.
        let stray = input.one_in(4).then(|| {
            let address = input.pick(&[DOORBELL, DOORBELL + 1, POWER_SWITCH + 8]) as u64;
            store(address, input.any::<u64>() | 0x80, input.below(9) as u32)
        });
        let requests = self.exit(Box::new(move |page| {
            mailbox.blocked.store(blocked.into(), SeqCst);
            mailbox.pending.store(pending.into(), SeqCst);
            page.ready_for_interrupt_injection = (!is_ready).into();
            page.if_flag = (!has_flag).into();
            page.exit_reason = kind?;
            stray.map_or(Ok(()), |it| it(page))
        }));
        for vector in requests.vectors {
            assert!(!blocked && !has_flag && [KICK_VECTOR, BUS_VECTOR].contains(&(vector as u8)));
            reach("raised");
        }
    }
}

fn body(jail: &Jail, input: &mut Input) {
    thread_local! {
        static BENCH: RefCell<Option<Bench>> = const { RefCell::new(None) };
    }
    BENCH.with_borrow_mut(|bench| {
        let mut cell = Cell {
            bench: bench.get_or_insert_with(|| Bench::new(jail)),
            handles: Vec::new(),
            slots: FIRST_GRANULES.map(|it| it as u64).into(),
            constant: fixed_file_of(&CONTENTS),
        };
        for _ in 0..64 {
            match input.below(8) {
                _ if input.is_spent() => break,
                0..=6 => cell.hypercall(input),
                _ => cell.other_exit(input),
            }
        }
        assert!(
            [&cell.constant, &cell.bench.secret]
                .iter()
                .all(|it| contents(it) == CONTENTS)
        );
        assert_eq!(cell.bench.first_bound(RAM.end), usize::MAX);

        for handle in cell.handles.clone() {
            cell.call(Call::Close, [handle, 0, 0], &[]).unwrap();
        }
        let window = [WINDOW.start, WINDOW.len()].map(|it| it as u64);
        cell.call(Call::Hide, [1, 0, 0], &[window]).unwrap();
        cell.bench.empty_memory();
        cell.bench.runner.rewind();
    });
}
