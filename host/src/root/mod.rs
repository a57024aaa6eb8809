//! The world that the program starts in: its files, user and environment.
//!
//! Every root is one share, the *base*, with a few entries over it. The base is an unpacked image,
//! a directory, or the host's own `/` seen through [`view::SYSTEM`].

pub mod command;
mod copy;
pub mod tree;
pub mod user;
pub mod view;
mod volumes;

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use hypercall::boot::{BootConfig, RootKind};
use hypercall::launch::{CapabilitySets, Launch};
use paracell_image::{Cache, Image, ImageConfig, Options};
use rustix::fs::Stat;

use self::tree::Tree;
use self::user::User;
use self::view::View;
use crate::config::{Config, Root};
use crate::error::{Context, Error, Result, printable};
use crate::net::Plan;
use crate::program::Search;
use crate::share::{Kind, Share};
use crate::snapshot::{Base, Origin, Role, Snapshot};

/// The usual `PATH`.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The files of `rootfs/skeleton`.
const SKELETON: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/skeleton.rs"));
/// Those of them that every root gets, as in a container.
const EVERY_ROOTS: [&str; 2] = ["/etc/hostname", "/etc/hosts"];
const HOSTNAME: &str = include_str!("../../../rootfs/skeleton/etc/hostname");
const HOSTS: &str = include_str!("../../../rootfs/skeleton/etc/hosts");

/// The default root's empty directories, which a source tree can't hold.
const DIRECTORIES: [(&str, u32); 9] = [
    ("/home", 0o755),
    ("/mnt", 0o755),
    ("/opt", 0o755),
    ("/root", 0o755),
    ("/run/lock", 0o1777),
    ("/var/cache", 0o755),
    ("/var/lib", 0o755),
    ("/var/log", 0o755),
    ("/var/tmp", 0o1777),
];
const LINKS: [(&str, &str); 3] = [
    ("/etc/mtab", "../proc/self/mounts"),
    ("/var/lock", "../run/lock"),
    ("/var/run", "../run"),
];

/// All that a cell is given.
#[derive(Default)]
pub struct World {
    pub boot_config: BootConfig,
    pub shares: Vec<Share>,
    /// The host's files that it runs: the program and its interpreters.
    pub executables: Vec<Stat>,
    /// Where its files come from, unless it is a container's.
    pub origin: Option<Origin>,
    /// What it is a copy of. Of `boot_config`, only what a [`Restoration`](hypercall::snapshot::Restoration) has is new then.
    pub snapshot: Option<Snapshot>,
    /// The file that it shares with its caller.
    pub mailbox: Option<OwnedFd>,
    /// It can't be removed from the cache while this is held.
    _image: Option<Image>,
}

impl World {
    /// One whose program the kernel will look for.
    pub fn of(boot_config: BootConfig, tree: Tree) -> Self {
        Self {
            boot_config: BootConfig {
                root: tree.root,
                ..boot_config
            },
            shares: tree.shares,
            executables: Vec::new(),
            origin: None,
            snapshot: None,
            mailbox: None,
            _image: None,
        }
    }

    pub fn new(config: &Config, network: Option<&Plan>) -> Result<Self> {
        let (mut tree, image) = base(&config.root)?;
        network.inspect(|plan| add_network_files(&mut tree, plan));
        tree.root.read_only = config.read_only;
        let mut roles = volumes::mount_all(&mut tree, &config.volumes)?;

        let blank = ImageConfig::default();
        let settings = image.as_ref().map_or(&blank, Image::config);
        let user = User::find(&tree, config.user.as_ref().unwrap_or(&settings.user))?;
        let args = command::arguments(config, settings)?;
        let env = command::environment(config, settings, &user.home)?;
        let workdir = command::workdir(config, settings);
        let path = env.iter().find(|(name, _)| *name == "PATH");
        let search = Search {
            tree: &mut tree,
            folders: path.expect("it has a default").1,
            workdir: &workdir,
            on_host: config.root == Root::Host,
        };
        let (program, executables) = search.find(&args[0])?;

        roles.resize(tree.shares.len() - 1, Role::Graft);

        let join = |(name, value)| [bytes(name), bytes(value)].join(&b'=');
        let launch = Launch {
            program: bytes(program),
            args: args.iter().map(bytes).collect(),
            env: env.into_iter().map(join).collect(),
            workdir: bytes(workdir),
            uid: user.uid,
            gid: user.gid,
            groups: user.groups,
            capabilities: CapabilitySets::bounded(user.uid, config.capabilities.bits()),
            ..Launch::default()
        };
        let boot_config = BootConfig {
            launch,
            hostname: HOSTNAME.trim().into(),
            strace: config.strace,
            root: tree.root,
            network: network.map(|plan| plan.interface.clone()),
            ..BootConfig::default()
        };
        Ok(Self {
            boot_config,
            shares: tree.shares,
            executables,
            origin: Some(Origin {
                base: describe_base(&config.root, image.as_ref()),
                shares: roles,
            }),
            snapshot: None,
            mailbox: None,
            _image: image,
        })
    }
}

fn add_network_files(tree: &mut Tree, plan: &Plan) {
    let mut add = |path, text: &str| tree.add(path, 0o644, RootKind::File(text.into()));
    add("/etc/resolv.conf", &plan.resolver);
    add("/etc/hosts", &[HOSTS, &plan.hosts].concat());
}

fn describe_base(root: &Root, image: Option<&Image>) -> Base {
    match root {
        Root::Host => Base::Host,
        Root::Directory(path) => Base::Directory(printable(path)),
        Root::Image { reference, .. } => Base::Image {
            name: printable(reference),
            id: image.map(|it| it.id().to_string()).unwrap_or_default(),
        },
    }
}

/// The tree before any volume or program is added.
fn base(root: &Root) -> Result<(Tree, Option<Image>)> {
    let default = *root == Root::Host;
    let view = if default { view::SYSTEM } else { View::All };
    let (path, kind, image) = match root {
        Root::Host => ("/".into(), Kind::Constant(view), None),
        Root::Directory(path) => (path.clone(), Kind::Constant(view), None),
        &Root::Image {
            ref reference,
            pull,
            progress,
        } => {
            let image =
                Cache::from_env().and_then(|it| it.get(reference, Options { pull, progress }));
            let image = image.map_err(|error| Error::Config(error.to_string()))?;
            let kind = Kind::Image(image.owners().clone());
            (image.root().into(), kind, Some(image))
        }
    };
    let share = open_directory(&path, kind);
    let mut tree = Tree::new(
        share.context(format_args!("use {} as a root", printable(&path)))?,
        view,
    );
    for &(path, text) in SKELETON {
        if default || EVERY_ROOTS.contains(&path) {
            tree.add_text(path, text);
        }
    }
    if default {
        tree.add_tmpfs("/tmp");
        for (path, mode) in DIRECTORIES {
            tree.add(path, mode, RootKind::Directory);
        }
        for (path, target) in LINKS {
            tree.add(path, 0o777, RootKind::Symlink(target.into()));
        }
    } else {
        tree.supply("/tmp", 0o1777, RootKind::Directory);
        tree.supply(LINKS[0].0, 0o777, RootKind::Symlink(LINKS[0].1.into()));
    }
    Ok((tree, image))
}

pub fn open_directory(path: &Path, kind: Kind) -> io::Result<Share> {
    let share = Share::open(path, kind)?;
    match share.is_directory() {
        true => Ok(share),
        false => Err(io::Error::other("not a directory")),
    }
}

pub fn bytes(text: impl AsRef<OsStr>) -> Vec<u8> {
    text.as_ref().as_bytes().into()
}
