//! The host's namespaces that a container's keeper is in. Of those, only the network's and the user's
//! matter to the cell, whose kernel has its own of every other kind.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use oci_spec::runtime::{Linux, LinuxIdMapping, LinuxNamespaceType as Kind};
use rustix::process::{DumpableBehavior, Gid, Uid, geteuid, set_dumpable_behavior};
use rustix::thread::{self, UnshareFlags};

use super::{Log, bad};
use crate::error::{Context, Result, describe, printable};

pub struct Namespaces {
    /// With its field. A user namespace comes first.
    joined: Vec<(String, File, Kind)>,
    new: UnshareFlags,
    /// The text of `uid_map` and `gid_map`.
    maps: [String; 2],
    hostname: Option<Vec<u8>>,
    /// Each one's field, path and value.
    sysctls: Vec<(String, String, String)>,
}

/// Whether this is the host's own root, and not that of a user namespace.
pub fn is_root() -> bool {
    let is_whole = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    geteuid().is_root() && fs::read_to_string("/proc/self/uid_map").map_or(true, is_whole)
}

fn map_text(ranges: &Option<Vec<LinuxIdMapping>>) -> String {
    let line =
        |it: &LinuxIdMapping| format!("{} {} {}\n", it.container_id(), it.host_id(), it.size());
    ranges.iter().flatten().map(line).collect()
}

impl Namespaces {
    pub fn new(linux: &Linux, hostname: Option<Vec<u8>>, log: &Log) -> Result<Self> {
        let (mut joined, mut new, mut seen) = (Vec::new(), UnshareFlags::empty(), HashSet::new());
        for (index, wanted) in linux.namespaces().iter().flatten().enumerate() {
            let (field, kind) = (format!("linux.namespaces[{index}]"), wanted.typ());
            if !seen.insert(kind as u32) {
                return Err(bad(field, format_args!("{kind} is there twice")));
            }
            match (
                wanted
                    .path()
                    .as_ref()
                    .filter(|it| !it.as_os_str().is_empty()),
                kind,
            ) {
                (None, Kind::Network | Kind::User | Kind::Uts | Kind::Ipc) => {
                    new |= UnshareFlags::from_bits_retain(kind as u32)
                }
                (None, Kind::Mount | Kind::Pid | Kind::Cgroup | Kind::Time) => {}
                (Some(_), Kind::Mount | Kind::Time) => {
                    return Err(bad(field, "a cell can't join that"));
                }
                (Some(_), Kind::Pid | Kind::Cgroup) => {
                    log.warn(field, format_args!("a cell has its own {kind} namespace"))
                }
                (Some(path), Kind::Network | Kind::User | Kind::Uts | Kind::Ipc) => {
                    if kind == Kind::Ipc {
                        log.warn(&field, "a cell has its own ipc namespace");
                    }
                    let field = format!("{field}.path");
                    let file = File::open(path).map_err(|error| {
                        bad(
                            &field,
                            format_args!("{}: {}", printable(path), describe(&error)),
                        )
                    })?;
                    // One can't join the user namespace that one is in.
                    if kind != Kind::User || !is_own(&file, "user") {
                        joined.insert(
                            if kind == Kind::User { 0 } else { joined.len() },
                            (field, file, kind),
                        );
                    }
                }
            }
        }
        for kind in [Kind::Pid, Kind::Ipc]
            .into_iter()
            .filter(|&it| !seen.contains(&(it as u32)))
        {
            log.warn(
                "linux.namespaces",
                format_args!("a cell can't share the host's {kind} namespace"),
            );
        }
        let maps = [linux.uid_mappings(), linux.gid_mappings()].map(map_text);
        for (field, map) in ["linux.uidMappings", "linux.gidMappings"]
            .into_iter()
            .zip(&maps)
        {
            if new.contains(UnshareFlags::NEWUSER) && !map.lines().any(|it| it.starts_with("0 ")) {
                return Err(bad(
                    field,
                    "a new user namespace needs a mapping for 0, which the monitor runs as",
                ));
            } else if !map.is_empty() && !seen.contains(&(Kind::User as u32)) {
                return Err(bad(field, "there is no user namespace"));
            }
        }
        Ok(Self {
            joined,
            new,
            maps,
            hostname,
            sysctls: Vec::new(),
        })
    }

    /// Adds one of the network's, which mustn't be the host's.
    pub fn add_sysctl(&mut self, field: String, path: String, value: String) -> Result<()> {
        let is_other = self
            .joined
            .iter()
            .any(|it| it.2 == Kind::Network && !is_own(&it.1, "net"));
        if !is_other && !self.new.contains(UnshareFlags::NEWNET) {
            return Err(bad(
                field,
                "the container has no network namespace of its own",
            ));
        }
        self.sysctls.push((field, path, value));
        Ok(())
    }

    /// For the keeper, while it has one thread.
    pub fn enter(&self) -> Result<()> {
        for (field, file, kind) in &self.joined {
            let kind = thread::ThreadNameSpaceType::from_bits_retain(*kind as u32);
            thread::move_into_thread_name_spaces(file.as_fd(), kind)
                .context(format_args!("join {field}"))?;
        }
        // SAFETY: the descriptor table stays as it is.
        unsafe { thread::unshare_unsafe(self.new) }.context("make linux.namespaces")
    }

    /// For its parent, after that.
    pub fn map_ids(&self, keeper: i32) -> Result<()> {
        if self.new.contains(UnshareFlags::NEWUSER) {
            let write = |name, text: &str| fs::write(format!("/proc/{keeper}/{name}"), text);
            if !geteuid().is_root() {
                write("setgroups", "deny").context("give up setgroups")?;
            }
            write("uid_map", &self.maps[0]).context("set linux.uidMappings")?;
            write("gid_map", &self.maps[1]).context("set linux.gidMappings")?;
        }
        Ok(())
    }

    /// For the keeper, after that. Returns the host's name.
    pub fn settle(&self) -> Result<Vec<u8>> {
        if self.new.contains(UnshareFlags::NEWUSER)
            || self.joined.iter().any(|it| it.2 == Kind::User)
        {
            // It fails where the namespace forbids it, and the groups are then the caller's own.
            _ = thread::set_thread_groups(&[]);
            thread::set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)
                .and_then(|()| thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT))
                // Or else its files in /proc would be the host's root's.
                .and_then(|()| set_dumpable_behavior(DumpableBehavior::Dumpable))
                .context("become the user namespace's root")?;
        }
        if self.new.contains(UnshareFlags::NEWNET) {
            crate::net::raise_loopback().context("bring loopback up")?;
        }
        for (field, path, value) in &self.sysctls {
            fs::write(format!("/proc/sys/{path}"), value).context(format_args!("set {field}"))?;
        }
        // Others in its pod learn the name from there.
        if let Some(name) = self
            .hostname
            .as_ref()
            .filter(|_| self.new.contains(UnshareFlags::NEWUTS))
        {
            rustix::system::sethostname(name).context("set hostname")?;
        }
        let inherited = || rustix::system::uname().nodename().to_bytes().into();
        Ok(self.hostname.clone().unwrap_or_else(inherited))
    }
}

fn is_own(namespace: &File, kind: &str) -> bool {
    let identity = |it: std::io::Result<fs::Metadata>| it.ok().map(|it| (it.dev(), it.ino()));
    identity(namespace.metadata()) == identity(fs::metadata(format!("/proc/self/ns/{kind}")))
}
