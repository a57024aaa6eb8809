//! The monitor's side of [errands](hypercall::errand). Each has a client on a Unix socket, and the
//! monitor only passes messages between that and the cell's two streams, by their heads.

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use hypercall::device::Stream;
use hypercall::errand::{self, CELL, Head, MAX_NEWS, MAX_ORDER, MOST, Order};
use rustix::net::{SendFlags, send, sockopt};
use vm_memory::Bytes;
use zerocopy::{FromBytes, IntoBytes};

use super::queue::{self, Queue};
use crate::lock;
use crate::memory::Memory;

/// A client's socket holds this much news, which is more than a window of it.
const BUFFER: usize = 256 << 10;

/// What to do once the first process is ready.
pub type OnStart = Box<dyn FnOnce() + Send>;

/// A cell's errands, and their clients.
pub struct Errands {
    memory: Arc<Memory>,
    orders: Mutex<Queue>,
    clients: Mutex<Clients>,
    has_ended: AtomicBool,
}

#[derive(Default)]
struct Clients {
    sockets: HashMap<u32, Arc<UnixStream>>,
    last: u32,
    /// The thread that reads the news has been started.
    is_listening: bool,
}

/// Reads the next message of a stream, unless it is longer than `most`.
pub fn read_message(stream: &mut impl Read, most: usize) -> io::Result<Vec<u8>> {
    let mut head = Head::default();
    stream.read_exact(head.as_mut_bytes())?;
    let len = head.len as usize;
    if len > most - size_of::<Head>() {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut message = vec![0; len];
    stream.read_exact(&mut message).and(Ok(message))
}

impl Errands {
    /// It costs no thread until there is an errand, or someone to tell of the start.
    pub fn new(memory: &Arc<Memory>, on_start: Option<OnStart>) -> io::Result<Arc<Self>> {
        let this = Arc::new(Self {
            memory: memory.clone(),
            orders: Mutex::new(Queue::new(memory, Stream::Orders)),
            // A copy's kernel may still have news for one of its original's errands.
            clients: Mutex::new(Clients {
                last: crate::registry::random() as u32,
                ..Clients::default()
            }),
            has_ended: AtomicBool::new(false),
        });
        if on_start.is_some() {
            this.listen(&mut lock(&this.clients), on_start)?;
        }
        Ok(this)
    }

    fn listen(
        self: &Arc<Self>,
        clients: &mut Clients,
        on_start: Option<OnStart>,
    ) -> io::Result<()> {
        if !clients.is_listening {
            let this = self.clone();
            thread::Builder::new().spawn(move || {
                this.pass_news(on_start);
                this.end();
                let sockets = std::mem::take(&mut lock(&this.clients).sockets);
                sockets
                    .values()
                    .for_each(|it| _ = it.shutdown(Shutdown::Both));
            })?;
            clients.is_listening = true;
        }
        Ok(())
    }

    /// Gives a client's errand its number.
    pub fn admit(self: &Arc<Self>, socket: &Arc<UnixStream>) -> io::Result<u32> {
        let clients = &mut *lock(&self.clients);
        if self.has_ended.load(SeqCst) {
            return Err(io::Error::other("it has ended"));
        } else if clients.sockets.len() >= MOST {
            return Err(io::Error::other(format!(
                "{MOST} have been started so, which is the limit"
            )));
        }
        self.listen(clients, None)?;
        sockopt::set_socket_send_buffer_size(socket, BUFFER)?;
        let next = |it: &u32| Some(it.wrapping_add(1));
        let mut numbers = std::iter::successors(next(&clients.last), next);
        let free = numbers.find(|it| *it != CELL && !clients.sockets.contains_key(it));
        clients.last = free.expect("few are in use");
        clients.sockets.insert(clients.last, socket.clone());
        Ok(clients.last)
    }

    /// Passes on the orders of a client that has been admitted, until it hangs up.
    pub fn attend(&self, errand: u32, mut socket: &UnixStream) {
        while let Ok(message) = read_message(&mut socket, MAX_ORDER) {
            let len = message.len() as u32;
            self.send(&[Head { errand, len }.as_bytes(), &message].concat());
        }
        self.order(errand, &Order::Abandon);
        lock(&self.clients).sockets.remove(&errand);
    }

    /// Sends an order, and waits until the kernel has room for it, or the cell has ended.
    pub fn order(&self, errand: u32, order: &Order) {
        self.send(&errand::encode(errand, order));
    }

    fn send(&self, mut bytes: &[u8]) -> Option<()> {
        let mut queue = lock(&self.orders);
        if self.memory.registers().has_orders.swap(1, SeqCst) == 0 {
            queue.interrupt();
        }
        while !bytes.is_empty() && !self.has_ended.load(SeqCst) {
            let Some(buffer) = queue.pop().ok()? else {
                queue.wait(Duration::ZERO);
                continue;
            };
            let written = queue.bytes(buffer).write(bytes, 0).ok()?;
            queue.complete(&[buffer], written).ok()?;
            bytes = &bytes[written..];
        }
        Some(())
    }

    /// Returns when the cell has ended, or has broken the queue.
    fn pass_news(&self, mut on_start: Option<OnStart>) -> Option<()> {
        let (mut queue, mut copy) = (Queue::new(&self.memory, Stream::News), [0; MAX_NEWS]);
        // A dead cell's queue holds one batch at most, unless its rings overlap so as to refill it.
        let mut left = hypercall::device::MAX_QUEUE_SIZE;
        loop {
            let has_ended = self.has_ended.load(SeqCst);
            left = left.checked_sub(has_ended.into())?;
            let Some(buffer) = queue.pop().ok()? else {
                (!has_ended).then(|| queue.wait(Duration::ZERO))?;
                continue;
            };
            let len = queue.bytes(buffer).read(&mut copy, 0).ok()?;
            queue.complete(&[buffer], 0).ok()?;
            let (head, _) = Head::read_from_prefix(&copy[..len]).ok()?;
            if head.errand == CELL {
                on_start.take().into_iter().for_each(|it| it());
            } else if let Some(socket) = lock(&self.clients).sockets.get(&head.errand) {
                // Only a kernel that oversteps its window can fill the socket.
                let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
                if send(socket, &copy[..len], flags) != Ok(len) {
                    _ = socket.shutdown(Shutdown::Both);
                }
            }
        }
    }

    /// Tells the threads that the cell has gone.
    pub fn end(&self) {
        self.has_ended.store(true, SeqCst);
        if lock(&self.clients).is_listening {
            queue::wake(&self.memory, Stream::Orders);
            queue::wake(&self.memory, Stream::News);
        }
    }
}
