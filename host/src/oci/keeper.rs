//! The keeper: the process whose id the engine is given, and whose exit is the container's.
//!
//! Its first thread moves into the container's [view](super::view), and sleeps there. The monitor is
//! another thread, which keeps the host's mounts. Both are confined before the cell is served.

use std::fs;
use std::sync::mpsc;
use std::thread;

use oci_spec::runtime::Hooks;
use rustix::fs::Mode;
use serde_json::Value;

use super::bundle::Bundle;
use super::console::Console;
use super::hooks::{self, Stage};
use super::pipe::Line;
use super::state::{Container, Folder, Status};
use super::{Log, view};
use crate::cell::Cell;
use crate::config;
use crate::confinement::Bystander;
use crate::devices::stdio::Stdio;
use crate::error::{Context, Error, Result, describe};
use crate::outcome::{End, Outcome};
use crate::registry::Entry;
use crate::signals::Blocked;

/// All that it is forked with.
pub struct Keeper<'a> {
    pub bundle: Bundle,
    pub entry: Entry,
    pub console: Console,
    pub log: &'a Log,
}

/// What the monitor's thread says.
enum Event {
    Started,
    Ended(Box<Result<Outcome>>),
}

impl Keeper<'_> {
    /// Never returns.
    pub fn main(self, mut line: Line, folder: Result<Folder>) -> ! {
        let log = self.log;
        let container = self.enter(&mut line).and(folder).and_then(Folder::load);
        let status = container.and_then(|it| self.keep(&line, it));
        std::process::exit(status.map_or_else(
            |error| {
                if !line.say(Err(&error)) {
                    log.note(&error.to_string());
                }
                error.status().into()
            },
            i32::from,
        ))
    }

    fn enter(&self, line: &mut Line) -> Result<()> {
        let wanted = self
            .bundle
            .spec
            .process()
            .as_ref()
            .and_then(|it| it.oom_score_adj());
        if let Some(Err(error)) =
            wanted.map(|it| fs::write("/proc/self/oom_score_adj", it.to_string()))
        {
            self.log.warn(
                "process.oomScoreAdj",
                format_args!("it holds only within the cell: {}", describe(&error)),
            );
        }
        self.bundle.namespaces.enter()?;
        line.say(Ok(()));
        line.hear()
    }

    /// Returns the container's status, or why it couldn't be created.
    fn keep(self, line: &Line, container: Container) -> Result<u8> {
        let state = container.describe(Status::Creating);
        let (id, cgroup) = (container.record.cell, container.record.cgroup);
        let Bundle {
            spec,
            mut config,
            mut world,
            view,
            namespaces,
            resources,
            ..
        } = self.bundle;
        world.boot_config.hostname = namespaces.settle()?;
        drop(namespaces);
        rustix::process::umask(Mode::empty());
        _ = rustix::process::chdir("/");
        crate::net::raise_descriptor_limit();
        crate::process::reserve_descriptors(std::io::stderr());
        match cgroup {
            Some(_) => config.cgroup = config::Cgroup::None,
            None => resources.configure(&mut config)?,
        }
        config.terminal = self.console.adopt()?;
        let allowance = resources.allowance(cgroup.is_some());
        let (bystander, aside) = Bystander::new();
        let (mut cell, stdio) = (
            Cell::held(id, config, world, self.entry, allowance, aside)?,
            Stdio::take()?,
        );

        let ((go, may_go), (events, heard)) = (mpsc::channel(), mpsc::channel());
        let started = events.clone();
        cell.on_start(move || _ = started.send(Event::Started));
        let monitor = move || {
            let ceiling = cgroup.and_then(|it| it.ceiling());
            if may_go.recv().is_ok() {
                let outcome = cell.run(stdio);
                if let Some(ceiling) = ceiling.filter(|_| outcome.as_ref().is_ok_and(has_run_out)) {
                    ceiling.run_out();
                }
                _ = events.send(Event::Ended(Box::new(outcome)));
            }
        };
        thread::Builder::new()
            .spawn(monitor)
            .context("start a thread")?;
        let view = prepare(&view, spec.hooks().as_ref(), &state)?;
        drop((spec, state));
        // They are all the monitor's.
        let _blocked = Blocked::all();
        _ = go.send(());
        view.enter()?;
        bystander.step_aside()?;

        let mut is_created = false;
        loop {
            let end = match heard
                .recv()
                .or(Err(Error::Kernel("the monitor has died".into())))?
            {
                Event::Started => {
                    (is_created, _) = (true, line.say(Ok(())));
                    continue;
                }
                Event::Ended(outcome) => outcome.map_or_else(End::Failed, |it| it.end),
            };
            return match end {
                // Docker chooses 126 or 127 by the words, as Go spells them.
                End::Failed(Error::NotFound(why)) if !is_created => {
                    Err(Error::NotFound(why.replace(": No such", ": no such")))
                }
                End::Failed(Error::NotExecutable(why)) if !is_created => Err(Error::NotExecutable(
                    why.replace(": Permission", ": permission"),
                )),
                End::Failed(error) if !is_created => Err(with_field(error)),
                end if !is_created => Err(Error::Kernel(format!(
                    "the cell ended with status {} as it started",
                    end.status()
                ))),
                End::Failed(error) => {
                    self.log.error(&error);
                    Ok(error.status())
                }
                end => Ok(end.status()),
            };
        }
    }
}

fn prepare(plan: &view::Plan, hooks: Option<&Hooks>, state: &Value) -> Result<view::View> {
    let view = plan.carry_out()?;
    // It is this thread's own by now.
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    hooks.map_or(Ok(()), |it| hooks::run(it, Stage::CreateContainer, state))?;
    Ok(view)
}

/// Names the setting, for a step that only the guest kernel can judge.
fn with_field(error: Error) -> Error {
    const STEPS: [(&str, &str); 3] = [
        ("mount ", "mounts"),
        ("set the sysctl ", "linux.sysctl"),
        ("work in ", "process.cwd"),
    ];
    let is_its = |step| matches!(&error, Error::Host { action, .. } if action.starts_with(step));
    match STEPS.iter().find(|it| is_its(it.0)) {
        Some((_, field)) => super::bad(field, error),
        None => error,
    }
}

/// Whether the guest kernel has killed for memory, and the status is that of a kill.
fn has_run_out(Outcome { end, stats }: &Outcome) -> bool {
    let has_killed = stats
        .counters
        .iter()
        .any(|&(name, count)| name == "oom_kills" && count > 0);
    has_killed && end.status() == End::OutOfMemory.status()
}
