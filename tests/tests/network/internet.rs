//! What stands for the internet: a second network namespace, at the far end of a veth, with a name
//! server. Its addresses are among those that are set aside for documentation.

use std::fs::File;
use std::os::fd::AsFd;
use std::thread;

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::name_server::NameServer;
use crate::{native, sh, skip};

/// The host's own address there.
pub const HOST: &str = "198.51.100.1";
pub const NAME_SERVER: &str = "198.51.100.53";
/// `www.example`, `pkg.mirror.example`, `db.corp.example` and `many.example`, among others.
pub const WWW: &str = "198.51.100.10";
pub const WWW6: &str = "2001:db8::10";
/// `other.example`.
pub const OTHER: &str = "198.51.100.11";

pub struct Internet {
    namespace: File,
    pub names: NameServer,
}

impl Internet {
    pub fn new() -> Self {
        let far = thread::spawn(|| {
            // SAFETY: it leaves the descriptors shared.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
            let veth = format!(
                "ip link add far type veth peer name near netns {}",
                std::process::id()
            );
            if native(&veth).output().status != 0 {
                skip("this kernel has no veth");
            }
            sh(&format!(
                "for address in {WWW} {OTHER} {NAME_SERVER}; do ip address add $address/24 dev far; done
                 ip address add {WWW6}/64 dev far nodad; ip link set far up; ip link set lo up"
            ));
            Self {
                namespace: File::open("/proc/thread-self/ns/net").unwrap(),
                names: NameServer::start(),
            }
        });
        let internet = far.join().unwrap();
        sh(&format!(
            "ip address add {HOST}/24 dev near; ip address add 2001:db8::1/64 dev near nodad
             ip link set near up; until ip link show near | grep -q 'state UP'; do sleep 0.01; done"
        ));
        internet
    }

    /// Does something there. The sockets and processes that it makes stay there.
    pub fn within<R: Send>(&self, action: impl FnOnce() -> R + Send) -> R {
        let enter =
            || move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Network));
        thread::scope(|scope| {
            scope
                .spawn(|| enter().map(|()| action()))
                .join()
                .unwrap()
                .unwrap()
        })
    }
}
