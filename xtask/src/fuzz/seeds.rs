//! Our seeds, as syzkaller wants them. A file of `tests/syzkaller/seeds` has programs in its syntax,
//! separated by blank lines. A line `10..20 CALL` is repeated, with each of those hexadecimal numbers
//! in place of `NN`.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::sources;

fn repeat(line: &str) -> Option<String> {
    let (range, call) = line.split_once(' ')?;
    let (start, end) = range.split_once("..")?;
    let [start, end] = [start, end].map(|it| u8::from_str_radix(it, 16).ok());
    let calls = (start?..end?).map(|number| call.replace("NN", &format!("{number:02x}")) + "\n");
    Some(calls.collect())
}

/// Writes each program to a file of its own.
pub fn write(folder: &Path) -> Result<()> {
    let places = fs::read_to_string(sources().join("places"))?;
    for entry in fs::read_dir(sources().join("seeds"))? {
        let entry = entry?;
        let starts = match entry.file_name() == "files" {
            true => places.split("\n\n").collect(),
            false => vec![""],
        };
        for (index, program) in fs::read_to_string(entry.path())?.split("\n\n").enumerate() {
            let lines = program.lines();
            let calls: String = lines
                .map(|it| repeat(it).unwrap_or(format!("{it}\n")))
                .collect();
            for (place, start) in starts.iter().enumerate() {
                let name = format!("{}.{index}.{place}", entry.file_name().display());
                fs::write(folder.join(name), format!("{start}\n{calls}"))?;
            }
        }
    }
    Ok(())
}
