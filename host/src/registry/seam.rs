//! The lines that a monitor and its clients exchange.

use super::{Reply, Request, line_of};

/// Reads a client's line, and writes it again.
pub fn echo_request(line: &[u8]) -> Option<Vec<u8>> {
    Some(line_of(&serde_json::from_slice::<Request>(line).ok()?))
}

/// The same for a monitor's.
pub fn echo_reply(line: &[u8]) -> Option<Vec<u8>> {
    Some(line_of(&serde_json::from_slice::<Reply>(line).ok()?))
}
