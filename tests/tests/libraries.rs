//! The gate rewrites shared libraries, however a dynamic linker maps them, and a library that is
//! replaced runs its new code.

use std::fs;
use std::path::Path;
use std::process::Command;

use paracell_tests::{Outcome, Run};

const CALLS: u64 = 20_000;

/// It makes the syscall `NUMBER` from a site of its own.
const LIBRARY: &str = r#"
long call(void) {
    long result;
    __asm__ volatile("syscall" : "=a"(result) : "a"(NUMBER) : "rcx", "r11", "memory");
    return result;
}"#;

/// For each library: copies it over `./current.so`, loads that, and prints which call it makes.
const LOADER: &str = r#"
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **args) {
    static char bytes[8 << 20];
    for (int i = 1; i < count; i++) {
        FILE *from = fopen(args[i], "r"), *to = fopen("current.so", "w");
        fwrite(bytes, 1, fread(bytes, 1, sizeof bytes, from), to);
        fclose(from), fclose(to);
        void *library = dlopen("./current.so", RTLD_NOW);
        long (*call)(void) = dlsym(library, "call");
        int own = 0, parent = 0;
        for (int turn = 0; turn < CALLS; turn++)
            own += call() == getpid(), parent += call() == getppid();
        printf("%d %d\n", own, parent);
        dlclose(library);
    }
}"#;

fn compile(compiler: &str, output: &Path, source: &str, flags: &[&str]) {
    let input = output.with_extension("c");
    fs::write(&input, source).unwrap();
    let mut command = Command::new(compiler);
    command.args(["-O2", "-Wall", "-Werror"]).args(flags);
    let status = command.arg(input).arg("-o").arg(output).status();
    assert!(status.unwrap().success());
}

/// Loads `libraries` in turn, from a volume or from `/tmp`.
fn load(compiler: &str, link: &[&str], workdir: &str, libraries: &[&str]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    for (name, number) in [("own.so", "-DNUMBER=39"), ("parent.so", "-DNUMBER=110")] {
        let flags = [&["-shared", "-fPIC", number], link].concat();
        compile(compiler, &path(name), LIBRARY, &flags);
    }
    let calls = format!("-DCALLS={CALLS}");
    compile(compiler, &path("loader"), LOADER, &[&calls]);
    let volume = format!("{}:/work", folder.path().display());
    let run = Run::cell("/work/loader").options(["-v", &volume, "-w", workdir]);
    let paths = libraries.iter().map(|name| format!("/work/{name}"));
    run.args(paths).output().success()
}

fn assert_gated(outcome: &Outcome) {
    assert!(outcome.stat("syscalls_gated") > 4 * CALLS - 100);
    assert!(outcome.stat("syscalls_trapped") < 200);
}

#[test]
fn each_dynamic_linker_leaves_room_for_trampolines() {
    let aligned = "-Wl,-z,max-page-size=0x10000,-z,noseparate-code";
    for compiler in ["gcc", "musl-gcc"] {
        for link in [&[][..], &[aligned]] {
            let outcome = load(compiler, link, "/tmp", &["own.so"]);
            assert_eq!(outcome.stdout, format!("{CALLS} 0\n"));
            assert_gated(&outcome);
        }
    }
}

#[test]
fn a_library_that_is_overwritten_runs_its_new_code() {
    for workdir in ["/tmp", "/", "/work"] {
        let outcome = load("gcc", &[], workdir, &["own.so", "parent.so", "own.so"]);
        let expected = format!("{CALLS} 0\n0 {CALLS}\n{CALLS} 0\n");
        assert_eq!(outcome.stdout, expected, "in {workdir}");
        assert_gated(&outcome);
    }
}
