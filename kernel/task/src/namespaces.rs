//! The namespaces that a task is in, and how it comes to be in others. Its user and PID namespaces are
//! in its credentials.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::any::Any;

use fs::{FsContext, MountTree, Namespace, Pids, Users};
use linux_abi::system::UtsField;
use linux_abi::task::CloneFlags;
use linux_abi::{Capabilities, Errno, Result, SecureBits};
use platform::{Lock, Once};

use crate::{Credentials, Task, Thread};

/// The host's name and the domain's.
pub type Names = Lock<[UtsField; 2]>;
/// The objects of IPC, which a higher layer makes when they are first needed.
pub type Objects = Once<Box<dyn Any + Send + Sync>>;

/// One of each kind.
#[derive(Clone)]
#[allow(missing_docs, reason = "namespaces(7) describes them")]
pub struct Namespaces {
    pub mounts: Arc<Namespace<MountTree>>,
    pub names: Arc<Namespace<Names>>,
    pub ipc: Arc<Namespace<Objects>>,
    /// A cell has one cgroup, so these differ only in their numbers.
    pub cgroups: Arc<Namespace<()>>,
    /// The PID namespace of its children.
    pub child_pids: Pids,
}

/// A namespace of any kind that can be joined.
#[derive(Clone)]
#[allow(missing_docs, reason = "as above")]
pub enum AnyNamespace {
    Users(Users),
    Mounts(Arc<Namespace<MountTree>>),
    Names(Arc<Namespace<Names>>),
    Ipc(Arc<Namespace<Objects>>),
    Pids(Pids),
    Cgroups(Arc<Namespace<()>>),
}

impl AnyNamespace {
    /// Its kind, its inode's number, and the user namespace in which it was made.
    pub fn identity(&self) -> (CloneFlags, u64, Option<Users>) {
        fn of<T>(kind: CloneFlags, it: &Namespace<T>) -> (CloneFlags, u64, Option<Users>) {
            (kind, it.number, Some(it.owner.clone()))
        }
        match self {
            Self::Users(it) => (CloneFlags::NEWUSER, it.number(), it.parent().cloned()),
            Self::Pids(it) => (CloneFlags::NEWPID, it.number(), Some(it.owner())),
            Self::Mounts(it) => of(CloneFlags::NEWNS, it),
            Self::Names(it) => of(CloneFlags::NEWUTS, it),
            Self::Ipc(it) => of(CloneFlags::NEWIPC, it),
            Self::Cgroups(it) => of(CloneFlags::NEWCGROUP, it),
        }
    }
}

impl Namespaces {
    pub(crate) fn first(root: fs::Location) -> Self {
        fn new<T>(body: T) -> Arc<Namespace<T>> {
            Arc::new(Namespace::new(Users::default(), body))
        }
        let mut none: UtsField = [0; _];
        none[..6].copy_from_slice(b"(none)");
        Self {
            mounts: new(MountTree::new(root)),
            names: new(Lock::new([none; 2])),
            ipc: new(Once::new()),
            cgroups: new(()),
            child_pids: Pids::default(),
        }
    }
}

/// Gives `who` every capability in a user namespace, and none outside it.
fn enter(who: &mut Credentials, users: Users) {
    [who.effective, who.permitted, who.bounding] = [Capabilities::all(); 3];
    (who.inheritable, who.ambient) = Default::default();
    (who.secure_bits, who.users) = (SecureBits::empty(), users);
}

impl Thread {
    /// Its namespaces, unless it has ended.
    pub fn namespaces(&self) -> Option<Arc<Namespaces>> {
        self.attributes.lock().namespaces.upgrade()
    }
}

impl Task {
    /// Its namespaces.
    #[inline]
    pub fn namespaces(&self) -> &Namespaces {
        &self.namespaces
    }

    /// What it would have with a new namespace of each kind in `flags`. `context`, which no other task
    /// has, moves into a new tree of mounts.
    pub(crate) fn with_new(
        &self,
        flags: CloneFlags,
        context: &FsContext,
    ) -> Result<(Credentials, Namespaces)> {
        let (mut who, mut new) = (self.credentials().clone(), self.namespaces().clone());
        let has = |kind| flags.intersects(kind);
        if has(CloneFlags::NEWUSER) {
            // It could otherwise leave a `chroot`.
            if !context.root().is(&new.mounts.root()) {
                return Err(Errno::EPERM);
            }
            enter(&mut who, Users::nested(self.credentials())?);
        }
        if !who.can_here(Capabilities::SYS_ADMIN) {
            return Err(Errno::EPERM);
        }
        if has(CloneFlags::NEWNET | CloneFlags::NEWTIME) {
            return Err(Errno::EINVAL);
        }
        let owner = || who.users.clone();
        if has(CloneFlags::NEWPID) {
            if new.child_pids.number() != who.pids.number() {
                return Err(Errno::EINVAL);
            }
            new.child_pids = who.pids.nested(owner())?;
        }
        if has(CloneFlags::NEWUTS) {
            new.names = Arc::new(Namespace::new(
                owner(),
                Lock::new(*self.namespaces.names.lock()),
            ));
        }
        if has(CloneFlags::NEWIPC) {
            new.ipc = Arc::new(Namespace::new(owner(), Once::new()));
        }
        if has(CloneFlags::NEWCGROUP) {
            new.cgroups = Arc::new(Namespace::new(owner(), ()));
        }
        if has(CloneFlags::NEWNS) {
            let tree = new
                .mounts
                .copy(context, new.mounts.owner.number() != who.users.number());
            new.mounts = Arc::new(Namespace::new(owner(), tree));
        }
        Ok((who, new))
    }

    /// The part of `unshare` that is about namespaces.
    pub fn unshare_namespaces(&mut self, flags: CloneFlags) -> Result<()> {
        if flags.contains(CloneFlags::NEWUSER) && self.process().thread_count() != 1 {
            return Err(Errno::EINVAL);
        }
        let is_alone = flags.intersects(CloneFlags::NEWUSER | CloneFlags::NEWNS);
        let context = if is_alone {
            self.fs.fork()
        } else {
            self.fs.clone()
        };
        let (who, new) = self.with_new(flags, &context)?;
        self.set_context(context);
        self.move_to(who, new);
        Ok(())
    }

    /// `setns`, for all of these or for none. A user namespace comes first.
    pub fn join(&mut self, targets: impl IntoIterator<Item = AnyNamespace>) -> Result<()> {
        let (mut who, mut new, mut root) =
            (self.credentials().clone(), self.namespaces().clone(), None);
        let shares_context = Arc::strong_count(&self.fs) > 1;
        for target in targets {
            let is_allowed = match (&target, target.identity().2) {
                (AnyNamespace::Users(users), _) => {
                    if users.number() == who.users.number()
                        || shares_context
                        || self.process().thread_count() != 1
                    {
                        return Err(Errno::EINVAL);
                    }
                    who.can_in(users, Capabilities::SYS_ADMIN)
                }
                (_, owner) => {
                    who.can_here(Capabilities::SYS_ADMIN)
                        && owner.is_some_and(|it| who.can_in(&it, Capabilities::SYS_ADMIN))
                }
            };
            match target {
                _ if !is_allowed => return Err(Errno::EPERM),
                AnyNamespace::Mounts(_) if !who.can_here(Capabilities::SYS_CHROOT) => {
                    return Err(Errno::EPERM);
                }
                AnyNamespace::Mounts(_) if shares_context => return Err(Errno::EINVAL),
                AnyNamespace::Pids(pids) if !pids.is_within(&who.pids) => {
                    return Err(Errno::EINVAL);
                }
                AnyNamespace::Users(users) => enter(&mut who, users),
                AnyNamespace::Mounts(mounts) => (root, new.mounts) = (Some(mounts.root()), mounts),
                AnyNamespace::Names(names) => new.names = names,
                AnyNamespace::Ipc(ipc) => new.ipc = ipc,
                AnyNamespace::Pids(pids) => new.child_pids = pids,
                AnyNamespace::Cgroups(cgroups) => new.cgroups = cgroups,
            }
        }
        if let Some(root) = root {
            self.fs.set_root(root.clone());
            self.fs.set_cwd(root);
        }
        self.move_to(who, new);
        Ok(())
    }

    fn move_to(&mut self, who: Credentials, new: Namespaces) {
        if new.ipc.number != self.namespaces.ipc.number {
            self.process().undo_semaphores();
        }
        self.set_credentials(who);
        self.namespaces = Arc::new(new);
        self.thread.attributes.lock().namespaces = Arc::downgrade(&self.namespaces);
    }
}
