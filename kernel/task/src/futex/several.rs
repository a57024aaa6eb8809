//! Waiting on several futexes at once.

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_abi::Result;
use platform::Lock;

use super::{ANY, Futex, Waiter, errno_of, leave};
use crate::Task;

/// Sleeps until one of the futexes is woken, if each word is as expected, and gives its index.
pub fn wait_any(task: &Task, futexes: &[(Futex, u32)], deadline: Option<u64>) -> Result<usize> {
    let mut places = Vec::new();
    let mut outcome = futexes.iter().try_for_each(|(futex, expected)| {
        let place = Arc::new(Lock::new(None));
        let waiter = Waiter {
            thread: task.thread.clone(),
            bits: ANY,
            own_place: Some(place.clone()),
        };
        futex.join(*expected, waiter).map(|()| places.push(place))
    });
    while outcome.is_ok() && places.iter().all(|place| place.lock().is_some()) {
        outcome = platform::park(deadline).map_err(errno_of);
    }
    let woken = (0..places.len())
        .filter(|&index| !leave(&places[index]))
        .fold(None, |_, last| Some(last));
    woken.map_or(outcome.and(Ok(0)), Ok)
}
