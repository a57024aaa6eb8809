//! The options of IP, IPv6, TCP and UDP that are numbers, as their man pages describe them.

use alloc::vec::Vec;
use core::ops::RangeInclusive;

use linux_abi::net::{self as raw, SOL_IP, SOL_IPV6, SOL_SOCKET, SOL_TCP, SOL_UDP};
use linux_abi::{Errno, Result};
use mm::Source;
use zerocopy::IntoBytes;

use super::Family;
use crate::options::take;

/// `UDP_CORK`.
const UDP_CORK: u32 = 1;

/// What a setting can be set to.
enum Values {
    /// On or off.
    Switch,
    Within(RangeInclusive<i32>),
    /// Likewise, or -1 for the default.
    WithinOrDefault(RangeInclusive<i32>),
    /// Anything, of which these bits are kept.
    Bits(i32),
}

struct Rule {
    level: u32,
    number: u32,
    default: i32,
    values: Values,
}

macro_rules! settings {
    ($($name:ident: $level:ident $number:expr, $default:expr, $values:expr;)*) => {
        #[derive(Clone, Copy)]
        #[allow(dead_code, reason = "some are only kept, for `getsockopt`")]
        pub(super) enum Name { $($name,)* }

        const RULES: &[Rule] = {
            use Values::*;
            &[$(Rule { level: $level, number: $number, default: $default, values: $values },)*]
        };
    };
}

settings! {
    ReusePort: SOL_SOCKET raw::SO_REUSEPORT, 0, Switch;
    WantsTime: SOL_SOCKET raw::SO_TIMESTAMP_OLD, 0, Switch;

    Ttl: SOL_IP raw::IP_TTL, 64, WithinOrDefault(1..=255);
    Tos: SOL_IP raw::IP_TOS, 0, Bits(0xff);
    FreeBind: SOL_IP raw::IP_FREEBIND, 0, Switch;
    BindNoPort: SOL_IP raw::IP_BIND_ADDRESS_NO_PORT, 0, Switch;
    Discovery: SOL_IP raw::IP_MTU_DISCOVER, 1, Within(0..=5);
    WantsErrors: SOL_IP raw::IP_RECVERR, 0, Switch;
    WantsInfo: SOL_IP raw::IP_PKTINFO, 0, Switch;
    WantsTtl: SOL_IP raw::IP_RECVTTL, 0, Switch;
    WantsTos: SOL_IP raw::IP_RECVTOS, 0, Switch;
    WantsOptions: SOL_IP raw::IP_RETOPTS, 0, Switch;
    GroupTtl: SOL_IP raw::IP_MULTICAST_TTL, 1, WithinOrDefault(0..=255);
    GroupLoop: SOL_IP raw::IP_MULTICAST_LOOP, 1, Switch;
    AllGroups: SOL_IP raw::IP_MULTICAST_ALL, 1, Within(0..=1);

    OnlyV6: SOL_IPV6 raw::IPV6_V6ONLY, 0, Switch;
    Hops: SOL_IPV6 raw::IPV6_UNICAST_HOPS, 64, WithinOrDefault(0..=255);
    Class: SOL_IPV6 raw::IPV6_TCLASS, 0, WithinOrDefault(0..=255);
    Discovery6: SOL_IPV6 raw::IPV6_MTU_DISCOVER, 1, Within(0..=5);
    WantsErrors6: SOL_IPV6 raw::IPV6_RECVERR, 0, Switch;
    WantsInfo6: SOL_IPV6 raw::IPV6_RECVPKTINFO, 0, Switch;
    WantsHops: SOL_IPV6 raw::IPV6_RECVHOPLIMIT, 0, Switch;
    WantsClass: SOL_IPV6 raw::IPV6_RECVTCLASS, 0, Switch;
    GroupHops: SOL_IPV6 raw::IPV6_MULTICAST_HOPS, 1, WithinOrDefault(0..=255);
    GroupLoop6: SOL_IPV6 raw::IPV6_MULTICAST_LOOP, 1, Within(0..=1);
    AllGroups6: SOL_IPV6 raw::IPV6_MULTICAST_ALL, 1, Switch;

    NoDelay: SOL_TCP raw::TCP_NODELAY, 0, Switch;
    Cork: SOL_TCP raw::TCP_CORK, 0, Switch;
    QuickAck: SOL_TCP raw::TCP_QUICKACK, 1, Switch;
    MaxSegment: SOL_TCP raw::TCP_MAXSEG, 0, Within(0..=32767);
    KeepIdle: SOL_TCP raw::TCP_KEEPIDLE, 7200, Within(1..=32767);
    KeepInterval: SOL_TCP raw::TCP_KEEPINTVL, 75, Within(1..=32767);
    KeepCount: SOL_TCP raw::TCP_KEEPCNT, 9, Within(1..=127);
    SynCount: SOL_TCP raw::TCP_SYNCNT, 6, Within(1..=127);
    UserTimeout: SOL_TCP raw::TCP_USER_TIMEOUT, 0, Within(0..=i32::MAX);
    DeferAccept: SOL_TCP raw::TCP_DEFER_ACCEPT, 0, Bits(i32::MAX);
    FastOpen: SOL_TCP raw::TCP_FASTOPEN, 0, Within(0..=i32::MAX);
    UnsentLowWater: SOL_TCP raw::TCP_NOTSENT_LOWAT, 0, Bits(!0);

    UdpCork: SOL_UDP UDP_CORK, 0, Switch;
}

/// One socket's settings.
#[derive(Clone)]
pub(super) struct Settings([i32; RULES.len()]);

impl Default for Settings {
    fn default() -> Self {
        Self(core::array::from_fn(|index| RULES[index].default))
    }
}

/// The index of an option that a socket has.
fn find(family: Family, is_tcp: bool, level: u32, number: u32) -> Result<usize> {
    let applies = match level {
        SOL_IPV6 => family == Family::V6,
        SOL_TCP => is_tcp,
        SOL_UDP => !is_tcp,
        other => [SOL_IP, SOL_SOCKET].contains(&other),
    };
    applies.then_some(()).ok_or(Errno::EOPNOTSUPP)?;
    let is_it = |rule: &Rule| (rule.level, rule.number) == (level, number);
    RULES.iter().position(is_it).ok_or(Errno::ENOPROTOOPT)
}

impl Settings {
    #[inline]
    pub fn value(&self, name: Name) -> i32 {
        self.0[name as usize]
    }

    #[inline]
    pub fn is_on(&self, name: Name) -> bool {
        self.value(name) != 0
    }

    /// `getsockopt`.
    pub fn get(&self, family: Family, is_tcp: bool, level: u32, number: u32) -> Result<Vec<u8>> {
        Ok(self.0[find(family, is_tcp, level, number)?]
            .as_bytes()
            .into())
    }

    /// `setsockopt`.
    pub fn set(
        &mut self,
        family: Family,
        is_tcp: bool,
        level: u32,
        number: u32,
        source: &mut Source,
    ) -> Result<()> {
        let index = find(family, is_tcp, level, number).or(Err(Errno::ENOPROTOOPT))?;
        let value = match source.len() {
            0 if level == SOL_IP => 0,
            1..4 if level == SOL_IP => take::<u8>(source)?.into(),
            _ => take::<i32>(source)?,
        };
        self.0[index] = match &RULES[index].values {
            Values::Switch => (value != 0).into(),
            Values::Bits(bits) => value & bits,
            Values::WithinOrDefault(_) if value == -1 => RULES[index].default,
            Values::Within(range) | Values::WithinOrDefault(range) if range.contains(&value) => {
                value
            }
            _ => return Err(Errno::EINVAL),
        };
        Ok(())
    }
}
