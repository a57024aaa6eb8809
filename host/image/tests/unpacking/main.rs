//! Images that the tests build, through a cache of their own, and what then is on disk.

mod cache;
mod damage;
mod layers;
mod model;
mod sources;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use paracell_fixture::{Fixture, Layer};
use paracell_image::{Attributes, Cache, Image, Key, Options, Pull, Result};
use rustix::fs::FileType;
use tempfile::TempDir;

struct Bench {
    folder: TempDir,
    cache: Cache,
}

impl Bench {
    /// On tmpfs if there is one, where syncing waits for no other writer.
    fn new() -> Self {
        let folder = TempDir::new_in("/dev/shm")
            .or_else(|_| TempDir::new())
            .unwrap();
        let cache = Cache::at(folder.path().join("cache")).unwrap();
        Self { folder, cache }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Gets an image by a path in the folder, and perhaps a tag.
    fn get(&self, reference: &str) -> Result<Image> {
        let (pull, progress) = (Pull::Never, false);
        self.cache
            .get(self.path(reference).as_os_str(), Options { pull, progress })
    }

    fn unpack(&self, layers: impl IntoIterator<Item = Layer>) -> Image {
        Fixture::new(layers).write_layout(self.path("layout"), "latest");
        self.get("layout").unwrap()
    }

    /// Asserts that the error names the cause, and that the attempt left nothing in the cache.
    #[track_caller]
    fn refuses(&self, reference: &str, cause: &str) {
        let count = |name| fs::read_dir(self.path(name)).map_or(0, Iterator::count);
        let before = count("cache/images");
        let error = self.get(reference).expect_err(cause).to_string();
        assert!(error.contains(cause), "no {cause:?} in: {error}");
        assert!(!error.contains(char::is_control), "{error:?}");
        assert_eq!((count("cache/images"), count("cache/work")), (before, 0));
    }
}

/// An image whose one file, `name`, says which it is.
fn named(name: &str) -> Fixture {
    Fixture::new([Layer::new().file("name", name)])
}

fn name_of(image: Result<Image>) -> String {
    fs::read_to_string(image.unwrap().root().join("name")).unwrap()
}

fn attributes(image: &Image, path: &str) -> Attributes {
    image
        .owners()
        .get(Key::of(path.as_bytes()))
        .unwrap()
        .expect(path)
}

/// The paths beneath a directory, relative to it, in order.
fn walk(root: &Path) -> Vec<PathBuf> {
    let (mut pending, mut paths) = (vec![PathBuf::new()], Vec::new());
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(root.join(&directory))
            .unwrap()
            .map(Result::unwrap)
        {
            let path = directory.join(entry.file_name());
            pending.extend(entry.file_type().unwrap().is_dir().then(|| path.clone()));
            paths.push(path);
        }
    }
    paths.sort();
    paths
}

/// The tree, as `dir/ file=contents link->target`. Asserts that the table agrees with the disk, and
/// that the disk has nothing but the user's own plain files.
fn tree(image: &Image) -> String {
    let escaped = |text: &OsStr| text.as_bytes().escape_ascii().to_string();
    let describe = |relative: PathBuf| {
        let (path, name) = (image.root().join(&relative), escaped(relative.as_os_str()));
        let host = fs::symlink_metadata(&path).unwrap();
        assert_eq!(
            (host.uid(), host.mode() & 0o7400),
            (rustix::process::geteuid().as_raw(), 0o400)
        );
        let key = Key::of(relative.as_os_str().as_bytes());
        let kind = FileType::from_raw_mode(image.owners().get(key).unwrap().expect(&name).mode);
        assert_eq!(
            (host.is_dir(), host.is_symlink()),
            (kind.is_dir(), kind.is_symlink())
        );
        match kind {
            FileType::Directory => format!("{name}/"),
            FileType::Symlink => format!("{name}->{}", fs::read_link(path).unwrap().display()),
            _ if host.is_file() => format!("{name}={}", fs::read(path).unwrap().escape_ascii()),
            _ => panic!("{name} is a special file on the host"),
        }
    };
    Vec::from_iter(walk(image.root()).into_iter().map(describe)).join(" ")
}

/// A tar of a directory, with `./` before each name, as `tar -C DIRECTORY .` writes.
fn archive_of(directory: &Path) -> Vec<u8> {
    let files = walk(directory)
        .into_iter()
        .filter(|it| directory.join(it).is_file());
    let add = |archive: Layer, name: PathBuf| {
        archive.file(
            format!("./{}", name.display()),
            fs::read(directory.join(name)).unwrap(),
        )
    };
    files.fold(Layer::new().dir("./"), add).tar()
}
