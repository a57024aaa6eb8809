//! Flags of the file calls.

use bitflags::bitflags;
use linux_raw_sys::general as raw;

bitflags! {
    /// `O_*`. The lowest two bits are a number, the access mode.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct OpenFlags: u32 {
        /// For writing only.
        const WRONLY = raw::O_WRONLY;
        /// For reading and writing.
        const RDWR = raw::O_RDWR;
        /// Make the file if it is missing.
        const CREAT = raw::O_CREAT;
        /// With `CREAT`: fail if it exists.
        const EXCL = raw::O_EXCL;
        /// Don't take a terminal as the controlling one.
        const NOCTTY = raw::O_NOCTTY;
        /// Empty the file.
        const TRUNC = raw::O_TRUNC;
        /// Write at the end.
        const APPEND = raw::O_APPEND;
        /// Fail with `EAGAIN` rather than wait.
        const NONBLOCK = raw::O_NONBLOCK;
        /// Writes reach storage with all their metadata.
        const SYNC = raw::O_SYNC;
        /// Writes reach storage.
        const DSYNC = raw::O_DSYNC;
        /// Send `SIGIO` when ready.
        const ASYNC = raw::FASYNC;
        /// Bypass the cache. For a pipe: keep writes apart, as packets.
        const DIRECT = raw::O_DIRECT;
        /// Offsets have 64 bits.
        const LARGEFILE = raw::O_LARGEFILE;
        /// With `DIRECTORY`: make a file without a name there.
        const TMPFILE = raw::__O_TMPFILE;
        /// It must be a directory.
        const DIRECTORY = raw::O_DIRECTORY;
        /// Don't follow a final symbolic link.
        const NOFOLLOW = raw::O_NOFOLLOW;
        /// Reads leave the access time alone.
        const NOATIME = raw::O_NOATIME;
        /// Close the descriptor at `execve`.
        const CLOEXEC = raw::O_CLOEXEC;
        /// Only name the file.
        const PATH = raw::O_PATH;
    }

    /// `AT_*`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct AtFlags: u32 {
        /// Don't follow a final symbolic link.
        const SYMLINK_NOFOLLOW = raw::AT_SYMLINK_NOFOLLOW;
        /// For `unlinkat`: remove a directory.
        const REMOVEDIR = raw::AT_REMOVEDIR;
        /// For `faccessat2`: check with the effective ids.
        const EACCESS = raw::AT_EACCESS;
        /// For `linkat`: follow a final symbolic link.
        const SYMLINK_FOLLOW = raw::AT_SYMLINK_FOLLOW;
        /// Don't trigger an automount.
        const NO_AUTOMOUNT = raw::AT_NO_AUTOMOUNT;
        /// An empty path names the descriptor itself.
        const EMPTY_PATH = raw::AT_EMPTY_PATH;
        /// For `statx`: ask a remote filesystem again.
        const STATX_FORCE_SYNC = raw::AT_STATX_FORCE_SYNC;
        /// For `statx`: cached attributes will do.
        const STATX_DONT_SYNC = raw::AT_STATX_DONT_SYNC;
    }

    /// What may be done to a file: `R_OK`, `W_OK` and `X_OK`, laid out as in a mode.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u32 {
        /// Read it, or list a directory.
        const READ = raw::R_OK;
        /// Write it, or change a directory's names.
        const WRITE = raw::W_OK;
        /// Run it, or search a directory.
        const EXECUTE = raw::X_OK;
    }

    /// `RENAME_*`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RenameFlags: u32 {
        /// Fail if the new name exists.
        const NOREPLACE = raw::RENAME_NOREPLACE;
        /// Swap the two.
        const EXCHANGE = raw::RENAME_EXCHANGE;
        /// Leave a whiteout, the character device 0:0, at the old name.
        const WHITEOUT = raw::RENAME_WHITEOUT;
    }

    /// The `MS_*` flags that restrict a mount. `statfs` reports them in the same bits.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct MountFlags: u32 {
        /// Nothing may change.
        const RDONLY = raw::MS_RDONLY;
        /// Set-id bits have no effect.
        const NOSUID = raw::MS_NOSUID;
        /// Devices can't be opened.
        const NODEV = raw::MS_NODEV;
        /// Nothing may be run.
        const NOEXEC = raw::MS_NOEXEC;
        /// Reads don't change the time of access.
        const NOATIME = raw::MS_NOATIME;
        /// The same, for directories only.
        const NODIRATIME = raw::MS_NODIRATIME;
    }

    /// `RESOLVE_*`: the limits that `openat2` puts on a path.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct ResolveFlags: u32 {
        /// It may not cross a mount.
        const NO_XDEV = raw::RESOLVE_NO_XDEV;
        /// It may not follow a link such as those in `/proc/self/fd`.
        const NO_MAGICLINKS = raw::RESOLVE_NO_MAGICLINKS;
        /// It may not follow any link.
        const NO_SYMLINKS = raw::RESOLVE_NO_SYMLINKS;
        /// It may not leave its start.
        const BENEATH = raw::RESOLVE_BENEATH;
        /// Its start is its root.
        const IN_ROOT = raw::RESOLVE_IN_ROOT;
        /// It may only use names that are cached.
        const CACHED = raw::RESOLVE_CACHED;
    }

    /// `FALLOC_FL_*`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct AllocateFlags: u32 {
        /// The file's length stays.
        const KEEP_SIZE = raw::FALLOC_FL_KEEP_SIZE;
        /// Free the range instead.
        const PUNCH_HOLE = raw::FALLOC_FL_PUNCH_HOLE;
    }

    /// `RWF_*`, for `preadv2` and `pwritev2`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RwFlags: u32 {
        /// A hint to poll the device.
        const HIPRI = 0x01;
        /// As `O_DSYNC`.
        const DSYNC = 0x02;
        /// As `O_SYNC`.
        const SYNC = 0x04;
        /// As `O_NONBLOCK`.
        const NOWAIT = 0x08;
        /// As `O_APPEND`.
        const APPEND = 0x10;
        /// Cancels `O_APPEND`.
        const NOAPPEND = 0x20;
    }

    /// `SPLICE_F_*`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SpliceFlags: u32 {
        /// A hint to move pages rather than copy them.
        const MOVE = raw::SPLICE_F_MOVE;
        /// Don't wait for the pipes.
        const NONBLOCK = raw::SPLICE_F_NONBLOCK;
        /// A hint that more follows.
        const MORE = raw::SPLICE_F_MORE;
        /// A hint that the caller won't use the pages again.
        const GIFT = raw::SPLICE_F_GIFT;
    }

    /// `F_SEAL_*`: what may no longer be done to a memfd.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Seals: u32 {
        /// Add seals.
        const SEAL = raw::F_SEAL_SEAL;
        /// Make it shorter.
        const SHRINK = raw::F_SEAL_SHRINK;
        /// Make it longer.
        const GROW = raw::F_SEAL_GROW;
        /// Write it.
        const WRITE = raw::F_SEAL_WRITE;
        /// Write it, except through mappings that exist.
        const FUTURE_WRITE = raw::F_SEAL_FUTURE_WRITE;
        /// Change its execute bits.
        const EXEC = raw::F_SEAL_EXEC;
    }
}

impl OpenFlags {
    /// For reading only.
    pub const RDONLY: Self = Self::empty();
    /// The bits of the access mode.
    pub const ACCMODE: Self = Self::WRONLY.union(Self::RDWR);

    /// Whether the access mode allows reading.
    pub const fn reads(self) -> bool {
        !self.intersects(Self::WRONLY.union(Self::PATH))
    }

    /// Whether the access mode allows writing.
    pub const fn writes(self) -> bool {
        self.contains(Self::WRONLY) != self.contains(Self::RDWR)
    }
}
