//! A store that keeps its files in a tmpfs, counts its requests and lists three names at a time.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use linux_abi::fs::{AllocateFlags, FileType, OpenFlags, RenameFlags, Statfs};
use linux_abi::{Errno, Result};
use mm::{PageCache, Source};

use crate::vfs::{Mount, Origin};
use crate::*;

const BATCH: usize = 3;

type Invalidation = Box<dyn FnOnce(&Mirror) + Send>;

pub struct Mock {
    /// Acts on the files directly, as the host does.
    pub host: Privileged,
    /// The expiry of all its answers.
    expires: u64,
    mirror: OnceLock<Weak<Mirror>>,
    /// Each file that has been given out, with how many references are to come back.
    files: Mutex<HashMap<FileId, (Location, u64)>>,
    pending: Mutex<Vec<Invalidation>>,
    requests: AtomicUsize,
}

impl Mock {
    pub fn new(expires: u64) -> Arc<Self> {
        let root = Mount::first(tmpfs(0o755));
        let files = HashMap::from([(root.inode().number(), (root.clone(), 1))]);
        Arc::new(Self {
            host: Privileged::new(root),
            expires,
            mirror: OnceLock::new(),
            files: Mutex::new(files),
            pending: Mutex::default(),
            requests: AtomicUsize::new(0),
        })
    }

    /// A caller whose root shows the store.
    pub fn mount(self: &Arc<Self>, layered: bool) -> Privileged {
        let origin = if layered {
            Origin::Memory
        } else {
            Origin::Asked
        };
        let mirror = Mirror::new(
            &Volume::with_origin("mock", 0, origin),
            layered,
            self.clone(),
        );
        self.mirror.set(Arc::downgrade(&mirror)).unwrap();
        let top = self.host.context().root().inode().number();
        Privileged::new(Mount::first(mirror.root(top).unwrap()))
    }

    /// Tells the mirror something when it next catches up.
    pub fn announce(&self, invalidation: impl FnOnce(&Mirror) + Send + 'static) {
        self.pending.lock().unwrap().push(Box::new(invalidation));
    }

    pub fn requests(&self) -> usize {
        self.requests.load(Relaxed)
    }

    /// How many files the mirror hasn't forgotten, the top included.
    pub fn remembered(&self) -> usize {
        let files = self.files.lock().unwrap();
        files.values().filter(|file| file.1 > 0).count()
    }

    fn file(&self, id: FileId) -> Location {
        self.requests.fetch_add(1, Relaxed);
        let (location, references) = self.files.lock().unwrap()[&id].clone();
        assert!(references > 0, "a request about a forgotten file");
        location
    }

    fn at<T>(&self, (directory, text): NameIn, action: impl FnOnce(Path) -> T) -> T {
        let from = Some(&self.file(directory));
        action(Path { from, text })
    }

    fn status_of(&self, file: &Location) -> Status {
        let (stat, expires) = (file.inode().stat(), self.expires);
        Status { stat, expires }
    }

    fn entry(&self, path: Path) -> Result<Entry> {
        let file = resolve(&self.host, path, Follow::No)?;
        let (id, status) = (file.inode().number(), self.status_of(&file));
        self.files.lock().unwrap().entry(id).or_insert((file, 0)).1 += 1;
        Ok(Entry {
            id,
            status,
            expires: self.expires,
        })
    }
}

impl Store for Mock {
    fn catch_up(&self) {
        let pending = std::mem::take(&mut *self.pending.lock().unwrap());
        let mirror = self.mirror.get().unwrap().upgrade().unwrap();
        pending.into_iter().for_each(|apply| apply(&mirror));
    }

    fn lookup(&self, name: NameIn) -> Result<Lookup> {
        match self.at(name, |path| self.entry(path)) {
            Err(Errno::ENOENT) => Ok(Lookup::Missing(self.expires)),
            found => found.map(Lookup::Found),
        }
    }

    fn forget(&self, id: FileId, references: u64) {
        self.files.lock().unwrap().get_mut(&id).unwrap().1 -= references;
    }

    fn list(
        &self,
        directory: FileId,
        from: u64,
        detailed: bool,
        take: &mut dyn FnMut(Item),
    ) -> Result<Batch> {
        let (directory, mut names) = (&self.file(directory), Vec::new());
        let path = |text| Path {
            from: Some(directory),
            text,
        };
        let file = open(&self.host, path(b"."), OpenFlags::empty(), 0)?;
        file.seek(Seek::Start(from.max(2) as i64))?;
        file.list(&self.host, |it| {
            names.push((it.name.to_vec(), it.number, it.kind, it.next));
            true
        })?;
        for &(ref name, number, kind, _) in names.iter().take(BATCH) {
            let entry = detailed.then(|| self.entry(path(name))).transpose()?;
            take(Item {
                name,
                number,
                kind,
                entry,
            });
        }
        Ok(Batch {
            next: (names.len() > BATCH).then(|| names[BATCH - 1].3),
            expires: self.expires,
        })
    }

    fn status(&self, id: FileId) -> Result<Status> {
        Ok(self.status_of(&self.file(id)))
    }

    fn read_link(&self, id: FileId) -> Result<Vec<u8>> {
        self.file(id).read_link(&self.host)
    }

    fn create(&self, name: NameIn, new: NewFile, attributes: Attributes) -> Result<Entry> {
        self.at(name, |path| {
            create(&self.host, path, new, attributes.mode)?;
            self.entry(path)
        })
    }

    fn link(&self, id: FileId, name: NameIn) -> Result<Entry> {
        self.at(name, |path| {
            link(&self.host, &self.file(id), path)?;
            self.entry(path)
        })
    }

    fn remove(&self, name: NameIn, directory: bool) -> Result<()> {
        let remove = if directory { remove_directory } else { unlink };
        self.at(name, |path| remove(&self.host, path))
    }

    fn rename(&self, from: NameIn, to: NameIn, flags: RenameFlags) -> Result<()> {
        self.at(from, |from| {
            self.at(to, |to| rename(&self.host, from, to, flags))
        })
    }

    fn change(&self, id: FileId, change: &Change) -> Result<Status> {
        let file = self.file(id);
        file.inode().apply(change);
        if let Some(len) = change.len {
            file.truncate(&self.host, len)?;
        }
        Ok(self.status_of(&file))
    }

    // Its files are empty or all holes, so they need no descriptor.

    fn open(&self, _: FileId, _: &Arc<PageCache>, _: bool) -> Result<()> {
        Ok(())
    }

    fn release(&self, _: FileId, _: bool) {}

    fn write(
        &self,
        _: FileId,
        _: &PageCache,
        _: Option<u64>,
        _: &mut Source,
    ) -> Result<(u64, usize)> {
        Err(Errno::ENOSYS)
    }

    fn watch(&self, _: FileId) -> Result<()> {
        Err(Errno::ENOSYS)
    }

    fn allocate(&self, _: FileId, _: AllocateFlags, _: Range<u64>) -> Result<()> {
        Err(Errno::ENOSYS)
    }

    fn sync(&self, _: FileId, _: FileType, _: bool) -> Result<()> {
        Err(Errno::ENOSYS)
    }

    fn sync_all(&self) -> Result<()> {
        Err(Errno::ENOSYS)
    }

    fn statfs(&self) -> Result<Statfs> {
        Err(Errno::ENOSYS)
    }

    fn lock(&self, _: FileId, _: LockClass, _: Range<u64>, _: bool) -> Result<()> {
        Err(Errno::ENOSYS)
    }

    fn unlock(&self, _: FileId, _: LockClass, _: Range<u64>) {}

    fn find_lock(&self, _: FileId, _: Range<u64>, _: bool) -> Result<Option<(Range<u64>, bool)>> {
        Err(Errno::ENOSYS)
    }

    fn xattr(&self, _: FileId, _: &[u8]) -> Result<Vec<u8>> {
        Err(Errno::ENOSYS)
    }

    fn xattr_names(&self, _: FileId) -> Result<Vec<u8>> {
        Err(Errno::ENOSYS)
    }

    fn set_xattr(&self, _: FileId, _: &[u8], _: Option<&[u8]>, _: u32) -> Result<()> {
        Err(Errno::ENOSYS)
    }
}
