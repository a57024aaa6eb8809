//! Checks what is in a program's file, and finds what else it needs in order to run.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use elf::abi::{ELFMAGIC, PT_INTERP};

use crate::error::describe;
use crate::executable;

/// How much of a script's first line counts, as on Linux.
const LINE_MAX: u64 = 256;

/// What a program's file is.
pub enum Contents {
    /// An ELF file that needs no other.
    Static,
    /// An ELF file, and its dynamic linker.
    Dynamic(PathBuf),
    /// A script, and its interpreter.
    Script(PathBuf),
}

/// An error says in words what is wrong.
pub fn inspect(file: &File, len: u64) -> Result<Contents, String> {
    let read = |range: Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start).and(Ok(bytes))
    };
    let head = read(0..len.min(LINE_MAX)).map_err(|error| describe(&error))?;
    if let Some(line) = head.strip_prefix(b"#!") {
        return interpreter(line, len < LINE_MAX).map(Contents::Script);
    } else if head.is_empty() {
        return Err("the file is empty".into());
    } else if !head.iter().zip(ELFMAGIC).all(|(&byte, it)| byte == it) {
        return Err("neither an ELF file nor a #! script".into());
    }
    let segments = executable::headers(len, read)?.segments;
    let Some(linker) = segments.iter().find(|it| it.p_type == PT_INTERP) else {
        return Ok(Contents::Static);
    };
    let range = linker.p_offset..linker.p_offset.saturating_add(linker.p_filesz);
    let fits = range.end <= len && (2..=libc::PATH_MAX as u64).contains(&linker.p_filesz);
    match fits.then(|| read(range)) {
        Some(Ok(name)) if name.ends_with(&[0]) => {
            let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
            Ok(Contents::Dynamic(OsStr::from_bytes(name).into()))
        }
        _ => Err(executable::malformed(
            "its interpreter's name is cut short, or too long",
        )),
    }
}

/// The first word after `#!`. If the text isn't the `whole` file, the word must end within it.
fn interpreter(text: &[u8], whole: bool) -> Result<PathBuf, String> {
    let mut line = text.iter().take_while(|&&byte| byte != b'\n');
    if line.any(|&byte| byte == b'\r') {
        return Err("its #! line has a carriage return; save it with Unix line ends".into());
    }
    let start = text.iter().take_while(|byte| b" \t".contains(byte)).count();
    let text = &text[start..];
    let end = text.iter().position(|byte| b" \t\n\0".contains(byte));
    match end.or(whole.then_some(text.len())) {
        None => Err("its #! line is too long".into()),
        Some(0) => Err("its #! line names no interpreter".into()),
        Some(end) => Ok(OsStr::from_bytes(&text[..end]).into()),
    }
}
