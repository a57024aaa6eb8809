//! Builds the guest kernel that the tests of the boundary boot.

use std::mem::offset_of;
use std::path::PathBuf;
use std::process::Command;

use hypercall::device::Stream;
use hypercall::shared::Status;
use hypercall::{layout, process, share};

use crate::guest::{busybox, cached, tool_output};
use crate::{Run, source};

/// A cell whose kernel does `what`, which may be several words.
pub fn hostile(what: &str, numbers: &[usize]) -> Run {
    Run::cell(busybox())
        .options(["-q", "--kernel"])
        .options([hostile_kernel()])
        .args(what.split(' '))
        .args(numbers.iter().map(usize::to_string))
}

/// An image for `--kernel` that misbehaves as the cell's arguments tell it to.
pub fn hostile_kernel() -> PathBuf {
    let constants = [
        ("DIRECT_MAP", layout::DIRECT_MAP),
        ("BOOT_CONFIG", layout::BOOT_CONFIG.start),
        ("BELLS", layout::BELLS),
        ("DEVICES", layout::DEVICES),
        ("FRAMES", layout::FRAMES.start),
        ("STATUS", layout::STATUS),
        ("PANIC_LEN", layout::STATUS + offset_of!(Status, panic_len)),
        (
            "PANIC_TEXT",
            layout::STATUS + offset_of!(Status, panic_text),
        ),
        ("MEMORY_SIZE", layout::MEMORY_SIZE),
        ("STDIN", Stream::Stdin as usize),
        ("STDOUT", Stream::Stdout as usize),
        ("STDERR", Stream::Stderr as usize),
        ("REPORTS", Stream::Reports as usize),
        ("MESSAGE_SIZE", hypercall::device::MESSAGE_SIZE),
        ("FILES", Stream::Files as usize),
        ("TRANSMIT", Stream::Transmit as usize),
        ("TRANSMIT_BUFFER", layout::TRANSMIT_BUFFERS.start),
        ("SHARE_BUFFER", layout::SHARE_BUFFERS.start),
        ("MAX_MESSAGE", share::MAX_MESSAGE),
        ("TMPFILE", share::Opcode::Tmpfile as usize),
        ("KEEP", share::Opcode::Keep as usize),
        ("RENAME_EXCHANGE", libc::RENAME_EXCHANGE as usize),
        // The first volume comes after the root.
        ("VOLUME", share::root_node(1) as usize),
        ("ATTACHMENTS_FD", process::ATTACHMENTS_FD as usize),
        ("TO_MONITOR", process::TO_MONITOR as usize),
        ("CLONE_SPACE", process::CLONE_SPACE),
        ("CLONE_CARRIER", process::CLONE_CARRIER),
        ("BOOT_PIDFD", process::BOOT_PIDFD as usize),
        ("KICK_SIGNAL", process::KICK_SIGNAL as usize),
    ];
    let constants = constants.map(|(name, value)| format!("-D{name}={value:#x}L"));
    let stack = layout::DIRECT_MAP + layout::STACKS.start + layout::STACK_SIZE;
    let stack = format!("-DSTACK_TOP=\"{stack:#x}\"");
    let mut flags = vec!["-O1", "-Wall", "-Werror", "-ffreestanding", "-nostdlib"];
    flags.extend(["-fPIE", "-static-pie", "-fno-stack-protector", &stack]);
    flags.extend(constants.iter().map(String::as_str));
    let folder = source::root().join("kernel");
    let (inputs, sources) = (source::entries(&folder), source::files(&folder, "c"));
    cached("kernel/hostile", &inputs, &flags, |output| {
        let mut gcc = Command::new("gcc");
        tool_output(gcc.args(&sources).args(&flags).arg("-o").arg(output));
    })
}
