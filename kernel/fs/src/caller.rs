//! What files need to know about the task that uses them. Tasks are a layer above.

use alloc::sync::Arc;

use linux_abi::Capabilities;
use linux_abi::task::Signal;

use crate::{Confined, Credentials, FsContext, Location};

/// The task on whose behalf an operation runs.
pub trait Caller {
    /// Who it acts as.
    fn credentials(&self) -> &Credentials;
    /// Where its paths start.
    fn context(&self) -> &FsContext;
    /// Its process's id.
    fn pid(&self) -> u32;
    /// Its own id.
    fn tid(&self) -> u32;
    /// `RLIMIT_FSIZE`.
    fn file_size_limit(&self) -> u64;
    /// Sends it a signal. No lock is held.
    fn raise(&self, signal: Signal);
    /// The limits on its walks.
    fn confinement(&self) -> Option<&Confined<'_>> {
        None
    }
}

/// The kernel itself, with every capability and no umask. It isn't a task, so it has no ids and
/// gets no signals.
pub struct Privileged {
    credentials: Credentials,
    context: Arc<FsContext>,
}

impl Privileged {
    /// A caller whose root and working directory are `root`.
    pub fn new(root: Location) -> Self {
        let mut credentials = Credentials::new(0, 0);
        credentials.effective = Capabilities::all();
        let context = FsContext::new(root);
        context.set_umask(0);
        Self {
            credentials,
            context,
        }
    }
}

impl Caller for Privileged {
    fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    fn context(&self) -> &FsContext {
        &self.context
    }

    fn pid(&self) -> u32 {
        0
    }

    fn tid(&self) -> u32 {
        0
    }

    fn file_size_limit(&self) -> u64 {
        u64::MAX
    }

    fn raise(&self, _: Signal) {}
}

/// A caller with other credentials than its own.
pub struct Impersonation<'a> {
    /// The caller.
    pub caller: &'a dyn Caller,
    /// Who it acts as instead.
    pub credentials: Credentials,
}

impl Caller for Impersonation<'_> {
    fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    fn context(&self) -> &FsContext {
        self.caller.context()
    }

    fn pid(&self) -> u32 {
        self.caller.pid()
    }

    fn tid(&self) -> u32 {
        self.caller.tid()
    }

    fn file_size_limit(&self) -> u64 {
        self.caller.file_size_limit()
    }

    fn raise(&self, signal: Signal) {
        self.caller.raise(signal);
    }
}
