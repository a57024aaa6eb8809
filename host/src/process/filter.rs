//! The seccomp filter: the whole of what a guest kernel can ask of the host.
//!
//! The rules are data, in [`forms`]. Each call of [`HostCall::ALL`] is allowed with those arguments,
//! compared in all 64 bits, and anything else kills the caller, which ends the cell. The rest of
//! the file compiles the rules to classic BPF.

use hypercall::layout::{DIRECT_MAP, USER};
use hypercall::process::{
    ATTACHMENTS_FD, CLONE_CARRIER, CLONE_SPACE, FIRST_DYNAMIC_FD, HostCall, KEY, KICK_SIGNAL,
    MEMORY_FD, TO_MONITOR,
};
use libc::*;

/// What one argument must be.
pub enum Pin<'a> {
    Any,
    /// One of these values.
    OneOf(&'a [i64]),
    /// No bits but these.
    Within(c_int),
    /// A descriptor that isn't one of the fixed ones. Closing the lifeline would disarm it.
    DynamicFd,
    /// With the length that follows it, a range that ends below the direct map.
    Below,
    /// An address in the direct map or above it.
    Above,
}

// The lower halves of an address and a length add up to less than this gap.
const _: () = assert!(USER.end.is_multiple_of(1 << 32) && DIRECT_MAP == USER.end + (2 << 32));

macro_rules! one_of {
    ($($value:expr),*) => { Pin::OneOf(&[$($value as i64),*]) };
}

/// The `prctl` that routes syscalls.
pub const PR_SET_SYSCALL_USER_DISPATCH: c_int = 59;
const ANY_ACCESS: Pin = Pin::Within(PROT_READ | PROT_WRITE | PROT_EXEC);
const NO_WRITING: Pin = Pin::Within(PROT_READ | PROT_EXEC);
const SHARED: c_int = MAP_SHARED | MAP_FIXED;
const ZEROS: c_int = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;

/// The forms that a call may take, each as conditions on its arguments from the first on.
#[rustfmt::skip]
fn forms(call: HostCall) -> &'static [&'static [Pin<'static>]] {
    use Pin::{Above, Any, Below, DynamicFd};
    match call {
        // Parks and unparks. No priority inheritance and no requeueing, where the host's bugs were.
        HostCall::Futex => &[&[Any, one_of!(FUTEX_WAIT, FUTEX_WAKE)]],
        // Whatever a space can write is in the memory file, where it is counted and capped.
        HostCall::Mmap => &[
            // Guest memory, or an attached file, as far as its descriptor allows.
            &[Any, Any, ANY_ACCESS, one_of!(SHARED, SHARED | MAP_POPULATE)],
            // The host's page of zeros.
            &[Below, Any, NO_WRITING, one_of!(ZEROS, ZEROS | MAP_POPULATE)],
        ],
        // Granting writes where those zeros can be would make them private.
        HostCall::PkeyMprotect => &[
            // Takes rights away, and keeps the key.
            &[Any, Any, NO_WRITING, one_of!(-1)],
            // Gives the key back to a direct map that has been mapped afresh.
            &[Above, Any, one_of!(PROT_READ | PROT_WRITE), one_of!(KEY)],
        ],
        // Binds frames, singly or as a huge page; drops page-table entries; keeps memory out of dumps.
        HostCall::Madvise => &[&[Any, Any, one_of!(
            MADV_POPULATE_WRITE, MADV_POPULATE_READ, MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_DONTNEED,
            MADV_DONTDUMP
        )]],
        // Unbinds frames. It can't grow the file.
        HostCall::Fallocate => &[
            &[one_of!(MEMORY_FD), one_of!(FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)],
        ],
        // Kicks a carrier. The only pidfds in the cell are its own.
        HostCall::PidfdSendSignal => &[&[Any, one_of!(KICK_SIGNAL), one_of!(0), one_of!(0)]],
        // Finds which frames are bound, or an attached file's holes and end.
        HostCall::Lseek => &[
            &[one_of!(MEMORY_FD), Any, one_of!(SEEK_DATA, SEEK_HOLE)],
            &[DynamicFd, Any, one_of!(SEEK_DATA, SEEK_HOLE, SEEK_END)],
        ],
        // Takes an attached file. Only the monitor can send on that socket.
        HostCall::Recvmsg => &[&[one_of!(ATTACHMENTS_FD), Any, one_of!(MSG_DONTWAIT)]],
        // Asks whether the host has changed a volume. It can only look at the cell's descriptors.
        HostCall::Poll => &[&[Any, one_of!(1), one_of!(0)]],
        // Yields to anyone, or by way of `approval` to the monitor's file server.
        HostCall::SchedYield => &[&[one_of!(0, TO_MONITOR)]],
        // Reads an attached file. Of the fixed descriptors only the memory file has offsets, and the
        // cell maps that anyway. With nothing pinned, the host skips the filter for this call.
        HostCall::Pread64 => &[&[]],
        // Writes an attached file as its descriptor allows, and lets go of one or of a pidfd.
        HostCall::Pwrite64 | HostCall::Close => &[&[DynamicFd]],
        // Other clocks, such as another process's CPU time, stay out of reach.
        HostCall::ClockGettime => &[
            &[one_of!(CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_THREAD_CPUTIME_ID)],
        ],
        // Starts a carrier, as the monitor's child. `approval` makes the monitor agree to each.
        HostCall::Clone => &[&[one_of!(CLONE_SPACE, CLONE_CARRIER)]],
        // Routes the application's syscalls to the kernel.
        HostCall::Prctl => &[&[one_of!(PR_SET_SYSCALL_USER_DISPATCH)]],
        // These affect the caller alone.
        HostCall::Munmap
        | HostCall::RtSigreturn
        | HostCall::Sigaltstack
        | HostCall::Exit => &[&[]],
    }
}

/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const IP_HIGH: u32 = 12;
const ARGS: u32 = 16;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const ALLOW: sock_filter = statement(BPF_RET, SECCOMP_RET_ALLOW);
const KILL: sock_filter = statement(BPF_RET, SECCOMP_RET_KILL_PROCESS);

/// The allow-list, which the loader installs last of all.
pub fn allow_list() -> Vec<sock_filter> {
    program(HostCall::ALL.map(|call| (call as c_long, forms(call))))
}

/// A filter that allows these calls in these forms.
pub fn program<'a>(
    rules: impl IntoIterator<Item = (c_long, &'a [&'a [Pin<'a>]])>,
) -> Vec<sock_filter> {
    // The 32-bit entries have another architecture, and the x32 ones match no number below.
    let mut program = vec![load(ARCH), jump(BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0), KILL];
    program.push(load(NUMBER));
    for (call, forms) in rules {
        let checks: Vec<_> = forms.iter().flat_map(|form| compile(form)).collect();
        program.push(jump(BPF_JEQ, call as u32, 0, checks.len() + 1));
        program.extend(checks);
        program.push(KILL);
    }
    // The host itself makes this call of a timed wait that was stopped or frozen. It fails instead.
    program.push(jump(BPF_JEQ, SYS_restart_syscall as u32, 0, 1));
    program.push(statement(BPF_RET, SECCOMP_RET_ERRNO | EINTR as u32));
    // The host emulates the vsyscall page, the only code in the upper half, without asking syscall
    // user dispatch. None of its three calls is on the list.
    program.extend([load(IP_HIGH), jump(BPF_JEQ, u32::MAX, 0, 1)]);
    program.extend([statement(BPF_RET, SECCOMP_RET_TRAP), KILL]);
    program
}

/// A second filter, which holds each `clone` and each yield to the monitor until that answers. The
/// stricter verdict wins, so this one allows nothing by itself. It is apart because its listener
/// must reach the monitor, which takes calls that the allow-list denies.
pub const fn approval() -> [sock_filter; 7] {
    [
        load(NUMBER),
        jump(BPF_JEQ, HostCall::Clone as u32, 3, 0),
        jump(BPF_JEQ, HostCall::SchedYield as u32, 0, 3),
        load(ARGS),
        jump(BPF_JEQ, TO_MONITOR, 0, 1),
        statement(BPF_RET, SECCOMP_RET_USER_NOTIF),
        ALLOW,
    ]
}

/// Code that allows a call of this form, and otherwise goes on past its own end. It is written
/// backwards, so that the distance to that end is always known.
fn compile(form: &[Pin]) -> Vec<sock_filter> {
    let mut code = vec![ALLOW];
    for (index, pin) in form.iter().enumerate().rev() {
        let (offset, mut upper_half) = (ARGS + 8 * index as u32, 0);
        match *pin {
            Pin::Any => continue,
            Pin::Above => {
                code.push(jump(BPF_JGE, (DIRECT_MAP >> 32) as u32, 0, code.len()));
                code.push(load(offset + 4));
                continue;
            }
            // Each upper half is small, so that their sum can't wrap, and so is that sum.
            Pin::Below => {
                let add = statement(BPF_ALU | BPF_ADD | BPF_X, 0);
                for step in [
                    &[add][..],
                    &[load(offset + 12), statement(BPF_MISC | BPF_TAX, 0)],
                    &[load(offset + 4)],
                ] {
                    code.push(jump(BPF_JGT, (USER.end >> 32) as u32, code.len(), 0));
                    code.extend(step);
                }
                continue;
            }
            Pin::Within(bits) => code.push(jump(BPF_JSET, !bits as u32, code.len(), 0)),
            Pin::DynamicFd => code.push(jump(BPF_JGE, FIRST_DYNAMIC_FD, 0, code.len())),
            Pin::OneOf(values) => {
                upper_half = values[0] >> 32;
                for (later, &value) in values.iter().rev().enumerate() {
                    assert_eq!(value >> 32, upper_half);
                    let otherwise = if later == 0 { code.len() } else { 0 };
                    code.push(jump(BPF_JEQ, value as u32, later, otherwise));
                }
            }
        }
        code.push(load(offset));
        code.push(jump(BPF_JEQ, upper_half as u32, 0, code.len()));
        code.push(load(offset + 4));
    }
    code.reverse();
    code
}

const fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    }
}

const fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

/// Skips `if_true` or `if_false` instructions.
const fn jump(test: u32, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    assert!(if_true < 256 && if_false < 256);
    sock_filter {
        jt: if_true as u8,
        jf: if_false as u8,
        ..statement(BPF_JMP | test, k)
    }
}
