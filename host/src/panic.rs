//! A guest kernel's panic, in words. Its text and its addresses are only what the guest claims.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;

use elf::ElfBytes;
use elf::endian::LittleEndian;
use hypercall::shared::Status;

use crate::error::printable;

/// The panic's line and its backtraces, if the kernel has panicked. `image` has the symbols.
pub fn report(status: &Status, image: &[u8]) -> Option<String> {
    let len = status.panic_len.load(Relaxed) as usize;
    let text = status.panic_text.iter().take(len);
    let text: Vec<u8> = text.map(|byte| byte.load(Relaxed)).collect();
    let text = (len > 0).then(|| printable(OsStr::from_bytes(&text)))?;
    let mut report = format!("guest kernel panic: {text}");
    for (index, trace) in status.panic_traces.iter().enumerate() {
        let offsets = trace.iter().map(|it| it.load(Relaxed).into());
        for (depth, offset) in offsets.take_while(|&it| it != 0).enumerate() {
            if depth == 0 && index != 0 {
                report.push_str("\n  and earlier:");
            }
            let name = function_before(image, offset).unwrap_or_else(|| "?".into());
            write!(report, "\n    {offset:#08x} {name}").expect("strings grow");
        }
    }
    Some(report)
}

/// The function with the call that returns to `offset`.
fn function_before(image: &[u8], offset: u64) -> Option<String> {
    let file = ElfBytes::<LittleEndian>::minimal_parse(image).ok()?;
    let (symbols, names) = file.symbol_table().ok()??;
    let mut symbols = symbols.iter();
    let symbol = symbols.find(|it| it.st_value < offset && offset - it.st_value <= it.st_size)?;
    let name = rustc_demangle::demangle(names.get(symbol.st_name as usize).ok()?);
    Some(printable(format!("{name:#}")))
}
