//! The file server and its queue, without the carriers whose calls wake it.

use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex};
use std::thread;

use hypercall::device::Stream;

use super::{Owner, Queue, Reply, Ring, Server, Share, Shared, Worker};
use crate::error::{Context, Result};
use crate::memory::Memory;
use crate::{event, lock};

/// One for a cell that has this process's descriptors.
pub struct FileServer(Worker);

impl FileServer {
    /// The cell runs as `uid` and `gid`.
    pub fn new(
        memory: &Arc<Memory>,
        attachments: UnixDatagram,
        shares: Vec<Share>,
        (uid, gid): (u32, u32),
    ) -> Result<Self> {
        let (queue, cell) = (Queue::new(memory, Stream::Files), rustix::process::getpid());
        let server = Server::new(shares, Owner { uid, gid }, cell, drop).context("serve files")?;
        Ok(Self(Worker {
            shared: Arc::new(Shared {
                ring: Mutex::new(Ring { queue, slow: 0 }),
                news: event::new().context("make an eventfd")?,
                failure: Mutex::new(None),
            }),
            server: Arc::new(Mutex::new(server)),
            attachments,
            request: Vec::new(),
            reply: Reply::default(),
        }))
    }

    /// Serves what is queued, and waits for the slow requests among that.
    pub fn serve(&mut self) -> Result<()> {
        let served = self.0.serve_all();
        while lock(&self.0.shared.ring).slow > 0 {
            thread::yield_now();
        }
        served.and(lock(&self.0.shared.failure).take().map_or(Ok(()), Err))
    }
}
