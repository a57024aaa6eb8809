//! Waiting for what was sent over the link to arrive: for `SO_LINGER`, and before the cell ends.

use alloc::sync::Arc;
use alloc::vec::Vec;

use platform::{WaitError, clock};

use super::Tcp;
use super::wire::CONNECTIONS;

/// The bounds of the pause between looks, in nanoseconds.
const SHORTEST: u64 = 50_000;
const LONGEST: u64 = 10_000_000;

/// Looks at how much is left until nothing is. `deadline` is asked again after any progress.
fn watch(
    mut left: impl FnMut() -> usize,
    deadline: impl Fn() -> u64,
    park: fn(Option<u64>) -> Result<(), WaitError>,
) {
    let (mut before, mut end, mut pause) = (usize::MAX, 0, SHORTEST);
    while let now_left @ 1.. = left() {
        if now_left < before {
            (before, end) = (now_left, deadline());
        }
        let now = clock::monotonic();
        if now >= end || park(Some(end.min(now + pause))) == Err(WaitError::Interrupted) {
            return;
        }
        pause = LONGEST.min(2 * pause);
    }
}

impl Tcp {
    /// How much of its first `written` bytes, and of a FIN after them, is unacknowledged.
    fn outstanding(&self, written: usize) -> usize {
        let mut state = self.state.lock();
        let wire = state.wire().filter(|wire| wire.is_waiting());
        wire.map_or(0, |wire| {
            match wire.engine.written.saturating_sub(written) {
                0 => wire.engine.unsent() + 1,
                later => wire.engine.unsent().saturating_sub(later),
            }
        })
    }

    /// Sends a FIN or a reset, and returns whether there was room. Its process isn't told, since
    /// that is about to be killed.
    fn bid_farewell(&self) -> bool {
        let mut state = self.state.lock();
        state
            .wire()
            .filter(|wire| !wire.is_over())
            .is_none_or(|wire| {
                match wire.engine.unsent() {
                    0 => wire.engine.finish(),
                    _ => wire.engine.abort(),
                }
                wire.engine.flush(clock::monotonic()).is_ok()
            })
    }

    fn written(&self) -> usize {
        self.state
            .lock()
            .wire()
            .map_or(0, |wire| wire.engine.written)
    }

    pub(super) fn wait_until_sent(&self, deadline: u64) {
        let written = self.written();
        watch(|| self.outstanding(written), || deadline, platform::park);
    }
}

/// Before the cell ends: waits for all that has been written so far to arrive, unless none has for
/// `patience` nanoseconds. A connection that is left short is reset, so that its peer can tell.
pub fn deliver_unsent(patience: u64) {
    let mut all: Vec<(Arc<Tcp>, usize)> = Vec::new();
    if let Some(connections) = &*CONNECTIONS.lock()
        && all.try_reserve(connections.len()).is_ok()
    {
        all.extend(connections.values().map(|socket| (socket.clone(), 0)));
    }
    all.iter_mut()
        .for_each(|(socket, written)| *written = socket.written());
    let left = || {
        all.iter()
            .map(|(socket, written)| socket.outstanding(*written))
            .sum()
    };
    watch(
        left,
        || clock::monotonic() + patience,
        platform::park_uninterruptible,
    );
    // The link may have room for only some at a time.
    let left = || {
        all.retain(|(socket, _)| !socket.bid_farewell());
        crate::link::notify();
        all.len()
    };
    watch(
        left,
        || clock::monotonic() + patience,
        platform::park_uninterruptible,
    );
}
