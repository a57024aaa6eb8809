//! The service task, which does what interrupts and kernel threads do on Linux. It sleeps until the
//! monitor or another task rings, or until the earliest deadline, so an idle cell never wakes.

use core::sync::atomic::Ordering::Relaxed;

use drivers::control::{self, Command, Report};
use hypercall::boot::Allowance;
use linux_abi::task::{Signal, WaitStatus};
use linux_abi::time::NANOS_PER_SEC;

use crate::{errand, launch, snapshot};

/// For how long the cell's end waits for a peer that takes nothing of what it has been sent.
const PATIENCE: u64 = 10 * NANOS_PER_SEC;

/// Serves the cell until it ends.
pub fn serve() -> ! {
    loop {
        snapshot::serve();
        drivers::handle_interrupt();
        core::iter::from_fn(control::receive).for_each(obey);
        errand::serve();
        tty::console::serve();
        task::signal::send_io_signals();
        let deadlines = [
            net::serve(),
            task::fire_timers(),
            fs::run_timers(),
            fs::share::serve(),
            mm::housekeep(drivers::share::trim),
            syscall::strace::report_unfinished(),
        ];
        platform::wait_interrupt(deadlines.into_iter().flatten().min());
    }
}

fn obey(command: Command) {
    let signal = |number: u8| Signal::new(number.into()).into_iter();
    match command {
        Command::Signal(number) => signal(number).for_each(task::forward_signal),
        Command::SignalGroup(number) => signal(number).for_each(task::forward_signal_to_group),
        Command::SignalAll(number) => signal(number).for_each(task::forward_signal_to_all),
        Command::Allow(allowance) => allow(allowance),
        Command::Resize(size) => tty::console::resize(size),
        Command::Survey => mm::start_survey(),
        Command::Shed => mm::shed(),
    }
}

/// Sets the limits that programs are held to.
pub fn allow(allowance: Allowance) {
    pager::allow(allowance.memory);
    task::set_task_limit(allowance.tasks);
    syscall::CPU_QUOTA.store(allowance.cpu_quota, Relaxed);
}

/// Ends the cell, as the first process has ended.
pub fn first_process_ended(status: WaitStatus) -> ! {
    if status == WaitStatus::Exited(0) {
        drivers::calls::send_reply();
    }
    net::deliver_unsent(match status {
        WaitStatus::Exited(_) => PATIENCE,
        _ => PATIENCE / 10,
    });
    finish(launch::ending(task::FIRST_PID, status))
}

/// Ends the cell. The monitor drains its output afterwards.
pub fn finish(report: Report) -> ! {
    mm::publish_counters();
    control::finish(report)
}
