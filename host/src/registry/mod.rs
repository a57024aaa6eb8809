//! The cells that a user is running, by name.
//!
//! Each monitor listens on a Unix socket that has its cell's name, in a directory that only the user
//! can enter. There is no daemon, and nothing is stored: a socket that refuses is a leftover. The
//! directory is `PARACELL_RUNTIME_DIR`, or else the first that can be had of `/run/paracell` for root,
//! `$XDG_RUNTIME_DIR/paracell` and `/tmp/paracell-UID`.

mod desk;
mod directory;
mod entry;
mod list;
mod remote;
#[cfg(feature = "seams")]
pub(crate) mod seam;

use hypercall::boot::Allowance;
use hypercall::launch::Launch;
use serde::{Deserialize, Serialize};

pub(crate) use self::desk::{Desk, Granted};
pub(crate) use self::directory::Directory;
pub(crate) use self::entry::Entry;
pub use self::list::{Detail, Listed, list};
pub use self::remote::Remote;
use crate::error::printable;
use crate::process::page_cache::Resident;
use crate::usage::Usage;

/// The version of the messages. Adding a field doesn't change it.
const VERSION: u32 = 1;
/// The longest name.
const MAX_NAME: usize = 64;

/// What a cell was started with. The text is fit for one line of a terminal.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Description {
    /// The program and its arguments, which are cut short if they are long.
    pub command: Vec<String>,
    /// Its image or its root directory, unless it has the default root.
    pub root: Option<String>,
    /// When it started, in seconds since 1970.
    pub started: u64,
    /// Whether it is running just now.
    #[serde(default)]
    pub phase: Phase,
}

/// Whether a cell is running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Phase {
    /// Its program is yet to be started.
    Created,
    /// It is.
    #[default]
    Running,
    /// It has been paused.
    Paused,
}

/// What a client may ask for, besides a description.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Wish {
    /// Signal the first process, or with `true` all.
    Signal(u8, bool),
    Pause,
    Resume,
    /// Let a held cell run.
    Start,
    Allow(Allowance),
    /// Say how the first process was started.
    Launch,
    /// After the reply, the connection carries an errand.
    Errand,
    /// After the reply, it carries a snapshot's file.
    Snapshot,
}

/// The one line that a client sends.
#[derive(Default, Serialize, Deserialize)]
struct Request {
    version: u32,
    usage: bool,
    files: bool,
    wish: Option<Wish>,
}

/// The line that the monitor answers with.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    version: u32,
    pub description: Description,
    pub usage: Option<Usage>,
    files: Vec<Resident>,
    pub launch: Option<Launch>,
    /// Why the wish wasn't granted.
    refusal: Option<String>,
}

/// A message, as one line.
fn line_of(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("it has no map");
    line.push(b'\n');
    line
}

/// Says what is wrong with a name. The rule is that of `docker run`, with a limit.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "_.-".contains(it);
    if name.len() > MAX_NAME {
        Err(format!(
            "a cell's name can have {MAX_NAME} characters at most"
        ))
    } else if !name.starts_with(|it: char| it.is_ascii_alphanumeric())
        || !name.chars().all(is_allowed)
    {
        Err(format!(
            "'{}' can't name a cell: expected a letter or digit, and then those, '_', '.' or '-'",
            printable(name)
        ))
    } else {
        Ok(())
    }
}

/// A random number.
pub(crate) fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}
