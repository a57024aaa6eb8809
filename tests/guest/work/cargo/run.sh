# shellcheck shell=sh
# Builds a program with a build script, a library and a procedural macro, and tests the library.
set -eu
export CARGO_TERM_QUIET=true CARGO_NET_OFFLINE=true
cargo new --vcs none --lib sums
cargo new --vcs none --lib answer
cargo new --vcs none app
printf '[lib]\nproc-macro = true\n' >>answer/Cargo.toml
cat >answer/src/lib.rs <<'END'
#[proc_macro]
pub fn answer(_: proc_macro::TokenStream) -> proc_macro::TokenStream {
    "40".parse().unwrap()
}
END
cd app
cargo add --path ../sums
cargo add --path ../answer
echo 'fn main() { println!("cargo::rustc-env=BUILT=script") }' >build.rs
cat >src/main.rs <<'END'
fn main() {
    println!("{} {}", env!("BUILT"), sums::add(answer::answer!(), 2));
}
END
cargo build
target/debug/app
cargo build --message-format=json | grep -c '"fresh":true'
sed -i 's/, 2)/, 3)/' src/main.rs
cargo run
cd ../sums
cargo test --lib | grep -o 'ok. 1 passed'
