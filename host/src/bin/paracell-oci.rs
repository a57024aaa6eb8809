//! The `paracell-oci` command.

fn main() -> std::process::ExitCode {
    paracell::oci::main().into()
}
