//! Builds the guest programs, all static, into `target/guest/`.
//!
//! Beside each program is a stamp, the hash of its sources and flags. A program whose stamp is
//! right needs no compiler, which lets a machine without one run the tests. A file lock keeps
//! parallel tests from building the same program at once.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use hypercall::layout;

use crate::source::{self, CFile};
use crate::tree;

/// A C library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Libc {
    /// The GNU C library.
    Glibc,
    /// musl.
    Musl,
}

impl Libc {
    /// Both.
    pub const ALL: [Libc; 2] = [Libc::Glibc, Libc::Musl];

    /// Its name in paths and messages.
    pub fn name(self) -> &'static str {
        match self {
            Libc::Glibc => "glibc",
            Libc::Musl => "musl",
        }
    }
}

/// Builds `tests/guest/c/NAME.c`, where the name includes the area. The `CELL_*` macros give it the
/// layout of a cell.
pub fn c(name: &str, libc: Libc) -> PathBuf {
    let file = CFile::read(name);
    let shared = source::root().join("c");
    let mut inputs = source::files(&shared, "h");
    for area in source::entries(&shared).iter().filter(|path| path.is_dir()) {
        inputs.extend(source::files(area, "h"));
    }
    inputs.push(file.path.clone());

    let mut flags = vec!["-O1", "-Wall", "-Werror", "-pthread", "-D_GNU_SOURCE"];
    // Tests pass bad arguments on purpose, which some distributions' compilers would intercept.
    flags.push("-U_FORTIFY_SOURCE");
    let layout = [
        ("USER_END", layout::USER.end),
        ("DIRECT_MAP", layout::DIRECT_MAP),
        ("IMAGE", layout::IMAGE.start),
        ("GATE_AREAS", layout::GATE_AREAS.start),
        ("STACKS", layout::STACKS.start),
        ("FRAMES", layout::FRAMES.start),
    ];
    let layout = layout.map(|(name, value)| format!("-DCELL_{name}={value:#x}L"));
    flags.extend(layout.iter().map(String::as_str));
    flags.extend(file.flags.iter().map(String::as_str));
    if !flags.contains(&"-static-pie") {
        flags.push("-static");
    }
    cached(
        &format!("c/{}/{name}", libc.name()),
        &inputs,
        &flags,
        |output| {
            let mut compiler = Command::new(match libc {
                Libc::Glibc => "gcc",
                Libc::Musl => "musl-gcc",
            });
            if libc == Libc::Musl {
                compiler.arg("-idirafter").arg(linux_headers());
            }
            compiler
                .current_dir(&shared)
                .args(["-I.", &format!("{name}.c")]);
            tool_output(compiler.args(&flags).arg("-o").arg(output));
        },
    )
}

/// Builds `tests/guest/snapshot/NAME.c`, which has its own `main`. With musl, it asks nothing about the CPU.
pub fn snapshot_program(name: &str) -> PathBuf {
    let inputs = [source::root().join(format!("snapshot/{name}.c"))];
    let flags = ["-O1", "-Wall", "-Werror", "-static", "-D_GNU_SOURCE"];
    cached(&format!("snapshot/{name}"), &inputs, &flags, |output| {
        let mut compiler = Command::new("musl-gcc");
        tool_output(compiler.args(flags).arg(&inputs[0]).arg("-o").arg(output));
    })
}

/// A folder with Linux's headers and none of glibc's, as `musl-gcc` comes without them.
fn linux_headers() -> PathBuf {
    let folder = tree().join("target/guest/include");
    fs::create_dir_all(&folder).expect("target is writable");
    for name in ["linux", "asm", "asm-generic"] {
        let homes = ["/usr/include/x86_64-linux-gnu", "/usr/include"];
        let found = homes
            .iter()
            .map(|home| Path::new(home).join(name))
            .find(|path| path.exists());
        // It fails if the link is there already.
        _ = symlink(
            found.expect("Linux's headers are installed"),
            folder.join(name),
        );
    }
    folder
}

/// Builds the Go package in `tests/guest/go/NAME/`.
pub fn go(name: &str) -> PathBuf {
    let package = source::root().join("go").join(name);
    let flags = ["build", "-buildvcs=false"];
    cached(
        &format!("go/{name}"),
        &source::files(&package, "go"),
        &flags,
        |output| {
            let mut go = Command::new("go");
            go.current_dir(&package).env("CGO_ENABLED", "0");
            tool_output(go.args(flags).arg("-o").arg(output));
        },
    )
}

/// Builds `tests/guest/rust/NAME.rs`, as a static PIE.
pub fn rust(name: &str) -> PathBuf {
    let inputs = [source::root().join(format!("rust/{name}.rs"))];
    let flags = ["--edition=2024", "-O", "-Ctarget-feature=+crt-static"];
    cached(&format!("rust/{name}"), &inputs, &flags, |output| {
        tool_output(
            Command::new("rustc")
                .args(flags)
                .arg(&inputs[0])
                .arg("-o")
                .arg(output),
        );
    })
}

/// The machine's `busybox`, which has to be the static one.
pub fn busybox() -> PathBuf {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .find_map(|folder| folder.join("busybox").canonicalize().ok())
        .expect("busybox is on PATH: install busybox-static")
}

/// Builds every guest program.
pub fn build_all() {
    crate::hostile_kernel();
    for file in CFile::all() {
        for &libc in &file.libcs {
            c(&file.name, libc);
        }
    }
    for package in source::entries(&source::root().join("go")) {
        if package.is_dir() {
            go(source::stem(&package));
        }
    }
    for file in source::files(&source::root().join("snapshot"), "c") {
        snapshot_program(source::stem(&file));
    }
    for file in source::files(&source::root().join("rust"), "rs") {
        rust(source::stem(&file));
    }
}

pub(crate) fn cached(
    name: &str,
    inputs: &[PathBuf],
    flags: &[&str],
    build: impl FnOnce(&Path),
) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    flags.hash(&mut hasher);
    for input in inputs {
        fs::read(input)
            .unwrap_or_else(|error| panic!("cannot read {}: {error}", input.display()))
            .hash(&mut hasher);
    }
    let hash = format!("{:016x}", hasher.finish());

    let program = tree().join("target/guest").join(name);
    let stamp = program.with_extension("stamp");
    let fresh = || program.exists() && fs::read_to_string(&stamp).is_ok_and(|old| old == hash);
    if !fresh() {
        fs::create_dir_all(program.with_file_name("")).expect("target is writable");
        let lock = fs::File::create(program.with_extension("lock")).expect("target is writable");
        lock.lock().expect("target supports locks");
        if !fresh() {
            let partial = program.with_extension("partial");
            build(&partial);
            fs::rename(partial, &program).expect("the compiler wrote its output");
            fs::write(&stamp, &hash).expect("target is writable");
        }
    }
    program
}

/// Runs a build tool, which must succeed, and returns what it printed.
pub fn tool_output(tool: &mut Command) -> String {
    let output = tool.output().unwrap_or_else(|error| {
        let name = tool.get_program().display();
        panic!("cannot run {name}: {error}; `cargo xtask test` installs what the tests need")
    });
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{tool:?} failed:\n{errors}");
    String::from_utf8_lossy(&output.stdout).into()
}
