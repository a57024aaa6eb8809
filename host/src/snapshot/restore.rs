//! What a monitor takes from a snapshot to start a copy.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use hypercall::layout::{BLOCK_TABLE, FRAME_SIZE, FRAMES, IMAGE, SHARE_BUFFERS, STACKS, STATUS};
use rustix::fs::{StatVfsMountFlags, fstatvfs};
use zerocopy::FromBytes;

use super::Snapshot;
use super::cpu::Cpu;
use super::format::{Buffer, Run, Section, damaged, read_in_parts};
use crate::config::{Config, Gate, Platform, Terminal};
use crate::error::{Context, Result, describe};
use crate::image::Image;
use crate::limits::{self, Limits};
use crate::net::Mode;

impl Snapshot {
    /// Fails if `config` can't be a copy's, and else gives it what the original had and it leaves open.
    pub(crate) fn adapt(&self, config: &mut Config) -> Result<()> {
        let saved = self.description();
        let has_program =
            config.program.is_some() || config.entrypoint.is_some() || !config.args.is_empty();
        let has_settings =
            !config.env.is_empty() || config.workdir.is_some() || config.user.is_some();
        let why = if config.platform == Platform::Kvm {
            "snapshots need --platform process"
        } else if has_program || has_settings || config.read_only || config.kernel.is_some() {
            "a copy has the program, the environment, the user and the kernel of its original"
        } else if matches!(config.network.mode, Some(Mode::Tap(_))) {
            "a copy can't be on a tap"
        } else if config.terminal != Terminal::None && !saved.has_console {
            "it wasn't started on a terminal: drop -t"
        } else if config.terminal == Terminal::None && saved.is_interactive {
            "it takes its input from a terminal: give -it, or -t for its output alone"
        } else {
            ""
        };
        if !why.is_empty() {
            return Err(self.refusal(why));
        } else if !config.ignore_cpu {
            saved
                .cpu
                .check(&Cpu::current())
                .map_err(|why| self.refusal(why))?;
        }
        if saved.has_console && config.terminal == Terminal::None {
            config.terminal = Terminal::Output;
        }
        config.gate = if saved.rewrites {
            Gate::Rewrite
        } else {
            Gate::Trap
        };
        // The file can lower a limit, but not raise one.
        let memory = saved.memory.filter(|&it| it <= limits::host_memory());
        let tasks = saved.pids_limit.filter(|&it| it <= limits::default_tasks());
        config.memory = config.memory.or(memory);
        config.cpus = config.cpus.or(saved.cpus);
        config.pids_limit = config.pids_limit.or(tasks);
        Ok(())
    }

    /// Fails unless a copy fits within `limits`.
    pub(crate) fn check_fit(&self, limits: &Limits) -> Result<()> {
        let saved = self.description();
        let stored = self.0.layout.range(Section::Copied).end - self.shared().start;
        let has_less = saved.memory.is_none_or(|it| limits.memory < it);
        if stored > limits.memory_cap() || has_less && saved.used > limits.memory {
            let (used, limit) = (
                saved.used.max(stored).div_ceil(1 << 20),
                limits.memory >> 20,
            );
            Err(self.refusal(format_args!(
                "it uses {used} MiB, and the limit is {limit} MiB (see --memory)"
            )))
        } else if saved.tasks > limits.tasks.into() {
            let (tasks, limit) = (saved.tasks, limits.tasks);
            Err(self.refusal(format_args!(
                "it has {tasks} processes and threads, and the limit is {limit} (see --pids-limit)"
            )))
        } else {
            Ok(())
        }
    }

    /// Whether the host will map its file for execution.
    pub(crate) fn is_executable(&self) -> bool {
        fstatvfs(&self.0.file).is_ok_and(|it| !it.f_flag.contains(StatVfsMountFlags::NOEXEC))
    }

    /// The text and the constants of its kernel.
    pub(crate) fn image(&self) -> Result<Image<'static>> {
        let file = self.0.file.try_clone().context("copy a descriptor")?;
        let image = Image::stored(
            file,
            self.0.layout.range(Section::Kernel),
            self.is_executable(),
        );
        image.map_err(|why| self.refusal(format_args!("its kernel's image is damaged: {why}")))
    }

    /// Puts back the frames that each copy has to itself.
    pub(crate) fn fill(&self, memory: &File) -> Result<()> {
        self.copy_runs(memory)
            .map_err(|error| self.refusal(describe(&error)))
    }

    fn copy_runs(&self, memory: &File) -> io::Result<()> {
        let (file, mut source) = (&self.0.file, self.0.layout.range(Section::Copied));
        let table = self.0.layout.load(file, Section::Runs)?;
        let runs = table.chunks(size_of::<Run>()).map(Run::read_from_bytes);
        // The other fixed pages are the monitor's.
        let regions = [
            STATUS..STATUS + FRAME_SIZE,
            IMAGE,
            SHARE_BUFFERS,
            BLOCK_TABLE,
            STACKS.start..FRAMES.end,
        ];
        let mut buffer = Buffer::new();
        for run in runs {
            let bounds = run
                .ok()
                .and_then(|it| Some(it.start.get()..it.start.get().checked_add(it.len.get())?));
            let run = bounds
                .filter(|it| (it.start | it.end).is_multiple_of(FRAME_SIZE as u64))
                .filter(|it| it.end - it.start <= source.end - source.start)
                .filter(|it| {
                    regions
                        .iter()
                        .any(|own| own.start as u64 <= it.start && it.end <= own.end as u64)
                })
                .ok_or_else(|| damaged("it has frames where a cell has none"))?;
            let stored = source.start..source.start + (run.end - run.start);
            source.start = stored.end;
            read_in_parts(file, stored, &mut buffer, |at, part| {
                memory.write_all_at(part, run.start + at)
            })?;
        }
        Ok(())
    }

    /// What the file server had been asked for.
    pub(crate) fn nodes(&self) -> Result<Vec<u8>> {
        let nodes = self.0.layout.load(&self.0.file, Section::Nodes);
        nodes.map_err(|error| self.unusable(&error))
    }
}
