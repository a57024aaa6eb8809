//! The container's files as the host can see them: a mount namespace whose root is the bundle's, with
//! the bundle's binds on it. Nothing runs there, but an engine enters it to copy files, as podman does.
//! Making it also makes the mount points.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, mkdirat, mknodat, open, openat2};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{chdir, chroot, fchdir, pivot_root};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::error::{Context, Result, checked, printable};

pub struct Plan {
    pub rootfs: PathBuf,
    pub read_only: bool,
    /// In order, at absolute paths that have no links.
    pub mounts: Vec<(PathBuf, Shown)>,
    /// A directory to make.
    pub workdir: Option<PathBuf>,
}

pub enum Shown {
    /// The cell has files there that the host hasn't. It is empty and read-only, so that a copy into
    /// it fails.
    Nothing,
    Host {
        source: PathBuf,
        is_directory: bool,
        read_only: bool,
    },
}

/// One that has been made, and not yet entered.
pub struct View {
    root: OwnedFd,
    /// The mounts that become read-only once all the mount points are there.
    unsealed: Vec<OwnedFd>,
}

fn path_of(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

impl Plan {
    /// Gives the calling thread, and no other, a mount namespace with all the mounts.
    pub fn carry_out(&self) -> Result<View> {
        // SAFETY: the descriptor table stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.context("make a mount namespace")?;
        let inward = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
        let root = mount::mount_change("/", inward)
            .and_then(|()| mount::mount_bind_recursive(&self.rootfs, &self.rootfs))
            .and_then(|()| open(&self.rootfs, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()));
        let (root, unsealed) = (root.context("mount root.path")?, Vec::new());
        let (mut view, mut void) = (View { root, unsealed }, None);
        for (path, shown) in &self.mounts {
            let is_void = matches!(shown, Shown::Nothing);
            // A void within the last one only needs its place.
            let added = match void.filter(|&it: &&PathBuf| is_void && path.starts_with(it)) {
                Some(_) => view.reach(path, true).map(drop).map_err(Into::into),
                None => view
                    .add(path, shown)
                    .inspect(|()| void = is_void.then_some(path)),
            };
            added.context(format_args!("mount at {}", printable(path)))?;
        }
        if let Some(path) = &self.workdir {
            view.reach(path, true)
                .context(format_args!("make process.cwd, {}", printable(path)))?;
        }
        if self.read_only {
            view.unsealed
                .push(view.root.try_clone().context("copy a descriptor")?);
        }
        Ok(view)
    }
}

impl View {
    /// Opens a path, which is made if it is missing. The files may be changing, so no link is followed.
    fn reach(&self, path: &Path, is_directory: bool) -> rustix::io::Result<OwnedFd> {
        let bounds = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        let open = |at: &OwnedFd, name: &OsStr| {
            openat2(
                at,
                name,
                OFlags::PATH | OFlags::CLOEXEC,
                Mode::empty(),
                bounds,
            )
        };
        let (mut at, mut names) = (
            open(&self.root, ".".as_ref())?,
            path.iter().skip(1).peekable(),
        );
        while let Some(name) = names.next() {
            at = open(&at, name).or_else(|_| {
                match is_directory || names.peek().is_some() {
                    true => mkdirat(&at, name, Mode::from_raw_mode(0o755)),
                    false => mknodat(
                        &at,
                        name,
                        FileType::RegularFile,
                        Mode::from_raw_mode(0o644),
                        0,
                    ),
                }
                .or_else(|errno| (errno == Errno::EXIST).then_some(()).ok_or(errno))?;
                open(&at, name)
            })?;
        }
        Ok(at)
    }

    fn add(&mut self, path: &Path, shown: &Shown) -> io::Result<()> {
        let is_directory = !matches!(
            shown,
            Shown::Host {
                is_directory: false,
                ..
            }
        );
        let point = self.reach(path, is_directory)?;
        match shown {
            Shown::Nothing => {
                mount::mount(
                    "none",
                    path_of(&point),
                    "tmpfs",
                    MountFlags::NOSUID | MountFlags::NODEV,
                    c"size=4k",
                )?;
                self.unsealed.push(self.reach(path, true)?);
            }
            Shown::Host {
                source, read_only, ..
            } => {
                mount::mount_bind_recursive(source, path_of(&point))?;
                if *read_only {
                    seal(&self.reach(path, is_directory)?, true)?;
                }
            }
        }
        Ok(())
    }

    /// Makes it the thread's root, and the namespace's.
    pub fn enter(self) -> Result<()> {
        let enter = || {
            self.unsealed.iter().try_for_each(|top| seal(top, false))?;
            fchdir(&self.root)?;
            match pivot_root(".", ".") {
                Ok(()) => mount::unmount(".", UnmountFlags::DETACH),
                // The first root of all can only be covered.
                Err(Errno::INVAL) => mount::mount_move(".", "/").and_then(|()| chroot(".")),
                Err(errno) => Err(errno),
            }?;
            chdir("/")
        };
        enter().context("enter root.path")
    }
}

/// Makes a mount read-only, and leaves its other flags as they are.
fn seal(top: &OwnedFd, is_recursive: bool) -> rustix::io::Result<()> {
    let attributes = [libc::MOUNT_ATTR_RDONLY, 0, 0, 0];
    let flags = libc::AT_EMPTY_PATH | if is_recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (top.as_raw_fd(), size_of_val(&attributes));
    // SAFETY: `attributes` is a `struct mount_attr`.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            fd,
            c"".as_ptr(),
            flags,
            attributes.as_ptr(),
            size,
        )
    })
    .map(drop)
}
