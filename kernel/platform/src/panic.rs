//! A panic's report: its text, and backtraces by frame pointer, which the monitor gives names to.

use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, Release};

use hypercall::layout::{DIRECT_MAP, GATE_AREAS, STACKS};
use hypercall::shared::Status;

use crate::boot::{die, status, text};

/// The status with which a carrier ends the cell after a panic.
const PANICKED: u8 = 101;

/// The return addresses of the calls in progress, innermost first, as offsets in the image.
#[inline(always)]
pub fn callers() -> impl Iterator<Item = u32> {
    let mut frame: usize;
    // SAFETY: it only reads a register.
    unsafe { core::arch::asm!("mov {}, rbp", out(reg) frame, options(nomem, nostack)) };
    core::iter::from_fn(move || {
        let place = frame.wrapping_sub(DIRECT_MAP);
        (frame.is_multiple_of(16) && (STACKS.contains(&place) || GATE_AREAS.contains(&place)))
            .then_some(())?;
        // SAFETY: those two words are in a kernel stack or a signal stack, where any bits will do.
        let [outer, address] = unsafe { (frame as *const [usize; 2]).read_volatile() };
        frame = outer;
        offset(address)
    })
}

fn offset(address: usize) -> Option<u32> {
    let text = text();
    text.contains(&address)
        .then(|| (address - text.start) as u32)
}

/// Fills in one of the report's backtraces, if it has so many.
pub(crate) fn leave_trace(index: usize, trace: impl Iterator<Item = u32>) {
    let slots = status().panic_traces.get(index).into_iter().flatten();
    (slots.zip(trace)).for_each(|(slot, offset)| slot.store(offset, Relaxed));
}

struct Text(&'static Status, usize);

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (slot, byte) in self.0.panic_text[self.1..].iter().zip(text.bytes()) {
            slot.store(byte, Relaxed);
            self.1 += 1;
        }
        self.0.panic_len.store(self.1 as u32, Release);
        Ok(())
    }
}

/// Leaves the first panic's report for the monitor, and ends the cell.
pub fn panic(info: &PanicInfo<'_>) -> ! {
    static PANICKING: AtomicBool = AtomicBool::new(false);
    if !PANICKING.swap(true, Relaxed) {
        let mut text = Text(status(), 0);
        if let Some(location) = info.location() {
            let _ = write!(text, "{location}: ");
        }
        let _ = write!(text, "{}", info.message());
        leave_trace(0, callers());
        // A return address follows the instruction that it stands for.
        leave_trace(1, offset(gate::interrupt::fatal_site() + 1).into_iter());
    } else {
        // The first ends the cell when it has finished, unless this panic is within it.
        (0..1 << 24).for_each(|_| core::hint::spin_loop());
    }
    die(PANICKED)
}
