//! Finds an image among files. An OCI layout lists its images in `index.json`, and `docker save`
//! lists them in `manifest.json`. Since version 25 Docker writes both.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::manifest::{self, Descriptor, Document};
use super::{Blob, Files, Plan};
use crate::digest::Digest;
use crate::error::{Result, Within, fail};
use crate::json::{self, or_null};
use crate::name::{Name, Version};

const NAME_ANNOTATIONS: [&str; 2] = [
    "io.containerd.image.name",
    "org.opencontainers.image.ref.name",
];

/// An entry of `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    #[serde(default, deserialize_with = "or_null")]
    repo_tags: Vec<String>,
    #[serde(default, deserialize_with = "or_null")]
    layers: Vec<String>,
}

impl Files {
    /// `selector` is empty, or `:TAG`, `:NAME[:TAG]` or `@DIGEST`.
    pub fn plan(&self, selector: &str) -> Result<Plan> {
        let digest = selector
            .split_once('@')
            .map(|it| it.1.parse())
            .transpose()?;
        let tag = selector.strip_prefix(':').filter(|tag| !tag.is_empty());
        let index: Option<Document> = self.list("index.json")?;
        match (&index, digest) {
            (Some(_), Some(digest)) => manifest::resolve(self, &Blob::named(&digest, 0)),
            (Some(index), None) if !index.manifests.is_empty() => {
                self.plan_layout(&index.manifests, tag)
            }
            (_, digest) => match self.list::<Vec<Saved>>("manifest.json")? {
                Some(_) if digest.is_some() => fail!("this kind of archive has only tags"),
                Some(saved) => self.plan_saved(&saved, tag),
                None if index.is_some() => fail!("index.json lists no image"),
                None if self.find("repositories")?.is_some() => {
                    fail!("it was saved by a Docker older than 1.10, and has no digests")
                }
                None => fail!(
                    "it is not an image: it has no index.json or manifest.json \
                     (a plain root filesystem is a directory for --rootfs)"
                ),
            },
        }
    }

    fn list<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let read = |file| json::parse(&json::read(file)?);
        (self.find(name).and_then(|file| file.map(read).transpose())).within(name)
    }

    fn plan_layout(&self, manifests: &[Descriptor], tag: Option<&str>) -> Result<Plan> {
        let names = |it: &Descriptor| {
            let names = NAME_ANNOTATIONS
                .iter()
                .filter_map(|key| it.annotations.get(*key));
            names.cloned().collect()
        };
        // Entries for several platforms are one image, but two for this platform are not.
        let identity = |it: &Descriptor| {
            let rank = it.platform.rank();
            (it.platform.fits() && rank.1 <= "v1").then(|| it.digest.to_string())
        };
        let chosen = Vec::from_iter(
            select(manifests, tag, names, identity)?
                .into_iter()
                .cloned(),
        );
        manifest::resolve(self, &manifest::choose(&chosen)?.blob())
    }

    fn plan_saved(&self, saved: &[Saved], tag: Option<&str>) -> Result<Plan> {
        let chosen = select(
            saved,
            tag,
            |it| it.repo_tags.clone(),
            |it| Some(it.config.clone()),
        )?;
        let Some(image) = chosen.first() else {
            fail!("manifest.json lists no image");
        };
        // A configuration is named for its digest. A layer may be named for something else.
        let blob = |path: &String, named: bool| -> Result<Blob> {
            let stem = path
                .strip_suffix(".json")
                .unwrap_or(path)
                .rsplit(['/', ':'])
                .next();
            Ok(Blob {
                path: path.clone(),
                digest: stem.filter(|_| named).and_then(Digest::from_hex),
                size: self.find(path).within(path)?.map_or(0, |file| file.limit()),
            })
        };
        let layers = image
            .layers
            .iter()
            .map(|path| blob(path, path.starts_with("blobs/")));
        Ok(Plan {
            config: blob(&image.config, true)?,
            layers: layers.collect::<Result<_>>()?,
        })
    }
}

/// Whether an image of this name, which may be a bare tag, is the one asked for.
fn answers_to(name: &str, wanted: &str) -> bool {
    let full = name
        .parse::<Name>()
        .ok()
        .filter(|_| name.contains([':', '/']));
    name == wanted
        || full.is_some_and(|full| {
            full.version == Version::Tag(wanted.into()) || wanted.parse().ok() == Some(full)
        })
}

/// The entries for one image: that with the tag, or else the only one, or else `latest`.
fn select<'a, T>(
    entries: &'a [T],
    tag: Option<&str>,
    names: impl Fn(&T) -> Vec<String>,
    identity: impl Fn(&T) -> Option<String>,
) -> Result<Vec<&'a T>> {
    let is_one =
        |them: &[&T]| BTreeSet::from_iter(them.iter().filter_map(|it| identity(it))).len() <= 1;
    let all = Vec::from_iter(entries);
    if tag.is_none() && is_one(&all) {
        return Ok(all);
    }
    let wanted = tag.unwrap_or("latest");
    let is_wanted = |it: &&T| names(it).iter().any(|name| answers_to(name, wanted));
    let chosen = Vec::from_iter(entries.iter().filter(is_wanted));
    if !chosen.is_empty() && is_one(&chosen) {
        return Ok(chosen);
    }
    let label = |it: &T| names(it).into_iter().next().or_else(|| identity(it));
    let known = Vec::from_iter(BTreeSet::from_iter(entries.iter().filter_map(label))).join(", ");
    match tag {
        Some(tag) if chosen.is_empty() => fail!("there is no tag '{tag}' in it; it has {known}"),
        _ => fail!("it has several images, so add :TAG or @DIGEST to its path: {known}"),
    }
}
