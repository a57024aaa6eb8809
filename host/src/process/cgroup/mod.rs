//! The cgroups in which the host itself holds a cell to its caps.
//!
//! The host charges a page of its file cache to whoever reads it first, and a cgroup at its limit
//! evicts such pages although other cells use them. So the monitor keeps raising the limit by what
//! the cell has been charged for them, and they are reclaimed only when the host as a whole is short.

mod place;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hypercall::boot::CPU_PERIOD;

use self::place::Place;
pub use self::place::{Controller, own};
use super::accounts::field;
use crate::config::Cgroup;
use crate::error::{Context, Result, printable};
use crate::limits::Limits;

/// The memory limit is rewritten once it is out by this much.
const STEP: u64 = 4 << 20;

/// How the names of the cgroups start.
const PREFIX: &str = "paracell-";
/// A cgroup that is empty at this age isn't that of a cell that is starting.
const ABANDONED: Duration = Duration::from_secs(60);

/// Removes the cgroups of cells whose janitors were killed along with their monitors.
pub fn sweep() {
    let parents = place::parents(&Controller::ALL).into_iter();
    for entry in parents
        .flat_map(|it| fs::read_dir(it.path))
        .flatten()
        .flatten()
    {
        let is_old = || {
            let age = entry
                .metadata()
                .and_then(|it| it.modified())
                .map(|time| time.elapsed());
            matches!(age, Ok(Ok(age)) if age > ABANDONED)
        };
        let name = entry.file_name();
        let id = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
        // The host refuses for one that is in use.
        if id.is_some_and(|id| id.len() == 12 && u64::from_str_radix(id, 16).is_ok()) && is_old() {
            _ = fs::remove_dir(entry.path());
        }
    }
}

/// Removes at once those of one such cell, whose last processes may still be dying.
pub fn remove_left_by(id: &str) {
    for parent in place::parents(&Controller::ALL) {
        let path = parent.path.join(format!("{PREFIX}{id}"));
        for _ in 0..1000 {
            match fs::remove_dir(&path) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                    std::thread::sleep(Duration::from_millis(2))
                }
                _ => break,
            }
        }
    }
}

/// The cgroups that a cell is to have.
pub struct Plan {
    places: Vec<Place>,
    /// They are the monitor's to make and remove, and to do without.
    is_auto: bool,
}

/// The way into a cgroup.
pub struct Door {
    /// Writing 0 here moves the writer.
    pub members: File,
    /// With version 2, its directory. Moving a process takes milliseconds there, and starting in it
    /// takes none.
    pub directory: Option<File>,
    pub controllers: Vec<Controller>,
    /// The cell mustn't run outside it.
    pub is_required: bool,
}

/// A cell's cgroups.
pub struct Cgroups {
    places: Vec<Place>,
    limits: Limits,
    /// What the memory limit was last set to.
    memory_max: u64,
}

impl Plan {
    /// `id` tells the cell from all others.
    pub fn new(choice: &Cgroup, limits: &Limits, id: &str) -> Self {
        let places = match choice {
            Cgroup::None => Vec::new(),
            Cgroup::Existing(path) => vec![Place {
                path: path.clone(),
                is_unified: true,
                controllers: (Controller::ALL.into_iter())
                    .filter(|&it| it != Controller::Cpu || limits.quota.is_some())
                    .collect(),
            }],
            Cgroup::Auto => {
                let mut wanted = Controller::ALL.to_vec();
                wanted.retain(|&it| it != Controller::Memory || limits.is_memory_set);
                let mut places = place::parents(&wanted);
                places.retain(|it| {
                    rustix::fs::access(&it.path, rustix::fs::Access::WRITE_OK).is_ok()
                });
                places
                    .iter_mut()
                    .for_each(|it| it.path.push(format!("{PREFIX}{id}")));
                places
            }
        };
        let is_auto = *choice == Cgroup::Auto;
        Self { places, is_auto }
    }

    /// The directories that must be removed once the carriers have gone.
    pub fn litter(&self) -> Vec<PathBuf> {
        let own = self.places.iter().filter(|_| self.is_auto);
        own.map(|place| place.path.clone()).collect()
    }

    /// Makes them, and sets their limits.
    pub fn carry_out(self, limits: Limits) -> Result<(Cgroups, Vec<Door>)> {
        let memory_max = limits.total_cap(1);
        let (mut cgroups, mut doors) = (
            Cgroups {
                places: Vec::new(),
                limits,
                memory_max,
            },
            Vec::new(),
        );
        for place in self.places {
            if self.is_auto && fs::create_dir(&place.path).is_err() {
                continue;
            }
            match cgroups.prepare(&place, !self.is_auto) {
                Ok(door) => doors.push(door),
                Err(_) if self.is_auto => continue,
                Err(error) => return Err(error),
            }
            cgroups.places.push(place);
        }
        Ok((cgroups, doors))
    }
}

impl Place {
    /// The name of a file, in version 1 or in version 2.
    fn file(&self, old: &str, new: &str) -> PathBuf {
        self.path.join(if self.is_unified { new } else { old })
    }

    fn memory_max(&self) -> PathBuf {
        self.file("memory.limit_in_bytes", "memory.max")
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().write(true).open(path)
}

fn set(path: &Path, value: impl ToString) -> Result<()> {
    let written = open(path).and_then(|mut file| file.write_all(value.to_string().as_bytes()));
    written.context(format_args!("set {}", printable(path)))
}

impl Cgroups {
    fn prepare(&self, place: &Place, is_required: bool) -> Result<Door> {
        // A task's niceness counts only within its cgroup.
        let nice = rustix::process::getpriority_process(None).unwrap_or(0);
        if nice != 0 && !is_required && place.controllers.contains(&Controller::Cpu) {
            let value = if place.is_unified {
                nice
            } else {
                (1024.0 / 1.25f64.powi(nice)) as i32
            };
            _ = set(&place.file("cpu.shares", "cpu.weight.nice"), value);
        }
        for controller in &place.controllers {
            match (controller, self.limits.quota) {
                (Controller::Memory, _) => {
                    set(&place.memory_max(), self.memory_max)?;
                    // The second is there only if the host can swap.
                    _ = set(&place.file("memory.swappiness", "memory.swap.max"), 0);
                }
                (Controller::Cpu, Some(quota)) if place.is_unified => {
                    set(&place.path.join("cpu.max"), format!("{quota} {CPU_PERIOD}"))?
                }
                (Controller::Cpu, Some(quota)) => {
                    set(&place.path.join("cpu.cfs_period_us"), CPU_PERIOD)?;
                    set(&place.path.join("cpu.cfs_quota_us"), quota)?;
                }
                // Having a cgroup gives the cell one share of the CPUs, however many tasks it runs.
                (Controller::Cpu, None) => {}
                (Controller::Pids, _) => {
                    set(&place.path.join("pids.max"), self.limits.carrier_cap())?
                }
            }
        }
        let members = place.file("tasks", "cgroup.procs");
        Ok(Door {
            members: open(&members).context(format_args!("open {}", printable(&members)))?,
            directory: place
                .is_unified
                .then(|| File::open(&place.path).ok())
                .flatten(),
            controllers: place.controllers.clone(),
            is_required,
        })
    }

    /// Forgets those that the first carrier couldn't join.
    pub fn retain(&mut self, joined: &[Controller]) {
        self.places
            .retain(|place| place.controllers.iter().all(|it| joined.contains(it)));
    }

    fn place_of(&self, controller: Controller) -> Option<&Place> {
        self.places
            .iter()
            .find(|it| it.controllers.contains(&controller))
    }

    pub fn has(&self, controller: Controller) -> bool {
        self.place_of(controller).is_some()
    }

    /// The directory whose files the monitor reads while the cell runs, and the one file that it writes.
    pub fn memory_files(&self) -> Option<(&Path, PathBuf)> {
        let place = self.place_of(Controller::Memory)?;
        Some((&place.path, place.memory_max()))
    }

    /// Brings the memory limit up to date with the carriers, and with the host's files. Those on a tmpfs
    /// are the shared memory that isn't the cell's own `frames`.
    pub fn follow(&mut self, carriers: usize, frames: u64) {
        let Some(place) = self.place_of(Controller::Memory) else {
            return;
        };
        let stat = fs::read_to_string(place.path.join("memory.stat")).unwrap_or_default();
        let cache = field(&stat, "active_file ") + field(&stat, "inactive_file ");
        let on_tmpfs = field(&stat, "shmem ").saturating_sub(frames);
        let wanted = self.limits.total_cap(carriers) + cache + on_tmpfs;
        if wanted.abs_diff(self.memory_max) >= STEP && set(&place.memory_max(), wanted).is_ok() {
            self.memory_max = wanted;
        }
    }

    /// Whether the host has killed a carrier for memory.
    pub fn has_killed(&self) -> bool {
        self.place_of(Controller::Memory).is_some_and(|place| {
            let read = |path| fs::read_to_string(path).unwrap_or_default();
            let events = read(place.file("memory.oom_control", "memory.events"));
            // The host as a whole may have been short instead.
            let at_limit = match place.is_unified {
                true => field(&events, "oom "),
                false => field(&read(place.path.join("memory.failcnt")), ""),
            };
            field(&events, "oom_kill ") > 0 && at_limit > 0
        })
    }
}
