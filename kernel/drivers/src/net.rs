//! The network device, through `virtio-drivers`' virtio-net driver. See [`hypercall::net`].
//!
//! Frames to transmit are packed into one region that is used as a ring. Frames are received into
//! buffers of one size in another. The host binds both regions as they are touched.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use core::ops::{Deref, Range};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, fence};

use hypercall::device::{MAX_QUEUE_SIZE, Stream};
use hypercall::layout::{FRAME_SIZE, RECEIVE_BUFFERS, TRANSMIT_BUFFERS};
use hypercall::net::{ETHERNET_HEADER, HEADER, Network};
use platform::{Lock, LockGuard};
use virtio_drivers::device::net::VirtIONetRaw;

use crate::transport::{DirectMap, SharedPage, device};

const SLOTS: usize = MAX_QUEUE_SIZE as usize;
/// Frames start on a cache line.
const ALIGNMENT: usize = 64;

/// The network device.
pub struct Nic {
    queues: Lock<Queues>,
    /// The monitor has something new to look at, and hasn't been told.
    is_news_due: AtomicBool,
}

struct Queues {
    driver: Box<VirtIONetRaw<DirectMap, SharedPage, SLOTS>>,
    /// The size of a buffer that holds any frame.
    buffer_size: usize,
    /// Where the buffer that goes with each token of the receive queue is.
    receiving: [u32; SLOTS],
    /// What the monitor has yet to return, the oldest first.
    transmitting: VecDeque<(u16, Range<usize>)>,
    /// The end of what has been touched of the region for transmitting.
    touched: usize,
}

/// # Safety
///
/// The range is in one of the device's two regions, and nothing else uses it meanwhile.
unsafe fn bytes<'a>(range: Range<usize>) -> &'a mut [u8] {
    // SAFETY: the direct map covers the regions, and the caller has this part to itself.
    unsafe { core::slice::from_raw_parts_mut(platform::direct(range.start), range.len()) }
}

impl Nic {
    /// Sets it up, unless memory is short. There is only one.
    pub fn open(network: &Network) -> Option<Self> {
        static IS_OPEN: AtomicBool = AtomicBool::new(false);
        assert!(!IS_OPEN.swap(true, Relaxed));
        let queues = Queues::new(network)?;
        let nic = Self {
            queues: Lock::new(queues),
            is_news_due: AtomicBool::new(true),
        };
        nic.notify();
        Some(nic)
    }

    /// In a new copy: gives up the old monitor's queues, and the frames on them.
    pub fn restart(&self, network: &Network) -> Option<()> {
        let old = core::mem::replace(&mut *self.queues.lock(), Queues::new(network)?);
        // Dropping it would close the new queues.
        core::mem::forget(old.driver);
        self.is_news_due.store(true, SeqCst);
        self.notify();
        Some(())
    }

    /// Room for a frame of up to `len` bytes. If there is none, an interrupt says when there may be.
    pub fn reserve(&self, len: usize) -> Option<Room<'_>> {
        let mut queues = self.queues.lock();
        let start = queues.find_room(HEADER + len).or_else(|| {
            device().net.wants_room.store(1, SeqCst);
            fence(SeqCst);
            queues.find_room(HEADER + len)
        })?;
        Some(Room {
            nic: self,
            queues,
            start,
            len,
        })
    }

    /// The next frame that has arrived.
    pub fn receive(&self) -> Option<Arrival<'_>> {
        let queues = &mut *self.queues.lock();
        let token = queues.driver.poll_receive()?;
        let start = queues.receiving[usize::from(token)] as usize;
        // SAFETY: this is the buffer that went with the token, and the monitor has returned it.
        let lengths = unsafe {
            let buffer = bytes(start..start + queues.buffer_size);
            queues.driver.receive_complete(token, buffer)
        };
        let (_, len) = lengths.expect("the monitor writes a header");
        Some(Arrival {
            nic: self,
            start,
            len,
        })
    }

    /// Tells the monitor of what has been transmitted, and of buffers that it waits for. The host
    /// may run the monitor in the caller's place, so it is best called with no lock held.
    #[inline]
    pub fn notify(&self) {
        if self.is_news_due.load(Relaxed) && self.is_news_due.swap(false, SeqCst) {
            platform::ring_doorbell(Stream::Transmit as usize);
        }
    }

    /// Unbinds the region for transmitting, unless it is in use. Returns whether it is now unbound.
    pub fn trim(&self) -> bool {
        let mut queues = self.queues.lock();
        queues.reclaim();
        if queues.transmitting.is_empty() && queues.touched > TRANSMIT_BUFFERS.start {
            let end = queues.touched.next_multiple_of(FRAME_SIZE);
            // SAFETY: nothing is lent, and the lock keeps it so.
            unsafe { platform::memory::unbind(TRANSMIT_BUFFERS.start..end) };
            queues.touched = TRANSMIT_BUFFERS.start;
        }
        queues.transmitting.is_empty()
    }
}

impl Queues {
    fn new(network: &Network) -> Option<Self> {
        let longest = HEADER + ETHERNET_HEADER + usize::from(network.mtu);
        let mut queues = Queues {
            driver: Box::new(VirtIONetRaw::new(SharedPage::Net(network.mac)).ok()?),
            buffer_size: longest.next_multiple_of(FRAME_SIZE),
            receiving: [0; SLOTS],
            transmitting: VecDeque::new(),
            touched: TRANSMIT_BUFFERS.start,
        };
        let count = SLOTS.min(RECEIVE_BUFFERS.len() / queues.buffer_size);
        for start in RECEIVE_BUFFERS.step_by(queues.buffer_size).take(count) {
            queues.offer(start);
        }
        Some(queues)
    }

    fn offer(&mut self, start: usize) {
        // SAFETY: the buffer is new or has just been read, and is left alone until it comes back.
        let token = unsafe {
            let buffer = bytes(start..start + self.buffer_size);
            self.driver.receive_begin(buffer)
        };
        self.receiving[usize::from(token.expect("each buffer has a slot"))] = start as u32;
    }

    fn reclaim(&mut self) {
        while self.driver.poll_transmit().is_some()
            && let Some((token, range)) = self.transmitting.pop_front()
        {
            // SAFETY: this is the buffer that went with the token, and the monitor has returned it.
            let done = unsafe { self.driver.transmit_complete(token, bytes(range)) };
            done.expect("the monitor serves in order");
        }
    }

    /// It goes back to the start as soon as it can, since that part is in the CPU's cache.
    fn find_room(&mut self, len: usize) -> Option<usize> {
        self.reclaim();
        let Range { start, end } = TRANSMIT_BUFFERS;
        let (Some((_, oldest)), Some((_, newest))) =
            (self.transmitting.front(), self.transmitting.back())
        else {
            return Some(start);
        };
        let next = newest.end.next_multiple_of(ALIGNMENT);
        let free = match oldest.start < next {
            true if oldest.start - start >= (end - start) / 4 => [start..oldest.start, next..end],
            true => [next..end, start..oldest.start],
            false => [next..oldest.start, 0..0],
        };
        let room = free.into_iter().find(|range| range.len() >= len)?;
        (self.transmitting.len() < SLOTS).then_some(room.start)
    }
}

/// The right to transmit one frame. The device is locked meanwhile.
pub struct Room<'a> {
    nic: &'a Nic,
    queues: LockGuard<'a, Queues>,
    start: usize,
    len: usize,
}

impl Room<'_> {
    /// Transmits the `len` bytes that `fill` writes. The monitor hears of it at [`Nic::notify`].
    pub fn transmit<R>(mut self, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        assert!(len <= self.len);
        let (range, queues) = (self.start..self.start + HEADER + len, &mut *self.queues);
        // SAFETY: the range was found free, and the device has been locked since.
        let buffer = unsafe { bytes(range.clone()) };
        buffer[..HEADER].fill(0);
        let result = fill(&mut buffer[HEADER..]);
        // SAFETY: `find_room` leaves the range alone until the monitor has returned it.
        let token = unsafe { queues.driver.transmit_begin(buffer) };
        queues.touched = queues.touched.max(range.end);
        let token = token.expect("there was a slot");
        queues.transmitting.push_back((token, range));
        self.nic.is_news_due.store(true, SeqCst);
        result
    }
}

/// A frame that has arrived. Its buffer goes back to the monitor when this is dropped.
pub struct Arrival<'a> {
    nic: &'a Nic,
    start: usize,
    len: usize,
}

impl Deref for Arrival<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the buffer is ours until we are dropped.
        unsafe { bytes(self.start + HEADER..self.start + HEADER + self.len) }
    }
}

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        self.nic.queues.lock().offer(self.start);
        fence(SeqCst);
        let wanted = &device().net.wants_buffers;
        if wanted.load(Relaxed) != 0 && wanted.swap(0, SeqCst) != 0 {
            self.nic.is_news_due.store(true, SeqCst);
        }
    }
}
