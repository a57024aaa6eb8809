//! How a monitor ends when its filter refuses a call: with a line that names the call.

use std::ffi::{c_int, c_void};
use std::io::{Cursor, Write};
use std::{mem, ptr};

use crate::error::Error;

/// Takes over `SIGSYS`. A thread that has it blocked is killed by it instead, with its process.
pub fn install_handler() {
    // SAFETY: zeros are a valid action, and the handler is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = report as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSYS, &action, ptr::null_mut());
    }
}

/// The start of a `siginfo_t` for `SIGSYS`.
#[repr(C)]
struct Refused {
    signal: c_int,
    errno: c_int,
    code: c_int,
    address: usize,
    call: c_int,
}

extern "C" fn report(_: c_int, info: &Refused, _: *mut c_void) {
    const SYS_SECCOMP: c_int = 1;
    if info.code != SYS_SECCOMP {
        // SAFETY: both are async-signal-safe. Someone has sent it, and it has its usual effect.
        unsafe {
            libc::signal(libc::SIGSYS, libc::SIG_DFL);
            libc::raise(libc::SIGSYS);
        }
        return;
    }
    let mut line = Cursor::new([0; 128]);
    _ = writeln!(
        line,
        "paracell: the monitor's seccomp filter refused its host call {}",
        info.call
    );
    let text = &line.get_ref()[..line.position() as usize];
    _ = rustix::io::write(rustix::stdio::stderr(), text);
    // SAFETY: it ends the process. The lifeline, the janitor and the guardian see to the rest.
    unsafe { libc::_exit(Error::Kernel(String::new()).status().into()) }
}
