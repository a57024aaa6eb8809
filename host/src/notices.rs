//! Lines that tell the user of something while the cell runs. A thread writes them, so that a reader
//! who has stalled doesn't stop the monitor.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use crate::lock;

/// How many different lines a cell can cause on one topic.
const MOST: usize = 100;
/// How long the last of them may wait for their reader.
const PATIENCE: Duration = Duration::from_secs(1);

/// Where they go.
#[derive(Clone)]
pub struct Outlet {
    pub file: Arc<File>,
    /// If it is a terminal, that is in raw mode.
    pub is_raw: bool,
}

/// The lines on one topic.
pub struct Notices {
    topic: &'static str,
    state: Mutex<State>,
}

struct State {
    said: HashSet<String>,
    writer: Writer,
}

enum Writer {
    /// Nothing has been said.
    Unstarted(Outlet),
    /// What the thread is to write, and what hangs up when it has written it all.
    Running(mpsc::Sender<String>, mpsc::Receiver<()>),
    Finished,
}

impl Outlet {
    fn start(self) -> Writer {
        let ((lines, queued), (working, written)) = (mpsc::channel(), mpsc::channel());
        let is_raw = self.is_raw && rustix::termios::isatty(&self.file);
        let end = if is_raw { "\r\n" } else { "\n" };
        let write = move || {
            for line in queued {
                _ = (&*self.file).write_all(format!("paracell: {line}{end}").as_bytes());
            }
            drop((self, working));
        };
        let thread = thread::Builder::new().spawn(write);
        thread.map_or(Writer::Finished, |_| Writer::Running(lines, written))
    }
}

impl Notices {
    pub fn new(topic: &'static str, outlet: Outlet) -> Self {
        let (said, writer) = (HashSet::new(), Writer::Unstarted(outlet));
        let state = Mutex::new(State { said, writer });
        Self { topic, state }
    }

    /// Says a line, unless it has been said.
    pub fn say(&self, line: String) {
        let State { said, writer } = &mut *lock(&self.state);
        if let Writer::Unstarted(outlet) = writer {
            *writer = outlet.clone().start();
        }
        if let Writer::Running(lines, _) = writer
            && said.len() <= MOST
            && said.insert(line.clone())
        {
            _ = lines.send(match said.len() > MOST {
                true => format!(
                    "that was {MOST} lines about {}; no more will be shown",
                    self.topic
                ),
                false => line,
            });
        }
    }

    /// Waits a little for what has been said to be written.
    pub fn finish(&self) {
        let writer = std::mem::replace(&mut lock(&self.state).writer, Writer::Finished);
        if let Writer::Running(lines, written) = writer {
            drop(lines);
            _ = written.recv_timeout(PATIENCE);
        }
    }
}
