//! The options of TCP that aren't plain settings, and what else is shown of a socket.

use alloc::vec::Vec;

use linux_abi::net::{self as raw, SOL_IP, SOL_IPV6, SOL_TCP};
use linux_abi::socket::TcpInfo;
use linux_abi::{Errno, Result};
use mm::Source;
use packet::{Header, Protocol};
use smoltcp::wire::TCP_HEADER_LEN;
use zerocopy::{FromZeros, IntoBytes};

use super::{Phase, State, Tcp};
use crate::inet::census::{self, Counted, Summary};
use crate::inet::settings::Name;
use crate::interfaces::Path;

/// The only congestion control.
const CONGESTION: &[u8; 16] = b"reno\0\0\0\0\0\0\0\0\0\0\0\0";
/// The segment size of a socket that has no peer.
const LEAST_SEGMENT: u32 = 536;

impl State {
    fn shown_phase(&self) -> census::Phase {
        match (self.phase, self.shutdown.send, self.has_fin) {
            (Phase::Closed, ..) => census::Phase::Closed,
            (Phase::Listening, ..) => census::Phase::Listening,
            (Phase::Connecting, ..) => census::Phase::SynSent,
            (Phase::Open, false, false) => census::Phase::Established,
            (Phase::Open, true, false) => census::Phase::FinWait2,
            (Phase::Open, false, true) => census::Phase::CloseWait,
            (Phase::Open, true, true) => census::Phase::LastAck,
        }
    }

    /// The longest packet towards its peer, and the longest segment.
    fn sizes(&self) -> Option<(u32, u32)> {
        let peer = self.endpoint.peer?.ip();
        let mtu = Path::find(peer)
            .ok()?
            .interface()
            .mtu()
            .min(u16::MAX.into());
        let headers = Header::new(peer, peer, Protocol::Tcp).size(false) + TCP_HEADER_LEN;
        Some((mtu, mtu - headers as u32))
    }

    fn info(&mut self) -> TcpInfo {
        let (mut info, sizes) = (TcpInfo::new_zeroed(), self.sizes());
        info.state = self.shown_phase() as u8;
        (info.path_mtu, info.send_segment) = sizes.unwrap_or((0, LEAST_SEGMENT));
        info.receive_segment = info.send_segment;
        if let Some(backlog) = self.backlog() {
            (info.unacknowledged, info.sacked) =
                (backlog.waiting.len() as u32, backlog.limit as u32);
        }
        info
    }
}

impl Tcp {
    pub(super) fn get_option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        let mut state = self.state.lock();
        let is_limited =
            state.endpoint.settings.is_on(Name::MaxSegment) && state.phase != Phase::Open;
        match (level, name) {
            (SOL_TCP, raw::TCP_INFO) => Ok(state.info().as_bytes().into()),
            (SOL_TCP, raw::TCP_CONGESTION) => Ok(CONGESTION.into()),
            (SOL_TCP, raw::TCP_MAXSEG) if !is_limited => {
                Ok(state.info().send_segment.as_bytes().into())
            }
            (SOL_IP, raw::IP_MTU) | (SOL_IPV6, raw::IPV6_MTU) => state.endpoint.mtu(),
            // No packet carries any.
            (SOL_IP, raw::IP_OPTIONS) => Ok(Vec::new()),
            _ => state.endpoint.settings.get(self.family, true, level, name),
        }
    }

    pub(super) fn change_option(&self, level: u32, name: u32, value: &mut Source) -> Result<()> {
        if (level, name) == (SOL_TCP, raw::TCP_CONGESTION) {
            let mut wanted = [0; CONGESTION.len()];
            (value.copy_to(&mut wanted)? > 0)
                .then_some(())
                .ok_or(Errno::EINVAL)?;
            return (wanted[..5] == CONGESTION[..5])
                .then_some(())
                .ok_or(Errno::ENOENT);
        }
        self.state
            .lock()
            .endpoint
            .set_option(true, level, name, value)
    }
}

impl Counted for Tcp {
    fn summary(&self) -> Option<Summary> {
        let mut state = self.state.lock();
        (state.phase != Phase::Closed).then(|| Summary {
            unsent: state.wire().map_or(0, |wire| wire.engine.unsent()),
            unread: state
                .backlog()
                .map(|it| it.waiting.len())
                .unwrap_or(state.unread()),
            ..state.endpoint.summary(self, state.shown_phase())
        })
    }
}
