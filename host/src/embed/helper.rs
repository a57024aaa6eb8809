//! The helper's side: it becomes a monitor, or a nursery of them.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use rustix::stdio::dup2_stdin;

use super::mailbox::Mailbox;
use super::wire::{self, Ending, News, Order};
use crate::cell::Cell;
use crate::config::Config;
use crate::devices::stdio::Stdio;
use crate::error::{Context, Error, Result};
use crate::lock;
use crate::outcome::End;
use crate::snapshot::Snapshot;

/// What each of a helper's cells is made from.
struct Recipe {
    config: Config,
    snapshot: Option<Snapshot>,
    stdio: Stdio,
}

/// Serves the socket that is its standard input, and returns its exit status.
pub fn main(is_same_release: bool) -> i32 {
    let Ok(socket) = leave_embedder() else {
        return 1;
    };
    let served = match is_same_release {
        true => serve(&socket),
        false => Err(Error::Config(
            "the paracell command is of another version than the library".into(),
        )),
    };
    served.map_or_else(|error| tell_end(&socket, Err(error)), |()| 0)
}

/// Gives up the session, the descriptors and the signals' settings that it has inherited.
fn leave_embedder() -> io::Result<UnixStream> {
    // SAFETY: nothing has run that owns a descriptor, has a thread or has a handler, and an empty set is valid.
    unsafe {
        crate::process::close_all_but([0, 1, 2]);
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(
                signal,
                if signal == libc::SIGPIPE {
                    libc::SIG_IGN
                } else {
                    libc::SIG_DFL
                },
            );
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
        #[cfg(target_env = "gnu")]
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    _ = rustix::process::setsid();
    _ = rustix::thread::set_name(c"paracell");
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    dup2_stdin(File::open("/dev/null")?)?;
    Ok(socket.into())
}

fn serve(socket: &UnixStream) -> Result<()> {
    const ACTION: &str = "pass a cell to its monitor";
    let (order, files): (Order, _) = wire::receive(socket).context(ACTION)?;
    let mut files = files.into_iter();
    let mut next = || files.next().ok_or(rustix::io::Errno::MFILE).context(ACTION);
    let stdio = Stdio {
        stdin: next()?,
        stdout: next()?,
        stderr: next()?,
    };
    let snapshot = order
        .snapshot
        .map(|name| Snapshot::trusting(next()?.into(), name));
    let recipe = Recipe {
        config: order.config,
        snapshot: snapshot.transpose()?,
        stdio,
    };
    if order.is_nursery {
        nurse(socket, recipe);
    } else {
        monitor(socket, recipe, next().ok(), true);
    }
    Ok(())
}

/// Returns in each child when its cell has ended, and in the nursery when the pool has.
fn nurse(socket: &UnixStream, recipe: Recipe) {
    // SAFETY: it runs no code. The host then reaps the monitors.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    // What the children would each find out for themselves.
    crate::host::has_keys();
    while let Ok(((), files)) = wire::receive(socket) {
        let Ok([own, mailbox]) = <[OwnedFd; 2]>::try_from(files) else {
            continue;
        };
        let own = UnixStream::from(own);
        // SAFETY: there is only this thread.
        match unsafe { libc::fork() } {
            -1 => {
                _ = tell_end(
                    &own,
                    Err(io::Error::last_os_error()).context("start a monitor"),
                )
            }
            0 => {
                // SAFETY: the default runs no code, and nothing here uses that socket again.
                unsafe {
                    libc::signal(libc::SIGCHLD, libc::SIG_DFL);
                    libc::dup2(0, std::os::fd::AsRawFd::as_raw_fd(socket));
                }
                return monitor(&own, recipe, Some(mailbox), false);
            }
            _ => {}
        }
    }
}

/// Runs one cell. One that `is_listed` has a name, and is announced.
fn monitor(socket: &UnixStream, recipe: Recipe, mailbox: Option<OwnedFd>, is_listed: bool) {
    // Once it is confined it needs all that it has mapped.
    let bell = mailbox
        .as_ref()
        .and_then(|it| Mailbox::map(it.try_clone().ok()?).ok());
    // The start must be told before the end, or not at all.
    let herald = Arc::new(Mutex::new(socket.try_clone().ok()));
    let run = || {
        let mut cell = Cell::prepare(recipe.config, recipe.snapshot.as_ref())?;
        cell.tie(
            socket.try_clone().context("copy a descriptor")?.into(),
            mailbox,
        );
        let mut started = None;
        if is_listed {
            cell = cell.listed()?;
            let (name, ports) = (cell.name().to_owned(), cell.chosen_addresses());
            let (news, herald) = (Arc::new(News::Started { name, ports }), herald.clone());
            let tell = move || _ = lock(&herald).take().map(|it| wire::send(&it, &*news, &[]));
            cell.on_start(tell.clone());
            started = Some(tell);
        }
        let end = cell.run(recipe.stdio)?.end;
        // A short program can outrun the news.
        started
            .filter(|_| !matches!(end, End::Failed(_)))
            .inspect(|tell| tell());
        Ok(end)
    };
    let end = run();
    lock(&herald).take();
    tell_end(socket, end);
    bell.inspect(Mailbox::wake_caller);
}

fn tell_end(socket: &UnixStream, end: Result<End>) -> i32 {
    wire::send(socket, &News::Ended(Ending::new(end)), &[])
        .is_err()
        .into()
}
