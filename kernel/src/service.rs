//! The service task, which does what interrupts and kernel threads do on Linux. It sleeps until the
//! monitor or another task rings, or until the earliest deadline, so an idle cell never wakes.

use drivers::control::{self, Command, Report};
use linux_abi::task::{Signal, WaitStatus};
use linux_abi::time::NANOS_PER_SEC;

/// For how long the cell's end waits for a peer that takes nothing of what it has been sent.
const PATIENCE: u64 = 10 * NANOS_PER_SEC;

/// Serves the cell until it ends.
pub fn serve() -> ! {
    loop {
        drivers::handle_interrupt();
        core::iter::from_fn(control::receive).for_each(obey);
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
        Command::Resize(size) => tty::console::resize(size),
        Command::Survey => mm::start_survey(),
        Command::Shed => mm::shed(),
    }
}

/// Ends the cell, as the first process has ended.
pub fn first_process_ended(status: WaitStatus) -> ! {
    net::deliver_unsent(match status {
        WaitStatus::Exited(_) => PATIENCE,
        _ => PATIENCE / 10,
    });
    finish(match status {
        WaitStatus::Exited(code) => Report::Exited(code),
        _ if task::oom_victim() == Some(task::FIRST_PID) => Report::OutOfMemory,
        _ => Report::Killed(status.signal().unwrap_or(Signal::SIGKILL).number() as u8),
    })
}

/// Ends the cell. The monitor drains its output afterwards.
pub fn finish(report: Report) -> ! {
    mm::publish_counters();
    control::finish(report)
}
