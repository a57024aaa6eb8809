//! The name of an image in a registry, with Docker's defaults filled in. `oci-client` has a parser,
//! but it compiles a regular expression, which takes longer than all the rest of a cached run.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

use crate::digest::Digest;
use crate::error::{Error, Result, fail};

pub const DOCKER_HUB: &str = "docker.io";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    /// A host, and perhaps a port.
    pub registry: String,
    pub repository: String,
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Version {
    Tag(String),
    Digest(Digest),
}

/// Gives Docker Hub's several hosts one name.
pub fn registry(host: &str) -> String {
    let host = host.to_ascii_lowercase();
    match &*host {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB.into(),
        _ => host,
    }
}

fn is_made_of(text: &str, extra: &str) -> bool {
    let allowed = |it: char| it.is_ascii_alphanumeric() || extra.contains(it);
    !text.is_empty() && text.chars().all(allowed)
}

/// Splits off the port.
fn split_host(registry: &str) -> (&str, Option<&str>) {
    match registry.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
        _ => (registry, None),
    }
}

fn is_host(registry: &str) -> bool {
    let (host, port) = split_host(registry);
    let address = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    address.map_or(is_made_of(host, ".-"), |it| is_made_of(it, ":"))
        && port.is_none_or(|port| port.parse::<u16>().is_ok())
}

fn is_component(text: &str) -> bool {
    let separator = |it| "._-".contains(it);
    is_made_of(text, "._-") && !text.starts_with(separator) && !text.ends_with(separator)
}

impl Name {
    /// Whether its registry is on this machine, whatever any name server says.
    pub fn is_on_loopback(&self) -> bool {
        let host = split_host(&self.registry).0.trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.contains("://") {
            fail!("a name is [REGISTRY/]REPOSITORY[:TAG], with no scheme");
        }
        let (rest, digest) = text
            .split_once('@')
            .map_or((text, None), |it| (it.0, Some(it.1)));
        let (rest, tag) = (rest.rsplit_once(':'))
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((rest, "latest"));
        let (host, path) = (rest.split_once('/'))
            .filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost")
            .unwrap_or((DOCKER_HUB, rest));
        if !is_host(host) {
            fail!("'{host}' is not a valid registry");
        }
        if path.len() > 255 || !path.split('/').all(is_component) {
            fail!("'{path}' is not a valid repository");
        }
        if path.contains(|it: char| it.is_ascii_uppercase()) {
            fail!("a repository's name must be in lower case");
        }
        if tag.len() > 128 || !is_made_of(tag, "._-") || tag.starts_with(['.', '-']) {
            fail!("'{tag}' is not a valid tag");
        }
        let registry = registry(host);
        let official = registry == DOCKER_HUB && !path.contains('/');
        Ok(Self {
            registry,
            repository: format!("{}{path}", if official { "library/" } else { "" }),
            version: match digest {
                Some(digest) => Version::Digest(digest.parse()?),
                None => Version::Tag(tag.into()),
            },
        })
    }
}

impl Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}", self.registry, self.repository)?;
        match &self.version {
            Version::Tag(tag) => write!(out, ":{tag}"),
            Version::Digest(digest) => write!(out, "@{digest}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn defaults_are_dockers() {
        let digest = Digest::of(b"");
        for (text, full) in [
            ("alpine", "docker.io/library/alpine:latest"),
            ("python:3.12-slim", "docker.io/library/python:3.12-slim"),
            ("some/app", "docker.io/some/app:latest"),
            ("index.docker.io/alpine", "docker.io/library/alpine:latest"),
            ("Registry.Example/a/b__c:V1", "registry.example/a/b__c:V1"),
            ("localhost/app", "localhost/app:latest"),
            ("localhost:5000", "docker.io/library/localhost:5000"),
            ("[::1]:5000/app", "[::1]:5000/app:latest"),
            (
                &format!("a/b:1@{digest}"),
                &format!("docker.io/a/b@{digest}"),
            ),
        ] {
            assert_eq!(text.parse::<Name>().unwrap().to_string(), full);
        }
    }

    #[test]
    fn only_this_machine_is_loopback() {
        let is = |host| {
            format!("{host}/a")
                .parse::<Name>()
                .unwrap()
                .is_on_loopback()
        };
        assert!(
            [
                "localhost",
                "LocalHost:1",
                "127.9.0.1:1",
                "[::1]",
                "[::1]:1"
            ]
            .into_iter()
            .all(is)
        );
        assert!(
            ![
                "localhost.example",
                "127.0.0.1.example",
                "192.0.2.1:1",
                "hub"
            ]
            .into_iter()
            .any(is)
        );
    }

    #[test]
    fn a_bad_name_is_explained() {
        for (text, cause) in [
            ("Alpine", "lower case"),
            ("alpine:", "valid tag"),
            ("a b", "valid repository"),
            ("a/../b", "valid repository"),
            ("host:port/a", "valid registry"),
            ("https://registry.example/a", "no scheme"),
            ("alpine@sha256:12", "digest"),
        ] {
            let error = text.parse::<Name>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_full_name_means_itself(text in "([ab1]{1,2}[./:_é]?){1,5}") {
            if let Ok(name) = text.parse::<Name>() {
                prop_assert_eq!(name.to_string().parse::<Name>()?, name);
            }
        }
    }
}
