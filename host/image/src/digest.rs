//! Digests, and a reader that takes one of all that passes through it.

use std::fmt::{self, Display};
use std::io::{self, Read};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256, Sha512};

use crate::error::{Error, Result, fail};

/// A well-formed `sha256:` or `sha512:` digest, which makes it safe in a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    /// The SHA-256 of some bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self::new("sha256", &Sha256::digest(bytes))
    }

    fn new(algorithm: &str, sum: &[u8]) -> Self {
        let hex: String = sum.iter().map(|byte| format!("{byte:02x}")).collect();
        Self(format!("{algorithm}:{hex}"))
    }

    /// The digest that a file is named for, if it is.
    pub(crate) fn from_hex(hex: &str) -> Option<Self> {
        format!("sha256:{hex}").parse().ok()
    }

    pub(crate) fn algorithm(&self) -> &str {
        &self.0[..6]
    }

    /// The part after the colon.
    pub fn hex(&self) -> &str {
        &self.0[7..]
    }

    /// The first 12 digits, which stand for it in lists and messages.
    pub fn short(&self) -> &str {
        &self.hex()[..12]
    }

    pub(crate) fn verify(&self, bytes: &[u8]) -> Result<()> {
        Hashed::new(bytes, Some(self)).verify()
    }
}

pub(crate) fn is_hex(text: &str) -> bool {
    text.bytes()
        .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text
            .split_once(':')
            .map(|(name, hex)| (name, hex.len(), is_hex(hex)))
        {
            Some(("sha256", 64, true) | ("sha512", 128, true)) => Ok(Self(text.into())),
            _ => fail!("'{text}' is not a whole sha256 or sha512 digest, in lower case"),
        }
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

enum Hasher {
    None,
    Sha256(Sha256),
    Sha512(Sha512),
}

/// A stream that should have a certain digest.
pub(crate) struct Hashed<R> {
    inner: R,
    hasher: Hasher,
    expected: Option<Digest>,
    /// A failure is repeated, so that a broken stream is never taken for a corrupt one.
    failure: Option<String>,
}

impl<R: Read> Hashed<R> {
    pub fn new(inner: R, expected: Option<&Digest>) -> Self {
        let hasher = match expected.map(Digest::algorithm) {
            None => Hasher::None,
            Some("sha256") => Hasher::Sha256(Sha256::new()),
            Some(_) => Hasher::Sha512(Sha512::new()),
        };
        Self {
            inner,
            hasher,
            expected: expected.cloned(),
            failure: None,
        }
    }

    /// Reads the rest, and compares.
    pub fn verify(mut self) -> Result<()> {
        io::copy(&mut self, &mut io::sink())?;
        let (found, expected) = match (self.hasher, self.expected) {
            (Hasher::Sha256(it), Some(wanted)) => (Digest::new("sha256", &it.finalize()), wanted),
            (Hasher::Sha512(it), Some(wanted)) => (Digest::new("sha512", &it.finalize()), wanted),
            _ => return Ok(()),
        };
        if found != expected {
            fail!("it is corrupt: its digest is {found}, not {expected}");
        }
        Ok(())
    }
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(failure) = &self.failure {
            return Err(io::Error::other(failure.clone()));
        }
        let count = self.inner.read(buffer).inspect_err(|error| {
            if error.kind() != io::ErrorKind::Interrupted {
                self.failure = Some(error.to_string());
            }
        })?;
        match &mut self.hasher {
            Hasher::None => {}
            Hasher::Sha256(hasher) => hasher.update(&buffer[..count]),
            Hasher::Sha512(hasher) => hasher.update(&buffer[..count]),
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_algorithms_verify() {
        let sha256 = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        let sha512 = "sha512:ddaf35a193617abacc417349ae20413112e6fa4e89a97ea20a9eeee64b55d39a\
                      2192992a274fc1a836ba3c23a3feebbd454d4423643ce80e2a9ac94fa54ca49f";
        for text in [sha256, sha512] {
            let digest: Digest = text.parse().unwrap();
            assert!(digest.verify(b"abc").is_ok() && digest.verify(b"abd").is_err());
        }
    }

    #[test]
    fn a_digest_is_never_a_path() {
        let climbing = format!("sha256:{}a", "../".repeat(21));
        for text in [&climbing, "sha256:abc", "md5:", ""] {
            assert!(text.parse::<Digest>().is_err(), "{text}");
        }
    }
}
