//! What `virtio-drivers` needs of the machine: the device's registers, and memory that the device
//! can see. The monitor sees all of guest memory, so sharing a buffer only translates its address.

use core::mem;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use hypercall::device::{MAX_QUEUE_SIZE, QueueRegisters, Registers, Stream};
use hypercall::layout::DEVICES;
use pager::Run;
use virtio_drivers::transport::{DeviceStatus, DeviceType, InterruptStatus, Transport};
use virtio_drivers::{BufferDirection, Error, Hal, PhysAddr};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// All the device's registers.
pub fn device() -> &'static Registers {
    // SAFETY: the page is always mapped and holds nothing else, and any bytes are valid atomics.
    unsafe { &*platform::direct(DEVICES).cast() }
}

/// The registers of one queue.
pub fn registers(queue: u16) -> &'static QueueRegisters {
    &device().queues[usize::from(queue)]
}

/// The transport of [`hypercall::device`]. Both sides build from one contract, so there is nothing
/// to negotiate: the device has no optional feature, and is always running.
pub enum SharedPage {
    /// Its queues, by their own numbers.
    Streams,
    /// Its last two as those of a virtio-net device, which has this hardware address.
    Net([u8; 6]),
}

/// `VIRTIO_F_VERSION_1`.
const MODERN: u64 = 1 << 32;

impl SharedPage {
    fn registers(&self, queue: u16) -> &'static QueueRegisters {
        match self {
            Self::Streams => registers(queue),
            Self::Net(_) => registers(Stream::Receive as u16 + queue),
        }
    }
}

impl Transport for SharedPage {
    fn device_type(&self) -> DeviceType {
        match self {
            Self::Streams => DeviceType::Console,
            Self::Net(_) => DeviceType::Network,
        }
    }

    fn read_device_features(&mut self) -> u64 {
        MODERN
    }

    fn write_driver_features(&mut self, _: u64) {}

    fn max_queue_size(&mut self, _: u16) -> u32 {
        MAX_QUEUE_SIZE.into()
    }

    /// The network's driver rings for itself, once for many frames.
    fn notify(&mut self, queue: u16) {
        if matches!(self, Self::Streams) {
            platform::ring_doorbell(queue.into());
        }
    }

    fn get_status(&self) -> DeviceStatus {
        DeviceStatus::DRIVER_OK
    }

    fn set_status(&mut self, _: DeviceStatus) {}

    fn set_guest_page_size(&mut self, _: u32) {}

    fn requires_legacy_layout(&self) -> bool {
        false
    }

    fn queue_set(&mut self, queue: u16, size: u32, table: u64, driver: u64, device: u64) {
        let registers = self.registers(queue);
        registers.descriptors.store(table, Relaxed);
        registers.driver_area.store(driver, Relaxed);
        registers.device_area.store(device, Relaxed);
        registers.size.store(size, Release);
    }

    fn queue_unset(&mut self, queue: u16) {
        self.registers(queue).closed.store(1, Release);
        self.notify(queue);
    }

    fn queue_used(&mut self, queue: u16) -> bool {
        self.registers(queue).size.load(Acquire) != 0
    }

    fn ack_interrupt(&mut self) -> InterruptStatus {
        InterruptStatus::QUEUE_INTERRUPT
    }

    fn read_config_generation(&self) -> u32 {
        0
    }

    fn read_config_space<T: FromBytes + IntoBytes>(&self, offset: usize) -> Result<T, Error> {
        let Self::Net(mac) = self else {
            return Err(Error::ConfigSpaceMissing);
        };
        const LINK_IS_UP: [u8; 2] = 1u16.to_le_bytes();
        let config = [&mac[..], &LINK_IS_UP].concat();
        let value = T::read_from_prefix(config.get(offset..).unwrap_or_default());
        Ok(value.or(Err(Error::ConfigSpaceTooSmall))?.0)
    }

    fn write_config_space<T: IntoBytes + Immutable>(
        &mut self,
        _: usize,
        _: T,
    ) -> Result<(), Error> {
        Err(Error::ConfigSpaceMissing)
    }
}

/// Rings from the Pager, and buffers anywhere in the direct map.
pub struct DirectMap;

// SAFETY: a `Run` is aligned, zeroed, contiguous and exclusively ours, and is never freed.
unsafe impl Hal for DirectMap {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        let Some(run) = Run::new(pages) else {
            return (0, NonNull::dangling());
        };
        let physical = run.physical();
        mem::forget(run);
        (physical as PhysAddr, pointer(physical))
    }

    /// The monitor never lets go of a ring, so a queue's frames last as long as the cell.
    unsafe fn dma_dealloc(_: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        0
    }

    unsafe fn mmio_phys_to_virt(physical: PhysAddr, _: usize) -> NonNull<u8> {
        pointer(physical as usize)
    }

    unsafe fn share(buffer: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        platform::physical(buffer.as_ptr().cast()) as PhysAddr
    }

    unsafe fn unshare(_: PhysAddr, _: NonNull<[u8]>, _: BufferDirection) {}
}

fn pointer(physical: usize) -> NonNull<u8> {
    NonNull::new(platform::direct(physical)).expect("the direct map is not at 0")
}
