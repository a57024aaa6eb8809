//! The monitor's seccomp filter: what a guest could ask of the host if it took the monitor over.
//!
//! It has no call that starts a process, runs a program, maps code, mounts, traces or changes
//! credentials. Where C libraries differ in the call that they make for a job, each is listed.
//! Anything else raises `SIGSYS`, but for what a library tries first and can do without.

use libc::*;
use rustix::process::{Pid, getpid};

use super::{Needs, Sockets};
use crate::config::Terminal;
use crate::process::bpf::Pin::{self, Any, Masked};
use crate::process::bpf::{Program, int};
use crate::process::calls::SECCOMP_IOCTL_NOTIF_SET_FLAGS;

type Rules<'a> = &'a [(c_long, &'a [&'a [Pin<'a>]])];

/// The first call that is newer than Linux 5.14, the oldest host, and so that a library can't rely on.
const FIRST_OPTIONAL: c_long = 448;

const THREAD: c_int = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
const THREADS_CHOICES: c_int = CLONE_SYSVSEM
    | CLONE_SETTLS
    | CLONE_PARENT_SETTID
    | CLONE_CHILD_SETTID
    | CLONE_CHILD_CLEARTID
    | CLONE_DETACHED;
const NOT_CODE: Pin = Masked(PROT_EXEC, &[0]);
const SOCKET_KIND: c_int = !(SOCK_CLOEXEC | SOCK_NONBLOCK);
const PR_GET_AUXV: c_int = 0x4155_5856;
const SO_RCVTIMEO_NEW: c_int = 66;
const SO_SNDTIMEO_NEW: c_int = 67;

/// Every monitor's calls that have pinned arguments, the commonest first.
#[rustfmt::skip]
const PINNED: Rules = &[
    // Bells and locks. No priority inheritance and no requeueing.
    (SYS_futex, &[&[Any, Masked(!(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME), &[FUTEX_WAIT, FUTEX_WAKE, FUTEX_WAIT_BITSET])]]),
    (SYS_ioctl, &[
        // The cell's held calls.
        &[Any, int!(SECCOMP_IOCTL_NOTIF_RECV, SECCOMP_IOCTL_NOTIF_SEND, SECCOMP_IOCTL_NOTIF_SET_FLAGS)],
        // Whether a stream is a terminal, and of what size.
        &[Any, int!(TCGETS, TCGETS2, TIOCGWINSZ)],
    ]),
    // Copies of descriptors, and the cell's locks. Nothing that would have the host send a signal.
    (SYS_fcntl, &[&[Any, int!(F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_OFD_GETLK, F_OFD_SETLK)]]),
    (SYS_mmap, &[&[Any, Any, NOT_CODE]]),
    (SYS_mprotect, &[&[Any, Any, NOT_CODE]]),
    // Threads, and no process.
    (SYS_clone, &[&[Masked(!THREADS_CHOICES, &[THREAD])]]),
    (SYS_prctl, &[&[int!(PR_SET_NAME, PR_SET_VMA, PR_GET_AUXV)]]),
    // Its own limits, and no other process's.
    (SYS_prlimit64, &[&[int!(0)]]),
    // Pairs whose ends it keeps: for a last close, and for a name server's stream.
    (SYS_socketpair, &[&[int!(AF_UNIX), Masked(SOCKET_KIND, &[SOCK_DGRAM, SOCK_STREAM])]]),
    // The sockets of attached files and of clients.
    (SYS_setsockopt, &[&[Any, int!(SOL_SOCKET), int!(SO_SNDBUF, SO_RCVTIMEO, SO_SNDTIMEO, SO_RCVTIMEO_NEW, SO_SNDTIMEO_NEW)]]),
];

/// Every monitor's other calls. The host skips the filter for these.
#[rustfmt::skip]
const PLAIN: &[c_long] = &[
    // Descriptors that it has.
    SYS_read, SYS_write, SYS_writev, SYS_pread64, SYS_lseek, SYS_close, SYS_dup2, SYS_dup3,
    SYS_poll, SYS_ppoll, SYS_eventfd2, SYS_timerfd_settime,
    SYS_accept4, SYS_sendto, SYS_recvfrom, SYS_sendmsg, SYS_recvmsg, SYS_shutdown,
    // The reading of shares and of `/proc`. Landlock says what can be opened.
    SYS_open, SYS_openat, SYS_openat2, SYS_getdents64, SYS_readlink, SYS_readlinkat, SYS_getcwd,
    SYS_statx, SYS_fstat, SYS_newfstatat, SYS_stat, SYS_fstatfs,
    SYS_getxattr, SYS_listxattr, SYS_flock,
    SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch,
    // The removal of the cell's name and its cgroups. Landlock says where.
    SYS_unlinkat, SYS_rmdir,
    // Memory: its own, the guest's, and the file cache that it counts.
    SYS_brk, SYS_munmap, SYS_mremap, SYS_madvise, SYS_fallocate, SYS_mincore,
    // The carriers, and their accounts.
    SYS_wait4, SYS_getpgid, SYS_kcmp, SYS_pidfd_open,
    SYS_timer_create, SYS_timer_settime, SYS_timer_delete,
    // The life of a thread.
    SYS_rseq, SYS_set_robust_list, SYS_sigaltstack, SYS_sched_getaffinity, SYS_sched_yield,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_restart_syscall,
    SYS_exit, SYS_exit_group,
    // Time, chance, and who it is.
    SYS_clock_gettime, SYS_gettimeofday, SYS_clock_nanosleep, SYS_nanosleep, SYS_getrandom,
    SYS_getpid, SYS_gettid, SYS_geteuid, SYS_getegid, SYS_getcpu,
    // With `-d`, it leaves the caller's session once the program has started.
    SYS_setsid,
];

/// For a writable volume. Landlock has no say over modes, owners, times and extended attributes.
#[rustfmt::skip]
const WRITING: &[c_long] = &[
    SYS_mkdirat, SYS_symlinkat, SYS_linkat, SYS_ftruncate, SYS_fsync, SYS_fdatasync, SYS_syncfs,
    SYS_fchmodat, SYS_fchownat, SYS_utimensat, SYS_fgetxattr, SYS_setxattr, SYS_removexattr,
];
#[rustfmt::skip]
const WRITING_PINNED: Rules = &[
    // Neither makes a device, as a whiteout is one.
    (SYS_mknodat, &[&[Any, Any, Masked(S_IFMT as c_int, &[S_IFREG as c_int, S_IFIFO as c_int, S_IFSOCK as c_int])]]),
    (SYS_renameat2, &[&[Any, Any, Any, Any, Masked(RENAME_WHITEOUT as c_int, &[0])]]),
];

/// For a terminal in raw mode. It can't type there.
#[rustfmt::skip]
const TERMINAL: Rules = &[
    (SYS_ioctl, &[&[Any, int!(TCSETS, TCSETS2, TIOCGPGRP)]]),
];

/// For any network: its device, and a tap or the connections that come in.
#[rustfmt::skip]
const NETWORK: &[c_long] = &[
    SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_wait, SYS_epoll_pwait, SYS_timerfd_create,
    SYS_readv, SYS_getsockname,
];
#[rustfmt::skip]
const RELAY: Rules = &[
    // It asks whether an address is the host's own. With no `CAP_NET_ADMIN`, it can only ask.
    (SYS_socket, &[&[int!(AF_NETLINK), Masked(SOCKET_KIND, &[SOCK_RAW]), int!(NETLINK_ROUTE)]]),
    (SYS_setsockopt, &[
        &[Any, int!(SOL_SOCKET), int!(SO_KEEPALIVE, SO_LINGER)],
        &[Any, int!(IPPROTO_TCP), int!(TCP_NODELAY, TCP_NOTSENT_LOWAT)],
    ]),
    (SYS_getsockopt, &[&[Any, int!(SOL_SOCKET), int!(SO_ERROR)]]),
    (SYS_ioctl, &[&[Any, int!(FIONBIO)]]),
];

/// For flows that the cell starts: TCP, UDP and pings.
#[rustfmt::skip]
const OUTBOUND: Rules = &[
    (SYS_socket, &[
        &[int!(AF_INET, AF_INET6), Masked(SOCKET_KIND, &[SOCK_STREAM, SOCK_DGRAM]), int!(0)],
        &[int!(AF_INET, AF_INET6), Masked(SOCKET_KIND, &[SOCK_DGRAM, SOCK_RAW]), int!(IPPROTO_ICMP, IPPROTO_ICMPV6)],
    ]),
    (SYS_connect, &[&[]]),
    (SYS_bind, &[&[]]),
];

/// For a mirror's doors, and to read the namespace's interfaces.
#[rustfmt::skip]
const MIRROR: Rules = &[
    (SYS_listen, &[&[]]),
    (SYS_setsockopt, &[
        &[Any, int!(SOL_SOCKET), int!(SO_REUSEADDR, SO_REUSEPORT)],
        &[Any, int!(IPPROTO_IPV6), int!(IPV6_V6ONLY)],
    ]),
    (SYS_ioctl, &[&[Any, int!(SIOCGIFHWADDR, SIOCGIFINDEX, SIOCGIFNAME)]]),
    // glibc times its netlink requests by this, if the vDSO can't.
    (SYS_time, &[&[]]),
];

/// The filter for a monitor whose carriers are in `group`.
#[rustfmt::skip]
pub fn allow_list(needs: Needs, group: Pid) -> Vec<sock_filter> {
    let (myself, cell) = ([getpid().as_raw_pid()], [-group.as_raw_pid()]);
    // It signals its cell, and itself.
    let signals: Rules = &[
        (SYS_kill, &[&[Masked(!0, &cell)]]),
        (SYS_tgkill, &[&[Masked(!0, &myself)]]),
    ];
    let pinned = [
        (true, PINNED),
        (true, signals),
        (needs.writes, WRITING_PINNED),
        (needs.terminal == Terminal::Interactive, TERMINAL),
        (needs.sockets >= Sockets::Inbound, RELAY),
        (needs.sockets >= Sockets::Outbound, OUTBOUND),
        (needs.sockets == Sockets::Mirror, MIRROR),
    ];
    let plain: [(_, &[_]); _] = [
        (true, PLAIN),
        (needs.writes, WRITING),
        // With no flags, a rename takes this call.
        (needs.writes, &[SYS_renameat]),
        (needs.terminal == Terminal::Interactive, &[SYS_getpgrp]),
        (needs.sockets >= Sockets::Tap, NETWORK),
        // It borrows the cell's descriptor of a file that has left its share. Landlock keeps that to the cell.
        (needs.has_landlock, &[SYS_pidfd_getfd]),
    ];

    let mut program = Program::new();
    for &(call, forms) in pinned.iter().filter(|it| it.0).flat_map(|it| it.1) {
        program.answer(call, forms, SECCOMP_RET_ALLOW);
    }
    program.allow_all(plain.iter().filter(|it| it.0).flat_map(|it| it.1).copied());
    let fail = |errno| SECCOMP_RET_ERRNO | errno as u32;
    // Its flags are out of a filter's sight, so threads come from `clone`.
    program.answer(SYS_clone3, &[&[]], fail(ENOSYS));
    program.answer(SYS_pidfd_getfd, &[&[]], fail(EPERM));
    // To ask about an interface, glibc tries this family first.
    program.answer(SYS_socket, &[&[int!(AF_UNIX)]], fail(EAFNOSUPPORT));
    program.answer_from(FIRST_OPTIONAL, fail(ENOSYS));
    program.otherwise(SECCOMP_RET_TRAP)
}
