//! Snapshots. The service task halts the cell and offers its memory, and then finds out, as after a fork,
//! whether it is still the original or is now a copy.

use drivers::control::Report;
use drivers::snapshot::{Manifest, is_wanted, refuse};
use fs::{Path, Privileged};
use hypercall::errand::{CELL, News};
use hypercall::layout::{FRAME_SIZE, STATUS};
use hypercall::snapshot::{Kind, Restoration};
use linux_abi::fs::OpenFlags;
use linux_abi::{Errno, Result};
use mm::Source;
use platform::clock;
use platform::halt::Halt;

use crate::launch::failed;
use crate::{errand, service};

/// How long to wait for a slow request to the file server before looking again, in nanoseconds.
const PAUSE: u64 = 1_000_000;

/// For the service task: takes a snapshot if one is wanted.
pub fn serve() {
    if !is_wanted() {
        return;
    }
    if let Err(errno) = fs::copy_up_grafts() {
        return refuse(errno);
    }
    let Some(halt) = Halt::all(is_wanted) else {
        return;
    };
    while !drivers::share::is_idle() {
        if !is_wanted() {
            return;
        }
        _ = platform::park_uninterruptible(Some(clock::monotonic() + PAUSE));
    }
    drivers::share::trim();
    mm::settle();
    if halt.checkpoint(|| offer(&halt))
        && let Err(report) = restore(halt)
    {
        service::finish(report);
    }
}

/// It allocates nothing.
fn offer(halt: &Halt) {
    let mut manifest = Manifest::new(halt);
    manifest.add(Kind::Copied, STATUS..STATUS + FRAME_SIZE);
    manifest.add(Kind::Copied, platform::snapshot::variables());
    manifest.add(Kind::Copied, drivers::share::buffers());
    halt.stacks(|stack| manifest.add(Kind::Copied, stack));
    pager::list_pieces(|kind, range| manifest.add(kind, range));
    manifest.offer();
}

/// Makes good all that was the old host's and the old monitor's, before any task goes on.
fn restore(halt: Halt) -> core::result::Result<(), Report> {
    pager::adopt_snapshot();
    let config =
        platform::take_config(Restoration::decode).expect("the monitor speaks our version");
    pager::allow(config.allowance.memory);
    drivers::merge_output(config.merge_output);
    drivers::restart();
    if !halt.revive(fs::share::restart) {
        return Err(failed(Errno::EAGAIN));
    }
    errand::disown_all();
    if let Some(console) = config.console {
        tty::console::set_interactive(console.interactive);
        tty::console::resize(console.size);
    }
    config
        .network
        .map_or(Ok(()), net::restart)
        .map_err(failed)?;
    // A read-only root keeps what it has.
    config
        .files
        .iter()
        .for_each(|(path, text)| _ = rewrite(path, text));
    service::allow(config.allowance);
    drop(halt);
    if config.is_announced {
        drivers::errands::send(CELL, &News::Started);
    }
    Ok(())
}

fn rewrite(path: &[u8], text: &[u8]) -> Result<usize> {
    let kernel = Privileged::new(task::cell_root());
    let flags = OpenFlags::WRONLY | OpenFlags::CREAT | OpenFlags::TRUNC | OpenFlags::NONBLOCK;
    fs::open(&kernel, Path::new(path), flags, 0o644)?.write(&kernel, &mut Source::kernel(text))
}
