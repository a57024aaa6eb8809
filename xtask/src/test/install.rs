//! Installs the tools that the tests need and the machine lacks, from apt, rustup and PyPI.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{self, which};

/// Programs, and their Debian and Ubuntu packages.
const TOOLS: [(&str, &str); 8] = [
    ("gcc", "build-essential"),
    ("musl-gcc", "musl-tools"),
    ("go", "golang-go"),
    ("shellcheck", "shellcheck"),
    ("docker-registry", "docker-registry"),
    ("skopeo", "skopeo"),
    ("/usr/sbin/nft", "nftables"),
    ("openssl", "openssl"),
];
const LAB_TOOLS: [(&str, &str); 3] = [
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("cpio", "cpio"),
    ("xz", "xz-utils"),
];

/// What the tests run from a cell's default root, which is why `PATH` doesn't count.
const SYSTEM_TOOLS: [(&str, &str); 16] = [
    ("/bin/ip", "iproute2"),
    ("/bin/ping", "iputils-ping"),
    ("/usr/bin/curl", "curl"),
    ("/usr/bin/pip3", "python3-pip"),
    ("/usr/bin/redis-server", "redis-server"),
    ("/usr/sbin/nginx", "nginx-light"),
    ("/usr/bin/git", "git"),
    ("/usr/bin/make", "make"),
    ("/usr/bin/npm", "npm"),
    ("/usr/bin/perl", "perl"),
    ("/usr/bin/ps", "procps"),
    ("/usr/bin/strace", "strace"),
    ("/usr/bin/gdb", "gdb"),
    ("/usr/bin/bwrap", "bubblewrap"),
    ("/usr/bin/tmux", "tmux"),
    ("/usr/bin/vim", "vim"),
];
const ENGINES: [(&str, &str); 11] = [
    ("/usr/bin/containerd", "containerd"),
    ("/usr/bin/podman", "podman"),
    ("/usr/sbin/dockerd", "docker.io"),
    ("/usr/sbin/runc", "runc"),
    ("/usr/lib/cni/bridge", "containernetworking-plugins"),
    ("/usr/bin/slirp4netns", "slirp4netns"),
    ("/usr/bin/newuidmap", "uidmap"),
    ("/usr/sbin/iptables", "iptables"),
    ("/usr/bin/catatonit", "catatonit"),
    ("/usr/bin/protoc", "protobuf-compiler"),
    ("/usr/bin/script", "bsdutils"),
];
/// For building kernels, and the program that compares them.
const KERNEL_TOOLS: [(&str, &str); 6] = [
    ("/usr/include/sqlite3.h", "libsqlite3-dev"),
    (crate::lab::build::SOURCE, "linux-source-6.12"),
    ("/usr/include/gelf.h", "libelf-dev"),
    ("/usr/bin/bc", "bc"),
    ("/usr/bin/bison", "bison"),
    ("/usr/bin/flex", "flex"),
];
const JDK: (&str, &str) = ("/usr/bin/javac", "default-jdk-headless");
const PYTHON: &str = "/usr/bin/python3";
const PYTHON_TOOLS: [&str; 3] = ["ruff==0.17.8", "mypy==2.5.0", "hatchling==1.33.0"];

pub fn all(for_lab: bool) -> Result<()> {
    let packages = missing(if for_lab { &LAB_TOOLS } else { &[] });
    // The lab's first run downloads a kernel, which takes a fresh list of packages.
    let lab_is_new = for_lab && !shell::target_dir().join("lab/linux-default").exists();
    install(&packages, lab_is_new && is_root())?;

    if !["ruff", "mypy", "hatchling"]
        .iter()
        .all(|it| own_tool(it).exists())
    {
        let tools = shell::target_dir().join("tools");
        shell::run(Command::new(PYTHON).args(["-m", "venv"]).arg(&tools))?;
        shell::run(
            Command::new(tools.join("bin/pip"))
                .args(["install", "--quiet"])
                .args(PYTHON_TOOLS),
        )?;
    }
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        let version = shell::cargo().args([subcommand, "--version"]).output();
        if !version.is_ok_and(|output| output.status.success()) {
            shell::run(Command::new("rustup").args(["component", "add", component]))?;
        }
    }
    Ok(())
}

pub fn for_lab() -> Result<()> {
    install(&missing(&LAB_TOOLS), false)
}

pub fn for_engines() -> Result<()> {
    install(&missing(&ENGINES), false)
}

pub fn for_kernels() -> Result<()> {
    let lacking = KERNEL_TOOLS
        .iter()
        .filter(|it| !fs::exists(it.0).unwrap_or(false));
    install(&Vec::from_iter(lacking.map(|it| it.1)), false)
}

pub fn for_slow_work() -> Result<()> {
    install(&missing(&[JDK]), false)
}

/// The version that was installed for the tests, or else the user's.
pub fn tool(name: &str) -> Command {
    let own = Some(own_tool(name)).filter(|path| path.exists());
    Command::new(own.unwrap_or_else(|| name.into()))
}

fn own_tool(name: &str) -> PathBuf {
    shell::target_dir().join("tools/bin").join(name)
}

/// The packages to install, for the usual tools and for these.
fn missing(more: &[(&str, &'static str)]) -> Vec<&'static str> {
    let tools = TOOLS.iter().chain(&SYSTEM_TOOLS).chain(more);
    let missing = tools.filter(|(tool, _)| which(tool).is_none());
    let mut packages: Vec<_> = missing.map(|&(_, package)| package).collect();
    packages.extend((!has_static_busybox()).then_some("busybox-static"));
    let mut versions = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten();
    let has_postgres = versions.any(|it| it.path().join("bin/postgres").exists());
    packages.extend((!has_postgres).then_some("postgresql"));
    let venv = Command::new(PYTHON)
        .args(["-c", "import ensurepip"])
        .output();
    packages.extend((!venv.is_ok_and(|it| it.status.success())).then_some("python3-venv"));
    packages
}

fn install(packages: &[&str], update_anyway: bool) -> Result<()> {
    if !packages.is_empty() || update_anyway {
        shell::run(apt_get(packages)?.arg("update"))?;
    }
    if !packages.is_empty() {
        println!("==== installing {}", packages.join(" "));
        let install = ["install", "--yes", "--no-install-recommends"];
        shell::run(apt_get(packages)?.args(install).args(packages))?;
    }
    Ok(())
}

/// The `busybox` package has a program of the same name, which names a dynamic loader.
fn has_static_busybox() -> bool {
    let program = which("busybox").and_then(|path| fs::read(path).ok());
    program.is_some_and(|bytes| !bytes.windows(3).take(4096).any(|word| word == b"/ld"))
}

fn is_root() -> bool {
    fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

fn apt_get(packages: &[&str]) -> Result<Command> {
    ensure!(
        which("apt-get").is_some() && (is_root() || which("sudo").is_some()),
        "installing takes apt-get, and root or sudo; the tests need these Debian packages: {}",
        packages.join(" ")
    );
    let mut command = Command::new(if is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet"]);
    Ok(command)
}
