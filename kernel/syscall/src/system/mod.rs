//! The system as a whole: its names, its size and its random numbers, and what a cell hasn't got.

pub(crate) mod cpu;
pub(crate) mod load;
pub(crate) mod memory;
pub(crate) mod names;

use linux_abi::system::{RandomFlags, Sysinfo};
use linux_abi::time::NANOS_PER_SEC;
use linux_abi::{Errno, Result};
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

    acct => refused(EPERM) "A cell has no process accounting.";
    init_module => refused(EPERM) "The kernel has no modules.";
    finit_module => refused(EPERM) "The kernel has no modules.";
    delete_module => refused(EPERM) "The kernel has no modules.";
    ioperm => refused(EPERM) "A cell has no I/O ports.";
    iopl => refused(EPERM) "A cell has no I/O ports.";
    kexec_load => refused(EPERM) "The monitor chooses the kernel.";
    kexec_file_load => refused(EPERM) "The monitor chooses the kernel.";
    reboot => refused(EPERM) "A cell ends when its first process does.";
    swapon => refused(EPERM) "A cell has no swap.";
    swapoff => refused(EPERM) "A cell has no swap.";
    syslog => refused(EPERM) "The kernel keeps no log.";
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
