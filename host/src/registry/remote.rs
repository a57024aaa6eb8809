//! A running cell, as another process reaches it.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::directory::{Directory, Holder};
use super::{Reply, Request, VERSION, Wish, check_name, line_of};
use crate::error::{Context, Error, Result};

/// How long a monitor has to answer.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_REPLY: u64 = 128 << 20;

/// One of the user's running cells.
pub struct Remote {
    directory: Directory,
    socket: String,
    /// What messages call it.
    name: String,
}

impl Remote {
    /// The cell that has this name.
    pub fn named(name: &str) -> Result<Self> {
        check_name(name).map_err(Error::Config)?;
        Ok(Self::at(Directory::open()?, name, name))
    }

    pub(crate) fn at(directory: Directory, socket: &str, name: &str) -> Self {
        Self {
            directory,
            socket: socket.into(),
            name: name.into(),
        }
    }

    /// Sends its first process a signal. `SIGKILL` ends it whatever its kernel does, even while it is paused.
    pub fn signal(&self, signal: u8) -> Result<()> {
        self.wish("signal", Wish::Signal(signal, false))
    }

    /// Stops all of it, until it is [resumed](Self::resume). Its clocks go on.
    pub fn pause(&self) -> Result<()> {
        self.wish("pause", Wish::Pause)
    }

    /// Lets it go on.
    pub fn resume(&self) -> Result<()> {
        self.wish("resume", Wish::Resume)
    }

    /// `verb` says what the wish is, for an error.
    pub(crate) fn wish(&self, verb: &str, wish: Wish) -> Result<()> {
        self.ask(verb, Some(wish), false).map(drop)
    }

    pub(crate) fn ask(
        &self,
        verb: &str,
        wish: Option<Wish>,
        usage: bool,
    ) -> Result<(Reply, UnixStream)> {
        let request = Request {
            version: VERSION,
            usage,
            wish,
            ..Request::default()
        };
        match self.exchange(&request) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::Config(format!(
                "no cell named {} is running",
                self.name
            ))),
            result => result.context(format_args!("{verb} {}", self.name)),
        }
    }

    fn exchange(&self, request: &Request) -> io::Result<(Reply, UnixStream)> {
        let silence = || io::Error::other("its monitor doesn't answer");
        let deadline = Instant::now() + PATIENCE;
        let mut stream = loop {
            match self.directory.holder(&self.socket)? {
                Holder::Monitor(stream) => break stream,
                Holder::Stalled if Instant::now() < deadline => std::thread::sleep(PATIENCE / 1000),
                Holder::Stalled => return Err(silence()),
                Holder::Leftover | Holder::Nobody => return Err(ErrorKind::NotFound.into()),
            }
        };
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        // If this fails, so does the read. Nothing follows the line until the client has spoken again.
        _ = stream.write_all(&line_of(request));
        let mut line = Vec::new();
        match BufReader::new((&stream).take(MAX_REPLY)).read_until(b'\n', &mut line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(silence()),
            Err(_) | Ok(0) => return Err(ErrorKind::NotFound.into()),
            Ok(_) => stream.set_read_timeout(None)?,
        }
        let reply = serde_json::from_slice::<Reply>(&line).ok();
        let reply = reply.filter(|it| it.version == VERSION && line.ends_with(b"\n"));
        match reply.ok_or_else(|| io::Error::other("another version of paracell runs it"))? {
            Reply {
                refusal: Some(why), ..
            } => Err(io::Error::other(why)),
            reply => Ok((reply, stream)),
        }
    }
}
