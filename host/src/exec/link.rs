//! The client's end of an [errand](hypercall::errand): it moves the process's streams, and passes on
//! signals. The news is the guest kernel's, and so may be anything.

#[cfg(feature = "seams")]
pub mod seam;

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use hypercall::boot::Root;
use hypercall::device::{Command, Report};
use hypercall::errand::{self, CELL, CHUNK, MAX_NEWS, MAX_ORDER, News, Order, WINDOW};
use hypercall::launch::Launch;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};

use crate::config::Terminal;
use crate::devices::errands::read_message;
use crate::devices::stdio::Stdio;
use crate::devices::terminal::UserTerminal;
use crate::error::{Context, Error, Result};
use crate::outcome::{End, interpret};
use crate::signals::{Signals, further, is_relayed};
use crate::{event, lock};

pub struct Link {
    socket: UnixStream,
    /// Held to send.
    turn: Mutex<()>,
}

impl Link {
    pub fn new(socket: UnixStream) -> Self {
        let turn = Mutex::default();
        Self { socket, turn }
    }

    /// If this fails, so does the next [`receive`](Self::receive).
    pub fn send(&self, order: &Order) {
        let _turn = lock(&self.turn);
        _ = (&self.socket).write_all(&errand::encode(CELL, order));
    }

    /// Abandons the errand, which kills its process.
    pub fn hang_up(&self) {
        _ = self.socket.shutdown(Shutdown::Both);
    }

    pub fn receive(&self) -> io::Result<News> {
        let message = read_message(&mut &self.socket, MAX_NEWS);
        let news = message.ok().and_then(|it| errand::decode(&it));
        news.ok_or_else(|| io::Error::other("the cell has ended"))
    }
}

/// A process that has been started in a running cell.
pub struct Process {
    link: Arc<Link>,
    launch: Launch,
    stdio: Option<Stdio>,
    reads_input: bool,
    terminal: UserTerminal,
    /// Those of the caller's that go on to it, if any do.
    signals: Option<Signals>,
}

impl Process {
    /// With a `mode`, the caller stands for it, and passes signals on.
    pub(super) fn start(
        link: Link,
        launch: Launch,
        mode: Option<Terminal>,
        stdio: Stdio,
    ) -> Result<Self> {
        let (relays, mode) = (mode.is_some(), mode.unwrap_or_default());
        let terminal = UserTerminal::take(mode, &stdio)?;
        let more = Vec::from_iter(further().chain(terminal.signals().iter().copied()));
        let signals = relays.then(|| Signals::new(&more)).transpose();
        let signals = signals.context("receive signals")?;
        let order = Order::Run {
            launch: Box::new(launch.clone()),
            console: terminal.console(),
            merge_output: stdio.is_merged(),
        };
        if errand::encode(CELL, &order).len() > MAX_ORDER {
            return Err(Error::Config(
                "the arguments and the environment are too long".into(),
            ));
        }
        link.send(&order);
        if let News::Ended(report) = link.receive().context("start the process")? {
            interpret(report, &launch, &Root::default(), &[])?;
            return Err(Error::Kernel(
                "the process ended before it had started".into(),
            ));
        }
        Ok(Self {
            link: Arc::new(link),
            launch,
            stdio: Some(stdio),
            reads_input: mode != Terminal::Output,
            terminal,
            signals,
        })
    }

    pub(crate) fn link(&self) -> Arc<Link> {
        self.link.clone()
    }

    /// Moves its streams until it ends, or until `timeout`. If the cell ends first, it counts as killed.
    ///
    /// Unlike a cell's first process, it is given its input whether or not it asks.
    pub fn wait(mut self, timeout: Option<Duration>) -> Result<End> {
        let Stdio {
            stdin,
            stdout,
            stderr,
        } = self.stdio.take().expect("it waits only once");
        let deadline = timeout.and_then(|it| Instant::now().checked_add(it));
        let finished = Arc::new(event::new().context("make an eventfd")?);
        let (credit, credits) = mpsc::sync_channel(WINDOW);
        (0..WINDOW).for_each(|_| _ = credit.send(()));
        if self.reads_input {
            let link = self.link.clone();
            let feed = move || feed(&link, &stdin, &credits);
            thread::Builder::new()
                .spawn(feed)
                .context("start a thread")?;
        }
        let (link, bell) = (self.link.clone(), finished.clone());
        let reader = thread::Builder::new().spawn(move || {
            let outcome = deliver(&link, [stdout, stderr], &credit);
            event::signal(&bell);
            outcome
        });
        let reader = reader.context("start a thread")?;
        if !self.forward_signals(&finished, deadline)? {
            return Ok(End::TimedOut);
        }
        match reader.join().expect("it doesn't panic") {
            (Report::Exited(0), Some(errno)) => Err(errno).context("write the process's output"),
            (report, _) => interpret(report, &self.launch, &Root::default(), &[]),
        }
    }

    /// Returns whether `finished` has come before the deadline.
    fn forward_signals(&mut self, finished: &OwnedFd, deadline: Option<Instant>) -> Result<bool> {
        loop {
            let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            let timeout = left.into_iter().chain(self.terminal.resume()).min();
            let timeout = timeout.and_then(|it| it.try_into().ok());
            let signals = self.signals.as_ref();
            let fds = [
                finished.as_fd(),
                signals.map_or(finished.as_fd(), AsFd::as_fd),
            ];
            let mut fds = fds.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            retry_on_intr(|| poll(&mut fds, timeout.as_ref())).context("wait for the process")?;
            let is_finished = !fds[0].revents().is_empty();
            if is_finished || left == Some(Duration::ZERO) {
                return Ok(is_finished);
            }
            while let Some((signal, _)) = signals.and_then(Signals::take) {
                if is_relayed(signal) {
                    self.link.send(&Order::Signal(signal as u8));
                } else if self.terminal.signals().contains(&signal)
                    && let Some(Command::Resize(size)) = self.terminal.handle(signal)
                {
                    self.link.send(&Order::Resize(size));
                }
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.link.hang_up();
    }
}

/// Sends the input, a chunk for each credit.
fn feed(link: &Link, input: &OwnedFd, credits: &mpsc::Receiver<()>) {
    let mut bytes = [0; CHUNK];
    let mut read = || loop {
        let mut fds = [
            PollFd::new(input, PollFlags::IN),
            PollFd::new(&link.socket, PollFlags::empty()),
        ];
        retry_on_intr(|| poll(&mut fds, None)).ok()?;
        fds[1].revents().is_empty().then_some(())?;
        match rustix::io::read(input, &mut bytes) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            read => {
                return read
                    .ok()
                    .filter(|&len| len > 0)
                    .map(|len| bytes[..len].to_vec());
            }
        }
    };
    while let Some(chunk) = credits.recv().ok().and_then(|()| read()) {
        link.send(&Order::Input(chunk));
    }
    link.send(&Order::InputEnded);
}

/// Acts on the news until the end. Also returns why some output was lost, unless its reader had left.
fn deliver(
    link: &Link,
    outputs: [OwnedFd; 2],
    credit: &mpsc::SyncSender<()>,
) -> (Report, Option<Errno>) {
    let mut lost = None;
    loop {
        let (bytes, is_errors) = match link.receive() {
            Ok(News::Output(bytes)) => (bytes, false),
            Ok(News::Errors(bytes)) => (bytes, true),
            Ok(News::Taken | News::Started) => {
                _ = credit.try_send(());
                continue;
            }
            Ok(News::Ended(report)) => return (report, lost),
            Err(_) => return (Report::Killed(libc::SIGKILL as u8), lost),
        };
        if let Err(errno) = write_all(&outputs[usize::from(is_errors)], &bytes) {
            lost = lost.or(Some(errno).filter(|it| ![Errno::PIPE, Errno::CONNRESET].contains(it)));
            link.send(&Order::Refuse(is_errors));
        }
        link.send(&Order::Taken);
    }
}

fn write_all(output: &OwnedFd, mut bytes: &[u8]) -> rustix::io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(output, bytes) {
            Err(Errno::AGAIN | Errno::INTR) => {
                _ = poll(&mut [PollFd::new(output, PollFlags::OUT)], None)
            }
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}
