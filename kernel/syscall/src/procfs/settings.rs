//! `/proc/sys`: the limits and policies that are in force. As in a container, none can be changed.

use fs::{Caller, notify};
use linux_abi::system::UtsField;
use linux_abi::{Capabilities, Result, general};
use platform::{Once, random};

use crate::ipc::{memory, messages, posix, semaphores};
use crate::synthetic::{Entry, Subject, Text, value};
use crate::system::names;

pub(super) const ALL: &[Entry] = &[
    Entry::directory("fs", FS),
    Entry::directory("kernel", KERNEL),
    Entry::directory("net", NETWORK),
    Entry::directory("vm", VM),
];

const FS: &[Entry] = &[
    Entry::directory(
        "inotify",
        &[
            value!("max_queued_events", notify::MAX_QUEUED_EVENTS),
            value!("max_user_instances", notify::MAX_USER_INSTANCES),
            value!("max_user_watches", notify::max_user_watches()),
        ],
    ),
    Entry::directory(
        "mqueue",
        &[
            value!("msg_max", posix::MAX_MESSAGES),
            value!("msgsize_max", posix::MAX_SIZE),
            value!("queues_max", posix::MAX_QUEUES),
        ],
    ),
    value!("nr_open", task::MOST_OPEN_FILES),
    value!("pipe-max-size", fs::MAX_PIPE_CAPACITY),
    value!("protected_hardlinks", 0),
    value!("protected_symlinks", 0),
];

const KERNEL: &[Entry] = &[
    value!("cap_last_cap", Capabilities::all().bits().ilog2()),
    Entry::file("domainname", |_, _, out| {
        name_line(&names::current().domainname, out)
    }),
    Entry::file("hostname", |_, _, out| {
        name_line(&names::current().nodename, out)
    }),
    value!("msgmax", messages::MAX_MESSAGE),
    value!("msgmnb", messages::MAX_BYTES),
    value!("msgmni", messages::MAX_QUEUES),
    value!("ngroups_max", general::NGROUPS_MAX),
    value!("osrelease", names::RELEASE),
    Entry::file("ostype", |_, _, out| {
        name_line(&names::current().sysname, out)
    }),
    value!("pid_max", task::PID_MAX),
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
            Entry::file("uuid", |_, _, out| uuid_line(random_bytes(), out)),
        ],
    ),
    value!("randomize_va_space", 2),
    Entry::file("sem", |_, _, out| {
        let most = semaphores::LIMITS;
        writeln!(
            out,
            "{}\t{}\t{}\t{}",
            most.msl, most.mns, most.opm, most.mni
        )
    }),
    value!("shmall", memory::LIMITS.all),
    value!("shmmax", memory::LIMITS.max),
    value!("shmmni", memory::LIMITS.mni),
    value!("threads-max", task::task_limit()),
    value!("version", names::VERSION),
];

const NETWORK: &[Entry] = &[
    Entry::directory("core", &[value!("somaxconn", crate::socket::MAX_BACKLOG)]),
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
    value!("max_map_count", mm::MAX_AREAS),
    value!("mmap_min_addr", hypercall::layout::USER.start),
    // A mapping is never refused for being larger than the cell's memory.
    value!("overcommit_memory", 1),
];

fn name_line(field: &UtsField, out: &mut Text) -> Result<()> {
    out.push(field.split(|&byte| byte == 0).next().unwrap_or_default())?;
    writeln!(out)
}

fn random_bytes() -> [u8; 16] {
    let mut bytes = [0; 16];
    random::fill(&mut bytes);
    bytes
}

fn boot_id(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    static ID: Once<[u8; 16]> = Once::new();
    uuid_line(*ID.get_or_init(random_bytes), out)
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
