//! Builds images for tests, well-formed or not. Something that goes wrong here is a failed test, so
//! these functions panic.

use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
pub use tar::EntryType;
use tar::{Builder, Header};

use crate::Digest;

/// The time of every member, unless a PAX record says otherwise.
pub const MTIME: u64 = 1_700_000_000;

/// A tar stream. Names are written as they are given, whatever they are.
#[derive(Clone, Default)]
pub struct Layer {
    bytes: Vec<u8>,
    /// Where the last member's header starts.
    last: usize,
}

impl Layer {
    /// An empty one.
    pub fn new() -> Self {
        Self::default()
    }

    /// One that another tool wrote.
    pub fn from_tar(bytes: Vec<u8>) -> Self {
        Self { bytes, last: 0 }
    }

    /// Adds a member of any type.
    pub fn member(mut self, kind: EntryType, path: impl AsRef<[u8]>, data: &[u8]) -> Self {
        let (path, mut header) = (path.as_ref(), Header::new_ustar());
        let name = &mut header.as_old_mut().name;
        match name.get_mut(..path.len()) {
            Some(name) => name.copy_from_slice(path),
            None => self = self.pax("path", path),
        }
        header.set_entry_type(kind);
        header.set_mode(if kind.is_dir() { 0o755 } else { 0o644 });
        header.set_mtime(MTIME);
        header.set_size(data.len() as u64);
        header.set_cksum();
        self.last = self.bytes.len();
        self.bytes.extend([header.as_bytes(), data].concat());
        self.bytes.resize(self.bytes.len().next_multiple_of(512), 0);
        self
    }

    /// Adds a PAX record for the next member.
    pub fn pax(mut self, key: &str, value: impl AsRef<[u8]>) -> Self {
        let mut builder = Builder::new(Vec::new());
        builder
            .append_pax_extensions([(key, value.as_ref())])
            .unwrap();
        self.bytes.extend(builder.get_ref());
        self
    }

    /// Changes the last member's header.
    pub fn with(mut self, change: impl FnOnce(&mut Header)) -> Self {
        let block = &mut self.bytes[self.last..][..512];
        let mut header = Header::from_byte_slice(block).clone();
        change(&mut header);
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
        self
    }

    /// Sets the last member's permissions.
    pub fn mode(self, mode: u32) -> Self {
        self.with(|header| header.set_mode(mode))
    }

    /// Sets the last member's owner and group.
    pub fn owner(self, uid: u32, gid: u32) -> Self {
        self.with(|header| {
            header.set_uid(uid.into());
            header.set_gid(gid.into());
        })
    }

    /// Adds a directory.
    pub fn dir(self, path: impl AsRef<[u8]>) -> Self {
        self.member(EntryType::Directory, path, b"")
    }

    /// Adds a regular file.
    pub fn file(self, path: impl AsRef<[u8]>, data: impl AsRef<[u8]>) -> Self {
        self.member(EntryType::Regular, path, data.as_ref())
    }

    /// Adds an executable file.
    pub fn program(self, path: impl AsRef<[u8]>, data: impl AsRef<[u8]>) -> Self {
        self.file(path, data).mode(0o755)
    }

    /// Adds a symbolic link.
    pub fn symlink(self, path: impl AsRef<[u8]>, target: impl AsRef<[u8]>) -> Self {
        self.pax("linkpath", target)
            .member(EntryType::Symlink, path, b"")
    }

    /// Adds a hard link.
    pub fn link(self, path: impl AsRef<[u8]>, target: impl AsRef<[u8]>) -> Self {
        self.pax("linkpath", target)
            .member(EntryType::Link, path, b"")
    }

    /// The whole stream.
    pub fn tar(&self) -> Vec<u8> {
        [&self.bytes[..], &[0; 1024]].concat()
    }
}

/// Compresses with gzip.
pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Compresses with zstd.
pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Fastest)
}

/// An image.
#[derive(Clone)]
pub struct Fixture {
    /// Its configuration, whole.
    pub document: Value,
    /// Its layers as they are stored, which is uncompressed at first.
    pub blobs: Vec<Vec<u8>>,
}

impl Fixture {
    /// One for linux/amd64.
    pub fn new(layers: impl IntoIterator<Item = Layer>) -> Self {
        let blobs = Vec::from_iter(layers.into_iter().map(|layer| layer.tar()));
        let diff_ids = Vec::from_iter(blobs.iter().map(|blob| Digest::of(blob)));
        let rootfs = json!({"type": "layers", "diff_ids": diff_ids});
        let document = json!({"os": "linux", "architecture": "amd64", "rootfs": rootfs});
        Self { document, blobs }
    }

    /// Sets how it is run: `Entrypoint`, `Cmd`, `Env`, `User` and `WorkingDir`.
    pub fn config(mut self, config: Value) -> Self {
        self.document["config"] = config;
        self
    }

    /// Passes each stored layer through a function, such as [`gzip`].
    pub fn stored(mut self, change: impl Fn(&[u8]) -> Vec<u8>) -> Self {
        self.blobs.iter_mut().for_each(|blob| *blob = change(blob));
        self
    }

    /// Its ID.
    pub fn id(&self) -> Digest {
        Digest::of(self.document.to_string().as_bytes())
    }

    /// Puts its blobs in a layout, and returns its manifest's descriptor.
    pub fn write_blobs(&self, layout: &Path) -> Value {
        let layer = |blob: &Vec<u8>| match blob[..] {
            [0x1f, 0x8b, ..] => write_blob(layout, "layer.v1.tar+gzip", blob),
            [0x28, 0xb5, ..] => write_blob(layout, "layer.v1.tar+zstd", blob),
            _ => write_blob(layout, "layer.v1.tar", blob),
        };
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": write_blob(layout, "config.v1+json", self.document.to_string()),
            "layers": Vec::from_iter(self.blobs.iter().map(layer)),
        });
        let mut descriptor = write_blob(layout, "manifest.v1+json", manifest.to_string());
        let (os, architecture) = (&self.document["os"], &self.document["architecture"]);
        descriptor["platform"] = json!({"os": os, "architecture": architecture});
        descriptor
    }

    /// Adds it to an OCI layout, which is made if it is missing.
    pub fn write_layout(&self, layout: impl AsRef<Path>, tag: &str) {
        write_tag(layout.as_ref(), tag, self.write_blobs(layout.as_ref()));
    }
}

fn write_blob(layout: &Path, kind: &str, bytes: impl AsRef<[u8]>) -> Value {
    let (digest, size) = (Digest::of(bytes.as_ref()), bytes.as_ref().len());
    fs::create_dir_all(layout.join("blobs/sha256")).unwrap();
    fs::write(layout.join("blobs/sha256").join(digest.hex()), bytes).unwrap();
    json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": size})
}

/// Puts an index of these descriptors in a layout, and returns its own.
pub fn write_index(layout: &Path, manifests: &[Value]) -> Value {
    let kind = "application/vnd.oci.image.index.v1+json";
    let index = json!({"schemaVersion": 2, "mediaType": kind, "manifests": manifests});
    write_blob(layout, "index.v1+json", index.to_string())
}

/// Points a layout's tag at a descriptor.
pub fn write_tag(layout: &Path, tag: &str, mut descriptor: Value) {
    let path = layout.join("index.json");
    let empty = json!({"schemaVersion": 2, "manifests": []});
    let mut index = fs::read(&path).map_or(empty, |it| serde_json::from_slice(&it).unwrap());
    descriptor["annotations"] = json!({"org.opencontainers.image.ref.name": tag});
    let manifests = index["manifests"].as_array_mut().unwrap();
    manifests.retain(|other| other["annotations"] != descriptor["annotations"]);
    manifests.push(descriptor);
    fs::write(path, index.to_string()).unwrap();
    fs::write(
        layout.join("oci-layout"),
        r#"{"imageLayoutVersion":"1.0.0"}"#,
    )
    .unwrap();
}
