//! An image's configuration: what it runs, on what, and the digests of its unpacked layers. Its own
//! digest therefore stands for the whole image.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::error::{Result, fail};
use crate::json::{self, or_null};

/// How an image wants to be run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ImageConfig {
    /// The start of the command.
    #[serde(deserialize_with = "or_null")]
    pub entrypoint: Vec<String>,
    /// The rest of the command, unless the user gives one.
    #[serde(deserialize_with = "or_null")]
    pub cmd: Vec<String>,
    /// Variables, each as `NAME=VALUE`.
    #[serde(deserialize_with = "or_null")]
    pub env: Vec<String>,
    /// Empty, or `USER[:GROUP]`, by name or number.
    #[serde(deserialize_with = "or_null")]
    pub user: String,
    /// Empty, or the directory to start in.
    #[serde(deserialize_with = "or_null")]
    pub working_dir: String,
}

/// What an image is built for. A part that is left out fits anything.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Platform {
    #[serde(deserialize_with = "or_null")]
    os: String,
    #[serde(deserialize_with = "or_null")]
    architecture: String,
    #[serde(deserialize_with = "or_null")]
    variant: String,
}

impl Platform {
    pub fn fits(&self) -> bool {
        matches!(&*self.os, "" | "linux") && matches!(&*self.architecture, "" | "amd64" | "x86_64")
    }

    /// Lower is better, among those that fit.
    pub fn rank(&self) -> (bool, &str) {
        (self.architecture.is_empty(), &self.variant)
    }

    /// Signatures and other attestations are listed in an index as images for this platform.
    pub fn is_unknown(&self) -> bool {
        self.os == "unknown"
    }
}

impl Display for Platform {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}", self.os, self.architecture)
    }
}

#[derive(Deserialize)]
struct Document {
    #[serde(flatten)]
    platform: Platform,
    #[serde(default, deserialize_with = "or_null")]
    config: ImageConfig,
    rootfs: Option<Layers>,
}

#[derive(Deserialize)]
struct Layers {
    #[serde(default, deserialize_with = "or_null")]
    diff_ids: Vec<Digest>,
}

/// Returns how to run the image, and the digest of each layer's tar stream.
pub(crate) fn parse(bytes: &[u8]) -> Result<(ImageConfig, Vec<Digest>)> {
    let document: Document = json::parse(bytes)?;
    if !document.platform.fits() {
        fail!("the image is for {}, not linux/amd64", document.platform);
    }
    match document.rootfs {
        Some(layers) => Ok((document.config, layers.diff_ids)),
        None => fail!("it has no rootfs, so this is not a container image"),
    }
}
