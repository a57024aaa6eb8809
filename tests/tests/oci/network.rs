//! A container's network is its namespace's. Each test has namespaces that lead nowhere.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use paracell_tests::{Run, eventually, guest};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::json;

use crate::{Bundle, IDLE, is_root};

impl Bundle {
    fn namespace(&self, kind: &str) -> String {
        format!("/proc/{}/ns/{kind}", self.read("pid"))
    }

    /// Runs something on a thread in its network namespace.
    fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(self.namespace("net")).unwrap();
        let enter = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap()
        };
        std::thread::scope(|scope| scope.spawn(|| (enter(), work()).1).join().unwrap())
    }

    fn with_python(self) -> Self {
        let bind = |it| json!({"type": "bind", "source": it, "destination": it, "options": ["rbind", "ro"]});
        self.with("mounts", json!(["/usr", "/lib", "/lib64"].map(bind)))
    }

    fn python(&self, script: &str) -> Run {
        self.command("exec c /usr/bin/python3 -uc")
            .args([format!("from socket import *\n{script}")])
    }
}

fn has_python() -> bool {
    Path::new("/usr/bin/python3").exists()
}

#[test]
fn the_addresses_are_those_at_the_start() {
    needs!(
        is_root() && Path::new("/bin/ip").exists(),
        "root and iproute2"
    );
    let bundle = Bundle::new("exec httpd -f -p 8000 -h /bin").create();
    let wiring = "ip link add wire address 02:00:00:00:00:07 type veth peer name other || exit 9
        ip address add 10.9.8.7/24 dev wire; ip link set wire up; ip link set other up; ip route add default via 10.9.8.1";
    let wired = bundle.inside(|| {
        Run::native("/bin/sh")
            .env("PATH", "/bin")
            .args(["-c", wiring])
            .output()
    });
    needs!(wired.status != 9, "veths");
    bundle.ask("start c");
    let shown = bundle
        .exec("ip address show eth0; ip route")
        .success()
        .stdout;
    for part in ["02:00:00:00:00:07", "10.9.8.7/24", "default via 10.9.8.1"] {
        assert!(shown.contains(part), "{shown}");
    }
    eventually("it listens", || {
        bundle.inside(|| TcpStream::connect("10.9.8.7:8000").is_ok())
    });
}

#[test]
fn ports_come_and_go_with_their_sockets() {
    needs!(is_root() && has_python(), "root and Python");
    let bundle = Bundle::new(IDLE).with_python().start();
    let taken = bundle.inside(|| TcpListener::bind("127.0.0.1:7001").unwrap());
    let script = "
for port in 7001, 80:
    try: socket().bind(('', port))
    except OSError as error: print(error.errno)
server = create_server(('', 7000), family=AF_INET6, dualstack_ipv6=True); print('listening')
for _ in range(2):
    peer, address = server.accept(); peer.send(f'{address[0]} {peer.getsockname()[0]}'.encode()); peer.close()
server.close(); print('closed')
print(create_connection(('127.0.0.1', 7001)).recv(9), socket().connect_ex(('127.0.0.1', 7002)))";
    let mut guest = bundle.python(script).piped().spawn();
    assert_eq!(
        [guest.read_line(), guest.read_line(), guest.read_line()],
        ["98", "13", "listening"]
    );
    for (address, seen) in [
        ("127.0.0.5:7000", "::ffff:127.0.0.1 ::ffff:127.0.0.5"),
        ("[::1]:7000", "::1 ::1"),
    ] {
        let mut text = String::new();
        bundle
            .inside(|| TcpStream::connect(address))
            .unwrap()
            .read_to_string(&mut text)
            .unwrap();
        assert_eq!(text, seen);
    }
    assert_eq!(guest.read_line(), "closed");
    taken.accept().unwrap().0.write_all(b"outside").unwrap();
    assert_eq!(guest.read_line(), "b'outside' 111");
    assert!(
        bundle
            .inside(|| TcpStream::connect("127.0.0.1:7000"))
            .is_err()
    );
}

/// Docker's name server is at such an address.
#[test]
fn datagrams_cross_both_ways() {
    needs!(is_root() && has_python(), "root and Python");
    let bundle = Bundle::new(IDLE).with_python().start();
    let outside = bundle.inside(|| UdpSocket::bind("127.0.0.11:5353").unwrap());
    outside
        .set_read_timeout(Some(Duration::from_secs(300)))
        .unwrap();
    let script = "
for port in None, 0, 7000:
    own = socket(type=SOCK_DGRAM)
    if port is not None: own.bind(('', port))
    own.sendto(b'ask', ('127.0.0.11', 5353)); print(own.recvfrom(9))
text, peer = own.recvfrom(9); own.sendto(text.upper(), peer)";
    let (mut guest, mut text) = (bundle.python(script).piped().spawn(), [0; 9]);
    let ports = [(); 3].map(|()| {
        let (_, peer) = outside.recv_from(&mut text).unwrap();
        outside.send_to(b"told", peer).unwrap();
        assert_eq!(guest.read_line(), "(b'told', ('127.0.0.11', 5353))");
        peer.port()
    });
    assert_eq!(ports[2], 7000);
    let stranger = bundle.inside(|| UdpSocket::bind("127.0.0.1:0").unwrap());
    stranger
        .set_read_timeout(outside.read_timeout().unwrap())
        .unwrap();
    stranger
        .connect("127.0.0.1:7000")
        .and_then(|()| stranger.send(b"new"))
        .unwrap();
    assert_eq!(
        (stranger.recv(&mut text).unwrap(), &text[..3]),
        (3, &b"NEW"[..])
    );
}

#[test]
fn a_pod_shares_localhost_and_its_name() {
    needs!(is_root(), "root");
    let server = Bundle::new("exec httpd -f -p 127.0.0.1:8000 -h /bin")
        .with("hostname", json!("pod"))
        .start();
    let script = "hostname; until wget -qO /got 127.0.0.1:8000/busybox 2>&-; do sleep 0.02; done; httpd -p 8000";
    let client = Bundle::new(script)
        .with("linux/namespaces/2/path", json!(server.namespace("uts")))
        .with("linux/namespaces/4/path", json!(server.namespace("net")));
    let outcome = client.run().expect_status(1);
    assert!(
        outcome.stdout == "pod\n" && outcome.stderr.contains("Address already in use"),
        "{outcome}"
    );
    assert!(
        std::fs::read(client.path("rootfs/got")).unwrap()
            == std::fs::read(guest::busybox()).unwrap()
    );
}
