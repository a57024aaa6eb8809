//! From a configuration to a running kernel.
//!
//! The first carrier is started early. While it executes the loader and confines itself, the
//! monitor fills guest memory, and then lets it enter the kernel.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use hypercall::boot::{BootConfig, BootInfo};
use hypercall::layout::{BOOT_CONFIG, BOOT_INFO, MAX_CARRIERS, memory_slack};
use hypercall::process::carrier_slack;
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::thread::{CpuSet, futex, sched_getaffinity, sched_getcpu};
use zerocopy::IntoBytes;

use crate::clock::Timekeeper;
use crate::config::{Backing, Config, Gate};
use crate::error::{Context, Error, Result, printable};
use crate::host;
use crate::image::{self, Image};
use crate::memory::Memory;
use crate::process::carriers::Carriers;
use crate::process::loader::{self, Loader};
use crate::process::spawn::{Plan, spawn};
use crate::share::{FileDevice, Owner, Share};

/// A cell whose kernel has been entered, unless its loader has failed.
pub struct Booted {
    pub carriers: Carriers,
    pub files: FileDevice,
    pub memory: Arc<Memory>,
    pub timekeeper: Timekeeper,
    pub loader: Loader,
    /// The most memory that its kernel has any reason to hold.
    pub memory_cap: u64,
    pub backing: Backing,
    pub keys: bool,
    /// Whether the monitor has more than one CPU.
    pub parallel: bool,
}

/// Boots a cell.
pub fn boot(config: &Config, boot_config: &BootConfig, shares: Vec<Share>) -> Result<Booted> {
    let mut timekeeper = Timekeeper::new().context("make a timer")?;
    let encoded = boot_config.encode();
    if encoded.len() > BOOT_CONFIG.len() {
        let why = "the arguments and the environment are too long";
        return Err(Error::Config(why.into()));
    }
    let read = |path| fs::read(path).context(format_args!("read {}", printable(path)));
    let kernel = config.kernel.as_ref().map(read).transpose()?;
    let image = Image::new(kernel.as_deref().unwrap_or(image::EMBEDDED))
        .map_err(|why| Error::Config(format!("cannot load the kernel's image: {why}")))?;

    let available = sched_getaffinity(None).context("find the CPUs")?;
    let cpus = config.cpus.map(|count| choose_cpus(&available, count));
    let memory_limit = config.memory_limit();
    let memory_cap = memory_limit + memory_slack(memory_limit);
    let carrier_cap = config.pids_limit + carrier_slack(config.pids_limit);
    let carrier_cap = MAX_CARRIERS.min(carrier_cap as usize);
    let cgroup = config.cgroup.as_deref();
    let keys = host::has_keys();

    let loader = Loader::new(&image, keys);
    let spawned = spawn(&Plan {
        loader: &loader.elf(),
        backing: config.backing,
        memory_cap,
        cpus,
        cgroup: (cgroup.map(|path| limit_cgroup(path, memory_cap, carrier_cap))).transpose()?,
    })?;

    let flag = |flag, set| if set { flag } else { 0 };
    let info = BootInfo {
        version: hypercall::VERSION,
        key: flag(loader::KEY, keys),
        cpus: cpus.unwrap_or(available).count(),
        flags: flag(BootInfo::HUGE_FLAG, spawned.huge)
            | flag(BootInfo::REWRITE_FLAG, config.gate == Gate::Rewrite)
            | flag(BootInfo::STATS_FLAG, config.stats),
        memory_limit,
        config_len: encoded.len() as u64,
        ..BootInfo::default()
    };
    fill(&spawned.memory, info, &image, &encoded).context("fill guest memory")?;
    let memory = Arc::new(Memory::new(spawned.memory).context(loader::MAP_MEMORY)?);
    timekeeper.start(memory.clock());

    // SAFETY: it is an atomic.
    let ready = unsafe { memory.shared::<AtomicU32>(loader::READY) };
    ready.store(1, SeqCst);
    futex::wake(ready, futex::Flags::empty(), 1).context("wake the loader")?;
    let carriers = Carriers::new(spawned.group, spawned.listener, carrier_cap);
    let (uid, gid) = (boot_config.uid, boot_config.gid);
    let user = Owner { uid, gid };
    let files = FileDevice::start(&memory, &carriers, spawned.attachments, shares, user)?;
    image::release_embedded();
    Ok(Booted {
        carriers,
        files,
        memory,
        timekeeper,
        loader,
        memory_cap,
        backing: match spawned.tmpfs {
            true => Backing::Tmpfs,
            false => Backing::Memfd,
        },
        keys,
        parallel: available.count() > 1,
    })
}

fn fill(memory: &File, mut info: BootInfo, image: &Image, config: &[u8]) -> io::Result<()> {
    // A request of up to 256 bytes is never short.
    getrandom(&mut info.seed, GetRandomFlags::empty())?;
    memory.write_all_at(info.as_bytes(), BOOT_INFO as u64)?;
    memory.write_all_at(config, BOOT_CONFIG.start as u64)?;
    image.write(memory)
}

/// Up to `count` of the available CPUs, from the present one on, which spreads cells about.
fn choose_cpus(available: &CpuSet, count: usize) -> CpuSet {
    let present = sched_getcpu();
    let all = (present..CpuSet::MAX_CPU).chain(0..present);
    let mut chosen = CpuSet::new();
    let usable = all.filter(|&cpu| available.is_set(cpu));
    usable.take(count).for_each(|cpu| chosen.set(cpu));
    chosen
}

/// Sets a cgroup's limits, and opens the file by which a process joins it.
fn limit_cgroup(folder: &Path, memory: u64, carriers: usize) -> Result<File> {
    let open = |name: &str| {
        let path = folder.join(name);
        let file = File::options().write(true).open(&path);
        file.context(format_args!("open {}", printable(&path)))
    };
    for (name, value) in [("memory.max", memory), ("pids.max", carriers as u64)] {
        let written = open(name)?.write_all_at(value.to_string().as_bytes(), 0);
        written.context(format_args!("set the cgroup's {name}"))?;
    }
    // The file is there only if the host can swap.
    if let Ok(swap) = open("memory.swap.max") {
        let written = swap.write_all_at(b"0", 0);
        written.context("set the cgroup's memory.swap.max")?;
    }
    open("cgroup.procs")
}
