//! The system as a whole: its names, its size and its random numbers, and what a cell hasn't got.

pub(crate) mod cpu;
pub(crate) mod load;
pub(crate) mod memory;
pub(crate) mod names;

use linux_abi::system::{RandomFlags, Sysinfo};
use linux_abi::time::NANOS_PER_SEC;
use linux_abi::{Capabilities, Errno, Result};
use mm::{Sink, UserPtr};
use platform::{clock, random};
use task::Task;

use crate::args::{Address, flags_arg};

crate::table::syscalls! {
    uname => names::uname;
    sethostname => names::sethostname;
    setdomainname => names::setdomainname;
    sysinfo => sysinfo, note "The load averages are worked out from CPU time.";
    getrandom => getrandom;
    reboot => reboot, partial "It checks its arguments and gives `EPERM`: a cell ends when its first process does.";

    acct => refused(ENOSYS) "As on a Linux built without it.";
    add_key => refused(ENOSYS) "As on a Linux built without it.";
    request_key => refused(ENOSYS) "As on a Linux built without it.";
    keyctl => refused(ENOSYS) "As on a Linux built without it.";
    bpf => refused(ENOSYS) "As on a Linux built without it.";
    init_module => refused(ENOSYS) "As on a Linux built without it.";
    finit_module => refused(ENOSYS) "As on a Linux built without it.";
    delete_module => refused(ENOSYS) "As on a Linux built without it.";
    ioperm => refused(ENOSYS) "As on a Linux built without it.";
    iopl => refused(ENOSYS) "As on a Linux built without it.";
    modify_ldt => refused(ENOSYS) "As on a Linux built without it.";
    kexec_load => refused(ENOSYS) "As on a Linux built without it.";
    kexec_file_load => refused(ENOSYS) "As on a Linux built without it.";
    landlock_create_ruleset => refused(ENOSYS) "As on a Linux built without it.";
    landlock_add_rule => refused(ENOSYS) "As on a Linux built without it.";
    landlock_restrict_self => refused(ENOSYS) "As on a Linux built without it.";
    perf_event_open => refused(ENOSYS) "As on a Linux built without it.";
    swapon => refused(ENOSYS) "As on a Linux built without it.";
    swapoff => refused(ENOSYS) "As on a Linux built without it.";
    syslog => refused(ENOSYS) "As on a Linux built without it.";
}

flags_arg!(RandomFlags => "GRND_");

/// The unit of `clock_t`.
pub(crate) const TICKS_PER_SEC: u64 = 100;

/// Nanoseconds in that unit.
pub(crate) fn ticks(nanos: u64) -> u64 {
    nanos / (NANOS_PER_SEC / TICKS_PER_SEC)
}

/// Nanoseconds since the boot. As in a container, that is the host's, so that this agrees with
/// `CLOCK_BOOTTIME`.
pub(crate) fn uptime() -> u64 {
    clock::monotonic()
}

fn sysinfo(_: &mut Task, out: UserPtr<Sysinfo>) -> Result<()> {
    let memory = memory::Memory::now();
    out.write(&Sysinfo {
        uptime: uptime().div_ceil(NANOS_PER_SEC) as i64,
        loads: load::averages(),
        totalram: memory.total,
        freeram: memory.free(),
        sharedram: memory.files,
        procs: task::task_count() as u16,
        mem_unit: 1,
        ..Sysinfo::default()
    })
}

fn reboot(task: &mut Task, first: u32, second: u32, command: u32) -> Result<()> {
    const FIRST_MAGIC: u32 = 0xfee1_dead;
    const SECOND_MAGICS: [u32; 4] = [0x2812_1969, 0x0512_1996, 0x1604_1998, 0x2011_2000];
    /// Restart, restart with a text, halt and power off: what Linux takes in a PID namespace.
    const COMMANDS: [u32; 4] = [0x0123_4567, 0xa1b2_c3d4, 0xcdef_0123, 0x4321_fedc];
    let is_valid =
        first == FIRST_MAGIC && SECOND_MAGICS.contains(&second) && COMMANDS.contains(&command);
    match task.capable(Capabilities::SYS_BOOT) && !is_valid {
        true => Err(Errno::EINVAL),
        false => Err(Errno::EPERM),
    }
}

fn getrandom(_: &mut Task, buffer: Address, len: usize, flags: RandomFlags) -> Result<usize> {
    if !RandomFlags::all().contains(flags)
        || flags.contains(RandomFlags::RANDOM | RandomFlags::INSECURE)
    {
        return Err(Errno::EINVAL);
    }
    let mut sink = Sink::user(buffer.0, len.min(MAX_TRANSFER))?;
    // A request of this size is never cut short by a signal.
    let mut chunk = [0; 256];
    let mut done = 0;
    while !sink.is_empty() && (done == 0 || !platform::interrupted()) {
        let len = sink.len().min(chunk.len());
        random::fill(&mut chunk[..len]);
        match sink.copy_from(&chunk[..len]) {
            Ok(copied) => done += copied,
            Err(errno) if done == 0 => return Err(errno),
            Err(_) => break,
        }
    }
    Ok(done)
}

/// The most that Linux moves in one call.
const MAX_TRANSFER: usize = 0x7fff_f000;
