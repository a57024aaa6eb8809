//! What the subcommands print, and amounts as people read them.

use std::io::{self, Write};
use std::time::SystemTime;

use super::fail;

/// Prints, and returns the exit status.
pub fn print(text: &str) -> u8 {
    write(text).err().unwrap_or(0)
}

/// Prints, or gives the exit status with which to stop. A reader that has left is no failure.
pub fn write(text: &str) -> Result<(), u8> {
    io::stdout()
        .write_all(text.as_bytes())
        .map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => 0,
            _ => fail(format_args!("cannot write: {}", paracell::describe(&error))),
        })
}

pub fn size(bytes: u64) -> String {
    match bytes.max(1).ilog(1024).min(4) as usize {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB"][power - 1];
            format!("{:.1} {unit}", bytes as f64 / (1u64 << (10 * power)) as f64)
        }
    }
}

pub fn age(time: SystemTime) -> String {
    let seconds = time.elapsed().unwrap_or_default().as_secs();
    let units = [(86400, "day"), (3600, "hour"), (60, "minute")];
    match units.iter().find(|(length, _)| seconds >= *length) {
        None => "just now".into(),
        Some((length, unit)) if seconds < 2 * length => format!("1 {unit} ago"),
        Some((length, unit)) => format!("{} {unit}s ago", seconds / length),
    }
}
