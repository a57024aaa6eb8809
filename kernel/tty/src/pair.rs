//! A terminal whose master the kernel itself holds.

use alloc::boxed::Box;
use alloc::sync::Arc;

use fs::{Caller, Credentials, File};
use linux_abi::Result;
use linux_abi::fs::OpenFlags;
use linux_abi::terminal::WindowSize;
use task::Process;

use crate::devpts;
use crate::end::End;
use crate::pty::{Pty, Side};

/// Such a terminal. It hangs up when its master's file has gone.
pub struct Pair(Arc<Pty>);

impl Pair {
    /// Makes one that belongs to `owner`, and opens its master and its slave.
    pub fn open(kernel: &dyn Caller, owner: &Credentials) -> Result<(Self, [Arc<File>; 2])> {
        let (pty, flags) = (
            devpts::allocate(owner)?,
            OpenFlags::RDWR | OpenFlags::LARGEFILE,
        );
        let master = Box::new(End {
            pty: pty.clone(),
            side: Side::Master,
            reads: true,
        });
        pty.state.lock().unlocked = true;
        let location = devpts::locate(pty.number)?;
        let slave = End::open_slave(pty.clone(), kernel, flags)?;
        let files = [
            File::new(location.clone(), flags, master),
            File::new(location, flags, slave),
        ];
        Ok((Self(pty), files))
    }

    /// Makes it the controlling terminal of a session's leader.
    pub fn attach(&self, leader: &Process) -> Result<()> {
        leader.acquire_terminal(self.0.clone(), false)
    }

    /// Sets its size.
    pub fn resize(&self, size: WindowSize) {
        self.0.resize(size);
    }
}
