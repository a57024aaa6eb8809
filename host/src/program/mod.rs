//! Finds the program and its interpreters, and checks that a cell can run them.
//!
//! With `--rootfs` or `--image` they are looked up in the cell alone. With the default root, the
//! program may also be any of the host's, which is then grafted in. Only such a script brings its
//! interpreter along: one that is found in a volume may have been written by a cell.

pub mod contents;
mod host;

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat, fstat};

use self::contents::Contents;
use crate::error::{Error, Result, describe, printable};
use crate::root::tree::{Found, Node, Tree};

/// How many scripts may lead to a program, as on Linux.
const SCRIPTS_MAX: usize = 5;
/// Where a host program goes if a volume covers its own path.
const ASIDE: &str = "/run/paracell";

const DENIED: &str = "not executable: permission denied";
const IRREGULAR: &str = "not a regular file";
const IS_DIRECTORY: &str = "is a directory";

pub struct Search<'a> {
    pub tree: &'a mut Tree,
    /// The cell's `PATH`.
    pub folders: &'a OsStr,
    pub workdir: &'a Path,
    /// Whether the program may be one of the host's.
    pub on_host: bool,
}

/// A program or an interpreter.
struct Opened {
    /// What the cell calls it.
    path: PathBuf,
    file: File,
    grafted: bool,
}

impl Search<'_> {
    /// Returns the program's path in the cell, and the files that it takes to run it.
    pub fn find(mut self, name: &OsStr) -> Result<(PathBuf, Vec<Stat>)> {
        let program = printable(name);
        let mut opened = match name.as_bytes().contains(&b'/') {
            true => self.open_program(name.as_ref()),
            false => self.search(name),
        }
        .map_err(|error| refusal(&program, error))?;
        let (path, mut files) = (opened.path.clone(), Vec::new());
        let (mut subject, mut is_linker) = (program.clone(), false);
        loop {
            let refuse = |why: &str| Error::NotExecutable(format!("{subject}: {why}"));
            let stat = fstat(&opened.file).map_err(|error| refusal(&subject, error.into()))?;
            let contents = contents::inspect(&opened.file, stat.st_size as u64);
            files.push(stat);
            let next = match contents.map_err(|why| refuse(&why))? {
                Contents::Script(_) if is_linker => return Err(refuse("not an ELF file")),
                Contents::Script(_) if files.len() > SCRIPTS_MAX => {
                    let why = format!("{program}: too many levels of scripts");
                    return Err(Error::NotExecutable(why));
                }
                Contents::Script(next) => next,
                Contents::Dynamic(next) if !is_linker => {
                    is_linker = true;
                    next
                }
                Contents::Static | Contents::Dynamic(_) => return Ok((path, files)),
            };
            subject = format!("{program}: its interpreter {}", printable(&next));
            opened = (self.open_interpreter(&next, opened.grafted && !is_linker))
                .map_err(|error| refusal(&subject, error))?;
        }
    }

    /// Tries the cell's `PATH` first, as the caller's may lead to a wrapper in a home folder. A file
    /// that can't be executed is passed over, but is the error if there is no other.
    fn search(&mut self, name: &OsStr) -> io::Result<Opened> {
        let mut refused = None;
        for folder in env::split_paths(self.folders) {
            let path = self.workdir.join(folder).join(name);
            let found = self.tree.find(&path).ok();
            if let Some(found) = found.filter(|it| it.is(FileType::RegularFile)) {
                match self.open_found(path, &found) {
                    Err(error) => refused = refused.or(Some(error)),
                    opened => return opened,
                }
            }
        }
        let whose = if self.on_host { "" } else { "the cell's " };
        match self.on_host.then(|| host::search(name)).flatten() {
            Some(path) => self.open_on_host(&path),
            None => Err(refused.unwrap_or_else(|| missing(format!("not found on {whose}PATH")))),
        }
    }

    /// A path means what a volume has there, or else the host's file, or else the cell's.
    fn open_program(&mut self, path: &Path) -> io::Result<Opened> {
        let inside = self.workdir.join(path);
        let found = self.tree.find(&inside);
        let shared = found.as_ref().is_ok_and(|it| it.in_volume && it.exists());
        if self.on_host && !shared {
            match self.open_on_host(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                opened => return opened,
            }
        }
        self.open_found(inside.components().collect(), &found?)
    }

    fn open_interpreter(&mut self, path: &Path, from_host: bool) -> io::Result<Opened> {
        let inside = self.workdir.join(path);
        let found = self.tree.find(&inside)?;
        if found.exists() {
            self.open_found(inside, &found)
        } else if path.is_relative() {
            Err(io::Error::other("not an absolute path"))
        } else if from_host && !found.in_volume {
            self.open_on_host(path)
        } else {
            Err(missing("not found in the cell"))
        }
    }

    fn open_found(&self, path: PathBuf, found: &Found) -> io::Result<Opened> {
        let why = match &found.node {
            Node::Missing if self.on_host => return Err(missing("not found")),
            Node::Missing => return Err(missing("not found in the cell")),
            _ if found.is(FileType::Directory) => IS_DIRECTORY,
            _ if !found.is(FileType::RegularFile) => IRREGULAR,
            Node::Host {
                share,
                within,
                stat,
            } if stat.st_mode & 0o111 != 0 => {
                return Ok(Opened {
                    path,
                    file: self.tree.open(*share, within)?,
                    grafted: false,
                });
            }
            _ => DENIED,
        };
        Err(io::Error::other(why))
    }

    /// Opens a host file, and grafts it in unless the cell has that very file at that path.
    fn open_on_host(&mut self, path: &Path) -> io::Result<Opened> {
        let file = host::open(path)?;
        let mut path = host::cell_path(path)?;
        let (found, own) = (self.tree.find(&path)?, fstat(&file)?);
        let grafted = !matches!(found.node, Node::Host { stat, .. }
            if (stat.st_dev, stat.st_ino) == (own.st_dev, own.st_ino));
        if grafted && found.in_volume {
            path = Path::new(ASIDE).join(path.file_name().unwrap_or_default());
            self.tree.graft(&path, &file)?;
        } else if grafted {
            self.tree.graft(&found.path, &file)?;
        }
        Ok(Opened {
            path,
            file,
            grafted,
        })
    }
}

fn missing(why: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::NotFound, why.into())
}

fn refusal(subject: &str, error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound if error.raw_os_error().is_some() => {
            Error::NotFound(format!("{subject}: not found"))
        }
        ErrorKind::NotFound => Error::NotFound(format!("{subject}: {error}")),
        _ => Error::NotExecutable(format!("{subject}: {}", describe(&error))),
    }
}
