//! Patches every site of real programs and libraries, and counts those that would keep trapping.

use std::fs;
use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSection, ObjectSymbol};
use paracell_tests::{Libc, guest, scratch};

use crate::audit::Text;

/// Calls that a thread makes at most once: `exit`, `exit_group` and `arch_prctl`.
const COLD: [u64; 3] = [60, 231, 158];
/// Stands for a number that is computed.
const READ: u64 = 0;
/// Functions, of any of the libraries, in which every site has to be patched.
const HOT: &str = "read write open64 close stat fstatat poll epoll_wait mmap munmap getppid kill \
    syscall clock_nanosleep __restore_rt __futex_abstimed_wait_common __lll_lock_wait \
    __syscall_cp_asm __cp_begin __stdio_write runtime.futex.abi0 runtime.usleep.abi0 \
    runtime.sigreturn__sigaction.abi0 runtime.tgkill.abi0 internal/runtime/syscall.Syscall6";

/// Requires a patch for the hot sites and for `percent` of all. Sites so near the edge of a page
/// that a patch may not fit are the linker's luck, and aren't counted.
fn check(path: &Path, percent: usize) {
    let bytes = fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let file = object::File::parse(&*bytes).unwrap();
    let section = file.section_by_name(".text").unwrap();
    let base = section.file_range().unwrap().0;
    let mut text = Text::new(section.data().unwrap(), base as i64);

    let symbols = file.symbols().chain(file.dynamic_symbols());
    let hot: Vec<_> = symbols
        .filter(|symbol| {
            HOT.split(' ').any(|name| symbol.name() == Ok(name)) && symbol.is_definition()
        })
        .map(|symbol| (symbol.address() - section.address() + base, symbol.size()))
        // Assembly often gives no size.
        .map(|(start, size)| start as i64..(start + if size == 0 { 48 } else { size }) as i64)
        .collect();

    let sites = text.sites();
    let mut refused = Vec::new();
    for &(site, number) in &sites {
        let number = number.unwrap_or(READ);
        let counted = !COLD.contains(&number) && (8..4096 - 8).contains(&(site % 4096));
        if let (Err(refusal), true) = (text.patch(site, number), counted) {
            assert!(
                !hot.iter().any(|function| function.contains(&site)),
                "{site:#x}: {refusal:?}"
            );
            refused.push((site, refusal));
        }
    }
    println!(
        "{}: of {} sites, {} are refused: {refused:x?}",
        path.display(),
        sites.len(),
        refused.len()
    );
    assert!(sites.len() > 20 && refused.len() * 100 <= sites.len() * (100 - percent));
}

#[test]
fn static_glibc() {
    check(&guest::c("gate/libc", Libc::Glibc), 95);
}

#[test]
fn static_musl() {
    check(&guest::c("gate/libc", Libc::Musl), 90);
}

#[test]
fn busybox() {
    check(&guest::busybox(), 95);
}

#[test]
fn go() {
    let root = Command::new("go")
        .args(["env", "GOROOT"])
        .output()
        .expect("Go is installed")
        .stdout;
    check(
        &Path::new(str::from_utf8(&root).unwrap().trim()).join("bin/gofmt"),
        95,
    );
}

#[test]
fn rust() {
    let folder = scratch();
    fs::write(
        folder.path().join("main.rs"),
        "fn main() { std::thread::spawn(|| println!()); }",
    )
    .unwrap();
    let mut rustc = Command::new("rustc");
    rustc
        .arg("-Ctarget-feature=+crt-static")
        .arg("--out-dir")
        .arg(folder.path());
    assert!(
        rustc
            .arg(folder.path().join("main.rs"))
            .status()
            .unwrap()
            .success()
    );
    check(&folder.path().join("main"), 95);
}

#[test]
fn shared_glibc() {
    check(Path::new("/lib/x86_64-linux-gnu/libc.so.6"), 95);
}

#[test]
fn shared_musl() {
    check(Path::new("/lib/ld-musl-x86_64.so.1"), 90);
}

#[test]
fn dynamic_loader() {
    check(Path::new("/lib64/ld-linux-x86-64.so.2"), 95);
}
