//! Builds kernels from Debian's source of Linux 6.12, with or without `host/patches`, and keeps them.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::test::install;
use crate::{choice, shell};

/// Where the package `linux-source-6.12` puts it.
pub const SOURCE: &str = "/usr/src/linux-source-6.12.tar.xz";
const SELFTESTS: &str = "tools/testing/selftests/kvm";

/// The kernels that can be built.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kernel {
    /// A host with no patch
    Stock,
    /// The same with `host/patches/kvm`
    Patched,
    /// That, with lockdep and KASAN
    Debug,
    /// A guest with no patch
    Guest,
    /// The same with `host/patches/guest`
    PagerGuest,
}

impl Kernel {
    pub fn name(self) -> String {
        choice::name(&self)
    }

    /// Its fragments of configuration, in `tests/lab/linux`. The second names its source tree, and the
    /// last the folder of its objects.
    fn fragments(self) -> &'static [&'static str] {
        match self {
            Self::Stock | Self::Patched => &["common", "host"],
            Self::Debug => &["common", "host", "debug"],
            Self::Guest | Self::PagerGuest => &["common", "guest"],
        }
    }

    /// The text of its patches, in order.
    fn patches(self) -> Result<Vec<String>> {
        let series = match self {
            Self::Stock | Self::Guest => return Ok(Vec::new()),
            Self::Patched | Self::Debug => "host/patches/kvm",
            Self::PagerGuest => "host/patches/guest",
        };
        let mut paths = files(&shell::workspace().join(series))?;
        paths.retain(|it| it.extension().is_some_and(|it| it == "patch"));
        paths.iter().map(|it| read(it)).collect()
    }

    /// A folder with its `bzImage`, `vmlinux` and `config`, and in `bin` the selftests that its patches add.
    pub fn build(self) -> Result<PathBuf> {
        install::for_kernels()?;
        let fragments = self.fragments();
        let fragment = |it| read(&shell::workspace().join(format!("tests/lab/linux/{it}.config")));
        let config = fragments.iter().map(fragment).collect::<Result<String>>()?;
        let (patches, source) = (self.patches()?, fs::metadata(SOURCE)?);
        let release = digest((source.len(), source.modified()?));
        let top = shell::target_dir().join("lab/built");
        let home = top.join(format!(
            "{}-{}",
            self.name(),
            digest((&config, &patches, &release))
        ));
        if home.exists() {
            return Ok(home);
        }
        let place = top.join(format!("source-{release}")).join(fragments[1]);
        fs::create_dir_all(&place)?;
        let lock = fs::File::create(place.join("lock"))?;
        lock.lock()?;
        if !home.exists() {
            eprintln!(
                "lab: building the kernel `{}`, which takes minutes",
                self.name()
            );
            let tree = Tree {
                source: place.join("linux"),
                objects: place.join(fragments[fragments.len() - 1]),
            };
            tree.patch(&patches)?;
            // Each option that a patch adds is on.
            let lines = patches.iter().flat_map(|it| it.lines());
            let added = lines.filter_map(|it| it.strip_prefix("+config "));
            tree.configure(&added.fold(config, |all, it| all + &format!("CONFIG_{it}=y\n")))?;
            let kept = super::empty_folder(place.join("kept"))?;
            tree.compile(&kept)?;
            tree.compile_selftests(&patches, &kept.join("bin"))?;
            fs::rename(kept, &home)?;
        }
        Ok(home)
    }
}

fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// What a folder has, in order.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::from_iter(fs::read_dir(folder)?.flatten().map(|it| it.path()));
    paths.sort();
    Ok(paths)
}

/// Both are kept, so that a changed patch rebuilds only what it touches.
struct Tree {
    source: PathBuf,
    objects: PathBuf,
}

impl Tree {
    /// Leaves it with just these patches. `applied` has copies of those that it has, and is missing while
    /// it is in between.
    fn patch(&self, patches: &[String]) -> Result<()> {
        let [applied, changing] = ["applied", "changing"].map(|it| self.source.with_file_name(it));
        if !applied.exists() {
            let mut tar = Command::new("tar");
            tar.args([
                "--extract",
                "--touch",
                "--strip-components=1",
                "--file",
                SOURCE,
            ]);
            shell::run(tar.current_dir(super::empty_folder(self.source.clone())?))?;
            fs::create_dir(&applied)?;
        }
        _ = fs::remove_dir_all(&changing);
        fs::rename(&applied, &changing)?;
        let apply = |path: &Path, direction: &str| {
            let mut patch = Command::new("patch");
            patch.args([
                "--strip=1",
                "--quiet",
                "--force",
                "--no-backup-if-mismatch",
                direction,
            ]);
            shell::run(patch.arg("--input").arg(path).current_dir(&self.source))
        };
        // What comes before `diff` may differ without changing any file.
        let body = |text: &str| text.split_once("\ndiff ").map(|it| it.1.to_owned());
        let old = files(&changing)?;
        let is_same =
            |(old, new): &(&PathBuf, &String)| read(old).is_ok_and(|it| body(&it) == body(new));
        let same = old.iter().zip(patches).take_while(is_same).count();
        for path in old[same..].iter().rev() {
            apply(path, "--reverse")?;
            fs::remove_file(path)?;
        }
        for (index, text) in patches.iter().enumerate().skip(same) {
            let path = changing.join(format!("{index:04}"));
            fs::write(&path, text)?;
            apply(&path, "--forward")
                .with_context(|| format!("patch {} doesn't apply", index + 1))?;
        }
        Ok(fs::rename(changing, applied)?)
    }

    fn make(&self, folder: &str) -> Command {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let mut make = Command::new("make");
        make.current_dir(self.source.join(folder));
        make.args(["--silent", &format!("--jobs={cpus}")]);
        make.env("KBUILD_BUILD_USER", "lab")
            .env("KBUILD_BUILD_HOST", "lab");
        make.arg(format!("O={}", self.objects.display()));
        make
    }

    fn configure(&self, wanted: &str) -> Result<()> {
        fs::create_dir_all(&self.objects)?;
        fs::write(self.objects.join("wanted"), wanted)?;
        shell::run(
            self.make("")
                .args(["KCONFIG_ALLCONFIG=wanted", "allnoconfig"]),
        )?;
        let config = read(&self.objects.join(".config"))?;
        for line in wanted.lines().filter(|it| it.starts_with("CONFIG_")) {
            ensure!(
                config.lines().any(|it| it == line),
                "{line} lacks something that it depends on"
            );
        }
        Ok(())
    }

    fn compile(&self, kept: &Path) -> Result<()> {
        shell::run(self.make("").arg("bzImage"))?;
        for (from, to) in [
            ("arch/x86/boot/bzImage", "bzImage"),
            ("vmlinux", "vmlinux"),
            (".config", "config"),
        ] {
            fs::copy(self.objects.join(from), kept.join(to))?;
        }
        Ok(())
    }

    fn compile_selftests(&self, patches: &[String], bin: &Path) -> Result<()> {
        fs::create_dir(bin)?;
        let prefix = format!("+++ b/{SELFTESTS}/x86_64/");
        let lines = patches.iter().flat_map(|it| it.lines());
        let names =
            Vec::from_iter(lines.filter_map(|it| it.strip_prefix(&prefix)?.strip_suffix(".c")));
        if names.is_empty() {
            return Ok(());
        }
        shell::run(self.make("").arg("headers"))?;
        let output = self.objects.with_file_name("selftests");
        fs::create_dir_all(output.join("x86_64"))?;
        for name in names {
            let (mut make, program) = (self.make(SELFTESTS), output.join("x86_64").join(name));
            make.arg(format!("OUTPUT={}", output.display()));
            make.arg(format!(
                "KHDR_INCLUDES=-isystem {}/usr/include",
                self.objects.display()
            ));
            shell::run(make.arg(&program))?;
            fs::copy(program, bin.join(name))?;
        }
        Ok(())
    }
}
