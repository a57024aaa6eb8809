//! Control messages, as cmsg(3) lays them out.

use alloc::vec;

use linux_abi::fs::Fd;
use linux_abi::net::{SCM_CREDENTIALS, SCM_RIGHTS, SOL_SOCKET};
use linux_abi::socket::{ControlHeader, MessageFlags, MessageHeader, SCM_MAX_FD, Ucred};
use linux_abi::task::Resource;
use linux_abi::{Capabilities, Errno, Result};
use mm::UserPtr;
use net::{Control, Envelope, Received};
use task::Task;
use zerocopy::{FromBytes, IntoBytes};

use super::write_part;

const HEADER: usize = size_of::<ControlHeader>();
const ALIGNMENT: usize = 8;
/// The most that one message may carry: Linux's `net.core.optmem_max` before 6.9.
const MAX_CONTROL: usize = 20 << 10;

/// Adds a message's control messages to its envelope.
pub(super) fn read(task: &Task, message: &MessageHeader, envelope: &mut Envelope) -> Result<()> {
    let mut bytes = match message.control_len {
        0 => return Ok(()),
        len @ ..=MAX_CONTROL => vec![0; len],
        _ => return Err(Errno::ENOBUFS),
    };
    UserPtr::new(message.control).read_slice(&mut bytes)?;
    envelope.max_in_flight = task.limit(Resource::OpenFiles) as usize;
    let mut rest = &bytes[..];
    while let Ok((header, _)) = ControlHeader::read_from_prefix(rest) {
        let data = rest.get(HEADER..header.len).ok_or(Errno::EINVAL)?;
        match (header.level, header.kind) {
            (SOL_SOCKET, SCM_RIGHTS) => {
                let (numbers, _) = data.as_chunks();
                if envelope.files.len() + numbers.len() > SCM_MAX_FD {
                    return Err(Errno::EINVAL);
                }
                for &number in numbers {
                    let fd = Fd(i32::from_ne_bytes(number));
                    envelope.files.push(task.any_file(fd)?);
                }
            }
            (SOL_SOCKET, SCM_CREDENTIALS) => {
                let claimed = Ucred::read_from_bytes(data).or(Err(Errno::EINVAL))?;
                envelope.credentials = Some(check_claim(task, claimed)?);
            }
            (SOL_SOCKET, _) => return Err(Errno::EINVAL),
            (level, kind) => envelope.controls.push(Control {
                level,
                kind,
                data: data.into(),
            }),
        }
        rest = &rest[rest.len().min(header.len.next_multiple_of(ALIGNMENT))..];
    }
    Ok(())
}

/// A task may claim to be whoever it could become. To name another process takes `CAP_SYS_ADMIN`.
fn check_claim(task: &Task, claimed: Ucred) -> Result<Ucred> {
    let who = task.credentials();
    let may_be = |ids: fs::Ids, id, capability| {
        [ids.real, ids.effective, ids.saved].contains(&id) || who.can_here(capability)
    };
    let claimed = Ucred {
        pid: task.find_pid(claimed.pid),
        uid: who.users.find(fs::IdKind::User, claimed.uid)?,
        gid: who.users.find(fs::IdKind::Group, claimed.gid)?,
    };
    let is_allowed = (claimed.pid == task.pid()
        || who.can_in(&who.pids.owner(), Capabilities::SYS_ADMIN))
        && may_be(who.user, claimed.uid, Capabilities::SETUID)
        && may_be(who.group, claimed.gid, Capabilities::SETGID);
    if !is_allowed {
        return Err(Errno::EPERM);
    }
    let sender = task::find_thread(claimed.pid).map(drop);
    let sender = sender.or_else(|| task::find_process(claimed.pid).map(drop));
    sender.and(Some(claimed)).ok_or(Errno::ESRCH)
}

/// The application's room for the control messages that it receives.
pub(super) struct Writer {
    start: UserPtr<u8>,
    room: usize,
    /// How much of the room is taken.
    pub used: usize,
    /// Something didn't fit, and is lost.
    pub is_truncated: bool,
}

impl Writer {
    pub fn new(message: &MessageHeader) -> Self {
        let start = UserPtr::new(message.control);
        Self {
            start,
            room: if start.is_null() {
                0
            } else {
                message.control_len
            },
            used: 0,
            is_truncated: false,
        }
    }

    /// Writes what has been received. Files that get no descriptor are closed.
    pub fn write(&mut self, task: &Task, received: Received, flags: MessageFlags) {
        for Control { level, kind, data } in &received.controls {
            self.is_truncated |= self.add(*level, *kind, data).is_err();
        }
        if let Some(credentials) = received.credentials {
            self.is_truncated |= self
                .add(
                    SOL_SOCKET,
                    SCM_CREDENTIALS,
                    task.credentials().show(credentials).as_bytes(),
                )
                .is_err();
        }
        let close_on_exec = flags.contains(MessageFlags::CMSG_CLOEXEC);
        let (count, fit) = (received.files.len(), self.data_room() / size_of::<Fd>());
        let files = received.files.into_iter().take(fit);
        let fds: vec::Vec<Fd> = files
            .map_while(|file| task.install(file, close_on_exec).ok())
            .collect();
        self.is_truncated |= fds.len() < count;
        if !fds.is_empty() && self.add(SOL_SOCKET, SCM_RIGHTS, fds.as_bytes()).is_err() {
            self.is_truncated = true;
            fds.into_iter().for_each(|fd| _ = task.files().close(fd));
        }
    }

    fn data_room(&self) -> usize {
        (self.room - self.used).saturating_sub(HEADER)
    }

    /// Adds what fits of one control message.
    fn add(&mut self, level: u32, kind: u32, data: &[u8]) -> Result<()> {
        if self.room - self.used < HEADER {
            return Err(Errno::ENOBUFS);
        }
        let at = self.start.add(self.used);
        let len = HEADER + write_part(data, at.add(HEADER), self.data_room())?;
        at.cast().write(&ControlHeader { len, level, kind })?;
        self.is_truncated |= len < HEADER + data.len();
        self.used = self.room.min(self.used + len.next_multiple_of(ALIGNMENT));
        Ok(())
    }
}
