//! `/proc/sys`: the limits and policies that are in force. Those that can be changed are
//! the whole cell's, except for the names.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use fs::{Caller, notify};
use linux_abi::{Capabilities, Errno, Result, general};
use platform::{Lock, random, snapshot};

use crate::ipc::{memory, messages, posix, semaphores};
use crate::synthetic::{Entry, Subject, Text, current_namespaces, value};
use crate::system::names::{self, Which};

/// A file for a [`platform::Tunable`].
macro_rules! tunable {
    ($name:literal, $tunable:path) => {
        Entry::setting(
            $name,
            |_, _, out| writeln!(out, "{}", $tunable.get()),
            |_, _, text| $tunable.set(numbers::<1>(text)?[0]),
        )
    };
}

pub(super) const ALL: &[Entry] = &[
    Entry::directory("fs", FS),
    Entry::directory("kernel", KERNEL),
    Entry::directory("net", NETWORK),
    Entry::directory("vm", VM),
];

const FS: &[Entry] = &[
    tunable!("aio-max-nr", crate::aio::MAX_EVENTS),
    value!("aio-nr", crate::aio::EVENTS.load(Relaxed)),
    Entry::directory(
        "inotify",
        &[
            value!("max_queued_events", notify::MAX_QUEUED_EVENTS),
            tunable!("max_user_instances", notify::MAX_USER_INSTANCES),
            value!("max_user_watches", notify::max_user_watches()),
        ],
    ),
    tunable!("lease-break-time", fs::LEASE_BREAK_TIME),
    Entry::directory(
        "mqueue",
        &[
            tunable!("msg_max", posix::MAX_MESSAGES),
            tunable!("msgsize_max", posix::MAX_SIZE),
            tunable!("queues_max", posix::MAX_QUEUES),
        ],
    ),
    value!("nr_open", task::MOST_OPEN_FILES),
    Entry::setting(
        "pipe-max-size",
        |_, _, out| writeln!(out, "{}", fs::MAX_PIPE_CAPACITY.get()),
        |_, _, text| {
            fs::MAX_PIPE_CAPACITY.set(
                numbers::<1>(text)?[0]
                    .checked_next_power_of_two()
                    .unwrap_or(0),
            )
        },
    ),
    value!("protected_hardlinks", 0),
    value!("protected_symlinks", 0),
];

const KERNEL: &[Entry] = &[
    value!("cap_last_cap", Capabilities::all().bits().ilog2()),
    Entry::setting(
        "domainname",
        |_, _, out| name_line(Which::Domain, out),
        |_, _, text| set_name(Which::Domain, text),
    ),
    Entry::setting(
        "hostname",
        |_, _, out| name_line(Which::Host, out),
        |_, _, text| set_name(Which::Host, text),
    ),
    tunable!("msgmax", messages::MAX_MESSAGE),
    tunable!("msgmnb", messages::MAX_BYTES),
    tunable!("msgmni", messages::MAX_QUEUES),
    value!("ngroups_max", general::NGROUPS_MAX),
    value!("osrelease", names::RELEASE),
    value!("ostype", "Linux"),
    value!("overflowgid", fs::OVERFLOW_ID),
    value!("overflowuid", fs::OVERFLOW_ID),
    tunable!("pid_max", task::PID_MAX),
    Entry::directory(
        "pty",
        &[
            value!("max", tty::MAX_TERMINALS),
            value!("nr", tty::count()),
        ],
    ),
    Entry::directory(
        "random",
        &[
            Entry::file("boot_id", boot_id),
            value!("entropy_avail", fs::devices::ENTROPY_BITS),
            value!("poolsize", fs::devices::ENTROPY_BITS),
            Entry::file("uuid", |_, _, out| uuid_line(random_bytes(), out)),
        ],
    ),
    value!("randomize_va_space", 2),
    Entry::setting(
        "sem",
        |_, _, out| {
            let (most, sets) = (semaphores::LIMITS, semaphores::MAX_SETS.get());
            writeln!(out, "{}\t{}\t{}\t{sets}", most.msl, most.mns, most.opm)
        },
        |_, _, text| set_semaphore_limits(text),
    ),
    value!("shmall", memory::MAX_PAGES),
    tunable!("shmmax", memory::MAX_SIZE),
    tunable!("shmmni", memory::MAX_SEGMENTS),
    value!("tainted", 0),
    value!("threads-max", task::task_limit()),
    value!("version", names::VERSION),
];

const NETWORK: &[Entry] = &[
    Entry::directory("core", &[tunable!("somaxconn", crate::socket::MAX_BACKLOG)]),
    Entry::directory("ipv4", IPV4),
    Entry::directory("ipv6", &[value!("bindv6only", 0)]),
];

const IPV4: &[Entry] = &[
    value!("ip_forward", 0),
    Entry::file("ip_local_port_range", |_, _, out| {
        let (first, last) = net::EPHEMERAL_PORTS.into_inner();
        writeln!(out, "{first}\t{last}")
    }),
    value!("ip_unprivileged_port_start", 0),
    value!("ping_group_range", "0\t2147483647"),
];

const VM: &[Entry] = &[
    tunable!("max_map_count", mm::MAX_AREAS),
    value!("mmap_min_addr", hypercall::layout::USER.start),
    // A mapping is never refused for being larger than the cell's memory.
    value!("overcommit_memory", 1),
];

/// The numbers that are written to a setting.
fn numbers<const N: usize>(text: &[u8]) -> Result<[u64; N]> {
    let words = str::from_utf8(text)
        .or(Err(Errno::EINVAL))?
        .split_ascii_whitespace();
    let numbers: Option<Vec<u64>> = words.map(|word| word.parse().ok()).collect();
    numbers
        .and_then(|it| it.try_into().ok())
        .ok_or(Errno::EINVAL)
}

/// Only the number of sets can be changed.
fn set_semaphore_limits(text: &[u8]) -> Result<()> {
    let ([fixed @ .., sets], most) = (numbers::<4>(text)?, semaphores::LIMITS);
    match fixed == [most.msl, most.mns, most.opm].map(u64::from) {
        true => semaphores::MAX_SETS.set(sets),
        false => Err(Errno::EINVAL),
    }
}

fn name_line(which: Which, out: &mut Text) -> Result<()> {
    let field = current_namespaces()?.names.lock()[which as usize];
    out.push(field.split(|&byte| byte == 0).next().unwrap_or_default())?;
    writeln!(out)
}

fn set_name(which: Which, text: &[u8]) -> Result<()> {
    let line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
    names::set(
        &*current_namespaces()?,
        which,
        &line[..line.len().min(names::MAX_LEN)],
    )
}

fn random_bytes() -> [u8; 16] {
    let mut bytes = [0; 16];
    random::fill(&mut bytes);
    bytes
}

fn boot_id(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    // Each copy of a snapshot has its own.
    static ID: Lock<Option<(u32, [u8; 16])>> = Lock::new(None);
    let (era, fresh) = (snapshot::era(), random_bytes());
    let mut id = ID.lock();
    id.take_if(|it| it.0 != era);
    uuid_line(id.get_or_insert((era, fresh)).1, out)
}

/// Shows random bytes as a UUID of version 4.
fn uuid_line(mut bytes: [u8; 16], out: &mut Text) -> Result<()> {
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    for (index, byte) in bytes.iter().enumerate() {
        let dash = if [4, 6, 8, 10].contains(&index) {
            "-"
        } else {
            ""
        };
        write!(out, "{dash}{byte:02x}")?;
    }
    writeln!(out)
}
