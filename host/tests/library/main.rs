//! The library, as a program that embeds it uses it. The harness's threads run these tests at once.

mod calls;
mod commands;

use std::fmt::Display;

#[track_caller]
fn assert_fails<T, E: Display>(result: Result<T, E>, cause: &str) {
    let Err(error) = result else {
        panic!("no {cause:?}: it succeeded")
    };
    assert!(error.to_string().contains(cause), "no {cause:?}: {error}");
}

fn shell(script: &str) -> paracell::Command {
    let mut command = paracell::Command::new("sh");
    command.args(["-c", script]);
    command
}
