//! The seccomp filter: the whole of what a guest kernel can ask of the host.
//!
//! The rules are data, in [`forms`]. Each call of [`HostCall::ALL`] is allowed with those arguments,
//! compared in all 64 bits, and anything else kills the caller, which ends the cell.

use hypercall::process::{
    ATTACHMENTS_FD, CLONE_CARRIER, CLONE_SPACE, HostCall, KEY, KICK_SIGNAL, MEMORY_FD, TO_MONITOR,
};
use libc::*;

use super::bpf::{ARGS, NUMBER, Pin, Program, jump, load, one_of, statement};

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

/// The allow-list, which the loader installs last of all.
pub fn allow_list() -> Vec<sock_filter> {
    program(HostCall::ALL.map(|call| (call as c_long, forms(call))))
}

/// A filter that allows these calls in these forms.
pub fn program<'a>(
    rules: impl IntoIterator<Item = (c_long, &'a [&'a [Pin<'a>]])>,
) -> Vec<sock_filter> {
    let mut program = Program::new();
    for (call, forms) in rules {
        program.answer(call, forms, SECCOMP_RET_ALLOW);
    }
    // The host itself makes this call of a timed wait that was stopped or frozen. It fails instead.
    program.answer(
        SYS_restart_syscall,
        &[&[]],
        SECCOMP_RET_ERRNO | EINTR as u32,
    );
    // The host emulates the vsyscall page without asking syscall user dispatch. None of its three
    // calls is on the list.
    program.answer_vsyscalls(SECCOMP_RET_TRAP);
    program.otherwise(SECCOMP_RET_KILL_PROCESS)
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
        statement(BPF_RET, SECCOMP_RET_ALLOW),
    ]
}
