//! The bridge's messages. Each is a frame with a line of JSON, and then any bytes.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use paracell::commands::frames;
use paracell::{CallError, End, Error};
use serde_json::{Value, json};

pub struct Message {
    pub head: Value,
    pub body: Vec<u8>,
    pub files: Vec<OwnedFd>,
}

impl Message {
    pub fn send(
        socket: &UnixStream,
        head: &Value,
        body: &[u8],
        files: &[BorrowedFd],
    ) -> io::Result<()> {
        frames::send(socket, &[head.to_string().as_bytes(), b"\n", body], files)
    }

    pub fn receive(socket: &UnixStream) -> io::Result<Self> {
        let (mut body, files) = frames::receive(socket, usize::MAX)?;
        let end = body
            .iter()
            .position(|&byte| byte == b'\n')
            .ok_or(io::ErrorKind::InvalidData)?;
        let head = serde_json::from_slice(&body[..end])?;
        body.drain(..=end);
        Ok(Self { head, body, files })
    }
}

pub fn describe_end(end: &End) -> Value {
    let (reason, signal) = match end {
        End::Exited(_) => ("exited", None),
        End::Killed(signal) => ("killed", Some(signal)),
        End::OutOfMemory | End::Overran(_) => ("out_of_memory", None),
        End::TimedOut => ("timed_out", None),
        _ => ("killed_by_host", None),
    };
    json!({ "reason": reason, "status": end.status(), "signal": signal, "message": end.to_string() })
}

pub fn describe_error(error: &CallError) -> Value {
    let (mut end, mut errno) = (None, None);
    let kind = match error {
        CallError::Crashed(how) => {
            end = Some(describe_end(how));
            "crashed"
        }
        CallError::TimedOut => "timed_out",
        CallError::Failed(Error::NotFound(_)) => "not_found",
        CallError::Failed(Error::NotExecutable(_)) => "not_executable",
        CallError::Failed(Error::Host { cause, .. }) => {
            errno = cause.raw_os_error();
            "failed"
        }
        _ => "failed",
    };
    json!({ "kind": kind, "message": error.to_string(), "end": end, "errno": errno })
}
