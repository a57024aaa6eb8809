//! The library leaves its embedder's signals and children alone. This is the only test in its process.

use std::fs;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use paracell::{Command, Io};

static SIGNALS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn count(_: libc::c_int) {
    SIGNALS.fetch_add(1, SeqCst);
}

/// The masks of the signals that are blocked, ignored and caught.
fn dispositions() -> Vec<String> {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let is_mask = |line: &&str| {
        ["SigBlk", "SigIgn", "SigCgt"]
            .iter()
            .any(|it| line.starts_with(it))
    };
    status.lines().filter(is_mask).map(Into::into).collect()
}

#[test]
fn it_has_no_handler_raises_no_signal_and_leaves_no_child() {
    for signal in [libc::SIGCHLD, libc::SIGPIPE, libc::SIGVTALRM] {
        // SAFETY: the handler only counts.
        unsafe { libc::signal(signal, count as *const () as usize) };
    }
    let before = dispositions();
    let cell = Command::new("sleep").arg("infinity").spawn().unwrap();
    let mut unread = cell.exec("yes").stdout(Io::Piped).spawn().unwrap();
    unread.stdout = None;
    assert_eq!(unread.wait().unwrap().status(), 128 + libc::SIGPIPE as u8);
    let pool = Command::new("sh")
        .args(["-c", "cat < /dev/call > /dev/call"])
        .pool(2)
        .unwrap();
    assert_eq!(pool.call("echo").unwrap(), b"echo");

    assert_eq!(dispositions(), before);
    // SAFETY: it takes a null pointer.
    let child = unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::WNOHANG | libc::__WALL) };
    assert_eq!(
        (child, std::io::Error::last_os_error().raw_os_error()),
        (-1, Some(libc::ECHILD))
    );
    cell.kill();
    cell.wait().unwrap();
    assert_eq!(SIGNALS.load(SeqCst), 0);
}
