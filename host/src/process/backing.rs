//! The file that is guest-physical memory.
//!
//! A private tmpfs allows huge binds whatever the host's settings, and its size is a hard cap. It
//! takes a user namespace; without one, a memfd will do. The tmpfs is never attached anywhere and
//! its file has no name, so both vanish with the last descriptor.
//!
//! Only [`Tmpfs::new`] allocates: the rest runs between `clone` and `execve`.

use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, Mode, OFlags, memfd_create, open, openat};
use rustix::io::{Errno, Result, write};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};
use rustix::process::{chroot, fchdir, getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// What a private tmpfs is made from.
pub struct Tmpfs {
    uid_map: String,
    gid_map: String,
    size: CString,
}

impl Tmpfs {
    /// One that holds at most `size` bytes.
    pub fn new(size: u64) -> Self {
        Self {
            // Anyone but root, who would regain capabilities at `execve`.
            uid_map: format!("1 {} 1", geteuid().as_raw()),
            gid_map: format!("1 {} 1", getegid().as_raw()),
            size: CString::new(size.to_string()).expect("digits are not NUL"),
        }
    }

    /// Moves the calling process to namespaces of its own, with the empty tmpfs as its root.
    /// Returns an empty file there, and whether it can have huge pages.
    pub fn enter(&self) -> Result<(OwnedFd, bool)> {
        // SAFETY: the descriptor table stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }?;
        set(c"/proc/self/setgroups", "deny")?;
        set(c"/proc/self/uid_map", &self.uid_map)?;
        set(c"/proc/self/gid_map", &self.gid_map)?;

        let tmpfs = mount::fsopen(c"tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        mount::fsconfig_set_string(&tmpfs, c"size", &*self.size)?;
        let huge = mount::fsconfig_set_string(&tmpfs, c"huge", c"advise").is_ok();
        mount::fsconfig_create(&tmpfs)?;
        let attributes = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
        let root = mount::fsmount(&tmpfs, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?;

        let flags = OFlags::TMPFILE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
        let file = openat(&root, c".", flags, Mode::RUSR | Mode::WUSR)?;
        fchdir(&root)?;
        chroot(c".")?;
        Ok((file, huge))
    }
}

fn set(path: &CStr, text: &str) -> Result<()> {
    let file = open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    write(file, text.as_bytes()).map(drop)
}

/// An empty memfd. Hosts before 6.3 don't know the flag that says whether it is for `execve`.
pub fn memfd(name: &CStr, executable: bool) -> Result<OwnedFd> {
    let purpose = match executable {
        true => MemfdFlags::EXEC,
        false => MemfdFlags::NOEXEC_SEAL,
    };
    match memfd_create(name, MemfdFlags::CLOEXEC | purpose) {
        Err(Errno::INVAL) => memfd_create(name, MemfdFlags::CLOEXEC),
        result => result,
    }
}
