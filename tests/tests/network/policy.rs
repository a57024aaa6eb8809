//! What `--net user` and `--allow` let through, and what they say about the rest. The reserved
//! ranges are checked by the policy's own unit tests.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::time::Duration;

use hypercall::net::{HEADER, RELAY_MAC};
use packet::{Fragment, Header, Protocol, ethernet, udp};
use paracell_tests::{Run, guest, hostile_kernel};

use crate::internet::{HOST, Internet, OTHER, WWW};
use crate::{GATEWAY, cell, native, start};

crate::tests![
    by_default_there_is_only_loopback,
    the_host_is_refused_until_it_is_allowed,
    a_rule_refuses_all_else_and_names_the_flag,
    refusals_are_bounded_and_stay_text,
    forged_packets_reach_nothing,
    bad_options_are_refused_before_the_program_starts,
];

/// Tries each `tcp|udp/HOST/PORT`. Returns how each went, and the lines on standard error.
fn probe(options: &str, targets: &str) -> (String, Vec<String>) {
    let outcome = cell(options, &format!("python3 $SCRIPTS/probe.py {targets}"))
        .output()
        .success();
    let lines = outcome
        .stderr
        .lines()
        .map(|line| line.replace("paracell: ", ""));
    (outcome.stdout.trim().replace('\n', " "), lines.collect())
}

fn echo_servers(ports: &str) -> paracell_tests::Running {
    start(native(&format!("exec python3 $SCRIPTS/echo.py {ports}")))
}

fn by_default_there_is_only_loopback() {
    let (internet, _host) = (Internet::new(), echo_servers("7"));
    let _far = internet.within(|| echo_servers("7"));
    let targets = format!("tcp/{WWW}/7 udp/{WWW}/7 tcp/127.0.0.1/7 tcp/www.example/7");
    for options in ["", "--network=none"] {
        assert_eq!(
            probe(options, &targets),
            (
                "ENETUNREACH ENETUNREACH ECONNREFUSED no-answer".into(),
                vec![]
            )
        );
    }
    // To publish a port opens no way out.
    assert_eq!(
        probe("-p 80:80", &targets).0,
        "EACCES EACCES ECONNREFUSED no-name"
    );
    assert!(internet.names.asked().is_empty());
}

fn the_host_is_refused_until_it_is_allowed() {
    let (internet, _host) = (Internet::new(), echo_servers("7 8"));
    let _far = internet.within(|| echo_servers("7"));
    let targets = format!(
        "tcp/{WWW}/7 udp/www.example/7 tcp/{WWW}/9 udp/{WWW}/9 tcp/192.0.2.1/7 \
        tcp/{HOST}/7 udp/host.example/7 tcp/2001:db8::1/7 tcp/{GATEWAY}/7"
    );
    let (results, lines) = probe("--net user", &targets);
    assert_eq!(
        results,
        "ok ok ECONNREFUSED ECONNREFUSED ENETUNREACH EACCES EACCES EACCES EACCES"
    );
    let expected = [
        "refused TCP to 198.51.100.1:7, the host's own address; --allow '*' --allow 198.51.100.1:7 would allow it",
        "refused UDP to host.example:7 (198.51.100.1), the host's own address; --allow '*' --allow host.example:7 would allow it",
        "refused TCP to [2001:db8::1]:7, the host's own address; --allow '*' --allow '[2001:db8::1]:7' would allow it",
        "refused TCP to 127.0.0.1:7, the host's loopback; --allow '*' --allow 127.0.0.1:7 would allow it",
    ];
    assert_eq!(lines, expected);

    let options = "--allow * --allow host.example:7,localhost:7 --allow builder:8";
    let targets = format!(
        "tcp/{WWW}/7 udp/host.example/7 tcp/host.docker.internal/7 tcp/127.0.0.1/7 \
        udp/127.0.0.1/7 tcp/::1/7 tcp/builder/8 tcp/127.0.0.1/8 tcp/{GATEWAY}/8"
    );
    assert_eq!(
        probe(options, &targets).0,
        "ok ok ok ok ok ok ok ECONNREFUSED EACCES"
    );
}

fn a_rule_refuses_all_else_and_names_the_flag() {
    let internet = Internet::new();
    let _far = internet.within(|| echo_servers("7 8"));
    let targets = format!(
        "tcp/{OTHER}/7 tcp/other.example/7 udp/other.example/7 tcp/other.example/8 \
        tcp/www.example/7 tcp/a.other.example/7 udp/198.51.100.53/53 tcp/www.example/7"
    );
    let (results, lines) = probe("--allow OTHER.example.:7", &targets);
    assert_eq!(
        results,
        "EACCES ok ok EACCES no-name no-name EACCES no-name"
    );
    let expected = [
        "refused TCP to 198.51.100.11:7; --allow 198.51.100.11:7 would allow it",
        "refused TCP to other.example:8 (198.51.100.11); --allow other.example:8 would allow it",
        "refused to look up www.example; --allow www.example would allow it",
        "refused to look up a.other.example; --allow a.other.example would allow it",
        "refused UDP to 198.51.100.53:53; --allow 198.51.100.53:53 would allow it",
    ];
    assert_eq!(lines, expected);
    assert_eq!(internet.names.asked(), ["other.example"]);

    let targets = format!("tcp/{WWW}/7 tcp/{OTHER}/8 tcp/198.51.100.53/7 tcp/www.example/7");
    assert_eq!(
        probe("--allow 198.51.100.8/29:7-8", &targets).0,
        "ok ok EACCES no-name"
    );
    let outcome = cell(&format!("--allow {WWW}:7"), &format!("ping -c1 {WWW}")).output();
    assert!(
        outcome.status == 1 && outcome.stderr.contains("refused a ping to"),
        "{outcome}"
    );
}

fn refusals_are_bounded_and_stay_text() {
    let internet = Internet::new();
    // One label that holds a dot, and one that holds an escape.
    let script = r"printf '\0\1\1\0\0\1\0\0\0\0\0\0\13www.example\0\0\1\0\1' >dotted
        printf '\0\1\1\0\0\1\0\0\0\0\0\0\4\33[2J\3www\7example\0\0\1\0\1' >escape
        printf '\0\1\1\0\0\1\0\0\0\0\0\0\3www\7example\0\0\54\0\1' >rare
        for query in dotted escape rare; do
            bash -c 'exec 3<>/dev/udp/10.0.2.2/53; cat $0 >&3; dd count=1 status=none <&3' $query | od -An -j3 -N1 -tx1
        done
        python3 $SCRIPTS/probe.py $(seq -f tcp/192.0.2.1/%g 300) | uniq -c | xargs";
    let outcome = cell("--allow www.example,*.www.example", script)
        .output()
        .success();
    assert_eq!(outcome.stdout, " 83\n 83\n 84\n300 EACCES\n");
    assert_eq!(outcome.stderr.lines().count(), 101, "{outcome}");
    assert!(
        outcome.stderr.ends_with("no more will be shown\n") && !outcome.stderr.contains('\x1b')
    );
    assert!(internet.names.asked().is_empty());
}

/// What a kernel would put on the queue for a packet.
fn frame(from: &str, to: SocketAddr, protocol: Protocol, fragment: Option<Fragment>) -> Vec<u8> {
    let mut payload = vec![0; 24];
    udp::emit(&mut payload, 4000, to.port());
    if protocol == Protocol::Tcp {
        // The header's length, and SYN.
        payload[12..14].copy_from_slice(&[0x50, 2]);
    }
    let header = Header::new(from.parse().unwrap(), to.ip(), protocol);
    let mut frame =
        vec![0; HEADER + ethernet::HEADER + header.size(fragment.is_some()) + payload.len()];
    let packet = ethernet::emit(
        &mut frame[HEADER..],
        [2; 6],
        RELAY_MAC,
        ethernet::kind_for(to.ip()),
    );
    header
        .emit(packet, payload.len(), fragment)
        .copy_from_slice(&payload);
    frame
}

fn forged_packets_reach_nothing() {
    let internet = Internet::new();
    let open = || {
        (
            TcpListener::bind("[::]:7").unwrap(),
            UdpSocket::bind("[::]:7").unwrap(),
        )
    };
    let (forbidden, allowed) = (
        [open(), internet.within(open)],
        internet.within(|| UdpSocket::bind("[::]:8").unwrap()),
    );
    let targets = format!(
        "{WWW} {HOST} {GATEWAY} 127.0.0.1 0.0.0.0 240.0.0.1 198.51.100.255 :: ::1 2001:db8::10 ::ffff:{WWW} ::ffff:127.0.0.1"
    );
    let mut frames = Vec::new();
    for to in targets
        .split(' ')
        .map(|text| text.parse::<IpAddr>().unwrap())
    {
        let sources = if to.is_ipv4() {
            ["10.0.2.15", OTHER]
        } else {
            ["fd70:6365:6c6c::f", "::1"]
        };
        for (from, protocol) in sources
            .into_iter()
            .flat_map(|it| [(it, Protocol::Tcp), (it, Protocol::Udp)])
        {
            let whole = Fragment {
                id: 1,
                offset: 0,
                more: false,
            };
            frames.extend(
                [None, Some(whole)].map(|part| frame(from, (to, 7).into(), protocol, part)),
            );
        }
    }
    // The same, each with one byte changed or cut short.
    let damaged = frames.iter().enumerate().flat_map(|(index, frame)| {
        let (mut changed, at) = (frame.clone(), HEADER + index * 7 % (frame.len() - HEADER));
        changed[at] ^= (index * 37) as u8 | 0x80;
        [changed, frame[..at].to_vec()]
    });
    let last = frame(
        "10.0.2.15",
        (WWW.parse::<IpAddr>().unwrap(), 8).into(),
        Protocol::Udp,
        None,
    );
    let all: Vec<_> = damaged.chain(frames.clone()).chain([last]).collect();

    let hex = |frame: &Vec<u8>| {
        frame
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
    };
    let run = Run::cell(guest::busybox()).options(["--allow", &format!("{WWW}:8"), "--kernel"]);
    let _running = run
        .options([hostile_kernel()])
        .args(["frames", &all.iter().map(hex).collect::<Vec<_>>().join(",")])
        .spawn();
    allowed
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    assert_eq!(allowed.recv(&mut [0; 64]).unwrap(), 16);
    for (listener, socket) in forbidden {
        listener
            .set_nonblocking(true)
            .and(socket.set_nonblocking(true))
            .unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(
            socket.recv(&mut [0; 64]).unwrap_err().kind(),
            ErrorKind::WouldBlock
        );
    }
}

fn bad_options_are_refused_before_the_program_starts() {
    let _taken = (
        TcpListener::bind("127.0.0.1:80").unwrap(),
        UdpSocket::bind("0.0.0.0:53").unwrap(),
    );
    for (options, why) in [
        (
            "-p 80:80",
            "cannot publish 127.0.0.1:80: Address already in use",
        ),
        (
            "-p 53:53/udp",
            "cannot publish 127.0.0.1:53/udp: Address already in use",
        ),
        (
            "-p 81:80 -p 81:90",
            "cannot publish 127.0.0.1:81: Address already in use",
        ),
        (
            "-p 192.0.2.1:81:80",
            "cannot publish 192.0.2.1:81: Cannot assign",
        ),
        ("-p 1000-9000:1000-9000", "at most 1024 ports"),
        ("-p 81:http", "a port is a number"),
        (
            "--allow 10.0.0.300",
            "'10.0.0.300' for '--allow <HOST[:PORT]>': it is no IPv4 address",
        ),
        ("--allow a.example --net none", "can't go with --net none"),
        ("--net host", "'user' lets it reach the internet"),
        (
            "--net tap:missing",
            "cannot attach the tap device missing: there is none",
        ),
        ("--net tap:lo -p 81:80", "can't go with a tap"),
        ("--net user --ip 192.0.2.2/24", "need --net tap:NAME"),
        ("--dns 192.0.2.1", "--dns needs --net"),
    ] {
        let outcome = cell(options, "echo started").output().expect_status(125);
        assert!(
            outcome.stdout.is_empty() && outcome.stderr.lines().count() == 1,
            "{outcome}"
        );
        assert!(outcome.stderr.contains(why), "{outcome}");
    }
}
