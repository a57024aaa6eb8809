//! Debian's `docker-registry` on loopback, and the forms of an image that `skopeo` writes.

use std::fs;

use paracell_fixture::{Fixture, write_index, write_tag};
use paracell_tests::{Run, Running, paracell};
use serde_json::{Value, json};

use crate::{Home, assert_fails, assert_pulls, eventually, named};

/// The user `me`, whose password is `secret`.
const HTPASSWD: &str = "me:$2b$04$EGXKnMMcv8efHYAEbN1LtuWjVhsuRc3M.bFf2C8.LMkYRYfzk1bJy";

/// Returns the server, and its host and port.
fn start(home: &Home, tls: Value, auth: Value) -> (Running, String) {
    let mut config = json!({
        "version": "0.1",
        "storage": {"inmemory": {}},
        "http": {"addr": "127.0.0.1:0", "tls": tls},
    });
    if !auth.is_null() {
        config["auth"] = auth;
    }
    fs::write(home.path("registry.yml"), config.to_string()).unwrap();
    let line = "cd && exec docker-registry serve registry.yml >log 2>&1";
    let server = home.native("/bin/sh").args(["-c", line]).spawn();
    let port = eventually(|| {
        let log = fs::read_to_string(home.path("log")).ok()?;
        assert!(
            !log.contains("not found") && !log.contains("level=fatal"),
            "{log}"
        );
        let rest = log.split_once("listening on 127.0.0.1:")?.1;
        Some(rest.split_once(['"', ','])?.0.to_owned())
    });
    (server, format!("127.0.0.1:{port}"))
}

/// As root, `skopeo` would keep a cache in `/var/lib`.
fn copy(home: &Home, options: &[&str], from: &str, to: &str) {
    let skopeo = home
        .rootless("/usr/bin/env")
        .env("XDG_RUNTIME_DIR", &home.path(""));
    let skopeo = skopeo.args(["skopeo", "--insecure-policy", "--tmpdir", &home.path("")]);
    let skopeo = skopeo
        .args(["copy", "--dest-tls-verify=false"])
        .args(options);
    skopeo.args([from, to]).output().success();
}

fn push(home: &Home, options: &[&str], image: &Fixture, name: &str) {
    let from = format!("oci:{}", home.layout("layout", image));
    copy(home, options, &from, &format!("docker://{name}"));
}

/// `paracell run` of an image that has no such program, which it must have got to find that out.
fn run(home: &Home, pull: &str, name: &str) -> Run {
    home.native(paracell())
        .args(["run", "-q", "--pull", pull, "--image", name, "/absent"])
}

#[test]
fn tags_are_pulled_and_then_cached() {
    let home = Home::new();
    let (server, host) = start(&home, json!({}), Value::Null);
    let (name, old, new) = (format!("{host}/team/app"), named("old"), named("new"));
    let current = || {
        let list = home.image(&["list"]).output().success().stdout;
        list.lines()
            .find(|row| row.ends_with("/team/app:latest"))
            .unwrap()[..12]
            .to_owned()
    };
    push(&home, &["--format=v2s2"], &old, &name);
    assert_fails(
        run(&home, "never", &name),
        "is not in the cache, and --pull is never",
    );
    run(&home, "missing", &name).output().expect_status(127);
    let first = current();

    push(&home, &["--dest-compress-format=zstd"], &new, &name);
    run(&home, "missing", &name).output().expect_status(127);
    assert_eq!(current(), first);
    run(&home, "always", &name).output().expect_status(127);
    assert_ne!(current(), first);
    assert_eq!(current(), new.id()[7..19]);

    assert_fails(
        home.image(&["pull", &format!("{name}:2")]),
        "check the name and the tag",
    );
    assert_fails(
        home.image(&["pull", &format!("{host}/other")]),
        "check the name and the tag",
    );
    drop(server);
    run(&home, "missing", &format!("docker://{name}:latest"))
        .output()
        .expect_status(127);
    assert_fails(
        run(&home, "always", &name),
        &format!("cannot reach {host}: Connection refused"),
    );
    home.image(&["remove", &name]).output().success();
}

#[test]
fn an_index_is_pulled_by_tag_or_digest() {
    let home = Home::new();
    let (_server, host) = start(&home, json!({}), Value::Null);
    let (layout, ours, mut other) = (home.path("layout"), named("amd64"), named("arm64"));
    other.document["architecture"] = "arm64".into();
    let manifests = [&other, &ours].map(|image| image.write_blobs(layout.as_ref()));
    write_tag(
        layout.as_ref(),
        "latest",
        write_index(layout.as_ref(), &manifests),
    );
    let options = ["--all", "--digestfile", &home.path("digest")];
    copy(
        &home,
        &options,
        &format!("oci:{layout}"),
        &format!("docker://{host}/app:1"),
    );

    let digest = fs::read_to_string(home.path("digest")).unwrap();
    assert_pulls(
        home.image(&["pull", &format!("{host}/app@{digest}")]),
        &ours,
    );
    assert_pulls(home.image(&["pull", &format!("{host}/app:1")]), &ours);
    push(&home, &[], &other, &format!("{host}/app:arm"));
    assert_fails(
        home.image(&["pull", &format!("{host}/app:arm")]),
        "is for linux/arm64",
    );
}

#[test]
fn tls_is_verified_and_dockers_login_is_used() {
    let (home, image) = (Home::new(), named("private"));
    let (certificate, key) = (home.path("certificate"), home.path("key"));
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let openssl = home.native("openssl").args(request.split(' '));
    openssl
        .args(["-keyout", &key, "-out", &certificate])
        .output()
        .success();
    fs::write(home.path("htpasswd"), HTPASSWD).unwrap();
    let auth = json!({"htpasswd": {"realm": "test", "path": "htpasswd"}});
    let (_server, host) = start(&home, json!({"certificate": certificate, "key": key}), auth);
    let name = format!("{host}/app");
    push(&home, &["--dest-creds=me:secret"], &image, &name);

    let pull = home.image(&["pull", &name]);
    assert_fails(pull.clone(), "invalid peer certificate");
    let pull = pull.env("SSL_CERT_FILE", &certificate);
    assert_fails(pull.clone(), "wants a login");
    let log_in = |auth: &str| {
        let config = json!({"auths": {&host: {"auth": auth}}});
        fs::create_dir_all(home.path(".docker")).unwrap();
        fs::write(home.path(".docker/config.json"), config.to_string()).unwrap();
    };
    log_in("bWU6d3Jvbmc=");
    assert_fails(pull.clone(), "refused the login");
    log_in("bWU6c2VjcmV0");
    assert_pulls(pull, &image);
}

#[test]
fn skopeos_archives_are_read() {
    let home = Home::new();
    for (form, tag) in [("docker-archive", "app:1"), ("oci-archive", "1")] {
        let from = format!("oci:{}", home.layout("layout", &named(form)));
        let to = format!("{form}:{}:{tag}", home.path(form));
        copy(&home, &[], &from, &to);
        let id = home.image(&["pull", &to]).output().success().stdout;
        let file = home.path(&format!(
            ".cache/paracell/images/images/{}/root/name",
            &id.trim()[7..]
        ));
        assert_eq!(fs::read_to_string(file).unwrap(), form);
    }
}
