//! How a sandbox is joined to a program on the host, for the rows that have one end outside it.
//!
//! A cell goes through its monitor to the host's loopback. A container gets a veth, with no proxy
//! or translation. That takes root, and the whole run then has a network namespace of its own.

use std::fs::File;
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::process::{self, Command};
use std::thread;

use anyhow::{Context, Result, anyhow};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::geteuid;

use super::runner::Runner;
use crate::shell;

const LOOPBACK: &str = "127.0.0.1";
/// A cell's gateway, which stands for the host's loopback.
const GATEWAY: &str = "10.0.2.2";
/// The ends of a container's veth.
const NEAR: &str = "192.0.2.1";
const FAR: &str = "192.0.2.2";

fn ip(commands: &[&str]) -> Result<()> {
    let run = |words: &&str| shell::run(Command::new("ip").args(words.split(' ')));
    commands.iter().try_for_each(run)
}

/// Whether containers can be wired.
pub fn has_veths() -> bool {
    geteuid().is_root()
}

/// Leaves the machine's own network, if veths will be made.
pub fn isolate() -> Result<()> {
    if has_veths() {
        unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
        ip(&["link set lo up"])?;
    }
    Ok(())
}

/// The way between one sandbox and the host.
pub struct Wiring {
    runner: Runner,
    /// The server is in the sandbox.
    is_inbound: bool,
    port: u16,
    namespace: Option<File>,
}

impl Wiring {
    pub fn new(runner: Runner, is_inbound: bool) -> Result<Self> {
        Ok(Self {
            runner,
            is_inbound,
            port: TcpListener::bind((LOOPBACK, 0))?.local_addr()?.port(),
            namespace: runner.is_peer().then(make_veth).transpose()?,
        })
    }

    /// The arguments that tell the benchmark program where the server is.
    pub fn arguments(&self) -> [String; 3] {
        let address = match (self.runner.is_peer(), self.is_inbound) {
            (true, true) => FAR,
            (true, false) => NEAR,
            (false, false) if self.runner.is_cell() => GATEWAY,
            (false, _) => LOOPBACK,
        };
        ["--server".into(), address.into(), self.port.to_string()]
    }

    /// The options of `paracell run`.
    pub fn options(&self) -> [String; 2] {
        match self.is_inbound {
            true => ["--publish".into(), self.port.to_string()],
            false => ["--allow".into(), format!("{LOOPBACK}:{}", self.port)],
        }
    }

    /// The path of a container's network namespace.
    pub fn namespace(&self) -> Option<String> {
        let namespace = self.namespace.as_ref()?;
        Some(format!(
            "/proc/{}/fd/{}",
            process::id(),
            namespace.as_raw_fd()
        ))
    }
}

impl Drop for Wiring {
    fn drop(&mut self) {
        // It would go with its namespace, but perhaps not before the next is made.
        self.namespace.as_ref().map(|_| ip(&["link delete near"]));
    }
}

/// Makes a namespace at the far end of a veth.
fn make_veth() -> Result<File> {
    let far = thread::spawn(|| -> Result<File> {
        unshare(CloneFlags::CLONE_NEWNET)?;
        ip(&[
            &format!(
                "link add eth0 type veth peer name near netns {}",
                process::id()
            ),
            &format!("address add {FAR}/24 dev eth0"),
            "link set eth0 up",
            "link set lo up",
        ])?;
        Ok(File::open("/proc/thread-self/ns/net")?)
    });
    let namespace = far.join().map_err(|_| anyhow!("cannot make a veth"))??;
    ip(&[
        &format!("address add {NEAR}/24 dev near"),
        "link set near up",
    ])?;
    Ok(namespace)
}
