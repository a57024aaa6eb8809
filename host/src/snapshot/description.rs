//! What a snapshot says of its cell. It is JSON, and a field that is added later must have a default.

use std::io;

use hypercall::launch::Launch;
use serde::{Deserialize, Serialize};

use super::cpu::Cpu;
use super::format::damaged;

/// Each version of the hypercall contract that this monitor serves.
const CONTRACTS: [u32; 1] = [1];
const _: () = assert!(CONTRACTS[CONTRACTS.len() - 1] == hypercall::VERSION);
/// More lists and strings than a program can have arguments and variables. Each takes far more memory than text.
const MOST_VALUES: usize = 300_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    /// The version of the contract that its kernel speaks.
    pub contract: u32,
    pub cpu: Cpu,
    /// The cell's monotonic time, in nanoseconds.
    pub time: u64,
    /// The memory that it used, in bytes, and how many tasks it had.
    pub used: u64,
    pub tasks: u64,
    pub origin: Origin,
    /// How its first process was started, which is how others are.
    pub launch: Launch,
    pub has_console: bool,
    /// Whether that was typed on.
    pub is_interactive: bool,
    pub has_link: bool,
    pub rewrites: bool,
    /// The limits that it had been given, which a copy has unless it is given others.
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub pids_limit: Option<u32>,
}

/// Where a cell's files came from. It only says what must be granted again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    pub base: Base,
    /// What each share after the base is.
    pub shares: Vec<Role>,
}

/// The kind of a cell's root, with the name that it was given by.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Base {
    #[default]
    Host,
    Directory(String),
    Image {
        name: String,
        id: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// A program of the host's. Its bytes are in the snapshot.
    Graft,
    Volume {
        /// Its path in the cell, as that was given.
        path: Vec<u8>,
        is_directory: bool,
    },
}

impl Description {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it has no map")
    }

    pub fn decode(text: &[u8]) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            contract: u32,
        }
        let unreadable = |_| damaged("its description can't be read");
        let Version { contract } = serde_json::from_slice(text).map_err(unreadable)?;
        if !CONTRACTS.contains(&contract) {
            return Err(io::Error::other(format!(
                "its kernel speaks version {contract} of the hypercall contract, which needs a later paracell"
            )));
        }
        let openings = text.iter().filter(|it| b"[{\"".contains(it));
        let this: Self = match openings.count() <= MOST_VALUES {
            true => serde_json::from_slice(text).map_err(unreadable)?,
            false => return Err(damaged("its description has too many values")),
        };
        let launch = &this.launch;
        let numbers = launch.filter.len() + launch.groups.len() + launch.limits.len();
        if launch.args.is_empty() {
            Err(damaged("it has no command"))
        } else if numbers > MOST_VALUES {
            Err(damaged("its description has too many values"))
        } else {
            Ok(this)
        }
    }
}
