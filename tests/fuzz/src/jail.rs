//! Where the targets run: a root that is a small tmpfs, and a network that has only loopback.
//!
//! The process keeps the capabilities that make a monitor that is root dangerous to files, and loses
//! those by which it could mount or leave. It has no `/dev` and no `/sys`, and of `/proc` only itself.

use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io, mem};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{getegid, geteuid, pivot_root};
use rustix::thread::{self, CapabilitySet, UnshareFlags};

/// An address of the jail's own that isn't loopback's. It is one of those kept for documentation.
pub const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 7);

const KEPT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW);

/// The proof that this process is in one.
pub struct Jail(());

impl Jail {
    /// Puts this process, which must have one thread, in a new one. Of the machine's files it then
    /// has only those at the canonical paths in `shown`.
    pub fn enter(shown: &[PathBuf]) -> io::Result<Self> {
        if fs::read_dir("/proc/self/task")?.count() != 1 {
            return Err(io::Error::other("other threads would stay outside"));
        }
        make_namespaces()?;
        change_root(shown)?;
        paracell::seams::raise_loopback()?;
        add_own_address()?;
        let mut sets = thread::capabilities(None)?;
        (sets.effective, sets.permitted) = (sets.effective & KEPT, sets.permitted & KEPT);
        sets.inheritable = CapabilitySet::empty();
        thread::set_capabilities(None, sets)?;
        Ok(Self(()))
    }

    /// Empties the directory that a run has for its files, and returns it.
    pub(crate) fn bench(&self) -> &'static Path {
        let path = Path::new("/bench");
        fs::remove_dir_all(path).and(fs::create_dir(path)).unwrap();
        path
    }
}

/// A user namespace is the last resort, since there the host would refuse what the monitor should.
fn make_namespaces() -> io::Result<()> {
    let (wanted, uid, gid) = (
        UnshareFlags::NEWNS | UnshareFlags::NEWNET,
        geteuid(),
        getegid(),
    );
    // SAFETY: the descriptor table stays as it is.
    let unshare = |flags| unsafe { thread::unshare_unsafe(flags) };
    if unshare(wanted).is_err() {
        unshare(wanted | UnshareFlags::NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("0 {} 1", uid.as_raw()))?;
        fs::write("/proc/self/gid_map", format!("0 {} 1", gid.as_raw()))?;
    }
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    Ok(mount::mount_change("/", private)?)
}

fn change_root(shown: &[PathBuf]) -> io::Result<()> {
    let (myself, workdir) = (fs::canonicalize("/proc/self")?, env::current_dir()?);
    // They are opened first, as the new root may cover them.
    let open = |path: &PathBuf| -> io::Result<(PathBuf, bool, OwnedFd)> {
        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok((path.clone(), path.is_dir(), file))
    };
    let sources: io::Result<Vec<_>> = shown.iter().chain([&myself]).map(open).collect();
    let (top, flags) = (env::temp_dir(), MountFlags::NODEV | MountFlags::NOSUID);
    mount::mount("jail", &top, "tmpfs", flags, c"size=16m,nr_inodes=16k")?;
    env::set_current_dir(top)?;
    let inside = |path: &Path| Path::new(".").join(path.strip_prefix("/").unwrap_or(path));
    for folder in [&workdir, Path::new("/bench"), Path::new("/etc")] {
        fs::create_dir_all(inside(folder))?;
    }
    let sources = sources?;
    for (path, is_directory, _) in &sources {
        match (is_directory, path.parent()) {
            (false, Some(parent)) => {
                fs::create_dir_all(inside(parent)).and_then(|()| fs::write(inside(path), ""))?
            }
            _ => fs::create_dir_all(inside(path))?,
        }
    }
    for (path, _, file) in &sources {
        mount::mount_bind(format!("/proc/self/fd/{}", file.as_raw_fd()), inside(path))?;
    }
    symlink(&myself, "proc/self").and(symlink(&myself, "proc/thread-self"))?;
    pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    env::set_current_dir(workdir)
}

fn add_own_address() -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    // SAFETY: zeros are a valid request.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[..4].copy_from_slice(&b"lo:1".map(|it| it as libc::c_char));
    let (sa_family, mut sa_data) = (libc::AF_INET as u16, [0; 14]);
    sa_data[2..6].copy_from_slice(&OWN_ADDRESS.octets().map(|it| it as libc::c_char));
    request.ifr_ifru.ifru_addr = libc::sockaddr { sa_family, sa_data };
    // SAFETY: the request takes an `ifreq`.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFADDR, &raw const request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
