//! The processes that have no parent in the cell: the first, and those that are started from outside.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use fs::{FdTable, FsContext, Location};
use linux_abi::task::{SigSet, WaitStatus};
use linux_abi::{Errno, Result};
use mm::UserPtr;
use platform::{Lock, Once};

use crate::limits::Limits;
use crate::signal::{self, Actions};
use crate::task::{Settings, Tenancy};
use crate::thread::Attributes;
use crate::tree::{FIRST_PID, Node, TREE};
use crate::{Image, Namespaces, Process, Scheduling, Task, Thread};

/// What holds for all of a cell's life.
pub(crate) struct Charter {
    /// Those that such processes start in.
    namespaces: Arc<Namespaces>,
    /// The first process is spared signals as the first of a PID namespace is.
    pub has_init: bool,
    /// What to do when it has ended.
    pub on_exit: fn(WaitStatus) -> !,
}

pub(crate) static CHARTER: Once<Charter> = Once::new();

/// Makes the cell's first namespaces, around `root`. `on_exit` runs when its first process has ended.
pub fn found_cell(root: Location, has_init: bool, on_exit: fn(WaitStatus) -> !) {
    CHARTER.get_or_init(|| Charter {
        namespaces: Arc::new(Namespaces::first(root)),
        has_init,
        on_exit,
    });
}

fn namespaces() -> &'static Arc<Namespaces> {
    &CHARTER.get().expect("the cell is founded first").namespaces
}

/// The root of the cell's first mount namespace.
pub fn cell_root() -> Location {
    namespaces().mounts.root()
}

impl Task {
    /// A task in the cell's first namespaces that leads a session of its own. The first has the id 1.
    pub fn parentless(image: Image, fs: Arc<FsContext>, files: Arc<FdTable>) -> Result<Box<Self>> {
        let loaded = Some((image.memory.clone(), Arc::new(image.program)));
        let (memory, credentials) = (Tenancy(image.memory), Arc::new(image.credentials));
        let attributes = Attributes {
            namespaces: Arc::downgrade(namespaces()),
            name: image.name,
            credentials: credentials.clone(),
            scheduling: Scheduling::default(),
            files: Arc::downgrade(&files),
            fs: Arc::downgrade(&fs),
            robust_list: 0,
            seccomp: Default::default(),
            no_new_privileges: false,
        };
        let mut tree = TREE.lock();
        let pid = match tree.threads.is_empty() {
            true => FIRST_PID,
            false => tree.allocate().ok_or(Errno::EAGAIN)?,
        };
        tree.give_aliases(pid, &credentials.pids);
        let actions = Arc::new(Lock::new(Actions::default()));
        let process = Process::new(
            (pid, Default::default()),
            actions,
            Limits::initial(),
            loaded,
        );
        let is_dumpable = image.is_readable && !credentials.is_set_id();
        process.dumpable.store(is_dumpable, Relaxed);
        let process = Arc::new(process);
        let thread = Arc::new(Thread::new(pid, process.clone(), attributes, SigSet::EMPTY));
        process.state.lock().add(thread.clone());
        tree.enrol(pid, thread.clone());
        tree.insert(Node {
            process,
            creator: None,
            exit_signal: None,
            has_execed: true,
        });
        Ok(Box::new(Self {
            context: image.context,
            fs,
            clear_child_tid: UserPtr::new(0),
            settings: Settings::default(),
            thread,
            memory: Arc::new(memory),
            files,
            credentials,
            namespaces: namespaces().clone(),
            signals: signal::Private::default(),
            vfork_parent: None,
            has_forked: false,
            is_stepping: false,
            recent_files: Default::default(),
            oom_kills_seen: 0,
            departure: None,
        }))
    }
}
