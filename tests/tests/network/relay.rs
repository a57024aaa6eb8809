//! Connections and datagrams through the monitor.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use paracell_tests::source::CFile;
use paracell_tests::{Libc, Run, Running, guest};
use rustix::process::{Resource, getrlimit};

use crate::internet::{HOST, Internet, WWW};
use crate::{GATEWAY, cell, native, sh, skip, start};

crate::tests![
    connections_behave_as_on_loopback,
    a_published_port_is_on_loopback_unless_told_otherwise,
    datagrams_pass_through_a_published_port,
    a_short_backlog_loses_no_client,
    what_a_cell_has_written_outlasts_it,
    a_stream_that_is_cut_short_is_reset,
    a_timeout_resets_even_a_peer_that_keeps_up,
    a_half_closed_client_gets_all_of_a_reply,
    a_probe_opens_no_window_that_loses_bytes,
    slow_idle_and_slow_peers_see_a_clean_end,
    ten_thousand_connections_are_held,
    an_idle_link_gives_its_memory_back,
];

const MIB: usize = 1 << 20;

/// Each connection leaves the cell for the host's loopback, and comes back through a published port.
fn connections_behave_as_on_loopback() {
    let file = CFile::all()
        .into_iter()
        .find(|file| file.name == "inet/streams")
        .unwrap();
    for case in &file.cases {
        let run = Run::cell(guest::c(&file.name, Libc::Glibc)).env("PARACELL_TEST_VIA", GATEWAY);
        let outcome = run
            .options(["--allow=localhost:7000", "-p=7000"])
            .args([&case.name])
            .output();
        assert!(
            outcome.status == 0 && outcome.stderr.is_empty(),
            "{outcome}"
        );
    }
}

fn a_published_port_is_on_loopback_unless_told_otherwise() {
    let internet = Internet::new();
    let options = "-p 7:7 -p 0.0.0.0:8:7 -p [::1]:9:7 -p 10:99 -p 0:7";
    let mut running = start(cell(
        options,
        "exec python3 $SCRIPTS/echo.py --name-peers 7",
    ));
    sh(
        "python3 $SCRIPTS/probe.py tcp/127.0.0.1/7 tcp/::1/9 tcp/127.0.0.1/10 >out; [ \"$(xargs <out)\" = 'ok ok ECONNRESET' ]",
    );
    let from_afar = internet.within(|| {
        sh(&format!(
            "python3 $SCRIPTS/probe.py tcp/{HOST}/7 tcp/{HOST}/8"
        ))
    });
    assert_eq!(from_afar, "ECONNREFUSED\nok\n");
    let peers = [(); 3].map(|()| running.read_line());
    assert_eq!(
        peers,
        [
            "::ffff:10.0.2.2",
            "fd70:6365:6c6c::2",
            &format!("::ffff:{WWW}")
        ]
    );
    assert!(
        running
            .wait()
            .success()
            .stderr
            .starts_with("paracell: published port 7 at 127.0.0.1:")
    );

    // A server that has only one version of IP is reached by either.
    let script = "exec python3 -c 'import socket
server = socket.create_server((\"0.0.0.0\", 7)); print(\"ready\", flush=True); server.accept()[0].send(b\"four\")'";
    let _running = start(cell("-p [::1]:7:7", script));
    let mut text = String::new();
    TcpStream::connect("[::1]:7")
        .unwrap()
        .read_to_string(&mut text)
        .unwrap();
    assert_eq!(text, "four");
}

fn datagrams_pass_through_a_published_port() {
    let _running = start(cell(
        "-p 9:7/udp -p [::1]:9:7/udp",
        "exec python3 $SCRIPTS/echo.py 7",
    ));
    for (own, server, longest) in [
        ("127.0.0.1:4000", "127.0.0.1:9", 65_507),
        ("127.0.0.2:4000", "127.0.0.1:9", 1),
        ("[::1]:4000", "[::1]:9", 65_527),
    ] {
        let (socket, mut reply) = (UdpSocket::bind(own).unwrap(), vec![0; 1 << 16]);
        socket
            .connect(server)
            .and(socket.set_read_timeout(Some(Duration::from_secs(60))))
            .unwrap();
        for len in [0, 1400, longest] {
            let datagram: Vec<u8> = (0..len).map(|index| (index % 251) as u8).collect();
            socket.send(&datagram).unwrap();
            let len = socket.recv(&mut reply).unwrap();
            assert!(reply[..len] == datagram, "{own} got {len} bytes");
        }
    }
}

fn a_short_backlog_loses_no_client() {
    let script = "exec python3 -c 'import socket
server = socket.create_server((\"\", 7), backlog=1); print(\"ready\", flush=True); input()
for _ in range(600): server.accept()[0].send(b\"x\")'";
    let mut running = start(cell("-p 7:7", script));
    let clients: Vec<_> = (0..600)
        .map(|_| TcpStream::connect("127.0.0.1:7").unwrap())
        .collect();
    running.send("\n");
    assert!(
        clients
            .into_iter()
            .all(|mut client| client.read(&mut [0]).unwrap() == 1)
    );
    running.wait().success();
}

/// Fills a connection to the host, says how much that took, and exits.
const FILL: &str = "exec python3 -c 'import select, socket
peer = socket.create_connection((\"127.0.0.1\", 7)); peer.setblocking(False); sent = 0
while select.select([], [peer], [], 0.3)[1]: sent += peer.send(bytes(65536))
print(sent, flush=True)'";

fn what_a_cell_has_written_outlasts_it() {
    let listener = TcpListener::bind("127.0.0.1:7").unwrap();
    let mut running = cell("--allow 127.0.0.1:7", FILL).piped().spawn();
    let (sent, mut bytes) = (running.read_line(), Vec::new());
    listener
        .accept()
        .unwrap()
        .0
        .read_to_end(&mut bytes)
        .unwrap();
    assert!(
        bytes.len() > MIB / 2 && bytes.len().to_string() == sent,
        "{} of {sent}",
        bytes.len()
    );
    running.wait().success();
}

fn a_stream_that_is_cut_short_is_reset() {
    let listener = TcpListener::bind("127.0.0.1:7").unwrap();
    let mut running = cell("--allow 127.0.0.1:7 --timeout 4", FILL)
        .piped()
        .spawn();
    running.read_line();
    running.wait().expect_status(124);
    let error = listener
        .accept()
        .unwrap()
        .0
        .read_to_end(&mut Vec::new())
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
}

fn a_timeout_resets_even_a_peer_that_keeps_up() {
    let listener = TcpListener::bind("127.0.0.1:7").unwrap();
    let script = "exec bash -c 'exec yes >/dev/tcp/127.0.0.1/7'";
    let running = cell("--allow 127.0.0.1:7 --timeout 3", script).spawn();
    let error = io::copy(&mut listener.accept().unwrap().0, &mut io::sink()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    running.wait().expect_status(124);
}

/// Starts a server that runs some Python on its one `peer`, and connects to it.
fn serve_one(steps: &str) -> (Running, TcpStream) {
    let script = format!(
        "exec python3 -uc 'import select, socket, sys, time
server = socket.create_server((\"\", 7)); server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
print(\"ready\"); peer = server.accept()[0]
{steps}
sys.stdin.read()'"
    );
    let running = start(cell("-p 7:7", &script).timeout(Duration::from_secs(120)));
    (running, TcpStream::connect("127.0.0.1:7").unwrap())
}

/// Writes until nothing more is taken, closes, and says how much that was.
const FILL_AND_CLOSE: &str = "peer.setblocking(False); sent = 0
while select.select([], [peer], [], 0.3)[1]: sent += peer.send(bytes(4096))
peer.close(); print(sent)";

fn read_slowly(client: &mut TcpStream) -> String {
    let mut total = 0;
    while let len @ 1.. = client.read(&mut [0; 16 << 10]).unwrap() {
        total += len;
        std::thread::sleep(Duration::from_millis(2));
    }
    total.to_string()
}

fn a_half_closed_client_gets_all_of_a_reply() {
    let (mut running, mut client) = serve_one(&format!("peer.recv(1); {FILL_AND_CLOSE}"));
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(running.read_line(), read_slowly(&mut client));
}

/// A keep-alive tells of room that a read has made, which `smoltcp` itself doesn't note.
fn a_probe_opens_no_window_that_loses_bytes() {
    let (mut running, mut client) = serve_one(
        "peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1); peer.setsockopt(6, socket.TCP_KEEPIDLE, 1)
select.select([peer], [], []); time.sleep(0.1); peer.recv(5000, socket.MSG_WAITALL); time.sleep(1.3); print()
print(len(peer.recv(100000, socket.MSG_WAITALL)))",
    );
    client.write_all(&[0; 5000]).unwrap();
    running.read_line();
    client.write_all(&[0; 100_000]).unwrap();
    assert_eq!(running.read_line(), "100000");
}

/// Both outlast the minute for which a connection without a file is kept.
fn slow_idle_and_slow_peers_see_a_clean_end() {
    let (mut running, mut slow) = serve_one(
        "idle = server.accept()[0]; peer.sendall(bytes(500000)); peer.close(); time.sleep(62); idle.close(); print()",
    );
    let mut idle = TcpStream::connect("127.0.0.1:7").unwrap();
    running.read_line();
    assert_eq!(
        [read_slowly(&mut idle), read_slowly(&mut slow)],
        ["0", "500000"]
    );
}

fn ten_thousand_connections_are_held() {
    if getrlimit(Resource::Nofile)
        .maximum
        .is_some_and(|most| most < 18_000)
    {
        skip("the hard limit on descriptors is under 18,000");
    }
    let (server, client) = (
        "python3 $SCRIPTS/crowd.py 10000 7",
        "python3 $SCRIPTS/crowd.py 10000 7 127.0.0.1",
    );
    let check = |server: Run, client: Run| {
        let server = start(server);
        assert_eq!(client.output().success().stdout, "10000 answered\n");
        assert_eq!(server.wait().success().stdout, "10000 held\n");
    };
    check(cell("-p 7:7 -m 512m", server), native(client));
    check(native(server), cell("--allow 127.0.0.1:7 -m 512m", client));
    let both = cell(
        "-m 256m",
        &format!("{server} | {{ read -r _; {client}; cat; }}"),
    );
    assert_eq!(
        both.output().success().stdout,
        "10000 answered\n10000 held\n"
    );
}

fn an_idle_link_gives_its_memory_back() {
    let running = start(cell("-p 7:7", "exec python3 $SCRIPTS/echo.py 7"));
    let mut stream = TcpStream::connect("127.0.0.1:7").unwrap();
    let mut exchange = |len: usize| {
        let mut writer = stream.try_clone().unwrap();
        let writing = std::thread::spawn(move || writer.write_all(&vec![1; len]));
        stream
            .read_exact(&mut vec![0; len])
            .and(writing.join().unwrap())
            .unwrap();
    };
    exchange(1);
    let before = running.footprint_at_rest().memory_bytes;
    exchange(64 * MIB);
    let slack = 512 << 10;
    let after = running
        .settle(|now| now.memory_bytes < before + slack)
        .memory_bytes;
    assert!(
        after < before + slack,
        "{before} bytes before, and {after} after"
    );
    exchange(MIB);
}
