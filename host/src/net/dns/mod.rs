//! The name server at the cell's gateway. It looks up what the policy allows, and tells the policy
//! where those names lead. Looking up may take seconds, so a few threads do it.

#[cfg(feature = "seams")]
pub mod seam;
mod upstream;

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use simple_dns::rdata::{CNAME, RData};
use simple_dns::{CLASS, Name, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

pub use self::upstream::{HOSTS_FILE, Upstream};
use super::policy::Policy;
use super::relay::shown_to_cell;
use super::rule::{HOST_NAMES, is_label};
use crate::lock;
use crate::notices::Notices;

pub const PORT: u16 = 53;
/// How many threads there may be, and how many jobs may wait for one.
const THREADS: usize = 32;
const JOBS: usize = 256;
/// The longest query, and the longest answer over UDP to one that doesn't say.
const CLASSIC: usize = 512;
const MAX_QUERY: usize = 4096;
/// The length of a message's header, and a flag in its third byte.
const HEADER: usize = 12;
const IS_REPLY: u8 = 0x80;
/// How long a stream may be idle.
const IDLE: Duration = Duration::from_secs(10);

type Job = Box<dyn FnOnce(&Resolver) + Send>;

pub struct Resolver {
    pub policy: Policy,
    pub notices: Notices,
    upstream: Upstream,
    /// With how many threads there are.
    jobs: Mutex<(VecDeque<Job>, usize)>,
}

impl Resolver {
    pub fn new(policy: Policy, notices: Notices, upstream: Upstream) -> Arc<Self> {
        let jobs = Mutex::default();
        Arc::new(Self {
            policy,
            notices,
            upstream,
            jobs,
        })
    }

    /// Has a thread do a job, or drops it if too many wait.
    fn assign(self: &Arc<Self>, job: Job) {
        let ((waiting, threads), this) = (&mut *lock(&self.jobs), self.clone());
        if waiting.len() < JOBS {
            waiting.push_back(job);
        }
        let work = move || {
            while let Some(job) = this.next_job() {
                // What the cell sends must not cost a thread, whatever a parser makes of it.
                _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| job(&this)));
            }
        };
        *threads += usize::from(*threads < THREADS && thread::Builder::new().spawn(work).is_ok());
    }

    fn next_job(&self) -> Option<Job> {
        let (waiting, threads) = &mut *lock(&self.jobs);
        *threads -= usize::from(waiting.is_empty());
        waiting.pop_front()
    }

    /// Answers a datagram, in time.
    pub fn ask(self: &Arc<Self>, query: &[u8], reply: impl FnOnce(Vec<u8>) + Send + 'static) {
        let query = query[..query.len().min(MAX_QUERY)].to_vec();
        self.assign(Box::new(move |this| {
            _ = this.answer(&query, false).map(reply)
        }));
    }

    /// A stream on which it answers, as over TCP.
    pub fn connect(self: &Arc<Self>) -> io::Result<OwnedFd> {
        let (theirs, mut ours) = UnixStream::pair()?;
        theirs.set_nonblocking(true)?;
        ours.set_read_timeout(Some(IDLE))?;
        ours.set_write_timeout(Some(IDLE))?;
        self.assign(Box::new(move |this| {
            while let Ok(query) = upstream::read_framed(&mut ours)
                && let Some(reply) = this.answer(&query, true)
                && upstream::write_framed(&mut ours, &reply).is_ok()
            {}
        }));
        Ok(theirs.into())
    }

    fn answer(&self, query: &[u8], is_stream: bool) -> Option<Vec<u8>> {
        let (&[_, _, flags, _, ref counts @ ..], _) = query.split_first_chunk::<HEADER>()?;
        (flags & IS_REPLY == 0).then_some(())?;
        // Each name can take a thousand times its size once it is parsed.
        let is_plain = query.len() <= MAX_QUERY && matches!(counts, [0, 1, 0, 0, 0, 0, 0, 0 | 1]);
        let Some(query) = is_plain.then(|| Packet::parse(query).ok()).flatten() else {
            return Some(not_implemented(query));
        };
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.extend(query.questions.first().cloned());
        let found = match &query.questions[..] {
            [question]
                if query.opcode() == OPCODE::StandardQuery
                    && question.qclass == CLASS::IN.into() =>
            {
                self.look_up(&question.qname, question.qtype)
            }
            _ => Err(RCODE::NotImplemented),
        };
        match found {
            Ok(records) => reply.answers = records,
            Err(code) => *reply.rcode_mut() = code,
        }
        let asked = query
            .opt()
            .map_or(0, |options| options.udp_packet_size.into());
        let room = if is_stream {
            u16::MAX.into()
        } else {
            CLASSIC.max(asked).min(MAX_QUERY)
        };
        reply
            .build_bytes_vec_compressed()
            .ok()
            .filter(|it| it.len() <= room)
            .or_else(|| {
                reply.answers.clear();
                reply.set_flags(PacketFlag::TRUNCATION);
                reply.build_bytes_vec().ok()
            })
    }

    /// A name that is refused is said not to exist, since resolvers take a refusal for an outage.
    fn look_up(&self, asked: &Name, kind: QTYPE) -> Result<Vec<ResourceRecord<'static>>, RCODE> {
        // A label that held a dot could pass for two.
        asked
            .as_bytes()
            .all(is_label)
            .then_some(())
            .ok_or(RCODE::NameError)?;
        let name = asked.to_string().to_ascii_lowercase();
        if !self.policy.allows_name(&name) && !HOST_NAMES.contains(&&*name) {
            // Programs look up the names of addresses unasked, and do without.
            if !name.is_empty() && !name.ends_with(".in-addr.arpa") && !name.ends_with(".ip6.arpa")
            {
                self.notices.refuse_name(&name);
            }
            return Err(RCODE::NameError);
        }
        let mut records = self.find(asked, &name, kind)?;
        for record in &mut records {
            let address = match &record.rdata {
                RData::A(it) => IpAddr::V4(it.address.into()),
                RData::AAAA(it) => IpAddr::V6(it.address.into()),
                _ => continue,
            };
            self.policy.learn(&name, address.to_canonical());
            record.rdata = data_of(shown_to_cell(address));
        }
        Ok(records)
    }

    fn find(
        &self,
        asked: &Name,
        name: &str,
        kind: QTYPE,
    ) -> Result<Vec<ResourceRecord<'static>>, RCODE> {
        let record = |data| ResourceRecord::new(asked.clone(), CLASS::IN, 0, data).into_owned();
        let is_host = HOST_NAMES.contains(&name);
        let listed = match is_host {
            true => vec![Ipv4Addr::LOCALHOST.into()],
            false => self.upstream.listed(name),
        };
        if is_host || !listed.is_empty() && [TYPE::A, TYPE::AAAA].map(QTYPE::from).contains(&kind) {
            let all = listed.into_iter().map(data_of).map(record);
            return Ok(all.filter(|it| it.match_qtype(kind)).collect());
        }
        let domains = self
            .upstream
            .search
            .iter()
            .filter(|_| !name.contains('.') && !name.is_empty());
        for candidate in domains
            .map(|domain| format!("{name}.{domain}"))
            .chain([name.into()])
        {
            let reply = self
                .upstream
                .ask(&candidate, kind)
                .ok_or(RCODE::ServerFailure)?;
            let reply = Packet::parse(&reply).or(Err(RCODE::ServerFailure))?;
            if reply.rcode() == RCODE::NoError {
                let alias = RData::CNAME(CNAME(Name::new_unchecked(&candidate).into_owned()));
                let alias = (candidate != name).then(|| record(alias));
                return Ok(alias
                    .into_iter()
                    .chain(reply.answers.into_iter().map(|it| it.into_owned()))
                    .collect());
            }
        }
        Err(RCODE::NameError)
    }
}

/// The reply to a query that can't be parsed, such as one for a rare type. It repeats the question.
fn not_implemented(query: &[u8]) -> Vec<u8> {
    let mut end = HEADER;
    while let Some(&len @ 1..64) = query.get(end) {
        end += 1 + usize::from(len);
    }
    // The name's last byte, the type and the class.
    let question = query.get(HEADER..end + 5).unwrap_or_default();
    let (flags, code) = (query[2] | IS_REPLY, IS_REPLY | RCODE::NotImplemented as u8);
    let counts = [0, (!question.is_empty()).into(), 0, 0, 0, 0, 0, 0];
    [&query[..2], &[flags, code], &counts, question].concat()
}

fn data_of(address: IpAddr) -> RData<'static> {
    match address {
        IpAddr::V4(address) => RData::A(address.into()),
        IpAddr::V6(address) => RData::AAAA(address.into()),
    }
}
