//! What the monitor does for the clients that want more than a description.

use hypercall::device::Command;
use hypercall::errand::Order;
use linux_abi::Capabilities;

use super::Monitor;
use crate::error::Result;
use crate::net::Plan;
use crate::outcome::End;
use crate::registry::{Granted, Phase, Wish};

const KILL: u8 = libc::SIGKILL as u8;

impl Monitor<'_> {
    /// Returns how the cell ends, if that was one of them.
    pub(super) fn grant_wishes(&mut self) -> Option<End> {
        for (wish, client) in self.desk.as_ref()?.wishes() {
            let granted = self.grant(wish);
            self.desk.as_ref()?.set_phase(self.phase());
            _ = client.send(granted);
        }
        (self.forwarded & 1 << KILL != 0).then_some(End::Killed(KILL))
    }

    fn phase(&self) -> Phase {
        match (self.warden.is_paused(), self.is_held) {
            (true, _) => Phase::Paused,
            (false, true) => Phase::Created,
            (false, false) => Phase::Running,
        }
    }

    fn grant(&mut self, wish: Wish) -> Granted {
        match (wish, self.phase()) {
            (Wish::Pause | Wish::Start | Wish::Errand | Wish::Snapshot, Phase::Paused) => {
                return Err("it is paused".into());
            }
            (Wish::Pause, _) => self.warden.set_paused(&self.cell.carriers.group, true),
            (Wish::Resume, Phase::Paused) => {
                self.warden.set_paused(&self.cell.carriers.group, false)
            }
            (Wish::Resume, _) => return Err("it is not paused".into()),
            (Wish::Start, Phase::Created) => {
                return self.release().map(Some).map_err(|it| it.to_string());
            }
            (Wish::Start, _) => return Err("it is running already".into()),
            (Wish::Signal(signal @ 1..=64, is_for_all), _) => {
                self.forwarded |= 1 << signal;
                self.control.send(match is_for_all {
                    true => Command::SignalAll(signal),
                    false => Command::Signal(signal),
                });
            }
            (Wish::Signal(signal @ 65.., _), _) => {
                return Err(format!("there is no signal {signal}"));
            }
            (Wish::Allow(wanted), _) => {
                let allowance = self.cell.limits.bound(wanted);
                self.warden.allowed = allowance.memory;
                self.control.send(Command::Allow(allowance));
            }
            (Wish::Signal(0, _) | Wish::Launch | Wish::Errand | Wish::Snapshot, _) => {}
        }
        Ok(None)
    }

    /// Gives a held cell the namespace's network as it is now.
    fn release(&mut self) -> Result<Order> {
        let rights =
            Capabilities::from_bits_truncate(self.boot_config.launch.capabilities.bounding);
        let plan = Plan::mirror(rights.contains(Capabilities::NET_BIND_SERVICE))?;
        let interface = Box::new(plan.interface.clone());
        self.network = Some(plan.start(&self.cell.memory, self.errors.clone())?);
        self.is_held = false;
        Ok(Order::Release(Some(interface)))
    }
}
