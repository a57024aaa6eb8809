//! The monitor's side of virtio-net. See [`hypercall::net`].
//!
//! The kernel's doorbell is a futex, which can't be waited for along with sockets. So one thread
//! waits for each, and whichever wakes does all that there is to do, under one lock. A frame then
//! wakes just one thread, whichever way it goes.

#[cfg(feature = "seams")]
pub mod seam;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use hypercall::device::{MAX_QUEUE_SIZE, Stream};
use hypercall::net::{ETHERNET_HEADER, HEADER};
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::io::Errno;
use vm_memory::{Bytes, VolatileSlice};

use crate::devices::queue::{self, Buffer, Queue};
use crate::error::{Context, Error, Result};
use crate::event::{self, signal};
use crate::lock;
use crate::memory::Memory;

/// The token of the eventfd that wakes the thread that waits for sockets.
const WAKE: u64 = u64::MAX;
/// How long after the last frame the buffers for receiving are unbound.
const QUIET: Duration = Duration::from_secs(1);
/// After the cell has ended, for how long a peer that takes nothing is waited for.
const PATIENCE: Duration = Duration::from_secs(10);

/// Where frames go, and come from.
pub trait Backend: Send {
    /// Takes a frame. The kernel may be changing it meanwhile.
    fn transmit(&mut self, frame: VolatileSlice);

    /// Notes an event of a descriptor that it has had the [`Poller`] watch.
    fn note(&mut self, token: u64, events: EventFlags);

    /// Gives the kernel what is due, while there are buffers. Returns whether more is.
    fn deliver(&mut self, inlet: &mut Inlet) -> Result<bool>;

    /// The kernel has been stopped, with no chance to send what it still held.
    fn abandon(&mut self) {}

    /// How many bytes it has taken from the kernel that the host hasn't taken from it.
    fn unsent(&self) -> usize {
        0
    }
}

/// The descriptors that a [`Backend`] waits for.
#[derive(Clone)]
pub struct Poller(Arc<OwnedFd>);

impl Poller {
    pub fn new() -> rustix::io::Result<Self> {
        epoll::create(epoll::CreateFlags::CLOEXEC)
            .map(Arc::new)
            .map(Self)
    }

    /// Reports each change, until the descriptor is closed.
    pub fn watch(&self, fd: impl AsFd, token: u64, events: EventFlags) -> rustix::io::Result<()> {
        epoll::add(
            &self.0,
            fd,
            EventData::new_u64(token),
            events | EventFlags::ET,
        )
    }
}

/// The way into the cell.
pub struct Inlet {
    queue: Queue,
    memory: Arc<Memory>,
    /// The least that a buffer must hold.
    size: usize,
    /// The last to come back is used first, since it is in the CPU's cache.
    free: Vec<Buffer>,
    /// Frames have gone in that the kernel hasn't been told of.
    has_news: bool,
    /// Some have gone in since the buffers were last looked at, and since they were last unbound.
    is_busy: bool,
    is_bound: bool,
}

impl Inlet {
    fn restock(&mut self) -> Result<()> {
        while let Some(buffer) = self.queue.pop()? {
            if self.queue.bytes(buffer).len() < self.size
                || self.free.len() == usize::from(MAX_QUEUE_SIZE)
            {
                return Err(self
                    .queue
                    .broken("a buffer is too short, or there are too many"));
            }
            self.free.push(buffer);
        }
        Ok(())
    }

    /// Whether there is a buffer. If not, the doorbell says when there is.
    pub fn has_room(&mut self) -> Result<bool> {
        self.restock()?;
        if self.free.is_empty() {
            self.memory.registers().net.wants_buffers.store(1, SeqCst);
            fence(SeqCst);
            self.restock()?;
        }
        Ok(!self.free.is_empty())
    }

    /// Lets `fill` write a frame and give its length, if [there is room](Self::has_room). Returns
    /// whether it did.
    pub fn give(&mut self, fill: impl FnOnce(VolatileSlice) -> Option<usize>) -> Result<bool> {
        let Some(&buffer) = self.free.last() else {
            return Ok(false);
        };
        let bytes = self.queue.bytes(buffer);
        let Some(len) = bytes
            .subslice(HEADER, self.size - HEADER)
            .ok()
            .and_then(fill)
        else {
            return Ok(false);
        };
        _ = bytes.write(&[0; HEADER], 0);
        self.free.pop();
        (self.has_news, self.is_busy, self.is_bound) = (true, true, true);
        self.queue.put_back(&[buffer], HEADER + len).and(Ok(true))
    }

    /// Unbinds the buffers if the link has been quiet since the last call.
    fn rest(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_busy) && std::mem::take(&mut self.is_bound) {
            self.restock()?;
            self.free
                .iter()
                .for_each(|it| self.memory.unbind(it.range()));
        }
        Ok(())
    }
}

struct Device {
    outlet: Queue,
    inlet: Inlet,
    backend: Box<dyn Backend>,
}

/// What is left to do after a turn at the lock.
struct Turn {
    has_given: bool,
    has_made_room: bool,
    has_more: bool,
    /// The buffers for receiving have become bound.
    has_woken: bool,
}

impl Device {
    fn new(memory: &Arc<Memory>, backend: Box<dyn Backend>, mtu: u16) -> Self {
        let inlet = Inlet {
            queue: Queue::new(memory, Stream::Receive),
            memory: memory.clone(),
            size: HEADER + ETHERNET_HEADER + usize::from(mtu),
            free: Vec::new(),
            has_news: false,
            is_busy: false,
            is_bound: false,
        };
        let outlet = Queue::new(memory, Stream::Transmit);
        Self {
            outlet,
            inlet,
            backend,
        }
    }

    fn serve(&mut self) -> Result<Turn> {
        let (mut count, was_bound) = (0, self.inlet.is_bound);
        while count < MAX_QUEUE_SIZE
            && let Some(buffer) = self.outlet.pop()?
        {
            if let Ok(frame) = self.outlet.bytes(buffer).offset(HEADER) {
                self.backend.transmit(frame);
            }
            self.outlet.put_back(&[buffer], 0)?;
            count += 1;
        }
        let has_more = self.backend.deliver(&mut self.inlet)? || count == MAX_QUEUE_SIZE;
        fence(SeqCst);
        let wanted = &self.inlet.memory.registers().net.wants_room;
        let made_room = count > 0 && wanted.load(Relaxed) != 0 && wanted.swap(0, SeqCst) != 0;
        Ok(Turn {
            has_given: std::mem::take(&mut self.inlet.has_news),
            has_made_room: made_room,
            has_more,
            has_woken: self.inlet.is_bound && !was_bound,
        })
    }
}

struct Shared {
    /// It goes when the monitor lets go, which closes every socket.
    device: Mutex<Option<Device>>,
    memory: Arc<Memory>,
    poller: Poller,
    wake: OwnedFd,
    has_ended: AtomicBool,
    /// Set when all has been delivered after that, or the kernel has broken a queue.
    outcome: Mutex<Option<Result<()>>>,
    finished: OwnedFd,
}

/// The threads that serve the device.
pub struct NetDevice(Arc<Shared>);

impl Shared {
    /// Takes one turn. `None` once there is nothing left to serve.
    fn turn<R>(&self, first: impl FnOnce(&mut Device) -> Result<R>) -> Option<(Turn, R)> {
        let mut slot = lock(&self.device);
        let device = slot.as_mut()?;
        let served = first(device).and_then(|result| Ok((device.serve()?, result)));
        slot.take_if(|_| served.is_err());
        drop(slot);
        let (turn, result) = served.map_err(|error| self.finish(Err(error))).ok()?;
        if turn.has_made_room || turn.has_given && !queue::wake_lookout(&self.memory) {
            queue::interrupt(&self.memory);
        }
        Some((turn, result))
    }

    fn finish(&self, outcome: Result<()>) {
        lock(&self.outcome).get_or_insert(outcome);
        signal(&self.finished);
    }

    fn follow_doorbell(&self) {
        while let Some((turn, ())) = self.turn(|_| Ok(()))
            && !self.has_ended.load(SeqCst)
        {
            if turn.has_woken {
                signal(&self.wake);
            }
            if !turn.has_more {
                queue::wait(&self.memory, Stream::Transmit, Duration::ZERO);
            }
        }
    }

    fn follow_sockets(&self) -> Option<()> {
        let (mut events, mut timeout) = (Vec::<Event>::with_capacity(256), None);
        let (mut rested, mut progress) = (Instant::now(), (usize::MAX, Instant::now()));
        loop {
            match epoll::wait(
                &self.poller.0,
                spare_capacity(&mut events),
                timeout.as_ref(),
            ) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => self.finish(Err(errno).context("wait for the network")),
            }
            let (has_ended, now) = (self.has_ended.load(SeqCst), Instant::now());
            let (turn, was_bound) = self.turn(|device| {
                for event in events.drain(..).filter(|event| event.data.u64() != WAKE) {
                    device.backend.note(event.data.u64(), event.flags);
                }
                if now - rested >= QUIET {
                    rested = now;
                    device.inlet.rest()?;
                }
                Ok(device.inlet.is_bound)
            })?;
            if has_ended && !turn.has_more {
                let unsent = lock(&self.device).as_ref()?.backend.unsent();
                if unsent < progress.0 {
                    progress = (unsent, now);
                }
                if unsent == 0 || now - progress.1 >= PATIENCE {
                    self.finish(Ok(()));
                    return None;
                }
            }
            let is_timed = was_bound || turn.has_woken || has_ended;
            let pause = if turn.has_more {
                Some(Duration::ZERO)
            } else {
                is_timed.then_some(QUIET)
            };
            timeout = pause.and_then(|pause| pause.try_into().ok());
        }
    }
}

impl NetDevice {
    /// Starts them. Frames carry packets of at most `mtu` bytes.
    pub fn start(
        memory: &Arc<Memory>,
        poller: Poller,
        backend: Box<dyn Backend>,
        mtu: u16,
    ) -> io::Result<Self> {
        let this = Self(Arc::new(Shared {
            device: Mutex::new(Some(Device::new(memory, backend, mtu))),
            memory: memory.clone(),
            poller,
            wake: event::new()?,
            has_ended: AtomicBool::new(false),
            outcome: Mutex::new(None),
            finished: event::new()?,
        }));
        this.0.poller.watch(&this.0.wake, WAKE, EventFlags::IN)?;
        let (first, second) = (this.0.clone(), this.0.clone());
        thread::Builder::new().spawn(move || first.follow_doorbell())?;
        thread::Builder::new().spawn(move || second.follow_sockets())?;
        Ok(this)
    }

    /// Tells the threads that the cell has gone. They deliver what it has sent, and finish.
    pub fn end(&self, is_orderly: bool) {
        if !is_orderly {
            self.0
                .turn(|device| device.serve().map(|_| device.backend.abandon()));
        }
        self.0.has_ended.store(true, SeqCst);
        signal(&self.0.wake);
        queue::wake(&self.0.memory, Stream::Transmit);
    }

    /// Whether they have finished, which makes the descriptor readable once.
    pub fn collect(&self) -> Result<bool, Error> {
        _ = rustix::io::read(&self.0.finished, &mut [0; 8]);
        let outcome = &mut *lock(&self.0.outcome);
        let finished = outcome.as_mut().map(|it| std::mem::replace(it, Ok(())));
        finished.map_or(Ok(false), |outcome| outcome.and(Ok(true)))
    }
}

impl AsFd for NetDevice {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.finished.as_fd()
    }
}

impl Drop for NetDevice {
    fn drop(&mut self) {
        *lock(&self.0.device) = None;
        self.end(true);
    }
}
