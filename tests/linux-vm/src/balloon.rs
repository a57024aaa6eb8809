//! A virtio-mmio balloon that never asks for memory. It is there for free page reporting: the guest lends
//! it large free blocks, which it gives back to the host.

use std::sync::Arc;

use anyhow::{Result, ensure};
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_bindings::virtio_ids::VIRTIO_ID_BALLOON;
use virtio_bindings::virtio_mmio::*;
use virtio_queue::{Queue, QueueT};

use crate::machine::Machine;

const VIRTIO_BALLOON_F_REPORTING: u32 = 5;
const FEATURES: u64 = 1 << VIRTIO_F_VERSION_1 | 1 << VIRTIO_BALLOON_F_REPORTING;
const QUEUE_SIZE: u16 = 64;
/// It follows the queues for inflating and deflating.
const REPORTS: usize = 2;

pub struct Balloon {
    machine: Arc<Machine>,
    line: u32,
    queues: [Queue; 3],
    chosen_queue: usize,
    chosen_features: u32,
    status: u32,
    interrupts: u32,
}

impl Balloon {
    pub fn new(machine: Arc<Machine>, line: u32) -> Result<Self> {
        let queue = || Queue::new(QUEUE_SIZE);
        Ok(Self {
            machine,
            line,
            queues: [queue()?, queue()?, queue()?],
            chosen_queue: 0,
            chosen_features: 0,
            status: 0,
            interrupts: 0,
        })
    }

    /// Its configuration is all zeros.
    pub fn read(&self, register: u32) -> u32 {
        let queue = self.queues.get(self.chosen_queue);
        match register {
            VIRTIO_MMIO_MAGIC_VALUE => u32::from_le_bytes(*b"virt"),
            VIRTIO_MMIO_VERSION => 2,
            VIRTIO_MMIO_DEVICE_ID => VIRTIO_ID_BALLOON,
            VIRTIO_MMIO_DEVICE_FEATURES if self.chosen_features < 2 => {
                (FEATURES >> (32 * self.chosen_features)) as u32
            }
            VIRTIO_MMIO_QUEUE_NUM_MAX => queue.map_or(0, Queue::max_size).into(),
            VIRTIO_MMIO_QUEUE_READY => queue.is_some_and(Queue::ready).into(),
            VIRTIO_MMIO_INTERRUPT_STATUS => self.interrupts,
            VIRTIO_MMIO_STATUS => self.status,
            _ => 0,
        }
    }

    pub fn write(&mut self, register: u32, value: u32) -> Result<()> {
        match register {
            VIRTIO_MMIO_DEVICE_FEATURES_SEL => self.chosen_features = value,
            VIRTIO_MMIO_QUEUE_SEL => self.chosen_queue = value as usize,
            VIRTIO_MMIO_QUEUE_NOTIFY if value as usize == REPORTS => self.take_reports()?,
            VIRTIO_MMIO_INTERRUPT_ACK => self.interrupts &= !value,
            VIRTIO_MMIO_STATUS if value == 0 => *self = Self::new(self.machine.clone(), self.line)?,
            VIRTIO_MMIO_STATUS => self.status = value,
            _ => self.set_up_queue(register, value),
        }
        Ok(())
    }

    fn set_up_queue(&mut self, register: u32, value: u32) {
        let Some(queue) = self.queues.get_mut(self.chosen_queue) else {
            return;
        };
        let half = Some(value);
        match register {
            VIRTIO_MMIO_QUEUE_NUM => queue.set_size(value as u16),
            VIRTIO_MMIO_QUEUE_READY => queue.set_ready(value == 1),
            VIRTIO_MMIO_QUEUE_DESC_LOW => queue.set_desc_table_address(half, None),
            VIRTIO_MMIO_QUEUE_DESC_HIGH => queue.set_desc_table_address(None, half),
            VIRTIO_MMIO_QUEUE_AVAIL_LOW => queue.set_avail_ring_address(half, None),
            VIRTIO_MMIO_QUEUE_AVAIL_HIGH => queue.set_avail_ring_address(None, half),
            VIRTIO_MMIO_QUEUE_USED_LOW => queue.set_used_ring_address(half, None),
            VIRTIO_MMIO_QUEUE_USED_HIGH => queue.set_used_ring_address(None, half),
            _ => {}
        }
    }

    fn take_reports(&mut self) -> Result<()> {
        let (queue, memory) = (&mut self.queues[REPORTS], self.machine.memory);
        ensure!(queue.is_valid(memory), "the balloon's queue is invalid");
        while let Some(report) = queue.pop_descriptor_chain(memory) {
            let head = report.head_index();
            for block in report {
                self.machine.discard(block.addr(), block.len() as usize)?;
            }
            queue.add_used(memory, head, 0)?;
        }
        self.interrupts |= VIRTIO_MMIO_INT_VRING;
        Ok(self.machine.interrupt(self.line)?)
    }
}
