//! The thread that serves the file server's queue.
//!
//! It sleeps on the cell's held host calls, since a carrier that has queued a request yields to it.
//! That makes it the one that answers `clone` too. A slow request gets a thread of its own, and its
//! reply an interrupt. The main loop never touches a share, so a stuck disk can't stop the timeout.

#[cfg(feature = "seams")]
pub mod seam;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use hypercall::device::Stream;
use hypercall::share::{BUFFERS, InHeader, MAX_MESSAGE, OutHeader};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::set_socket_send_buffer_size;
use vm_memory::Bytes;
use zerocopy::{FromBytes, IntoBytes};

use super::message::Reply;
use super::server::{Outcome, Server};
use super::{Owner, Share, socket};
use crate::devices::queue::{Buffer, Queue};
use crate::error::{Context, Error, Result};
use crate::event::{self, signal};
use crate::lock;
use crate::memory::Memory;
use crate::process::calls::{Listener, Verdict};
use crate::process::carriers::Carriers;
use crate::process::census::Census;
use crate::snapshot::Snapshot;

/// The main loop's side of the thread, which ends with the cell. Drop it after the carriers.
pub struct FileDevice {
    shared: Arc<Shared>,
    /// A copy of the server's inotify descriptor, which is to be the last.
    inotify: Option<OwnedFd>,
    /// It disconnects when the thread has closed its own, and dropped its locks.
    ended: mpsc::Receiver<()>,
    server: Arc<Mutex<Server>>,
}

/// How another thread gets the nodes, for a snapshot.
pub struct NodeSource(Arc<Mutex<Server>>);

impl NodeSource {
    pub fn export(&self) -> Vec<u8> {
        lock(&self.0).export()
    }
}

/// What the threads share.
struct Shared {
    ring: Mutex<Ring>,
    /// Readable when a carrier has been approved, or there is a `failure`.
    news: OwnedFd,
    failure: Mutex<Option<Error>>,
}

struct Ring {
    queue: Queue,
    /// How many slow requests are being served.
    slow: usize,
}

/// What only the main thread of the device uses.
struct Worker {
    shared: Arc<Shared>,
    server: Arc<Mutex<Server>>,
    attachments: UnixDatagram,
    request: Vec<u8>,
    reply: Reply,
}

impl FileDevice {
    /// Starts serving a cell that runs as `user`.
    pub fn start(
        memory: &Arc<Memory>,
        carriers: &Carriers,
        attachments: UnixDatagram,
        shares: Vec<Share>,
        user: Owner,
        snapshot: Option<&Snapshot>,
    ) -> Result<Self> {
        let news = event::new();
        crate::process::reserve_descriptors(&attachments);
        let queue = Queue::new(memory, Stream::Files);
        let shared = Arc::new(Shared {
            ring: Mutex::new(Ring { queue, slow: 0 }),
            news: news.context("make an eventfd")?,
            failure: Mutex::new(None),
        });
        // It bounds the descriptors in flight to a few hundred, whether or not the kernel takes them.
        let limited = set_socket_send_buffer_size(&attachments, BUFFERS * 2048);
        limited.context("size a socket's buffer")?;
        let memory = memory.clone();
        let announce = move |any: bool| {
            memory
                .registers()
                .files
                .has_events
                .store(any.into(), SeqCst)
        };
        let server = Server::new(shares, user, carriers.group.id(), announce);
        let mut server = server.context("open /proc/self/fd, which the file server needs")?;
        if let Some(snapshot) = snapshot {
            server
                .import(&snapshot.nodes()?)
                .map_err(|why| snapshot.refusal(why))?;
        }
        let (inotify, server) = (
            server.watcher.descriptor().ok(),
            Arc::new(Mutex::new(server)),
        );
        let mut worker = Worker {
            shared: shared.clone(),
            server: server.clone(),
            attachments,
            request: Vec::new(),
            reply: Reply::default(),
        };
        let (listener, census) = (carriers.listener.clone(), carriers.census.clone());
        let (running, ended) = mpsc::channel();
        let work = move || {
            let result = worker.run(&listener, &census);
            worker.shared.report(result);
            lock(&worker.server).release();
            drop(running);
        };
        thread::Builder::new()
            .spawn(work)
            .context("start a thread")?;
        Ok(Self {
            shared,
            inotify,
            ended,
            server,
        })
    }

    pub fn nodes(&self) -> NodeSource {
        NodeSource(self.server.clone())
    }

    /// Fails if the kernel has broken the queue. Call it when the descriptor is readable, which it
    /// also is after each new carrier.
    pub fn collect(&self) -> Result<()> {
        _ = rustix::io::read(&self.shared.news, &mut [0; 8]);
        lock(&self.shared.failure).take().map_or(Ok(()), Err)
    }
}

impl Drop for FileDevice {
    fn drop(&mut self) {
        if let Some(inotify) = self.inotify.take() {
            // Not for long, as the thread may be stuck on a disk.
            _ = self.ended.recv_timeout(Duration::from_millis(100));
            socket::close_in_background(inotify);
        }
    }
}

impl AsFd for FileDevice {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.news.as_fd()
    }
}

impl Shared {
    fn wake_main_loop(&self) {
        signal(&self.news);
    }

    fn report(&self, result: Result<()>) {
        if let Err(error) = result {
            *lock(&self.failure) = Some(error);
            self.wake_main_loop();
        }
    }
}

impl Ring {
    fn reply(&mut self, buffer: Buffer, unique: u64, body: Result<&[u8], Errno>) -> Result<()> {
        let (error, body) = match body {
            Ok(body) => (0, body),
            Err(errno) => (-errno.raw_os_error(), &[][..]),
        };
        let len = size_of::<OutHeader>() + body.len();
        let header = OutHeader {
            len: len as u32,
            error,
            unique,
        };
        let bytes = self.queue.bytes(buffer);
        _ = bytes.write(header.as_bytes(), 0);
        _ = bytes.write(body, size_of::<OutHeader>());
        self.queue.put_back(&[buffer], len)
    }
}

/// Whether several tasks are making requests at once. Taking turns with each would gather them all
/// on the server's CPU, and leave the others idle.
#[derive(Default)]
struct Crowding {
    /// How many more calls with one request each make it count as over.
    left: u8,
}

impl Crowding {
    const MEMORY: u8 = 8;

    /// Notes how many requests a call has found, and returns the new answer if that has changed it.
    fn note(&mut self, requests: usize) -> Option<bool> {
        let was_crowded = self.left > 0;
        self.left = match requests {
            1 => self.left.saturating_sub(1),
            _ => Self::MEMORY,
        };
        Some(self.left > 0).filter(|&is_crowded| is_crowded != was_crowded)
    }
}

impl Worker {
    /// Serves until the cell has gone.
    fn run(&mut self, listener: &Listener, census: &Census) -> Result<()> {
        let mut crowding = Crowding::default();
        let inotify = lock(&self.server).watcher.descriptor().ok();
        loop {
            let is_awaited = lock(&self.server).watcher.is_awaited();
            let events = inotify.as_ref().filter(|_| is_awaited).map(AsFd::as_fd);
            let fds = [listener.as_fd(), events.unwrap_or(listener.as_fd())];
            let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let count = 1 + usize::from(events.is_some());
            retry_on_intr(|| poll(&mut fds[..count], None)).context("wait for the cell")?;
            let [calls, events] = fds.map(|fd| fd.revents());
            if calls.contains(PollFlags::HUP) {
                return Ok(());
            }
            let was_urgent = lock(&self.server).watcher.is_urgent();
            if !events.is_empty() {
                lock(&self.server).catch_up();
            }
            match (!calls.is_empty())
                .then(|| listener.receive())
                .transpose()?
            {
                Some(Some(call)) if call.is_clone => {
                    census.answer(listener, call)?;
                    self.shared.wake_main_loop();
                }
                Some(Some(call)) => {
                    if let Some(is_crowded) = crowding.note(self.serve_all()?) {
                        listener.share_cpus(!is_crowded);
                    }
                    listener.answer(call, Verdict::Done)?;
                }
                _ => {}
            }
            if !was_urgent && lock(&self.server).watcher.is_urgent() {
                lock(&self.shared.ring).queue.interrupt();
            }
        }
    }

    /// Serves every request that an honest kernel can have queued by now, and counts them.
    fn serve_all(&mut self) -> Result<usize> {
        for count in 0..BUFFERS {
            let Some((buffer, unique)) = self.take()? else {
                return Ok(count);
            };
            self.reply.0.clear();
            let outcome = lock(&self.server).serve(&self.request, &mut self.reply);
            let result = match outcome {
                Ok(Outcome::Done) => Ok(()),
                Ok(Outcome::Attach(file)) => {
                    socket::send(&self.attachments, file.as_fd()).or(Err(Errno::NFILE))
                }
                Ok(Outcome::Later(work)) => match self.set_aside(buffer, unique, work) {
                    Ok(()) => continue,
                    refusal => refusal,
                },
                Err(errno) => Err(errno),
            };
            lock(&self.shared.ring).reply(buffer, unique, result.and(Ok(&self.reply.0)))?;
        }
        Ok(BUFFERS)
    }

    /// Copies the next request out of guest memory.
    fn take(&mut self) -> Result<Option<(Buffer, u64)>> {
        let queue = &mut lock(&self.shared.ring).queue;
        let Some(buffer) = queue.pop()? else {
            return Ok(None);
        };
        let (bytes, mut header) = (queue.bytes(buffer), [0; size_of::<InHeader>()]);
        _ = bytes.read(&mut header, 0);
        let InHeader { len, unique, .. } = InHeader::read_from_bytes(&header).unwrap_or_default();
        if bytes.len() != MAX_MESSAGE || len as usize > MAX_MESSAGE {
            return Err(queue.broken("a request or its buffer is of the wrong size"));
        }
        self.request.resize(len as usize, 0);
        _ = bytes.read(&mut self.request, 0);
        Ok(Some((buffer, unique)))
    }

    fn set_aside(
        &self,
        buffer: Buffer,
        unique: u64,
        work: impl FnOnce() -> Result<(), Errno> + Send + 'static,
    ) -> Result<(), Errno> {
        let shared = self.shared.clone();
        let serve = move || {
            let result = work();
            let mut ring = lock(&shared.ring);
            ring.slow -= 1;
            shared.report(ring.reply(buffer, unique, result.and(Ok(&[]))));
            ring.queue.interrupt();
        };
        let mut ring = lock(&self.shared.ring);
        if ring.slow == BUFFERS || thread::Builder::new().spawn(serve).is_err() {
            return Err(Errno::NOMEM);
        }
        ring.slow += 1;
        Ok(())
    }
}
