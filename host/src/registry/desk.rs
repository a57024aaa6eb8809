//! The monitor's answers to those who ask after its cell. Each gets a thread, so that neither a client
//! nor a slow disk can hold up the main loop.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::{Description, Entry, Reply, Request, VERSION, random};
use crate::config::Root;
use crate::error::printable;
use crate::lock;
use crate::process::page_cache::{Resident, files_of};
use crate::usage::Meter;

/// How many clients are served at once, and how long each may keep the monitor waiting.
const CLIENTS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(2);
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
}

struct Clerk {
    description: Description,
    meter: Arc<Meter>,
    /// What was last found, and until when that holds.
    files: Mutex<(Vec<Resident>, Instant)>,
}

impl Desk {
    pub fn new(entry: Arc<Entry>, args: &[Vec<u8>], root: &Root, meter: Arc<Meter>) -> Self {
        let shown =
            |arg: &Vec<u8>| printable(OsStr::from_bytes(&arg[..arg.len().min(ARGUMENT_LEN)]));
        let description = Description {
            command: args.iter().take(ARGUMENTS).map(shown).collect(),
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
        };
        let files = Mutex::new((Vec::new(), Instant::now()));
        Self {
            entry,
            clerk: Arc::new(Clerk {
                description,
                meter,
                files,
            }),
        }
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
                _ = thread::Builder::new().spawn(move || clerk.answer(&stream));
                true
            }
            Err(error) => error.kind() == io::ErrorKind::WouldBlock,
        }
    }
}

impl AsFd for Desk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.entry.listener.as_fd()
    }
}

impl Clerk {
    fn answer(&self, mut stream: &UnixStream) -> io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let mut line = String::new();
        BufReader::new(stream.take(MAX_REQUEST)).read_line(&mut line)?;
        let request: Request = serde_json::from_str(&line)?;
        let reply = Reply {
            version: VERSION,
            description: self.description.clone(),
            usage: request.usage.then(|| self.meter.read()),
            files: if request.files {
                self.files()
            } else {
                Vec::new()
            },
        };
        stream.write_all(&serde_json::to_vec(&reply)?)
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
