//! The monitor's answers to those who ask after its cell. Each gets a thread, so that neither a client
//! nor a slow disk can hold up the main loop.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use hypercall::boot::{BootConfig, Start};
use hypercall::errand::{CELL, Order};
use hypercall::launch::Launch;

use super::{Description, Entry, Phase, Reply, Request, VERSION, Wish, line_of, random};
use crate::config::Root;
use crate::devices::errands::Errands;
use crate::error::{describe, printable};
use crate::process::page_cache::{Resident, files_of};
use crate::snapshot::{Offer, Saver};
use crate::usage::Meter;
use crate::{event, lock};

/// How many clients are served at once, and how long each may keep the monitor waiting.
const CLIENTS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(2);
/// For how long a cell stands still for a client that takes nothing of its snapshot.
const SAVING_PATIENCE: Duration = Duration::from_secs(60);
const MAX_REQUEST: u64 = 4096;
/// How many arguments are described, and how many bytes of each.
const ARGUMENTS: usize = 64;
const ARGUMENT_LEN: usize = 256;
/// The files are examined afresh after a random time in this range of milliseconds, so that their
/// figures don't tell just when another cell has touched a page.
const REFRESH: std::ops::Range<u64> = 1000..3000;

pub struct Desk {
    entry: Arc<Entry>,
    clerk: Arc<Clerk>,
    wishes: mpsc::Receiver<Slip>,
    /// For each wish that has been taken, what hangs up once its client has been answered.
    owed: Mutex<Vec<mpsc::Receiver<()>>>,
}

/// A wish, the way back to its clerk, and what hangs up once that has answered the client.
type Slip = (Wish, mpsc::Sender<Granted>, mpsc::Receiver<()>);

/// What the main loop makes of a wish: perhaps an order that is to follow, or else why it won't.
pub type Granted = Result<Option<Order>, String>;

struct Clerk {
    description: Mutex<Description>,
    launch: Launch,
    errands: Arc<Errands>,
    /// The way to the main loop, and an eventfd that says when there is something on it.
    wishes: (mpsc::Sender<Slip>, OwnedFd),
    meter: Arc<Meter>,
    /// How to take a snapshot, or why there can't be one.
    saver: Result<Saver, &'static str>,
    /// What was last found, and until when that holds.
    files: Mutex<(Vec<Resident>, Instant)>,
}

impl Desk {
    pub fn new(
        entry: Arc<Entry>,
        config: &BootConfig,
        root: &Root,
        meter: Arc<Meter>,
        errands: Arc<Errands>,
        saver: Result<Saver, &'static str>,
    ) -> io::Result<Self> {
        let shown =
            |arg: &Vec<u8>| printable(OsStr::from_bytes(&arg[..arg.len().min(ARGUMENT_LEN)]));
        let description = Description {
            command: config
                .launch
                .args
                .iter()
                .take(ARGUMENTS)
                .map(shown)
                .collect(),
            root: match root {
                Root::Host => None,
                Root::Directory(path) => Some(printable(path)),
                Root::Image { reference, .. } => Some(printable(reference)),
            },
            started: UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .saturating_sub(meter.uptime())
                .as_secs(),
            phase: match config.start {
                Start::Held => Phase::Created,
                _ => Phase::Running,
            },
        };
        let (sender, wishes) = mpsc::channel();
        let files = Mutex::new((Vec::new(), Instant::now()));
        Ok(Self {
            entry,
            clerk: Arc::new(Clerk {
                description: Mutex::new(description),
                launch: config.launch.clone(),
                errands,
                wishes: (sender, event::new()?),
                meter,
                saver,
                files,
            }),
            wishes,
            owed: Mutex::default(),
        })
    }

    /// It is readable while a wish waits.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.clerk.wishes.1.as_fd()
    }

    /// The wishes that wait, each with the way back to its client.
    pub fn wishes(&self) -> Vec<(Wish, mpsc::Sender<Granted>)> {
        _ = rustix::io::read(self.bell(), &mut [0; 8]);
        let mut owed = lock(&self.owed);
        owed.retain(|it| it.try_recv() == Err(mpsc::TryRecvError::Empty));
        let take = |(wish, clerk, answered)| {
            owed.push(answered);
            (wish, clerk)
        };
        self.wishes.try_iter().map(take).collect()
    }

    pub fn set_phase(&self, phase: Phase) {
        lock(&self.clerk.description).phase = phase;
    }

    /// Takes a client. Call it when the descriptor is readable. Returns false if there are too many,
    /// or the host has no descriptor to spare, and the client is still waiting.
    pub fn serve(&self) -> bool {
        if Arc::strong_count(&self.clerk) > CLIENTS {
            return false;
        }
        match self.entry.listener.accept() {
            Ok((stream, _)) => {
                let clerk = self.clerk.clone();
                _ = thread::Builder::new().spawn(move || clerk.answer(Arc::new(stream)));
                true
            }
            Err(error) => error.kind() == io::ErrorKind::WouldBlock,
        }
    }
}

impl Drop for Desk {
    /// A wish may have ended the cell, and its client must still hear that it was granted.
    fn drop(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        for answered in lock(&self.owed).drain(..) {
            _ = answered.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
    }
}

impl AsFd for Desk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.entry.listener.as_fd()
    }
}

impl Clerk {
    fn answer(self: Arc<Self>, stream: Arc<UnixStream>) -> io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let mut line = String::new();
        BufReader::new((&*stream).take(MAX_REQUEST)).read_line(&mut line)?;
        let request: Request = serde_json::from_str(&line)?;
        stream.set_read_timeout(None)?;
        let (answering, answered) = mpsc::channel();
        let errand = request
            .wish
            .map_or(Ok(None), |it| self.grant(it, &stream, answered));
        let is_saving = request.wish == Some(Wish::Snapshot) && errand.is_ok();
        let offer = is_saving.then(|| self.halt()).transpose();
        let reply = Reply {
            version: VERSION,
            description: lock(&self.description).clone(),
            usage: request.usage.then(|| self.meter.read()),
            files: if request.files {
                self.files()
            } else {
                Vec::new()
            },
            launch: (request.wish == Some(Wish::Launch)).then(|| self.launch.clone()),
            refusal: errand.as_ref().err().or(offer.as_ref().err()).cloned(),
        };
        let written = (&*stream).write_all(&line_of(&reply));
        drop(answering);
        if let Some(offer) = { offer }.ok().flatten() {
            return written.and_then(|()| send_snapshot(offer, &stream));
        }
        if let Ok(Some(errand)) = errand {
            // It no longer counts among the desk's clients.
            let errands = self.errands.clone();
            drop(self);
            errands.attend(errand, &stream);
        }
        written
    }

    /// Returns the number of the errand that the client now has, if that is what it wished.
    fn grant(
        &self,
        wish: Wish,
        stream: &Arc<UnixStream>,
        answered: mpsc::Receiver<()>,
    ) -> Result<Option<u32>, String> {
        let (sender, answer) = mpsc::channel();
        _ = self.wishes.0.send((wish, sender, answered));
        event::signal(&self.wishes.1);
        if let Some(order) = answer.recv().or(Err("it has ended"))?? {
            self.errands.order(CELL, &order);
        }
        let errand = (wish == Wish::Errand).then(|| self.errands.admit(stream));
        errand.transpose().map_err(|error| describe(&error))
    }

    fn halt(&self) -> Result<Offer<'_>, String> {
        self.saver.as_ref().map_err(|&why| why)?.halt()
    }

    fn files(&self) -> Vec<Resident> {
        let (files, expiry) = &mut *lock(&self.files);
        if Instant::now() >= *expiry {
            *files = files_of(self.meter.first_carrier());
            let life = REFRESH.start + random() % (REFRESH.end - REFRESH.start);
            *expiry = Instant::now() + Duration::from_millis(life);
        }
        files.clone()
    }
}

/// The client asks for it with a byte, so that it reads no part of it along with the reply.
fn send_snapshot(offer: Offer, mut stream: &UnixStream) -> io::Result<()> {
    stream.set_read_timeout(Some(SAVING_PATIENCE))?;
    stream.set_write_timeout(Some(SAVING_PATIENCE))?;
    stream.read_exact(&mut [0])?;
    offer.write(stream)
}
