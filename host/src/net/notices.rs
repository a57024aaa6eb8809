//! The lines that tell the user what has been refused. A thread writes them, so that a reader who
//! has stalled doesn't stop the network.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{io, thread};

use super::policy::{Policy, Reach, Refusal};
use crate::lock;

/// How many different lines a cell can cause.
const MOST: usize = 100;
/// How long the last of them may wait for their reader.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Notices(Mutex<State>);

struct State {
    said: HashSet<String>,
    /// What the thread is to write, until the cell has ended.
    lines: Option<mpsc::Sender<String>>,
    /// It hangs up when the thread has written them all.
    written: Option<mpsc::Receiver<()>>,
}

impl Notices {
    /// `is_raw` if they may go to a terminal in raw mode.
    pub fn start(mut out: File, is_raw: bool) -> io::Result<Self> {
        let ((lines, queued), (working, written)) = (mpsc::channel(), mpsc::channel());
        let end = if is_raw && rustix::termios::isatty(&out) {
            "\r\n"
        } else {
            "\n"
        };
        thread::Builder::new().spawn(move || {
            for line in queued {
                _ = out.write_all(format!("paracell: {line}{end}").as_bytes());
            }
            drop((out, working));
        })?;
        Ok(Self(Mutex::new(State {
            said: HashSet::new(),
            lines: Some(lines),
            written: Some(written),
        })))
    }

    /// Says a line, unless it has been said.
    pub fn say(&self, line: String) {
        let State { said, lines, .. } = &mut *lock(&self.0);
        if let Some(lines) = lines
            .as_ref()
            .filter(|_| said.len() <= MOST && said.insert(line.clone()))
        {
            _ = lines.send(match said.len() > MOST {
                true => format!("that was {MOST} lines about the network; no more will be shown"),
                false => line,
            });
        }
    }

    /// `protocol` is TCP or UDP, unless the port is 0, for a ping.
    pub fn refuse(&self, policy: &Policy, protocol: &str, to: SocketAddr, refusal: &Refusal) {
        let (address, port) = (to.ip(), to.port());
        let (what, rule) = match (&refusal.name, port) {
            (None, 0) => (format!("a ping to {address}"), address.to_string()),
            (None, _) => (format!("{protocol} to {to}"), to.to_string()),
            (Some(name), 0) => (format!("a ping to {name} ({address})"), name.clone()),
            (Some(name), _) => (
                format!("{protocol} to {name}:{port} ({address})"),
                format!("{name}:{port}"),
            ),
        };
        let why = match refusal.reach {
            Reach::Public => "",
            Reach::Loopback => ", the host's loopback",
            Reach::LinkLocal => ", a link-local address",
            Reach::Private => ", a private address",
            Reach::Own => ", the host's own address",
            Reach::Nobody => {
                return self.say(format!("refused {what}, which is no one host's address"));
            }
        };
        let rest = if policy.is_default {
            "--allow '*' "
        } else {
            ""
        };
        let quote = if rule.starts_with('[') { "'" } else { "" };
        self.say(format!(
            "refused {what}{why}; {rest}--allow {quote}{rule}{quote} would allow it"
        ));
    }

    pub fn refuse_name(&self, name: &str) {
        self.say(format!(
            "refused to look up {name}; --allow {name} would allow it"
        ));
    }

    /// Waits a little for what has been said to be written.
    pub fn finish(&self) {
        let mut state = lock(&self.0);
        state.lines = None;
        state
            .written
            .take()
            .map(|written| written.recv_timeout(PATIENCE));
    }
}
