//! The cgroup that a bundle names. It holds the keeper, and so all of the cell.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use libcgroups::common::{
    self, AnyCgroupManager, CgroupConfig, CgroupManager, CgroupSetup, ControllerOpt,
};
use libcgroups::stats::Stats;
use oci_spec::runtime::LinuxResources;
use serde::{Deserialize, Serialize};

use super::{Log, bad};
use crate::error::{Error, Result, printable};
use crate::process::cgroup::{self, Controller};

const FIELD: &str = "linux.cgroupsPath";
/// How long a cgroup may take to empty.
const PATIENCE: Duration = Duration::from_secs(10);

/// Which cgroup it is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    path: PathBuf,
    is_systemds: bool,
}

pub struct Cgroup(AnyCgroupManager);

/// The files by which a keeper runs out of memory. It opens them before it is confined.
pub struct Ceiling {
    score: File,
    memory: File,
    /// It is there only if the host can swap. With version 1 it counts memory too.
    swap: Option<File>,
    is_unified: bool,
}

fn context<T>(result: Result<T, impl Display>, action: &str) -> Result<T> {
    result.map_err(|error| {
        Error::Config(format!("cannot {action}: {}", printable(error.to_string())))
    })
}

impl Place {
    pub fn new(path: &Path, is_systemds: bool, log: &Log) -> Result<Self> {
        if path.components().any(|it| it == Component::ParentDir) || path.file_name().is_none() {
            return Err(bad(FIELD, "it must name a cgroup beneath the top one"));
        }
        let mut this = Self {
            path: path.into(),
            is_systemds,
        };
        match path.to_string_lossy().split(':').collect::<Vec<_>>()[..] {
            _ if !is_systemds => {}
            [_, _, _] if matches!(common::get_cgroup_setup(), Ok(CgroupSetup::Unified)) => {}
            [slice, prefix, name] => {
                log.warn(
                    FIELD,
                    "with cgroup v1 it is made where systemd would, without telling systemd",
                );
                let slice = slice.strip_suffix(".slice").unwrap_or("system");
                let ends = slice.match_indices('-').map(|it| it.0).chain([slice.len()]);
                this.path = ends.map(|end| format!("{}.slice", &slice[..end])).collect();
                this.path.push(format!("{prefix}-{name}.scope"));
                this.is_systemds = false;
            }
            _ => {
                return Err(bad(
                    FIELD,
                    "with --systemd-cgroup it must be SLICE:PREFIX:NAME",
                ));
            }
        }
        Ok(this)
    }

    /// Nothing is made yet.
    pub fn open(&self, id: &str) -> Result<Cgroup> {
        let config = CgroupConfig {
            cgroup_path: self.path.clone(),
            systemd_cgroup: self.is_systemds,
            container_name: id.into(),
        };
        context(
            common::create_cgroup_manager(config),
            "find linux.cgroupsPath",
        )
        .map(Cgroup)
    }

    /// Opens its limits on memory, if this process is in it.
    ///
    /// It is for the keeper, where `libcgroups` would look at the first thread's mounts.
    pub fn ceiling(&self) -> Option<Ceiling> {
        let own = cgroup::own(&[Controller::Memory]).pop();
        let own = own.filter(|it| self.is_at(&it.path))?;
        let open = |path: &Path| File::options().write(true).open(path).ok();
        let (memory, swap) = match own.is_unified {
            true => ("memory.max", "memory.swap.max"),
            false => ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes"),
        };
        Some(Ceiling {
            score: open("/proc/self/oom_score_adj".as_ref())?,
            memory: open(&own.path.join(memory))?,
            swap: open(&own.path.join(swap)),
            is_unified: own.is_unified,
        })
    }

    /// Whether that directory is this cgroup's.
    fn is_at(&self, directory: &Path) -> bool {
        match self.path.to_string_lossy().split(':').collect::<Vec<_>>()[..] {
            [_, prefix, name] if self.is_systemds => {
                directory.ends_with(format!("{prefix}-{name}.scope"))
            }
            _ => directory.ends_with(self.path.strip_prefix("/").unwrap_or(&self.path)),
        }
    }
}

impl Ceiling {
    /// Has the host kill this process for memory, if it can. An engine learns in no other way that a
    /// container has run out, and the guest kernel's own kills don't show in the cgroup.
    pub fn run_out(self) {
        const LIMIT: usize = 16 << 20;
        let set =
            |mut file: &File, value: usize| file.write_all(value.to_string().as_bytes()).is_ok();
        let set_swap = |limit| self.swap.as_ref().map(|it| set(it, limit));
        let lower = || {
            if self.is_unified {
                set_swap(0);
                return set(&self.memory, LIMIT);
            }
            let is_lowered = set(&self.memory, LIMIT);
            set_swap(LIMIT);
            is_lowered
        };
        if set(&self.score, 1000) && lower() {
            std::hint::black_box(vec![1u8; 4 * LIMIT]);
        }
    }
}

impl Cgroup {
    /// Fails if it has processes, which `delete` would kill.
    pub fn check_unused(&self) -> Result<()> {
        match self.0.get_all_pids().unwrap_or_default()[..] {
            [] => Ok(()),
            _ => Err(bad(FIELD, "other processes are in that cgroup")),
        }
    }

    /// Makes it, with this process in it.
    pub fn admit(&self, pid: i32) -> Result<()> {
        context(
            self.0.add_task(nix::unistd::Pid::from_raw(pid)),
            "join linux.cgroupsPath",
        )
    }

    pub fn apply(&self, resources: &LinuxResources) -> Result<()> {
        let options = ControllerOpt {
            resources,
            disable_oom_killer: false,
            oom_score_adj: None,
            freezer_state: None,
        };
        context(self.0.apply(&options), "set linux.resources")
    }

    pub fn stats(&self) -> Result<Stats> {
        context(self.0.stats(), "read the container's cgroup")
    }

    /// Kills what is in it, and removes it.
    pub fn remove(&self) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.0.remove() {
                Err(_) if Instant::now() < deadline && self.0.get_all_pids().is_ok() => {
                    std::thread::sleep(Duration::from_millis(10))
                }
                removed => return context(removed, "remove the container's cgroup"),
            }
        }
    }
}
