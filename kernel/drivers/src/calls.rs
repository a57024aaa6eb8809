//! The kernel's side of the [mailbox](hypercall::call).
//!
//! Its users take turns: one at a time for the call, and one at a time for invocations. The caller is
//! trusted.

use alloc::vec::Vec;
use core::slice;

use hypercall::call::{FAILED, INVOCATION, MAX_LEN, Mailbox, REPLY, REQUEST, UNKNOWN};
use hypercall::layout::MAILBOX_MAP;
use linux_abi::{Errno, Result};
use platform::snapshot::era;
use platform::{Lock, mailbox};

/// How much of the reply has been written, until it is sent.
static REPLY_LEN: Lock<Option<usize>> = Lock::new(Some(0));

/// # Safety
/// It is the kernel's turn to use that part, and nothing parks while the slice lasts.
unsafe fn part<'a>(_: &Mailbox, offset: usize) -> &'a mut [u8] {
    // SAFETY: there is a mailbox, so its file is mapped.
    unsafe { slice::from_raw_parts_mut((MAILBOX_MAP.start + offset) as *mut u8, MAX_LEN) }
}

/// Lends the request to `take`, if it has come.
pub fn with_request<R>(take: impl FnOnce(&[u8]) -> R) -> Option<R> {
    let mailbox = mailbox::get()?;
    let len = mailbox.request.peek()?.min(MAX_LEN);
    // SAFETY: the file is mapped, and nothing writes a request that has been posted.
    Some(take(unsafe {
        slice::from_raw_parts((MAILBOX_MAP.start + REQUEST) as *const u8, len)
    }))
}

/// Waits for the request. In each copy that has a caller, it calls `prepare` and then says that it waits.
pub fn await_request(prepare: impl Fn()) -> Result<()> {
    while with_request(|_| ()).is_none() {
        if let Some(mailbox) = mailbox::get().filter(|it| it.waiting.peek().is_none()) {
            if era() != 0 {
                prepare();
                // SAFETY: only a request, which hasn't come, lets anyone else use the reply.
                unsafe { part(mailbox, REPLY)[0] = 0 };
                // SAFETY: the file is mapped.
                unsafe { ((MAILBOX_MAP.start + REQUEST) as *const u8).read_volatile() };
            }
            mailbox.waiting.post(0);
            mailbox::ring(mailbox);
        } else if platform::interrupted() {
            return Err(Errno::ERESTARTSYS);
        } else {
            mailbox::listen(|it| &it.requested);
        }
    }
    Ok(())
}

/// Offers the room that is left in the reply to `fill`, which says how much it put there.
pub fn extend_reply(fill: impl FnOnce(&mut [u8]) -> Result<usize>) -> Result<usize> {
    let mut len = REPLY_LEN.lock();
    let (mailbox, len) = mailbox::get().zip(len.as_mut()).ok_or(Errno::EPIPE)?;
    // SAFETY: it hasn't been sent, and we hold its lock.
    fill(&mut unsafe { part(mailbox, REPLY) }[*len..]).inspect(|filled| *len += filled)
}

/// Sends the reply, if the request has come and that hasn't been done.
pub fn send_reply() {
    let mailbox = mailbox::get().filter(|it| it.request.peek().is_some());
    if let Some(mailbox) = mailbox
        && let Some(len) = REPLY_LEN.lock().take()
    {
        mailbox.reply.post(len);
        mailbox::ring(mailbox);
    }
}

/// Calls one of the caller's functions, and waits for its result whatever signals come.
pub fn invoke(invocation: &[u8]) -> Result<Vec<u8>> {
    let (mailbox, began) = (mailbox::get().ok_or(Errno::ENOSYS)?, era());
    // SAFETY: no invocation is posted.
    unsafe { part(mailbox, INVOCATION)[..invocation.len()].copy_from_slice(invocation) };
    mailbox.invocation.post(invocation.len());
    mailbox::ring(mailbox);
    while era() == began {
        match mailbox.result.take() {
            None => mailbox::listen(|it| &it.answered),
            Some(UNKNOWN) => return Err(Errno::ENOSYS),
            Some(FAILED..) => return Err(Errno::EIO),
            Some(len) => {
                let mut result = Vec::new();
                result.try_reserve_exact(len).or(Err(Errno::ENOMEM))?;
                // SAFETY: the caller has answered.
                result.extend(&unsafe { part(mailbox, INVOCATION) }[..len]);
                return Ok(result);
            }
        }
    }
    Err(Errno::ECONNRESET)
}
