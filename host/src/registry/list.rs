//! Asks every monitor about its cell, and shares out among them the files that they have in common.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::net::sockopt::socket_peercred;

use super::directory::{Directory, Holder};
use super::{Description, Reply, Request, VERSION, line_of};
use crate::error::{Context, Result};
use crate::process::cgroup;
use crate::process::page_cache::Resident;
use crate::usage::Usage;

/// How many monitors are asked at once, and how long they have to answer.
const BATCH: usize = 32;
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_REPLY: u64 = 16 << 20;

/// How much to find out about each cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// What it was started with.
    Description,
    /// That, and what it uses by itself.
    Usage,
    /// Those, and its share of the host's file cache.
    Shares,
}

/// A running cell.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listed {
    /// Its name.
    pub name: String,
    /// Its monitor's process, if that is known.
    pub pid: Option<u32>,
    /// What it was started with. It is missing if the monitor didn't answer, as a stopped one can't.
    pub description: Option<Description>,
    /// What it uses by itself, if that was asked for and answered.
    pub usage: Option<Usage>,
    /// Its share of the host's file cache, in bytes. The resident pages of each host file are divided
    /// equally among the user's cells that hold that file.
    pub shared_bytes: u64,
}

/// The user's running cells, by name. It removes what is left of those that were killed with their
/// janitors.
pub fn list(detail: Detail) -> Result<Vec<Listed>> {
    const ACTION: &str = "list the cells";
    let directory = Directory::open()?;
    if detail == Detail::Description {
        cgroup::sweep();
    }
    let (mut cells, mut files) = (Vec::new(), Vec::new());
    for batch in directory.names().context(ACTION)?.chunks(BATCH) {
        let mut asked = Vec::new();
        for name in batch {
            match directory.holder(name).context(ACTION)? {
                Holder::Monitor(stream) => asked.push((name, Some(ask(stream, detail)))),
                Holder::Stalled => asked.push((name, None)),
                Holder::Leftover => _ = directory.tidy(name),
                Holder::Nobody => {}
            }
        }
        let deadline = Instant::now() + PATIENCE;
        for (name, stream) in asked {
            let peer = stream.as_ref().and_then(|it| socket_peercred(it).ok());
            let reply = match stream.map(|it| receive(it, deadline)) {
                Some(Err(_)) => continue,
                reply => reply.and_then(|it| it.ok()?),
            };
            cells.push(Listed {
                name: name.clone(),
                pid: peer.map(|it| it.pid.as_raw_pid() as u32),
                description: reply.as_ref().map(|it| it.description.clone()),
                usage: reply.as_ref().and_then(|it| it.usage.clone()),
                shared_bytes: 0,
            });
            files.push(reply.map(|it| it.files).unwrap_or_default());
        }
    }
    cells
        .iter_mut()
        .zip(shares(&files))
        .for_each(|(cell, share)| cell.shared_bytes = share);
    Ok(cells)
}

/// Whether a monitor is behind a connection, and not just its janitor.
pub(super) fn is_alive(stream: UnixStream) -> bool {
    receive(ask(stream, Detail::Description), Instant::now() + PATIENCE).is_ok()
}

fn ask(mut stream: UnixStream, detail: Detail) -> UnixStream {
    let request = Request {
        version: VERSION,
        usage: detail >= Detail::Usage,
        files: detail >= Detail::Shares,
        wish: None,
    };
    // If this fails, so does the read.
    _ = stream.write_all(&line_of(&request));
    stream
}

/// The reply, if one that makes sense comes in time. It is an error if the monitor has ended.
fn receive(stream: UnixStream, deadline: Instant) -> io::Result<Option<Reply>> {
    let left = deadline.saturating_duration_since(Instant::now());
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
    let mut bytes = Vec::new();
    match stream.take(MAX_REPLY).read_to_end(&mut bytes) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        Err(error) => Err(error),
        Ok(_) => Ok(serde_json::from_slice(&bytes)
            .ok()
            .filter(|it: &Reply| it.version == VERSION)),
    }
}

/// Each cell's part of its files.
fn shares(cells: &[Vec<Resident>]) -> impl Iterator<Item = u64> {
    let mut holders = HashMap::new();
    for file in cells.iter().flatten() {
        *holders.entry((file.device, file.inode)).or_insert(0) += 1;
    }
    cells.iter().map(move |files| {
        let part = |file: &Resident| file.bytes / holders[&(file.device, file.inode)];
        files.iter().map(part).fold(0, u64::saturating_add)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_divided_among_those_who_hold_it() {
        let file = |device, inode, bytes| Resident {
            device,
            inode,
            bytes,
        };
        let common = file(1, 7, 900);
        let cells = [
            vec![common, file(1, 8, 50)],
            vec![common],
            vec![file(2, 7, 40), common],
            vec![],
        ];
        assert_eq!(shares(&cells).collect::<Vec<_>>(), [350, 300, 340, 0]);
    }
}
