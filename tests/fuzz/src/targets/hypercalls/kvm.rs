//! A mock of KVM. This program's `ioctl` answers KVM's requests itself, so none of them ever reaches
//! the host, and the runner needs no change. No guest code runs: a vCPU only makes the exit that it is given.

use std::cell::RefCell;
use std::ffi::{c_int, c_ulong, c_void};
use std::os::fd::IntoRawFd;
use std::ptr::null_mut;

use kvm_bindings::{
    KVM_EXIT_SHUTDOWN, KVMIO, kvm_pre_fault_memory, kvm_run, kvm_userspace_memory_region,
};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::observe::file_of;

const CREATE_VM: u8 = 0x01;
const CHECK_EXTENSION: u8 = 0x03;
const GET_VCPU_MMAP_SIZE: u8 = 0x04;
const CREATE_VCPU: u8 = 0x41;
const SET_USER_MEMORY_REGION: u8 = 0x46;
const RUN: u8 = 0x80;
const INTERRUPT: u8 = 0x86;
const PRE_FAULT_MEMORY: u8 = 0xd5;

/// It fills in why the vCPU has left the guest, or else returns an errno.
pub type Exit = Box<dyn FnOnce(&mut kvm_run) -> Result<(), c_int>>;

/// What the runner has asked for.
#[derive(Default)]
pub struct Requests {
    pub slots: Vec<kvm_userspace_memory_region>,
    pub faults: Vec<kvm_pre_fault_memory>,
    pub vectors: Vec<u32>,
}

#[derive(Default)]
struct Mock {
    page: Option<*mut kvm_run>,
    exit: Option<Exit>,
    requests: Requests,
}

thread_local! {
    static MOCK: RefCell<Mock> = RefCell::default();
}

/// Has the vCPU make this exit, and then shut down, while `run` runs it.
pub fn with_exit<R>(exit: Exit, run: impl FnOnce() -> R) -> (R, Requests) {
    MOCK.with_borrow_mut(|mock| (mock.exit, mock.requests) = (Some(exit), Requests::default()));
    (
        run(),
        MOCK.with_borrow_mut(|mock| std::mem::take(&mut mock.requests)),
    )
}

impl Mock {
    /// # Safety
    /// `argument` is what the request takes.
    unsafe fn answer(&mut self, request: u8, argument: *mut c_void) -> Result<c_int, c_int> {
        match request {
            CREATE_VM => return Ok(file_of(&[]).into_raw_fd()),
            CHECK_EXTENSION => return Ok(1),
            GET_VCPU_MMAP_SIZE => return Ok(size_of::<kvm_run>() as c_int),
            CREATE_VCPU => {
                let (len, rights) = (size_of::<kvm_run>(), ProtFlags::READ | ProtFlags::WRITE);
                let file = file_of(&vec![0; len]);
                // SAFETY: the mapping is new.
                let page = unsafe { mmap(null_mut(), len, rights, MapFlags::SHARED, &file, 0) };
                self.page = Some(page.unwrap().cast());
                return Ok(file.into_raw_fd());
            }
            RUN => {
                // SAFETY: it is never unmapped, and the runner doesn't use it during this request.
                let page = unsafe { &mut *self.page.unwrap() };
                page.exit_reason = KVM_EXIT_SHUTDOWN;
                self.exit.take().map_or(Ok(()), |exit| exit(page))?;
            }
            // SAFETY: the caller's promise.
            SET_USER_MEMORY_REGION => self.requests.slots.push(unsafe { *argument.cast() }),
            // SAFETY: likewise.
            PRE_FAULT_MEMORY => self.requests.faults.push(unsafe { *argument.cast() }),
            // SAFETY: likewise.
            INTERRUPT => self.requests.vectors.push(unsafe { *argument.cast() }),
            _ => {}
        }
        Ok(0)
    }
}

/// It takes the place of the C library's. On x86-64 a variadic call passes its arguments as any other does.
///
/// # Safety
/// As for that.
#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(file: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    let [number, kind, ..] = request.to_le_bytes();
    // SAFETY: the caller's promise.
    unsafe {
        if u32::from(kind) != KVMIO {
            return libc::syscall(libc::SYS_ioctl, file, request, argument) as c_int;
        }
        let answer = MOCK.with_borrow_mut(|mock| mock.answer(number, argument));
        answer.unwrap_or_else(|errno| {
            *libc::__errno_location() = errno;
            -1
        })
    }
}
