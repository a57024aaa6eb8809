//! Real servers in a cell, reached from inside it and through a published port.
//!
//! Each script of `tests/guest/net` starts its server on port 8000, or with `client PORT` uses it.

use paracell_tests::guest;

use crate::{cell, sh, start};

crate::tests![redis, nginx, postgres, python, node, go];

fn check(options: &str, server: &str, client: &str, expected: &str) {
    let script = format!("{server}\necho ready; cat; {client} 8000");
    let running = start(cell(&format!("-p 9000:8000 {options}"), &script));
    assert_eq!(sh(&format!("{client} 9000")), expected);
    assert_eq!(running.wait().success().stdout, expected);
}

fn check_script(options: &str, name: &str, expected: &str) {
    let script = format!("sh $SCRIPTS/{name}.sh");
    check(options, &script, &format!("{script} client"), expected);
}

fn check_web_server(options: &str, server: &str) {
    let server = format!(
        "seq 500000 >numbers; {server} >&2 &
         until curl -s -o /dev/null localhost:8000/numbers; do sleep 0.05; done"
    );
    check(
        options,
        &server,
        "python3 $SCRIPTS/fetch.py",
        "64 copies of 3388895 bytes\n",
    );
}

fn redis() {
    check_script(
        "",
        "redis",
        "SET\nGET\nLPUSH\nrdb_last_bgsave_status:ok\n10000\n",
    );
}

fn nginx() {
    check_web_server("", "nginx -p /tmp -e stderr -c $SCRIPTS/nginx.conf");
}

fn postgres() {
    check_script(
        "-u nobody",
        "postgres",
        "number of transactions actually processed: 400/400\n400|t\n",
    );
}

fn python() {
    check_web_server("", "python3 $SCRIPTS/web.py 8000");
}

fn node() {
    check_web_server("", "node $SCRIPTS/web.js");
}

fn go() {
    check_web_server(
        &format!("-v {}:/web:ro", guest::go("web").display()),
        "/web",
    );
}
