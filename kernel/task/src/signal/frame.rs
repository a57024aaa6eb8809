//! Entering a signal handler, and returning from one. The frame is Linux's, byte for byte, since
//! runtimes read it and write it.

use linux_abi::task::{
    ActionFlags, SigAction, SigContext, SigInfo, SigSet, Signal, SignalFrame, UContext,
};
use linux_abi::{Errno, Result};
use mm::UserPtr;
use platform::{FpuState, Registers};
use zerocopy::transmute;

use super::stack::AltStack;
use crate::Task;

/// What a function may use below its stack pointer.
const RED_ZONE: u64 = 128;
/// The trap, direction and resume flags, which a handler starts without.
const CLEARED_FLAGS: u64 = 0x1_0500;
/// The flags that a frame can change: CF, PF, AF, ZF, SF, TF, DF, OF, RF and AC.
const RESTORED_FLAGS: u64 = 0x5_0dd5;

impl Task {
    /// Makes the application enter a handler, which returns to the present state and to `mask`.
    pub(super) fn push_frame(
        &mut self,
        info: SigInfo,
        action: &SigAction,
        mask: SigSet,
    ) -> Result<()> {
        let (stack, regs, trap) = (
            self.signals.stack,
            self.context.regs,
            self.signals.last_exception,
        );
        let below = regs.rsp.wrapping_sub(RED_ZONE);
        let switched = stack
            .entry(below)
            .filter(|_| action.has(ActionFlags::ONSTACK));
        let fpu_address = switched
            .unwrap_or(below)
            .wrapping_sub(FpuState::frame_len() as u64)
            & !63;
        // As after a call: 8 bytes off a multiple of 16.
        let address =
            (fpu_address.wrapping_sub(size_of::<SignalFrame>() as u64) & !15).wrapping_sub(8);
        let overflows = (switched.is_some() || stack.is_in_use(regs.rsp)) && !stack.covers(address);
        if overflows || !action.has(ActionFlags::RESTORER) {
            return Err(Errno::EFAULT);
        }

        let fpu = self.signals.fpu.get_or_insert_default();
        self.context.save_fpu(fpu);
        UserPtr::new(fpu_address as usize).write_slice(fpu.frame())?;
        let machine = SigContext {
            registers: transmute!(regs),
            segments: SigContext::USER_SEGMENTS,
            error: trap.error,
            trap: trap.vector,
            old_mask: mask,
            fault_address: trap.address,
            fpu_state: fpu_address,
            reserved: [0; 8],
        };
        let context = UContext {
            flags: UContext::FLAGS,
            link: 0,
            stack: stack.settings(),
            machine,
            mask,
        };
        let frame = SignalFrame {
            restorer: action.restorer,
            context,
            info: info.into(),
        };
        UserPtr::new(address as usize).write(&frame)?;

        if stack.auto_disarm {
            self.signals.stack = AltStack::default();
        }
        self.context.reset_fpu();
        self.context.regs = Registers {
            rdi: info.signo.into(),
            rsi: address + core::mem::offset_of!(SignalFrame, info) as u64,
            rdx: address + core::mem::offset_of!(SignalFrame, context) as u64,
            rax: 0,
            rsp: address,
            rip: action.handler,
            rflags: regs.rflags & !CLEARED_FLAGS,
            ..regs
        };
        Ok(())
    }

    /// Goes back to what a handler interrupted, and gives its `rax`. A bad frame raises `SIGSEGV`.
    pub fn return_from_handler(&mut self) -> u64 {
        self.signals.remainder = None;
        if self.pop_frame().is_err() {
            self.force(Signal::SIGSEGV, SigInfo::kernel(Signal::SIGSEGV));
            return 0;
        }
        self.context.regs.rax
    }

    fn pop_frame(&mut self) -> Result<()> {
        // The handler's `ret` has taken the restorer off the frame.
        let context: UContext = UserPtr::new(self.context.regs.rsp as usize).read()?;
        self.set_blocked(context.mask);
        let saved: Registers = transmute!(context.machine.registers);
        let rflags = self.context.regs.rflags & !RESTORED_FLAGS | saved.rflags & RESTORED_FLAGS;
        self.context.regs = Registers { rflags, ..saved };
        // As in Linux, a stack that can't be set is no error.
        let _ = self.set_signal_stack(&context.stack);
        if context.machine.fpu_state == 0 {
            self.context.reset_fpu();
            return Ok(());
        }
        let fpu = self.signals.fpu.get_or_insert_default();
        UserPtr::new(context.machine.fpu_state as usize).read_slice(fpu.frame_mut())?;
        self.context.restore_fpu(fpu)
    }
}
