//! One queue, whose registers, descriptors and rings are anything, and change between the monitor's
//! steps. A standard stream's thread then serves what is left.

use std::io::Seek;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use hypercall::device::{MAX_QUEUE_SIZE, MAX_WINDOW, Stream};
use hypercall::layout::*;
use hypercall::shared::Bells;
use paracell::Stdio;
use paracell::seams::{Buffer, Queue, Streams};
use rustix::event::{PollFd, PollFlags, poll};
use vm_memory::Bytes;

use crate::guest::{BUFFERS, Descriptor, Guest, Layout};
use crate::observe::{assert_printable, contents, file_of, fixed_file_of};
use crate::{Input, Jail, Target, reach};

pub const TARGET: Target = Target {
    name: "virtqueue",
    rounds: 1500,
    goals: "popped completed broken output input",
    body,
};

const STREAMS: [Stream; Stream::COUNT] = {
    use Stream::*;
    [
        Stdout, Stdin, Stderr, Commands, Reports, Files, Receive, Transmit, Orders, News,
    ]
};
/// The monitor must write nothing of a queue's below this.
const LOWEST: usize = SHARE_BUFFERS.start;
const PLACES: [usize; 12] = [
    0,
    BELLS,
    DEVICES,
    SHARE_BUFFERS.start,
    RECEIVE_BUFFERS.start,
    TRANSMIT_BUFFERS.start,
    TRANSMIT_BUFFERS.end,
    FRAMES.start,
    BUFFERS,
    BUFFERS + MAX_WINDOW as usize,
    MEMORY_SIZE,
    usize::MAX,
];
/// How much a standard stream's file holds.
const ROOM: usize = 16 << 10;

struct Driver<'a> {
    guest: &'a Guest,
    stream: Stream,
    layout: Layout,
    offered: u16,
}

impl Driver<'_> {
    fn announce(&mut self, input: &mut Input) {
        let mut layout = Layout::sound(self.stream);
        let size = input.pick(&[256, 1, 2, 16]);
        layout.size = input.mostly(size, 16);
        for part in [
            &mut layout.descriptors,
            &mut layout.available,
            &mut layout.used,
        ] {
            if input.one_in(12) {
                *part = input.near(&PLACES);
            }
        }
        layout.announce(self.guest, self.stream);
        self.layout = layout;
    }

    fn offer(&mut self, input: &mut Input) {
        let region = match self.stream {
            Stream::Receive => RECEIVE_BUFFERS.start,
            Stream::Transmit => TRANSMIT_BUFFERS.start,
            _ => BUFFERS,
        };
        let mut descriptor = Descriptor {
            address: (region + 64 * input.below(256)) as u64,
            len: input.pick(&[64, 1, 4096]),
            flags: input.mostly(Descriptor::flags_for(self.stream), 32),
            next: input.mostly(0, 32),
        };
        match input.below(16) {
            14 => descriptor.address = input.near(&PLACES),
            15 => descriptor.len = input.near(&[0, MAX_WINDOW as usize, usize::MAX]) as u32,
            _ => self.guest.write(descriptor.address, &input.bytes(4)[..]),
        }
        let head = input.mostly(
            (u32::from(self.offered) % self.layout.size.max(1)) as u16,
            32,
        );
        self.guest.write(self.layout.descriptor(head), &descriptor);
        (self.guest).write(self.layout.available_entry(self.offered), &head);
        self.offered = input.mostly(self.offered.wrapping_add(1), 32);
        (self.guest).write(self.layout.available_count(), &self.offered);
    }
}

/// The monitor's side, and what it should know.
struct Device<'a> {
    guest: &'a Guest,
    stream: Stream,
    queue: Queue,
    /// What the registers said when it first found the queue ready.
    layout: Option<Layout>,
    held: Vec<(u16, Buffer)>,
    window: Option<Range<usize>>,
    popped: u16,
    completed: u16,
}

impl Device<'_> {
    /// Returns `None` if the queue is broken, which ends a cell.
    fn pop(&mut self) -> Option<()> {
        let guest = self.guest;
        self.layout = self.layout.or_else(|| announced(guest, self.stream));
        let popped = self
            .queue
            .pop()
            .inspect_err(|error| assert_printable(error));
        let Some(buffer) = popped.inspect_err(|_| reach("broken")).ok()? else {
            return Some(());
        };
        let (layout, range) = (self.layout.expect("it was never ready"), buffer.range());
        let waiting = (guest.read::<u16>(layout.available_count())).wrapping_sub(self.popped);
        let head: u16 = guest.read(layout.available_entry(self.popped));
        assert!(layout.size <= MAX_QUEUE_SIZE.into() && u32::from(head) < layout.size);
        assert!((1..=layout.size).contains(&waiting.into()));

        let lent: Descriptor = guest.read(layout.descriptor(head));
        let flags = lent.flags & (Descriptor::NEXT | Descriptor::WRITE | Descriptor::INDIRECT);
        assert_eq!(flags, Descriptor::flags_for(self.stream));
        assert_eq!(
            (range.start as u64, range.len()),
            (lent.address, lent.len as usize)
        );
        assert!(LOWEST <= range.start && !range.is_empty() && range.end <= MEMORY_SIZE);

        let window = self.window.get_or_insert(range.clone());
        *window = window.start.min(range.start)..window.end.max(range.end);
        let bounds = match self.stream {
            Stream::Receive => RECEIVE_BUFFERS,
            Stream::Transmit => TRANSMIT_BUFFERS,
            _ => window.start..window.start + MAX_WINDOW as usize,
        };
        assert!(
            bounds.start <= window.start && window.end <= bounds.end,
            "{window:x?}"
        );
        self.held.push((head, buffer));
        self.popped = self.popped.wrapping_add(1);
        reach("popped");
        Some(())
    }

    fn complete(&mut self, input: &mut Input) {
        let (Some(layout), false) = (self.layout, self.held.is_empty()) else {
            return;
        };
        let (head, buffer) = self.held.remove(input.below(self.held.len()));
        let written = self.queue.bytes(buffer).write(&[0xaa; 100], 0).unwrap();
        self.queue.complete(&[buffer], written).unwrap();
        let entry: [u32; 2] = self.guest.read(layout.used_entry(self.completed));
        assert_eq!(entry, [head.into(), written as u32]);
        self.completed = self.completed.wrapping_add(1);
        reach("completed");
    }
}

fn announced(guest: &Guest, stream: Stream) -> Option<Layout> {
    let registers = &guest.memory.registers().queues[stream as usize];
    let layout = Layout {
        size: registers.size.load(SeqCst),
        descriptors: registers.descriptors.load(SeqCst),
        available: registers.driver_area.load(SeqCst),
        used: registers.device_area.load(SeqCst),
    };
    Some(layout).filter(|it| it.size != 0)
}

/// The fixed pages, but for the bell that the monitor rings.
fn fixed_pages(guest: &Guest) -> Vec<u8> {
    let mut bytes = guest.bytes(0, DEVICES + FRAME_SIZE);
    bytes[BELLS + offset_of!(Bells, interrupt)..][..4].fill(0);
    bytes
}

fn body(_: &Jail, input: &mut Input) {
    let (guest, stream) = (&Guest::new(), input.pick(&STREAMS));
    let mut driver = Driver {
        guest,
        stream,
        layout: Layout::sound(stream),
        offered: 0,
    };
    let mut device = Device {
        guest,
        stream,
        queue: Queue::new(&guest.memory, stream),
        layout: None,
        held: Vec::new(),
        window: None,
        popped: 0,
        completed: 0,
    };
    driver.announce(input);
    while !input.is_spent() {
        match input.below(32) {
            0..=11 => driver.offer(input),
            12 => driver.announce(input),
            13 => guest.write(input.near(&PLACES), &input.bytes(16)[..]),
            step => {
                let before = fixed_pages(guest);
                let outcome = match step {
                    ..=25 => device.pop(),
                    _ => {
                        device.complete(input);
                        Some(())
                    }
                };
                assert!(fixed_pages(guest) == before, "a fixed page has changed");
                if outcome.is_none() {
                    break;
                }
            }
        }
    }
    if matches!(stream, Stream::Stdout | Stream::Stdin) {
        serve_streams(guest);
    }
}

/// What the first batch of output is, unless the queue is broken.
fn first_batch(guest: &Guest) -> Option<Vec<u8>> {
    let (mut queue, mut bytes) = (Queue::new(&guest.memory, Stream::Stdout), Vec::new());
    for _ in 0..MAX_QUEUE_SIZE {
        let Some(range) = queue.pop().ok()?.map(Buffer::range) else {
            break;
        };
        let len = range.len().min(ROOM + 1 - bytes.len());
        bytes.extend(guest.bytes(range.start as u64, len));
    }
    Some(bytes)
}

/// However the rings are, the threads finish once the cell has ended, and pass on only its buffers.
fn serve_streams(guest: &Guest) {
    let (stdin, mut stdout) = (file_of(&[b'i'; 300]), fixed_file_of(&[0; ROOM]));
    // The threads' own writes may change a ring that is among the bells, or that two queues have.
    let is_still = announced(guest, Stream::Stdin).is_none()
        && announced(guest, Stream::Stdout)
            .is_some_and(|it| it.descriptors.min(it.available) >= LOWEST as u64);
    let expected = first_batch(guest);
    let stdio = Stdio {
        stdin: stdin.try_clone().unwrap().into(),
        stdout: stdout.try_clone().unwrap().into(),
        stderr: fixed_file_of(&[]).into(),
    };
    let mut streams = Streams::start(&guest.memory, stdio, false).unwrap();
    // The thread for input takes nothing once the cell has ended.
    let mut twin = Queue::new(&guest.memory, Stream::Stdin);
    if let Ok(Some(_)) = twin.pop() {
        for _ in (0..1000).take_while(|_| (&stdin).stream_position().unwrap() == 0) {
            std::thread::yield_now();
        }
        reach("input");
    }
    streams.end();
    while !streams.is_drained() {
        _ = poll(&mut [PollFd::new(&streams, PollFlags::IN)], None);
        _ = streams
            .collect()
            .inspect_err(|error| assert_printable(error));
    }
    let written = stdout.stream_position().unwrap() as usize;
    match expected {
        _ if !is_still => {}
        None => assert_eq!(written, 0),
        Some(bytes) => {
            let len = bytes.len().min(written);
            assert!(
                len == bytes.len() || bytes.len() > ROOM,
                "output is missing"
            );
            assert!(contents(&stdout)[..len] == bytes[..len], "output is wrong");
            reach("output");
        }
    }
}
