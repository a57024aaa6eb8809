//! The `paracell` command.

mod cli;

fn main() -> std::process::ExitCode {
    // Each thread's own heap would cost an idle cell pages and page tables.
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes integers, and no other thread has started.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
    cli::main().into()
}
