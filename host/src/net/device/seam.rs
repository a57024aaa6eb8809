//! The network's device without its threads, so that a run can be repeated.

use std::fs::File;
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};

use super::{Device, Poller};
use crate::error::{Context, Result};
use crate::memory::Memory;
use crate::net::{Network, Plan};
use crate::notices::Outlet;

/// The monitor's end of a cell's link.
pub struct Link {
    device: Device,
    poller: Poller,
}

impl Link {
    /// One for this network, or without any a mirror. What is refused is told to `errors`.
    pub fn new(memory: &Arc<Memory>, network: Option<&Network>, errors: File) -> Result<Self> {
        let plan = match network {
            Some(network) => Plan::new(network, false)?.expect("it has more than loopback"),
            None => Plan::mirror(false)?,
        };
        let (file, is_raw) = (errors.into(), false);
        let poller = Poller::new().context("make a poller")?;
        let backend = plan.end.into_backend(&poller, Outlet { file, is_raw });
        let backend = backend.context("start the network")?;
        let device = Device::new(memory, backend, plan.interface.mtu);
        Ok(Self { device, poller })
    }

    /// Takes one turn at the sockets and the queues. Returns whether another is due.
    pub fn serve(&mut self) -> Result<bool> {
        let (mut events, now) = (Vec::with_capacity(256), Timespec::default());
        _ = epoll::wait(&self.poller.0, spare_capacity(&mut events), Some(&now));
        for event in events {
            self.device.backend.note(event.data.u64(), event.flags);
        }
        Ok(self.device.serve()?.has_more)
    }

    /// Does what is done when the kernel has been stopped without warning.
    pub fn abandon(&mut self) {
        self.device.backend.abandon();
    }

    /// How many of the cell's bytes it keeps.
    pub fn unsent(&self) -> usize {
        self.device.backend.unsent()
    }
}
