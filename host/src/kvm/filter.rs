//! The runner's seccomp filter: what a guest could do if it broke out of the virtual machine and took
//! the runner over. It has no call that takes a name or starts a process, and maps nothing executable.

use hypercall::process::{ATTACHMENTS_FD, MEMORY_FD, TO_MONITOR};
use libc::*;

use super::calls::KVM_PRE_FAULT_MEMORY;
use super::vcpu::{KICK, KVM_INTERRUPT};
use crate::process::bpf::Pin::{self, Any, DynamicFd, OneOf, Within};
use crate::process::bpf::one_of;
use crate::process::filter::program;
use crate::process::loader::IMAGE_FD;

const KVM_RUN: i64 = 0xae80;
const KVM_SET_USER_MEMORY_REGION: i64 = 0x4020_ae46;
const KVM_GET_VCPU_EVENTS: i64 = 0x8040_ae9f;
const KVM_SET_VCPU_EVENTS: i64 = 0x4040_aea0;

#[rustfmt::skip]
pub fn allow_list() -> Vec<sock_filter> {
    const PRIVATE: c_int = FUTEX_PRIVATE_FLAG;
    let myself = [rustix::process::getpid().as_raw_pid().into()];
    let rules: &[(c_long, &[&[Pin]])] = &[
        (SYS_ioctl, &[&[DynamicFd, one_of!(KVM_RUN, KVM_INTERRUPT, KVM_PRE_FAULT_MEMORY, KVM_SET_USER_MEMORY_REGION)],
                      &[DynamicFd, one_of!(KVM_GET_VCPU_EVENTS, KVM_SET_VCPU_EVENTS)]]),
        // Bells and idle vCPUs; and the runner's own locks.
        (SYS_futex, &[&[Any, one_of!(FUTEX_WAIT, FUTEX_WAKE, FUTEX_WAIT | PRIVATE, FUTEX_WAKE | PRIVATE, FUTEX_WAIT_BITSET | PRIVATE)]]),
        // Interrupts.
        (SYS_rt_sigreturn, &[&[]]),
        (SYS_timer_settime, &[&[]]),
        (SYS_tgkill, &[&[OneOf(&myself), Any, one_of!(KICK)]]),
        // Memory, and the DAX window.
        (SYS_madvise, &[&[Any, Any, one_of!(MADV_POPULATE_WRITE, MADV_HUGEPAGE, MADV_DONTDUMP)]]),
        (SYS_fallocate, &[&[one_of!(MEMORY_FD), one_of!(FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)]]),
        (SYS_mmap, &[&[Any, Any, Within(PROT_READ | PROT_WRITE)]]),
        // Attached files.
        (SYS_preadv, &[&[DynamicFd]]),
        (SYS_pwritev, &[&[DynamicFd]]),
        (SYS_close, &[&[DynamicFd]]),
        (SYS_lseek, &[&[Any, Any, one_of!(SEEK_END, SEEK_DATA, SEEK_HOLE)]]),
        (SYS_ppoll, &[&[Any, one_of!(1)]]),
        (SYS_recvmsg, &[&[one_of!(ATTACHMENTS_FD)]]),
        (SYS_sched_yield, &[&[one_of!(0, TO_MONITOR)]]),
        (SYS_clock_gettime, &[&[one_of!(CLOCK_REALTIME, CLOCK_MONOTONIC)]]),
        // Its reports to the monitor, its heap, and its end.
        (SYS_sendmsg, &[&[one_of!(IMAGE_FD)]]),
        (SYS_brk, &[&[]]),
        (SYS_exit_group, &[&[]]),
    ];
    program(rules.iter().copied())
}
