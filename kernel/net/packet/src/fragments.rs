//! Cutting a datagram into fragments, and putting it together again.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::Range;

use crate::{Fragment, Header, Packet};

/// How many datagrams may be incomplete at once. The oldest makes way for a new one.
const DATAGRAMS: usize = 16;
/// How many fragments one may have.
const PARTS: usize = 128;
/// For how many nanoseconds the rest of one is waited for.
const PATIENCE: u64 = 30_000_000_000;

impl Header {
    /// The packets of at most `mtu` bytes that carry a payload. There may be just one, which is
    /// then no fragment.
    pub fn cut<'a>(
        &self,
        payload: &'a [u8],
        mtu: usize,
        id: u32,
    ) -> impl Iterator<Item = (Option<Fragment>, &'a [u8])> + use<'a> {
        let fits = self.size(false) + payload.len() <= mtu;
        let step = match fits {
            true => usize::MAX,
            false => (mtu - self.size(true)) / 8 * 8,
        };
        (0..payload.len().max(1)).step_by(step).map(move |offset| {
            let rest = &payload[offset..];
            let more = rest.len() > step;
            let fragment = (!fits).then_some(Fragment { id, offset, more });
            (fragment, &rest[..rest.len().min(step)])
        })
    }
}

struct Partial {
    key: (Header, u32),
    began: u64,
    bytes: Vec<u8>,
    parts: Vec<Range<usize>>,
    /// Known once the last fragment has come.
    len: Option<usize>,
}

/// The datagrams of which some fragments have come.
#[derive(Default)]
pub struct Reassembly(VecDeque<Partial>);

impl Reassembly {
    /// Adds a whole fragment at a time in nanoseconds, and returns the payload if it is now
    /// complete. A fragment that overlaps another drops its datagram, unless it is a repeat.
    pub fn add(&mut self, packet: &Packet, now: u64) -> Option<Vec<u8>> {
        let Fragment { id, offset, more } = packet.fragment?;
        let (from, range) = (&packet.header, offset..offset + packet.payload.len());
        let key = (
            Header::new(from.source, from.destination, from.protocol),
            id,
        );
        self.0.retain(|it| now - it.began < PATIENCE);
        let known = self.0.iter().position(|it| it.key == key);
        let mut partial = known.and_then(|at| self.0.remove(at)).unwrap_or(Partial {
            key,
            began: now,
            bytes: Vec::new(),
            parts: Vec::new(),
            len: None,
        });
        if !partial.parts.contains(&range) {
            let overlaps = |it: &Range<usize>| it.start < range.end && range.start < it.end;
            let is_full = partial.parts.len() == PARTS || range.end > from.most_payload();
            if is_full || partial.parts.iter().any(overlaps) {
                return None;
            }
            partial.bytes.resize(partial.bytes.len().max(range.end), 0);
            partial.bytes[range.clone()].copy_from_slice(packet.payload);
            partial.len = partial.len.or((!more).then_some(range.end));
            partial.parts.push(range);
        }
        let have: usize = partial.parts.iter().map(Range::len).sum();
        if partial.len == Some(have) && have == partial.bytes.len() {
            return Some(partial.bytes);
        }
        if self.0.len() == DATAGRAMS {
            self.0.pop_front();
        }
        self.0.push_back(partial);
        None
    }
}
