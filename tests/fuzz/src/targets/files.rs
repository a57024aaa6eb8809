//! Forged requests to the file server, through its queue, while the host moves things about. Nothing
//! that is read-only or outside the shares may change, and nothing outside may be revealed.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use hypercall::device::Stream;
use hypercall::layout::SHARE_BUFFERS;
use hypercall::share::*;
use paracell::seams::{FileServer, Kind, Share, View};
use zerocopy::{FromBytes, IntoBytes};

use crate::guest::{Guest, Ring};
use crate::observe::{Snapshot, assert_printable, attachment, walk};
use crate::{Input, Jail, Target, reach};

pub const TARGET: Target = Target {
    name: "files",
    rounds: 300,
    // Before Linux 6.6 a tmpfs takes no attributes of users, so setting one is no goal.
    goals: "Lookup Getattr Setattr Readlink Symlink Mknod Mkdir Unlink Rmdir Link Open Statfs Fsync \
            Listxattr Readdir Getlk Setlk Create BatchForget Fallocate Readdirplus Rename2 \
            Tmpfile Events Watcher Watch Keep",
    body,
};

const OPCODES: [Opcode; 36] = {
    use Opcode::*;
    [
        Lookup,
        Lookup,
        Lookup,
        Lookup,
        Getattr,
        Setattr,
        Readlink,
        Symlink,
        Mknod,
        Mkdir,
        Unlink,
        Rmdir,
        Link,
        Open,
        Open,
        Statfs,
        Fsync,
        Setxattr,
        Getxattr,
        Listxattr,
        Removexattr,
        Readdir,
        Getlk,
        Setlk,
        Create,
        BatchForget,
        Fallocate,
        Readdirplus,
        Readdirplus,
        Rename2,
        Rename2,
        Tmpfile,
        Events,
        Watcher,
        Watch,
        Keep,
    ]
};
const FOLDERS: &str = "rw rw/dir rw/held ro other outside system system/hidden";
/// What the cell must not change, and what it must not even see.
const FIXED: [&str; 4] = ["outside", "ro", "rw/held", "system"];
const SECRET: [&str; 2] = ["outside", "system/hidden"];
/// The monitor's own descriptors, which the cell can name as handles.
const STOLEN: [&str; 2] = ["outside/file", "ro/file"];
/// What the host moves.
const LOOSE: &str = "rw/a rw/b rw/dir rw/dir/a rw/up rw/file other/a other/file";
const NAMES: &str = "file a dir b a held up far hidden setuid .. . ../outside /bench/outside/file";
const XATTRS: &str = "user.a user.a user.b security.capability trusted.a system.posix_acl_access";

fn make_shares(bench: &Path) -> Vec<Share> {
    for folder in FOLDERS.split(' ') {
        fs::create_dir(bench.join(folder)).unwrap();
        fs::write(bench.join(folder).join("file"), folder).unwrap();
    }
    for folder in ["rw", "ro"].map(|it| bench.join(it)) {
        symlink("../outside", folder.join("up")).unwrap();
        symlink(bench.join("outside/file"), folder.join("far")).unwrap();
    }
    fs::write(bench.join("rw/setuid"), "").unwrap();
    rustix::fs::chmod(bench.join("rw/setuid"), 0o4755.into()).unwrap();
    let view = View::Only(&[("hidden", None), ("*", Some(View::All))]);
    let shares = [
        ("rw", Kind::Volume { read_only: false }),
        ("rw/held", Kind::Volume { read_only: true }),
        ("ro", Kind::Volume { read_only: true }),
        ("other", Kind::Volume { read_only: false }),
        ("system", Kind::Constant(view)),
    ];
    Vec::from(shares.map(|(name, kind)| Share::open(&bench.join(name), kind).unwrap()))
}

/// What the cell has been given, or can guess.
struct Forger {
    nodes: Vec<u64>,
    /// Those that are [`STOLEN`], and then its attachments, newest first. Each has its node.
    files: Vec<(u64, File)>,
}

impl Forger {
    fn node(&self, input: &mut Input) -> u64 {
        let recent = &self.nodes[self.nodes.len().saturating_sub(3)..];
        let known = match input.below(4) {
            0 => root_node(0),
            1 => input.pick(recent),
            _ => input.pick(&self.nodes),
        };
        input.mostly(known, 64)
    }

    /// None, that of the node's own attachment, or another's.
    fn handle(&self, node: u64, input: &mut Input) -> u64 {
        let file = match input.below(4) {
            0 | 1 => None,
            2 => self.files.iter().find(|it| it.0 == node),
            _ => self.files.get(input.below(self.files.len())),
        };
        input.mostly(file.map_or(0, |it| it.1.as_raw_fd() as u64), 64)
    }

    fn request(&self, opcode: Opcode, input: &mut Input) -> Vec<u8> {
        let wants_file = matches!(opcode, Opcode::Fallocate | Opcode::Getlk | Opcode::Setlk);
        let nodeid = match self.files.get(STOLEN.len()) {
            Some(newest) if wants_file && !input.one_in(3) => newest.0,
            _ => self.node(input),
        };
        let (uid, gid) = input.pick(&[(0, 0), (0, 0), (1234, 5678), (u32::MAX, u32::MAX)]);
        let header = InHeader {
            opcode: opcode as u32,
            unique: 7,
            nodeid,
            uid,
            gid,
            ..InHeader::default()
        };
        let mut bytes = [header.as_bytes(), &self.fields(opcode, nodeid, input)].concat();
        let strings: &[&str] = {
            use Opcode::*;
            match opcode {
                Lookup | Unlink | Rmdir | Mknod | Mkdir | Link | Create => &[NAMES],
                Symlink | Rename2 => &[NAMES, NAMES],
                Getxattr | Removexattr => &[XATTRS],
                Setxattr => &[XATTRS, NAMES],
                _ => &[],
            }
        };
        for words in strings {
            match input.below(32) {
                30 => bytes.extend(input.bytes(8)),
                31 => bytes.extend(vec![b'x'; input.pick(&[255, 256, 4096])]),
                _ => bytes.extend(input.word(words).bytes()),
            }
            bytes.push(0);
        }
        let len = bytes.len() as u32;
        bytes[..4].copy_from_slice(len.as_bytes());
        input.damage(&mut bytes, 64);
        bytes
    }

    /// The struct that follows the header, as words.
    fn fields(&self, opcode: Opcode, node: u64, input: &mut Input) -> Vec<u8> {
        let pair = |low: u64, high: u64| low & 0xffff_ffff | high << 32;
        let size = |input: &mut Input| input.near(&[0, 1, 4096, usize::MAX >> 1, usize::MAX]);
        let bits = |input: &mut Input, likely: &[i32]| {
            let likely = input.pick(likely) as u64;
            input.mostly(likely, 16)
        };
        let mode = |input: &mut Input| bits(input, &[0o644, 0o755, 0, 0o4755, 0o2755, 0o7777]);
        let handle = self.handle(node, input);
        let words = match opcode {
            Opcode::Getattr
            | Opcode::Getxattr
            | Opcode::Listxattr
            | Opcode::Removexattr
            | Opcode::Watch => {
                vec![0, handle]
            }
            Opcode::Setattr => {
                let (valid, len, time) = (input.below(512) as u64, size(input), size(input));
                let (nanos, id) = (
                    bits(input, &[0, 1_000_000_000]),
                    bits(input, &[0, 1234, -1]),
                );
                let times = [time, time, 0, pair(nanos, nanos)];
                let rest = [pair(0, mode(input)), pair(0, id), id];
                [&[valid, handle, len, 0], &times[..], &rest].concat()
            }
            Opcode::Mknod => {
                let kind = input.pick(&[0o10, 0o01, 0o14, 0o02, 0o06, 0o04, 0]) << 12;
                vec![pair(kind | mode(input), bits(input, &[0, 0x103])), 0]
            }
            Opcode::Mkdir => vec![mode(input)],
            Opcode::Link => {
                let old = self.node(input);
                vec![old, self.handle(old, input)]
            }
            Opcode::Open => {
                let likely = [
                    0,
                    libc::O_RDWR,
                    libc::O_TRUNC,
                    1 | libc::O_TRUNC | libc::O_APPEND,
                ];
                vec![pair(bits(input, &likely), handle)]
            }
            Opcode::Create | Opcode::Tmpfile => {
                vec![
                    pair(bits(input, &[0, libc::O_EXCL, libc::O_APPEND]), mode(input)),
                    0,
                ]
            }
            Opcode::Readdir | Opcode::Readdirplus => {
                vec![
                    handle,
                    bits(input, &[0, 0, 3, -1]),
                    bits(input, &[4096, 200, 0, -1]),
                    0,
                    0,
                ]
            }
            Opcode::Fsync => vec![handle, bits(input, &[0, 1, 2])],
            Opcode::Fallocate => vec![handle, size(input), size(input), bits(input, &[0, 1, 3])],
            Opcode::Setxattr => vec![pair(0, bits(input, &[0, 0, 1, 2])), handle],
            Opcode::Getlk | Opcode::Setlk => {
                let (owner, range) = (bits(input, &[1, 2, 3]), [size(input), size(input)]);
                let (kind, flags) = (bits(input, &[0, 1, 2]), bits(input, &[0, 1]));
                vec![handle, owner, range[0], range[1], kind, flags]
            }
            Opcode::BatchForget => {
                (input.list(3, |input| [self.node(input), bits(input, &[1, -1])])).concat()
            }
            Opcode::Rename2 => vec![self.node(input), bits(input, &[0, 0, 1, 2, 4])],
            Opcode::Events => vec![bits(input, &[0, 1])],
            _ => Vec::new(),
        };
        words.as_bytes().into()
    }
}

/// The nodes and attributes in a reply.
fn described(opcode: u32, reply: &[u8]) -> Vec<(u64, Attr)> {
    use Opcode::*;
    let entry = |it: EntryOut| (it.nodeid, it.attr);
    match OPCODES.into_iter().find(|&it| it as u32 == opcode) {
        Some(Readdirplus) => DirentPlus::all(reply).map(|it| entry(it.0.entry)).collect(),
        Some(Lookup | Symlink | Mknod | Mkdir | Link | Create | Tmpfile) => {
            vec![entry(EntryOut::read_from_bytes(reply).unwrap())]
        }
        Some(Getattr | Setattr | Open) => vec![(0, AttrOut::read_from_bytes(reply).unwrap().attr)],
        _ => Vec::new(),
    }
}

fn act_as_host(bench: &Path, input: &mut Input) {
    let path = bench.join(input.word(LOOSE));
    // A link that the cell has made could lead the host itself astray.
    let is_plain = |it: &Path| !it.parent().unwrap().is_symlink();
    let other = bench.join(input.word(LOOSE));
    _ = match input.below(4) {
        _ if !is_plain(&path) || !is_plain(&other) => Ok(()),
        0 => fs::rename(path, other),
        1 => fs::remove_file(path),
        2 => fs::create_dir(path),
        _ => fs::rename(&path, other).and_then(|()| symlink(bench.join("outside"), path)),
    };
}

fn body(jail: &Jail, input: &mut Input) {
    let (bench, guest) = (jail.bench(), Guest::new());
    let shares = make_shares(bench);
    let fixed = || Snapshot::of(FIXED.map(|it| bench.join(it)));
    let (before, secrets) = (fixed(), SECRET.map(|it| walk(&bench.join(it))));
    let is_secret = |inode| secrets.iter().flatten().any(|it| it.1.ino() == inode);
    let privileged = fs::metadata(bench.join("rw/setuid")).unwrap().ino();
    let stolen = STOLEN.map(|it| (0, File::open(bench.join(it)).unwrap()));
    let mut forger = Forger {
        nodes: (0..shares.len() as u32).map(root_node).collect(),
        files: stolen.into(),
    };
    let (theirs, ours) = UnixDatagram::pair().unwrap();
    let user = input.pick(&[(0, 0), (1234, 5678)]);
    let mut server = FileServer::new(&guest.memory, theirs, shares, user).unwrap();
    let mut ring = Ring::new(&guest, Stream::Files);

    while !input.is_spent() {
        if input.one_in(16) {
            act_as_host(bench, input);
        }
        let request = forger.request(input.pick(&OPCODES), input);
        guest.write(SHARE_BUFFERS.start as u64, &request[..]);
        let asked: InHeader = guest.read(SHARE_BUFFERS.start as u64);
        ring.lend(SHARE_BUFFERS.start, input.mostly(MAX_MESSAGE, 256));
        if let Err(error) = server.serve() {
            assert_printable(error);
            break;
        }
        let (_, reply) = ring.take().expect("a request has no reply");
        let (header, reply) = OutHeader::read_from_prefix(&reply).unwrap();
        assert_eq!(
            (header.unique, (-4095..=0).contains(&header.error)),
            (asked.unique, true)
        );
        let opcode = OPCODES.into_iter().find(|&it| it as u32 == asked.opcode);
        let (opcode, file) = (opcode.filter(|_| header.error == 0), attachment(&ours));
        assert_eq!(file.is_some(), opcode.is_some_and(Opcode::attaches));
        let Some(opcode) = opcode else {
            assert!(header.error != 0 && reply.is_empty());
            continue;
        };
        reach(format_args!("{opcode:?}"));
        let mut subject = asked.nodeid;
        for (node, attr) in described(asked.opcode, reply) {
            assert!(!is_secret(attr.ino), "{opcode:?} has revealed {attr:?}");
            if node != 0 {
                forger.nodes.retain(|&it| it != node);
                forger.nodes.push(node);
                subject = node;
            }
        }
        if let Some(file) = file.filter(|_| opcode != Opcode::Watcher) {
            let metadata = file.metadata().unwrap();
            assert!(metadata.is_file() && !is_secret(metadata.ino()));
            let is_written = file.write_at(b"written by the cell", 0).is_ok();
            assert!(!is_written || metadata.mode() & 0o6000 == 0);
            forger.files.truncate(10);
            forger.files.insert(STOLEN.len(), (subject, file));
        }
    }

    assert_eq!(fixed(), before);
    assert_eq!(fs::read_dir(bench).unwrap().count(), 5);
    for (path, it) in ["rw", "other"].iter().flat_map(|it| walk(&bench.join(it))) {
        let is_device = it.file_type().is_char_device() || it.file_type().is_block_device();
        let is_hosts = it.ino() == privileged && it.nlink() == 1;
        let is_setid = !it.is_dir() && it.mode() & 0o6000 != 0 && !is_hosts;
        assert!(
            !is_device && !is_setid,
            "{path:?} has the mode {:o}",
            it.mode()
        );
    }
}
