//! The two streams that all [errands](hypercall::errand) share.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Acquire;

use hypercall::device::Stream;
use hypercall::errand::{self, Head, News, Order};
use platform::{Lock, clock};
use zerocopy::FromBytes;

use crate::transport::device;
use crate::{Input, Output};

/// How long news waits for memory before it looks again, in nanoseconds.
const PAUSE: u64 = 10_000_000;

static ORDERS: Input = Input::new(Stream::Orders, 4);
pub(crate) static NEWS: Output = Output::new(Stream::News, 16);
/// What has arrived of the next orders.
static UNREAD: Lock<Vec<u8>> = Lock::new(Vec::new());

pub(crate) fn restart() {
    ORDERS.restart();
    NEWS.restart();
    UNREAD.lock().clear();
}

/// The next order, and its errand. Once this has returned `None`, another brings an interrupt.
pub fn receive() -> Option<(u32, Order)> {
    (device().has_orders.load(Acquire) != 0).then_some(())?;
    let mut unread = UNREAD.lock();
    loop {
        if let Ok((head, rest)) = Head::read_from_prefix(&unread)
            && let Some((message, rest)) = rest.split_at_checked(head.len as usize)
        {
            let order = errand::decode(message).unwrap_or(Order::Abandon);
            *unread = rest.to_vec();
            return Some((head.errand, order));
        }
        let keep = |bytes: &[u8]| {
            unread.extend(bytes);
            Ok(bytes.len())
        };
        ORDERS.read(keep).ok().filter(|&len| len > 0)?;
    }
}

/// Sends news, and waits for room if need be.
pub fn send(errand: u32, news: &News) {
    while NEWS.reserve().is_err() {
        _ = platform::park_uninterruptible(Some(clock::monotonic() + PAUSE));
    }
    NEWS.write_all(&errand::encode(errand, news));
}
