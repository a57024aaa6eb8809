//! The monitor's side of taking a snapshot. It streams the file to a client, and opens none itself.

use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use hypercall::boot::BootConfig;
use hypercall::layout::{BLOCK_TABLE, FRAME_SIZE, MANIFEST, MEMORY_SIZE};
use hypercall::snapshot::{Handshake, Kind, Piece};
use rustix::thread::futex;
use zerocopy::{FromZeros, IntoBytes, TryFromBytes};

use super::cpu::Cpu;
use super::format::{Buffer, Run, Section, Writer, read_in_parts};
use super::{Description, Origin};
use crate::boot::Booted;
use crate::config::{Config, Gate, Platform, Terminal};
use crate::devices::queue;
use crate::error::describe;
use crate::image::Kernel;
use crate::lock;
use crate::memory::Memory;
use crate::net::Mode;
use crate::share::NodeSource;
use crate::usage::bytes;

/// How long the kernel has to halt.
const PATIENCE: Duration = Duration::from_secs(8);

/// All that it takes to save one cell.
pub struct Saver {
    memory: Arc<Memory>,
    kernel: Kernel,
    nodes: NodeSource,
    /// The most bytes that an honest kernel can offer.
    most: u64,
    config: Config,
    origin: Origin,
    boot_config: BootConfig,
    turn: Mutex<()>,
}

/// A halted cell's memory. The cell goes on when this is dropped.
pub struct Offer<'a> {
    saver: &'a Saver,
    pieces: Vec<(Kind, Range<u64>)>,
    _turn: MutexGuard<'a, ()>,
}

impl Saver {
    /// One for this cell, or why it can't have a snapshot.
    pub fn new(
        cell: &Booted,
        config: &Config,
        boot_config: &BootConfig,
        origin: Origin,
    ) -> Result<Self, &'static str> {
        if config.platform == Platform::Kvm {
            return Err("snapshots need --platform process, and it runs on kvm");
        } else if matches!(config.network.mode, Some(Mode::Tap(_))) {
            return Err("it is on a tap, where its copies would all have its address");
        }
        Ok(Self {
            memory: cell.memory.clone(),
            kernel: cell.kernel.clone(),
            nodes: cell.files.nodes(),
            most: cell.limits.memory_cap() + BLOCK_TABLE.len() as u64,
            config: config.clone(),
            origin,
            boot_config: BootConfig {
                launch: boot_config.launch.clone(),
                console: boot_config.console,
                network: boot_config.network.clone(),
                ..BootConfig::default()
            },
            turn: Mutex::default(),
        })
    }

    fn handshake(&self) -> &Handshake {
        &self.memory.registers().snapshot
    }

    /// Has the kernel halt, and list its memory.
    pub fn halt(&self) -> Result<Offer<'_>, String> {
        let mut offer = Offer {
            saver: self,
            pieces: Vec::new(),
            _turn: lock(&self.turn),
        };
        let (phase, deadline) = (&self.handshake().phase, Instant::now() + PATIENCE);
        phase.store(Handshake::WANTED, SeqCst);
        queue::interrupt(&self.memory);
        while let other = phase.load(Acquire)
            && other != Handshake::OFFERED
        {
            let left = deadline.checked_duration_since(Instant::now());
            let left = left.ok_or(format!("its kernel didn't halt within {PATIENCE:?}"))?;
            _ = futex::wait(
                phase,
                futex::Flags::empty(),
                other,
                left.try_into().ok().as_ref(),
            );
        }
        offer.pieces = match self.handshake().error.load(Relaxed) as i32 {
            0 => self
                .manifest()
                .ok_or("its kernel listed memory that it can't have")?,
            libc::ENOSPC => return Err("it lacks the memory for a copy of its program".into()),
            libc::E2BIG => return Err("its memory is in too many pieces".into()),
            errno => return Err(describe(&io::Error::from_raw_os_error(errno))),
        };
        Ok(offer)
    }

    fn manifest(&self) -> Option<Vec<(Kind, Range<u64>)>> {
        let count = self.handshake().pieces.load(Relaxed) as usize;
        (count <= MANIFEST.len() / size_of::<Piece>()).then_some(())?;
        let mut pieces = vec![Piece::new_zeroed(); count];
        let file = self.memory.file();
        file.read_exact_at(pieces.as_mut_bytes(), MANIFEST.start as u64)
            .ok()?;
        let inherited = self
            .kernel
            .snapshot()
            .map_or(0, |it| it.shared().end - it.shared().start);
        let mut left = self.most;
        let check = |piece: &Piece| {
            let kind = Kind::try_read_from_bytes(piece.kind.as_bytes()).ok()?;
            let len = u64::from(piece.frames) * FRAME_SIZE as u64;
            let range = piece.start..piece.start.checked_add(len)?;
            let end = if kind == Kind::Inherited {
                inherited
            } else {
                MEMORY_SIZE as u64
            };
            left = left.checked_sub(len)?;
            (range.end <= end && range.start.is_multiple_of(FRAME_SIZE as u64))
                .then_some((kind, range))
        };
        pieces.iter().map(check).collect()
    }

    fn describe(&self) -> Description {
        let (config, gauges) = (&self.config, &self.memory.status().gauges);
        Description {
            contract: self.kernel.contract(),
            cpu: Cpu::current(),
            time: self.handshake().time.load(Relaxed),
            used: bytes(&gauges.used),
            tasks: gauges.tasks.load(Relaxed) as u64,
            origin: self.origin.clone(),
            launch: self.boot_config.launch.clone(),
            has_console: self.boot_config.console.is_some(),
            is_interactive: config.terminal == Terminal::Interactive,
            has_link: self.boot_config.network.is_some(),
            rewrites: config.gate == Gate::Rewrite,
            memory: config.memory,
            cpus: config.cpus,
            pids_limit: config.pids_limit,
        }
    }
}

impl Offer<'_> {
    /// Writes the file, and lets the cell go on.
    pub fn write(self, out: impl Write) -> io::Result<()> {
        let (saver, mut out) = (self.saver, Writer::new(out)?);
        out.section(Section::Kernel, &saver.kernel.bytes()?)?;
        self.read(|kind| kind != Kind::Copied, |_, bytes| out.add(bytes))?;
        out.section(Section::Shared, &[])?;

        let mut runs = Vec::<Run>::new();
        let keep = |start: u64, bytes: &[u8]| {
            let frames = (start..).step_by(FRAME_SIZE).zip(bytes.chunks(FRAME_SIZE));
            for (start, frame) in frames.filter(|it| *it.1 != [0; FRAME_SIZE]) {
                match runs.last_mut().filter(|it| it.start + it.len == start) {
                    Some(last) => last.len += FRAME_SIZE as u64,
                    None => runs.push(Run {
                        start: start.into(),
                        len: (FRAME_SIZE as u64).into(),
                    }),
                }
                out.add(frame)?;
            }
            Ok(())
        };
        self.read(|kind| kind == Kind::Copied, keep)?;
        out.section(Section::Copied, &[])?;
        out.section(Section::Runs, runs.as_bytes())?;
        out.section(Section::Nodes, &saver.nodes.export())?;
        out.section(Section::Description, &saver.describe().encode())?;
        drop(self);
        out.finish()
    }

    /// Gives the bytes of some kinds of piece to `take`, part by part, each with where it starts.
    fn read(
        &self,
        is_wanted: fn(Kind) -> bool,
        mut take: impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut buffer = Buffer::new();
        for (kind, range) in self.pieces.iter().filter(|it| is_wanted(it.0)) {
            // Unlike a mapping, reading the memory file fills no hole.
            let (file, base) = match self
                .saver
                .kernel
                .snapshot()
                .filter(|_| *kind == Kind::Inherited)
            {
                Some(snapshot) => (&snapshot.0.file, snapshot.shared().start),
                None => (self.saver.memory.file(), 0),
            };
            let stored = base + range.start..base + range.end;
            read_in_parts(file, stored, &mut buffer, |at, part| {
                take(range.start + at, part)
            })?;
        }
        Ok(())
    }
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        let phase = &self.saver.handshake().phase;
        phase.store(Handshake::IDLE, SeqCst);
        _ = futex::wake(phase, futex::Flags::empty(), 1);
    }
}
