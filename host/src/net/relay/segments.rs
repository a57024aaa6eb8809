//! Making TCP's segments for the cell.

use std::net::SocketAddr;

use packet::{Header, Protocol};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};

/// The cell's end, and the other as the cell knows it.
pub type Ends = (SocketAddr, SocketAddr);

/// A segment with no data and no option.
pub fn segment(ends: Ends, control: TcpControl, number: TcpSeqNumber) -> TcpRepr<'static> {
    TcpRepr {
        src_port: ends.1.port(),
        dst_port: ends.0.port(),
        control,
        seq_number: number,
        ack_number: None,
        window_len: 0,
        window_scale: None,
        max_seg_size: None,
        sack_permitted: false,
        sack_ranges: [None; 3],
        timestamp: None,
        payload: &[],
    }
}

pub fn header(ends: Ends) -> Header {
    Header::new(ends.1.ip(), ends.0.ip(), Protocol::Tcp)
}

pub fn emit(segment: &TcpRepr, ends: Ends, out: &mut [u8]) {
    let (from, to) = (ends.1.ip().into(), ends.0.ip().into());
    segment.emit(
        &mut TcpPacket::new_unchecked(out),
        &from,
        &to,
        &ChecksumCapabilities::ignored(),
    );
}
