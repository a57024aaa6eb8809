//! The control streams: the monitor's commands, and the report with which the cell ends.

pub use hypercall::device::{Command, Report};
use hypercall::device::{MESSAGE_SIZE, Message, Stream};
use linux_abi::Errno;
use linux_abi::fs::PollEvents;

use crate::{Input, Output};

static COMMANDS: Input = Input::new(Stream::Commands, 1);
static REPORTS: Output = Output::new(Stream::Reports, 1);

pub(crate) fn init() {
    REPORTS.reserve().expect("there is memory at boot");
    COMMANDS.poll(PollEvents::IN | PollEvents::ET);
}

pub(crate) fn restart() {
    REPORTS.restart();
    COMMANDS.restart();
    init();
}

/// The next command. Once this has returned `None`, another command brings an interrupt.
pub fn receive() -> Option<Command> {
    let mut command = None;
    let decode = |bytes: &[u8]| {
        command = Command::decode(bytes.first_chunk().ok_or(Errno::EIO)?);
        Ok(MESSAGE_SIZE)
    };
    COMMANDS.read(decode).ok().and(command)
}

/// Ends the cell. The monitor then reads the report, and delivers whatever output is left.
pub fn finish(report: Report) -> ! {
    REPORTS.write_all(&report.encode());
    platform::die(1)
}
