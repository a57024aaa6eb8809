//! The user names and passwords that `docker login` keeps in its `config.json`.

use std::collections::BTreeMap;
use std::env;
use std::fs::File;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use oci_client::secrets::RegistryAuth;
use serde::Deserialize;

use crate::error::{Result, Within, fail};
use crate::json::{self, or_null};
use crate::name;

#[derive(Deserialize)]
struct Config {
    #[serde(default, deserialize_with = "or_null")]
    auths: BTreeMap<String, Login>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    /// `USER:PASSWORD` in base64.
    auth: String,
    username: String,
    password: String,
}

pub fn find(registry: &str) -> Result<RegistryAuth> {
    let directory = env::var_os("DOCKER_CONFIG").filter(|it| !it.is_empty());
    let directory = directory
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".docker")));
    let Some(path) = directory.map(|it| it.join("config.json")) else {
        return Ok(RegistryAuth::Anonymous);
    };
    // `sudo docker login` often leaves a file that its user can't read, which stops no public pull.
    match File::open(&path) {
        Ok(file) => json::read(file)
            .and_then(|it| parse(&it, registry))
            .within(path.display()),
        Err(_) => Ok(RegistryAuth::Anonymous),
    }
}

fn parse(bytes: &[u8], registry: &str) -> Result<RegistryAuth> {
    if bytes.trim_ascii().is_empty() {
        return Ok(RegistryAuth::Anonymous);
    }
    // A key is a host, or a URL.
    let is_wanted = |key: &str| {
        let host = key
            .split_once("://")
            .map_or(key, |it| it.1)
            .split('/')
            .next();
        host.is_some_and(|host| name::registry(host) == registry)
    };
    let logins = json::parse::<Config>(bytes)?.auths.into_iter();
    for (_, login) in logins.filter(|(key, _)| is_wanted(key)) {
        if !login.auth.is_empty() {
            let decoded = BASE64_STANDARD
                .decode(login.auth.trim())
                .unwrap_or_default();
            match str::from_utf8(&decoded)
                .ok()
                .and_then(|it| it.split_once(':'))
            {
                Some((user, password)) => {
                    return Ok(RegistryAuth::Basic(user.into(), password.into()));
                }
                None => fail!("its auth for {registry} is not USER:PASSWORD in base64"),
            }
        } else if !login.username.is_empty() {
            return Ok(RegistryAuth::Basic(login.username, login.password));
        }
    }
    Ok(RegistryAuth::Anonymous)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        let config = br#"{"credsStore": "desktop", "auths": {
            "https://index.docker.io/v1/": {"auth": "YTpiOmM="},
            "registry.example:5000": {"username": "d", "password": "e"},
            "helper.example": {},
            "broken.example": {"auth": "YQ=="}}}"#;
        let find = |registry| parse(config, registry).ok();
        let basic = |user: &str, password: &str| RegistryAuth::Basic(user.into(), password.into());
        assert_eq!(find("docker.io"), Some(basic("a", "b:c")));
        assert_eq!(find("registry.example:5000"), Some(basic("d", "e")));
        assert_eq!(find("registry.example"), Some(RegistryAuth::Anonymous));
        assert_eq!(find("helper.example"), Some(RegistryAuth::Anonymous));
        assert_eq!(find("broken.example"), None);
    }
}
