//! An application's state while the kernel runs.

use alloc::boxed::Box;
use core::arch::asm;

use linux_abi::{Errno, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::area::{Area, Trap};
use crate::fpu::{self, FpuState, Xmm};
use crate::switch;

/// The general registers, in the order of `struct sigcontext`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
#[allow(missing_docs, reason = "they are the CPU's")]
pub struct Registers {
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub rdi: u64,
    pub rsi: u64,
    pub rbp: u64,
    pub rbx: u64,
    pub rdx: u64,
    pub rax: u64,
    pub rcx: u64,
    pub rsp: u64,
    pub rip: u64,
    pub rflags: u64,
}

/// Why an application stopped running.
#[derive(Clone, Copy, Debug)]
pub enum Exit {
    /// It came through the syscall gate. Its registers are as after a `syscall` at the original site.
    Syscall,
    /// Its carrier was kicked.
    Kicked,
    /// The host raised an exception.
    Trap(Trap),
}

/// One task's registers.
///
/// A new context belongs to no carrier. The first carrier to run it, or to touch its FPU state,
/// loads it, and from then on only that carrier may use it.
#[repr(C, align(64))]
pub struct UserContext {
    pub(crate) xmm: Xmm,
    /// The general registers.
    pub regs: Registers,
    /// The address after the syscall site that last came through the gate.
    pub(crate) site: u64,
    /// Where that site's trampoline wants the application to go on instead.
    pub(crate) resume: u64,
    /// Its PKRU, where the keys are its own.
    pub keys: u32,
    /// The version of the application's text for which that holds.
    text_version: u64,
    unloaded: Option<Box<Unloaded>>,
}

/// The state that otherwise stays in the CPU.
struct Unloaded {
    fs_base: u64,
    /// `None` for the initial state.
    fpu: Option<FpuState>,
}

impl UserContext {
    /// The state in which a program starts.
    pub fn new(ip: usize, sp: usize) -> Self {
        Self {
            xmm: Xmm::default(),
            regs: Registers {
                rip: ip as u64,
                rsp: sp as u64,
                rflags: switch::FIXED_FLAGS,
                ..Registers::default()
            },
            site: 0,
            resume: 0,
            keys: switch::USER_PKRU,
            text_version: 0,
            unloaded: Some(Box::new(Unloaded {
                fs_base: 0,
                fpu: None,
            })),
        }
    }

    /// A copy for a new task. `self` is the running task's.
    pub fn duplicate(&self) -> Self {
        let fpu = match &self.unloaded {
            Some(unloaded) => unloaded.fpu.clone(),
            None => {
                let mut state = FpuState::new();
                state.save(&self.xmm);
                Some(state)
            }
        };
        let unloaded = Some(Box::new(Unloaded {
            fs_base: self.fs_base(),
            fpu,
        }));
        Self { unloaded, ..*self }
    }

    /// The base of FS.
    pub fn fs_base(&self) -> u64 {
        if let Some(unloaded) = &self.unloaded {
            return unloaded.fs_base;
        }
        let base;
        // SAFETY: it only reads a register.
        unsafe { asm!("rdfsbase {}", out(reg) base, options(nostack, nomem, preserves_flags)) };
        base
    }

    /// Sets the base of FS. An address that isn't canonical is made so.
    pub fn set_fs_base(&mut self, base: u64) {
        let base = ((base << 16) as i64 >> 16) as u64;
        match &mut self.unloaded {
            Some(unloaded) => unloaded.fs_base = base,
            // SAFETY: the base is canonical, and the kernel doesn't use FS.
            None => unsafe { asm!("wrfsbase {}", in(reg) base, options(nostack, preserves_flags)) },
        }
    }

    /// The FPU state of a context that no carrier has loaded. What the CPU would refuse is reset.
    pub fn stored_fpu(&mut self) -> Option<&mut FpuState> {
        Some(
            self.unloaded
                .as_mut()?
                .fpu
                .get_or_insert_with(FpuState::initial),
        )
    }

    /// The six arguments of a syscall.
    pub fn arguments(&self) -> [u64; 6] {
        let regs = &self.regs;
        [regs.rdi, regs.rsi, regs.rdx, regs.r10, regs.r8, regs.r9]
    }

    /// Copies the FPU state out, as a signal frame holds it.
    #[inline]
    pub fn save_fpu(&mut self, state: &mut FpuState) {
        self.ensure_loaded();
        state.save(&self.xmm);
        if fpu::lends_keys() {
            state.save_keys(self.keys);
        }
    }

    /// Gives the FPU the state in which programs and signal handlers start.
    #[inline]
    pub fn reset_fpu(&mut self) {
        self.ensure_loaded();
        fpu::reset();
        (self.xmm, self.keys) = (Xmm::default(), switch::USER_PKRU);
    }

    /// Takes the FPU state from a signal frame; `EFAULT` if the CPU would refuse it.
    #[inline]
    pub fn restore_fpu(&mut self, state: &mut FpuState) -> Result<()> {
        self.ensure_loaded();
        if fpu::lends_keys() {
            self.keys = state.keys();
        }
        self.xmm = state.restore().ok_or(Errno::EFAULT)?;
        Ok(())
    }

    /// Runs the application in the calling carrier's space, until it needs the kernel.
    ///
    /// This must be inlined into the task's loop. Then neither way through the gate leaves a call
    /// or a return unmatched, and the CPU goes on predicting the application's returns.
    #[inline(always)]
    pub fn run(&mut self) -> Exit {
        self.ensure_loaded();
        let target = if self.regs.rip == self.site {
            self.resume
        } else {
            self.regs.rip
        };
        match switch::run(self, target) {
            switch::GATED => Exit::Syscall,
            exit => {
                (self.site, self.resume) = (0, 0);
                match exit {
                    switch::KICKED => Exit::Kicked,
                    // SAFETY: only this carrier uses its area, and any bytes are a `Trap`.
                    _ => Exit::Trap(unsafe { (*Area::current()).trap }),
                }
            }
        }
    }

    /// Makes the next run start at `target`, which stands for `rip`, unless `rip` changes first.
    pub fn resume_at(&mut self, target: u64) {
        (self.site, self.resume) = (self.regs.rip, target);
    }

    /// Forgets the way back into a trampoline if the text has changed since the last call, and
    /// returns whether it has.
    #[inline(always)]
    pub fn follow_text(&mut self, version: u64) -> bool {
        let changed = self.text_version != version;
        if changed {
            (self.site, self.resume, self.text_version) = (0, 0, version);
        }
        changed
    }

    #[inline(always)]
    fn ensure_loaded(&mut self) {
        if self.unloaded.is_some() {
            self.load();
        }
    }

    #[cold]
    fn load(&mut self) {
        let Some(mut unloaded) = self.unloaded.take() else {
            return;
        };
        self.set_fs_base(unloaded.fs_base);
        match unloaded.fpu.as_mut().and_then(FpuState::restore) {
            Some(xmm) => self.xmm = xmm,
            None => fpu::reset(),
        }
    }
}
