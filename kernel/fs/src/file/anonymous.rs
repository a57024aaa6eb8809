//! Files that no path leads to. They are on mounts outside the tree, so that every open file has a
//! [`Location`], and `fstat` and `/proc/self/fd` have no special case.

use alloc::boxed::Box;
use alloc::sync::Arc;

use linux_abi::fs::{FileType, MountFlags, OpenFlags};
use linux_abi::general::ANON_INODE_FS_MAGIC;
use platform::Once;

use crate::vfs::{Dentry, Mount, Standing};
use crate::{Attributes, Credentials, File, FileOps, Inode, Location, Node, Volume};

/// A volume outside the tree, which is made when it is first used.
pub struct Hidden {
    make: fn() -> Arc<Volume>,
    mount: Once<Arc<Mount>>,
}

/// A node that does nothing.
struct Inert;

impl Node for Inert {}

impl Hidden {
    /// The volume that `make` will make.
    pub const fn new(make: fn() -> Arc<Volume>) -> Self {
        Self {
            make,
            mount: Once::new(),
        }
    }

    fn mount(&self) -> &Arc<Mount> {
        self.mount.get_or_init(|| {
            let volume = &(self.make)();
            let (number, kind) = (volume.new_number(), FileType::Anonymous);
            let root = Inode::new(volume, Attributes::of_root(number, kind, 0o600), Inert);
            Mount::new(root, b"", MountFlags::empty())
        })
    }

    /// A file here that everyone may read, and that is the same as any other with its number.
    pub fn numbered(&self, number: u64, node: impl Node) -> Arc<Inode> {
        let attributes = Attributes::of_root(number, FileType::Regular, 0o444);
        Inode::new(self.mount().root.inode.volume(), attributes, node)
    }

    /// A new file here that belongs to `who`.
    pub fn inode(
        &self,
        who: &Credentials,
        kind: FileType,
        mode: u32,
        node: impl Node,
    ) -> Arc<Inode> {
        self.inode_as(None, who, kind, mode, node)
    }

    /// The same, perhaps with another's number.
    pub(crate) fn inode_as(
        &self,
        number: Option<u64>,
        who: &Credentials,
        kind: FileType,
        mode: u32,
        node: impl Node,
    ) -> Arc<Inode> {
        let volume = self.mount().root.inode.volume();
        let number = number.unwrap_or_else(|| volume.new_number());
        let (uid, gid) = (who.user.fs, who.group.fs);
        Inode::new(
            volume,
            Attributes {
                number,
                kind,
                mode,
                uid,
                gid,
            },
            node,
        )
    }

    /// A location that shows as `description`.
    pub fn described(&self, inode: Arc<Inode>, description: &[u8]) -> Location {
        Location {
            mount: self.mount().hold(),
            dentry: Dentry::new(inode, None, description, Standing::Loose),
        }
    }

    /// A location that shows as a deleted file of this name.
    pub fn deleted(&self, inode: Arc<Inode>, name: &[u8]) -> Location {
        let mount = self.mount();
        Location {
            mount: mount.hold(),
            dentry: Dentry::new(inode, Some(&mount.root), name, Standing::Removed),
        }
    }
}

impl File {
    /// A file that is only its behaviour, with a name such as `[eventfd]`. All share one inode.
    pub fn anonymous(name: &str, ops: impl FileOps, flags: OpenFlags) -> Arc<Self> {
        static VOLUME: Hidden = Hidden::new(|| Volume::new("anon_inodefs", ANON_INODE_FS_MAGIC));
        let description = ["anon_inode:", name].concat();
        let location = VOLUME.described(VOLUME.mount().root.inode.clone(), description.as_bytes());
        Self::new(location, flags, Box::new(ops))
    }
}
