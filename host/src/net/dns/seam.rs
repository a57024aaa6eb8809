//! The name server without its threads, which would hide a panic.

use std::fs::File;
use std::net::SocketAddr;
use std::sync::Arc;

use super::{Resolver, Upstream};
use crate::net::Rule;
use crate::net::policy::Policy;
use crate::notices::{Notices, Outlet};

/// A cell's name server, and the policy that it informs.
pub struct NameServer(Arc<Resolver>);

impl NameServer {
    /// One that asks only `server`. What is refused is told to `errors`.
    pub fn new(rules: &[Rule], server: SocketAddr, domain: &str, errors: File) -> Self {
        let (servers, search) = (vec![server], vec![domain.into()]);
        let (file, is_raw) = (errors.into(), false);
        let notices = Notices::new("the network", Outlet { file, is_raw });
        let policy = Policy::new(rules, false);
        let upstream = Upstream {
            servers,
            search,
            ..Upstream::default()
        };
        Self(Resolver::new(policy, notices, upstream))
    }

    /// Its reply to a query.
    pub fn answer(&self, query: &[u8], is_stream: bool) -> Option<Vec<u8>> {
        self.0.answer(query, is_stream)
    }

    /// Whether the policy now allows a destination that isn't the host's own.
    pub fn allows(&self, to: SocketAddr) -> bool {
        self.0.policy.check(to, |_| false).is_ok()
    }
}

impl Drop for NameServer {
    fn drop(&mut self) {
        self.0.notices.finish();
    }
}
