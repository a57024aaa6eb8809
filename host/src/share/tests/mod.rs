//! Tests that make requests of a server directly, on a tree of their own.

mod bounds;
mod coherence;
mod fuzz;
mod requests;
mod saved;

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use hypercall::share::*;
use rustix::io::{Errno, Result};
use zerocopy::{FromBytes, IntoBytes};

use super::message::Reply;
use super::server::{Outcome, Server};
use super::{Kind, Owner, Share};
use crate::root::view::View;

/// The roots of the shares: `rw`, `rw/held` read-only, `ro`, `other`, and `system` through a view.
const RW: u64 = root_node(0);
const HELD: u64 = root_node(1);
const RO: u64 = root_node(2);
const OTHER: u64 = root_node(3);
const SYSTEM: u64 = root_node(4);

const USER: Owner = Owner {
    uid: 1234,
    gid: 5678,
};

/// A server, and the tree that it serves. No share holds `outside`.
struct Bench {
    server: Server,
    tree: tempfile::TempDir,
    announced: Arc<AtomicBool>,
}

impl Bench {
    fn new() -> Self {
        let tree = tempfile::tempdir().unwrap();
        let path = |name: &str| tree.path().join(name);
        let folders = "rw rw/dir rw/held rw/held/dir ro ro/dir other outside system system/dir \
                       system/hidden";
        for folder in folders.split(' ') {
            fs::create_dir(path(folder)).unwrap();
            fs::write(path(folder).join("file"), folder).unwrap();
            for (path, mode) in [(path(folder), 0o755), (path(folder).join("file"), 0o644)] {
                fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
            }
        }
        for folder in ["rw", "ro", "system"] {
            symlink("../outside", path(folder).join("up")).unwrap();
            symlink(path("outside/file"), path(folder).join("far")).unwrap();
        }
        let view = View::Only(&[("hidden", None), ("*", Some(View::All))]);
        let shares = [
            ("rw", Kind::Volume { read_only: false }),
            ("rw/held", Kind::Volume { read_only: true }),
            ("ro", Kind::Volume { read_only: true }),
            ("other", Kind::Volume { read_only: false }),
            ("system", Kind::Constant(view)),
        ];
        let shares = shares.map(|(name, kind)| Share::open(&path(name), kind).unwrap());
        let announced = Arc::new(AtomicBool::new(false));
        let flag = announced.clone();
        let (cell, announce) = (rustix::process::getpid(), move |it| flag.store(it, SeqCst));
        let server = Server::new(shares.into(), USER, cell, announce).unwrap();
        Self {
            server,
            tree,
            announced,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.tree.path().join(name)
    }

    fn mode(&self, name: &str) -> u32 {
        fs::symlink_metadata(self.path(name)).unwrap().mode() & 0o7777
    }

    fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    /// The reply's body, and any attachment.
    fn raw(&mut self, opcode: u32, nodeid: u64, body: &[u8]) -> Result<(Vec<u8>, Option<File>)> {
        let Owner { uid, gid } = USER;
        let header = InHeader {
            opcode,
            nodeid,
            uid,
            gid,
            ..InHeader::default()
        };
        let mut reply = Reply::default();
        let file = match self
            .server
            .serve(&[header.as_bytes(), body].concat(), &mut reply)?
        {
            Outcome::Done => None,
            Outcome::Attach(file) => Some(file.into()),
            Outcome::Later(work) => work().and(Ok(None))?,
        };
        assert!(reply.0.len() <= MAX_REPLY);
        Ok((reply.0, file))
    }

    /// Sends a struct and some strings.
    fn send(
        &mut self,
        opcode: Opcode,
        node: u64,
        how: &[u8],
        names: &[&str],
    ) -> Result<(Vec<u8>, Option<File>)> {
        let names = names.iter().flat_map(|name| name.bytes().chain([0]));
        self.raw(
            opcode as u32,
            node,
            &how.iter().copied().chain(names).collect::<Vec<_>>(),
        )
    }

    fn get<T: FromBytes>(
        &mut self,
        opcode: Opcode,
        node: u64,
        how: &[u8],
        names: &[&str],
    ) -> Result<T> {
        Ok(T::read_from_bytes(&self.send(opcode, node, how, names)?.0).unwrap())
    }

    fn lookup(&mut self, parent: u64, name: &str) -> Result<EntryOut> {
        self.get(Opcode::Lookup, parent, &[], &[name])
    }

    /// The node at a path that exists.
    fn walk(&mut self, from: u64, path: &str) -> u64 {
        let node = path
            .split('/')
            .fold(from, |it, name| self.lookup(it, name).unwrap().nodeid);
        assert_ne!(node, 0, "{path}");
        node
    }

    fn getattr(&mut self, node: u64, fh: u64) -> Result<AttrOut> {
        let how = GetattrIn {
            fh,
            ..GetattrIn::default()
        };
        self.get(Opcode::Getattr, node, how.as_bytes(), &[])
    }

    fn setattr(&mut self, node: u64, valid: u32, how: SetattrIn) -> Result<AttrOut> {
        self.get(
            Opcode::Setattr,
            node,
            SetattrIn { valid, ..how }.as_bytes(),
            &[],
        )
    }

    fn chmod(&mut self, node: u64, mode: u32) -> Result<AttrOut> {
        self.setattr(
            node,
            SetattrIn::MODE,
            SetattrIn {
                mode,
                ..SetattrIn::default()
            },
        )
    }

    fn truncate(&mut self, node: u64, fh: u64, size: u64) -> Result<AttrOut> {
        self.setattr(
            node,
            SetattrIn::SIZE,
            SetattrIn {
                fh,
                size,
                ..SetattrIn::default()
            },
        )
    }

    fn open(&mut self, node: u64, flags: i32) -> Result<File> {
        let how = OpenIn {
            flags: flags as u32,
            fh: 0,
        };
        Ok(self
            .send(Opcode::Open, node, how.as_bytes(), &[])?
            .1
            .unwrap())
    }

    fn create(&mut self, parent: u64, name: &str, mode: u32) -> Result<(EntryOut, File)> {
        let how = CreateIn {
            mode,
            ..CreateIn::default()
        };
        let (reply, file) = self.send(Opcode::Create, parent, how.as_bytes(), &[name])?;
        Ok((EntryOut::read_from_bytes(&reply).unwrap(), file.unwrap()))
    }

    fn mkdir(&mut self, parent: u64, name: &str) -> Result<EntryOut> {
        self.get(
            Opcode::Mkdir,
            parent,
            MkdirIn {
                mode: 0o777,
                umask: 0,
            }
            .as_bytes(),
            &[name],
        )
    }

    fn mknod(&mut self, name: &str, mode: u32) -> Result<EntryOut> {
        let how = MknodIn {
            mode,
            ..MknodIn::default()
        };
        self.get(Opcode::Mknod, RW, how.as_bytes(), &[name])
    }

    fn link(&mut self, oldnodeid: u64, fh: u64, parent: u64, name: &str) -> Result<EntryOut> {
        self.get(
            Opcode::Link,
            parent,
            LinkIn { oldnodeid, fh }.as_bytes(),
            &[name],
        )
    }

    fn unlink(&mut self, parent: u64, name: &str) -> Result<()> {
        self.get(Opcode::Unlink, parent, &[], &[name])
    }

    fn rename(&mut self, from: (u64, &str), to: (u64, &str), flags: u32) -> Result<()> {
        let how = RenameIn {
            newdir: to.0,
            flags,
            padding: 0,
        };
        self.get(Opcode::Rename2, from.0, how.as_bytes(), &[from.1, to.1])
    }

    fn forget(&mut self, nodeid: u64, nlookup: u64) {
        let one = ForgetOne { nodeid, nlookup };
        self.send(Opcode::BatchForget, 0, one.as_bytes(), &[])
            .unwrap();
    }

    /// A directory's names, sorted, from replies of at most `size` bytes.
    fn list<T: Record>(
        &mut self,
        opcode: Opcode,
        node: u64,
        size: u32,
        dirent: fn(T) -> Dirent,
    ) -> Vec<String> {
        let (mut names, mut how) = (
            Vec::new(),
            ReadIn {
                size,
                ..ReadIn::default()
            },
        );
        while how.offset != Dirent::END {
            let (reply, _) = self.send(opcode, node, how.as_bytes(), &[]).unwrap();
            how.offset = Dirent::END;
            for (record, name) in T::all(&reply) {
                names.push(String::from_utf8_lossy(name).into_owned());
                how.offset = dirent(record).off;
            }
        }
        names.sort();
        names
    }
}

fn handle(file: &File) -> u64 {
    file.as_raw_fd() as u64
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, errno: Errno) {
    assert_eq!(result.err(), Some(errno));
}

/// Whether the tests run as root. If not, it says what is left out.
fn is_root(or_skip: &str) -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        let text = format!("SKIPPED in part: only root can {or_skip}\n");
        _ = std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes());
    }
    is_root
}
