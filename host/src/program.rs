//! Finds the program on the host, checks that a cell can run it, and opens the files that the cell
//! needs for that: the program itself, and the interpreters of a script.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{self, Component, Path, PathBuf};

use elf::abi::{ELFMAGIC, PT_INTERP};
use rustix::fs::{Access, access, fstatfs};

use crate::error::{Context, Error, Result, describe, printable};
use crate::executable;
use crate::root::DEFAULT_PATH;

/// How much of a script's first line counts, as on Linux.
const LINE_MAX: u64 = 256;
/// How many scripts may lead to a program, as on Linux.
const SCRIPTS_MAX: usize = 5;
/// How much of a file on a tmpfs may be holes. A cell that reads them through a mapping fills them,
/// with host memory that no limit counts and that outlives the cell.
const HOLES_MAX: u64 = 16 << 20;

/// A host file that the cell will see.
pub struct HostFile {
    /// Where, in the cell.
    pub path: PathBuf,
    pub file: File,
    pub metadata: Metadata,
}

/// Opens the program, and then each interpreter.
pub fn open(program: &OsStr) -> Result<Vec<HostFile>> {
    let mut subject = printable(program);
    let mut path = match program.as_bytes().contains(&b'/') {
        true => program.into(),
        false => search(program)
            .ok_or_else(|| Error::NotFound(format!("{subject}: not found on PATH")))?,
    };
    let mut files = Vec::new();
    while files.len() <= SCRIPTS_MAX {
        let refuse = |why| Error::NotExecutable(format!("{subject}: {why}"));
        let (file, metadata) = open_executable(&path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::NotFound(format!("{subject}: not found")),
            _ => refuse(describe(&error)),
        })?;
        let interpreter = inspect(&file, metadata.len()).map_err(refuse)?;
        files.push(HostFile {
            path: cell_path(&path).context(format_args!("resolve {subject}"))?,
            file,
            metadata,
        });
        let Some(interpreter) = interpreter else {
            return Ok(files);
        };
        let (program, name) = (printable(program), printable(&interpreter));
        subject = format!("{program}: its interpreter {name}");
        if interpreter.is_relative() {
            let why = format!("{subject}: not an absolute path");
            return Err(Error::NotExecutable(why));
        }
        path = interpreter;
    }
    let why = format!("{}: too many levels of scripts", printable(program));
    Err(Error::NotExecutable(why))
}

/// The first executable of that name on `PATH`, or else the first file, for its error.
fn search(name: &OsStr) -> Option<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    let paths = env::split_paths(&folders).map(|folder| folder.join(name));
    let mut files = paths.filter(|path| path.is_file()).peekable();
    let first = files.peek().cloned();
    files
        .find(|path| access(path, Access::EXEC_OK).is_ok())
        .or(first)
}

fn open_executable(path: &Path) -> io::Result<(File, Metadata)> {
    let regular = |metadata: Metadata| match metadata.file_type() {
        kind if kind.is_file() => Ok(metadata),
        kind if kind.is_dir() => Err(io::Error::other("is a directory")),
        _ => Err(io::Error::other("not a regular file")),
    };
    // Before, since opening a device can have effects, and after, since the name can change.
    regular(fs::metadata(path)?)?;
    access(path, Access::EXEC_OK).or(Err(io::Error::other("not executable: permission denied")))?;
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    let metadata = regular(file.metadata()?)?;
    let holes = metadata.len().saturating_sub(metadata.blocks() * 512);
    if holes > HOLES_MAX && fstatfs(&file)?.f_type == libc::TMPFS_MAGIC {
        let why = "a sparse file on a tmpfs, whose holes a cell could fill with the host's memory";
        return Err(io::Error::other(why));
    }
    Ok((file, metadata))
}

/// Checks the contents. Returns the interpreter, if it is a script.
fn inspect(file: &File, len: u64) -> Result<Option<PathBuf>, String> {
    let read = |range: Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start).and(Ok(bytes))
    };
    let head = read(0..len.min(LINE_MAX)).map_err(|error| describe(&error))?;
    if let Some(line) = head.strip_prefix(b"#!") {
        return interpreter(line, len < LINE_MAX).map(Some);
    } else if head.is_empty() {
        return Err("the file is empty".into());
    } else if !head.iter().zip(ELFMAGIC).all(|(&byte, it)| byte == it) {
        return Err("neither an ELF file nor a #! script".into());
    }
    let segments = executable::headers(len, read)?.segments;
    match segments.iter().any(|segment| segment.p_type == PT_INTERP) {
        true => Err("dynamically linked, and a cell runs only static programs".into()),
        false => Ok(None),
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

/// The same path, absolute. Links stay, since programs go by their own names, except where the
/// path would mean something else in a cell.
fn cell_path(path: &Path) -> io::Result<PathBuf> {
    let path = path::absolute(path)?;
    let special = ["/proc", "/dev/fd", "/dev/stdin"];
    if special.iter().any(|folder| path.starts_with(folder)) {
        return path.canonicalize();
    }
    let mut plain = PathBuf::new();
    for component in path.components() {
        plain.push(component);
        if component == Component::ParentDir {
            plain = plain.canonicalize()?;
        }
    }
    Ok(plain)
}
