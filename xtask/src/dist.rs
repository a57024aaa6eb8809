//! `cargo xtask dist`: a Debian package and a tarball, of the same files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

const PROGRAMS: [&str; 2] = ["paracell", "paracell-oci"];
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    /// Where to put them [default: target/dist]
    #[arg(long, short, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Pack this binary and the paracell-oci beside it, instead of building them
    #[arg(long, value_name = "FILE")]
    paracell: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let paracell = (args.paracell).map_or_else(|| shell::build_paracell(true), Ok)?;
    let output = (args.output).unwrap_or_else(|| shell::target_dir().join("dist"));
    fs::create_dir_all(&output).with_context(|| format!("cannot make {}", output.display()))?;
    let stage = tempfile::tempdir()?;

    let name = format!("paracell-{VERSION}-x86_64-linux");
    let tarball = output.join(format!("{name}.tar.gz"));
    install(&paracell, &stage.path().join(&name), "site-functions")?;
    let mut tar = Command::new("tar");
    tar.args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner"]);
    tar.arg("-czf").arg(&tarball).arg("-C").arg(stage.path());
    shell::run(tar.arg(name))?;
    println!("{}", tarball.display());

    let package = output.join(format!("paracell_{VERSION}_amd64.deb"));
    let root = stage.path().join("package");
    install(&paracell, &root.join("usr"), "vendor-completions")?;
    let mut gzip = Command::new("gzip");
    shell::run(gzip.arg("-9nr").arg(root.join("usr/share/man")))?;
    fs::create_dir(root.join("DEBIAN"))?;
    write(&root.join("DEBIAN/control"), &control(stage.path(), &root)?)?;
    make_public(&root)?;
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.args(["--root-owner-group", "--build"]);
    shell::output(dpkg.arg(root).arg(&package))?;
    println!("{}", package.display());
    Ok(())
}

/// Fills a folder that is laid out as `/usr/local`, where zsh looks in the folder `for_zsh`.
fn install(paracell: &Path, prefix: &Path, for_zsh: &str) -> Result<()> {
    let [bin, manual, documents] =
        ["bin", "share/man/man1", "share/doc/paracell"].map(|it| prefix.join(it));
    [&bin, &manual, &documents]
        .into_iter()
        .try_for_each(fs::create_dir_all)?;
    for name in PROGRAMS {
        let (built, program) = (paracell.with_file_name(name), bin.join(name));
        shell::run(Command::new("strip").arg(built).arg("-o").arg(&program))?;
        shell::run(Command::new(&program).arg("man-pages").arg(&manual))?;
        for (shell, path) in [
            ("bash", format!("bash-completion/completions/{name}")),
            ("fish", format!("fish/vendor_completions.d/{name}.fish")),
            ("zsh", format!("zsh/{for_zsh}/_{name}")),
        ] {
            let script = shell::output(Command::new(&program).args(["completions", shell]))?;
            write(&prefix.join("share").join(path), &script)?;
        }
    }
    let mut cp = Command::new("cp");
    cp.args(["-R", "README.md", "LICENSE-APACHE", "LICENSE-MIT", "docs"]);
    shell::run(cp.arg(documents).current_dir(shell::workspace()))?;
    make_public(prefix)
}

/// The package's description, with the libraries that its programs turn out to need.
fn control(stage: &Path, root: &Path) -> Result<String> {
    // The tool insists on a source package around it.
    write(&stage.join("debian/control"), "")?;
    let mut tool = Command::new("dpkg-shlibdeps");
    tool.args(["-O", "--warnings=0"]).current_dir(stage);
    let found = shell::output(tool.args(PROGRAMS.map(|it| root.join("usr/bin").join(it))))?;
    let (_, depends) = (found.trim().split_once('=')).context("dpkg-shlibdeps found nothing")?;
    let usage = shell::output(Command::new("du").arg("-sk").arg(root))?;
    let size = usage.split_whitespace().next().unwrap_or_default();
    Ok(format!(
        "Package: paracell\nVersion: {VERSION}\nArchitecture: amd64\nSection: admin\n\
         Priority: optional\nMaintainer: The ParaCell developers\nInstalled-Size: {size}\n\
         Depends: {depends}\nRecommends: ca-certificates\n\
         Description: sandbox for untrusted Linux programs\n \
         Each cell has its own Linux-compatible kernel, and needs neither root nor KVM.\n \
         paracell runs one program, and paracell-oci is a runtime for Docker, podman\n \
         and containerd.\n"
    ))
}

/// Undoes the builder's umask.
fn make_public(folder: &Path) -> Result<()> {
    shell::run(
        Command::new("chmod")
            .args(["-R", "u=rwX,go=rX"])
            .arg(folder),
    )
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    Ok(fs::write(path, text)?)
}
