//! A cell on a tap device, whose other end is the host's own TCP.

use crate::{cell, native, sh, skip, start};

crate::tests![
    it_takes_its_addresses_from_the_tap,
    it_is_routed_through_a_gateway,
    a_tap_that_cannot_be_used_is_named,
    a_lossy_link_loses_no_byte,
    slow_a_gibibyte_crosses_a_lossy_link,
];

const TAP: &str = "--net tap:tap0";

fn make_tap() {
    if native("ip tuntap add tap0 mode tap").output().status != 0 {
        skip("cannot make a tap device");
    }
    sh(
        "ip address add 192.0.2.1/24 dev tap0; ip address add 2001:db8:1::1/64 dev tap0 nodad; ip link set tap0 up",
    );
}

fn it_takes_its_addresses_from_the_tap() {
    make_tap();
    let _host = start(native("exec python3 $SCRIPTS/echo.py 7"));
    let probes = |v4, v6| {
        format!("python3 $SCRIPTS/probe.py tcp/{v4}/7 udp/{v4}/7 tcp/{v6}/7 udp/{v6}/7 tcp/{v4}/9 udp/{v4}/9 udp/{v6}/9 | xargs
        for host in {v4} {v6}; do ping -c1 -s 20000 $host; done | grep -c ' 0% packet loss'")
    };
    let expected = "ok ok ok ok ECONNREFUSED ECONNREFUSED ECONNREFUSED\n2\n";
    let script = format!(
        "python3 $SCRIPTS/echo.py 7; {}",
        probes("192.0.2.1", "2001:db8:1::1")
    );
    let running = start(cell(TAP, &script));
    assert_eq!(sh(&probes("192.0.2.2", "2001:db8:1::2")), expected);
    assert_eq!(running.wait().success().stdout, expected);
}

fn it_is_routed_through_a_gateway() {
    make_tap();
    sh("ip address add 203.0.113.1/32 dev lo; ip address add 192.0.2.254/24 dev tap0");
    let _host = start(native("exec python3 $SCRIPTS/echo.py 7"));
    let script = "hostname -I; cat /etc/resolv.conf
        python3 $SCRIPTS/probe.py tcp/203.0.113.1/7 tcp/192.0.2.99/7 tcp/2001:db8:1::1/7";
    let options = format!("{TAP} --ip 192.0.2.77 --gateway 192.0.2.254 --dns 192.0.2.1");
    let expected = "192.0.2.77 \nnameserver 192.0.2.1\nok\nEHOSTUNREACH\nENETUNREACH\n";
    assert_eq!(cell(&options, script).output().success().stdout, expected);
}

fn a_tap_that_cannot_be_used_is_named() {
    make_tap();
    sh("ip tuntap add down mode tap; ip tuntap add bare mode tap; ip link set bare up");
    let refused = |options: &str, why: &str| {
        let outcome = cell(options, "echo started").output().expect_status(125);
        assert!(
            outcome.stdout.is_empty() && outcome.stderr.contains(why),
            "{outcome}"
        );
    };
    refused("--net tap:down", "it is down");
    refused("--net tap:lo", "some other kind of device");
    refused("--net tap:bare", "give --ip");
    refused(
        "--net tap:tap0 --ip 192.0.2.1/24",
        "can't have the address 192.0.2.1",
    );
    let _first = start(cell(TAP, "echo ready; cat"));
    refused(TAP, "another program has it");
}

/// Sends so many mebibytes each way, while one packet in `rarity` is dropped in each direction.
fn cross_a_lossy_link(mebibytes: usize, rarity: usize) {
    make_tap();
    let chain = |hook, side| {
        format!(
            "chain {hook} {{ type filter hook {hook} priority 0; {side} tap0 numgen random mod {rarity} 0 counter drop; }};"
        )
    };
    // Without this, the host would drop segments by the dozen, before they are cut to size.
    sh("ip link set tap0 gso_max_segs 1");
    let rules = format!(
        "nft 'table inet loss {{ {} {} }}'",
        chain("input", "iifname"),
        chain("output", "oifname")
    );
    if native(&rules).output().status != 0 {
        skip("this kernel's nftables can't drop packets at random");
    }
    let patience = std::time::Duration::from_secs(120 + mebibytes as u64);
    let server =
        start(native(&format!("exec python3 $SCRIPTS/bulk.py {mebibytes}")).timeout(patience));
    let client = cell(
        TAP,
        &format!("exec python3 $SCRIPTS/bulk.py {mebibytes} 192.0.2.1"),
    );
    let expected = format!("{mebibytes} MiB arrived intact\n");
    assert_eq!(client.timeout(patience).output().success().stdout, expected);
    assert_eq!(server.wait().success().stdout, expected);
    let dropped = sh("nft list ruleset | grep -o 'packets [0-9]*' | cut -d' ' -f2");
    let least = mebibytes * 700 / rarity / 4;
    assert!(
        dropped
            .lines()
            .filter(|it| it.parse::<usize>().unwrap() > least)
            .count()
            == 2,
        "{dropped}"
    );
}

fn a_lossy_link_loses_no_byte() {
    cross_a_lossy_link(8, 100);
}

fn slow_a_gibibyte_crosses_a_lossy_link() {
    cross_a_lossy_link(1024, 500);
}
