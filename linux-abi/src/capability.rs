//! The privileges into which Linux divides root's power.

use bitflags::bitflags;
use linux_raw_sys::general as raw;

bitflags! {
    /// A set of `CAP_*`, which capabilities(7) describes.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Capabilities: u64 {
        const CHOWN = 1 << raw::CAP_CHOWN;
        const DAC_OVERRIDE = 1 << raw::CAP_DAC_OVERRIDE;
        const DAC_READ_SEARCH = 1 << raw::CAP_DAC_READ_SEARCH;
        const FOWNER = 1 << raw::CAP_FOWNER;
        const FSETID = 1 << raw::CAP_FSETID;
        const KILL = 1 << raw::CAP_KILL;
        const SETGID = 1 << raw::CAP_SETGID;
        const SETUID = 1 << raw::CAP_SETUID;
        const SETPCAP = 1 << raw::CAP_SETPCAP;
        const LINUX_IMMUTABLE = 1 << raw::CAP_LINUX_IMMUTABLE;
        const NET_BIND_SERVICE = 1 << raw::CAP_NET_BIND_SERVICE;
        const NET_BROADCAST = 1 << raw::CAP_NET_BROADCAST;
        const NET_ADMIN = 1 << raw::CAP_NET_ADMIN;
        const NET_RAW = 1 << raw::CAP_NET_RAW;
        const IPC_LOCK = 1 << raw::CAP_IPC_LOCK;
        const IPC_OWNER = 1 << raw::CAP_IPC_OWNER;
        const SYS_MODULE = 1 << raw::CAP_SYS_MODULE;
        const SYS_RAWIO = 1 << raw::CAP_SYS_RAWIO;
        const SYS_CHROOT = 1 << raw::CAP_SYS_CHROOT;
        const SYS_PTRACE = 1 << raw::CAP_SYS_PTRACE;
        const SYS_PACCT = 1 << raw::CAP_SYS_PACCT;
        const SYS_ADMIN = 1 << raw::CAP_SYS_ADMIN;
        const SYS_BOOT = 1 << raw::CAP_SYS_BOOT;
        const SYS_NICE = 1 << raw::CAP_SYS_NICE;
        const SYS_RESOURCE = 1 << raw::CAP_SYS_RESOURCE;
        const SYS_TIME = 1 << raw::CAP_SYS_TIME;
        const SYS_TTY_CONFIG = 1 << raw::CAP_SYS_TTY_CONFIG;
        const MKNOD = 1 << raw::CAP_MKNOD;
        const LEASE = 1 << raw::CAP_LEASE;
        const AUDIT_WRITE = 1 << raw::CAP_AUDIT_WRITE;
        const AUDIT_CONTROL = 1 << raw::CAP_AUDIT_CONTROL;
        const SETFCAP = 1 << raw::CAP_SETFCAP;
        const MAC_OVERRIDE = 1 << raw::CAP_MAC_OVERRIDE;
        const MAC_ADMIN = 1 << raw::CAP_MAC_ADMIN;
        const SYSLOG = 1 << raw::CAP_SYSLOG;
        const WAKE_ALARM = 1 << raw::CAP_WAKE_ALARM;
        const BLOCK_SUSPEND = 1 << raw::CAP_BLOCK_SUSPEND;
        const AUDIT_READ = 1 << raw::CAP_AUDIT_READ;
        const PERFMON = 1 << raw::CAP_PERFMON;
        const BPF = 1 << raw::CAP_BPF;
        const CHECKPOINT_RESTORE = 1 << raw::CAP_CHECKPOINT_RESTORE;
    }
}

impl Capabilities {
    /// What root may do in a cell unless its user says otherwise: the same as in a container, and mounting, which means nothing to
    /// the host.
    pub const USUAL: Self = Self::CHOWN
        .union(Self::DAC_OVERRIDE)
        .union(Self::FOWNER)
        .union(Self::FSETID)
        .union(Self::KILL)
        .union(Self::SETGID)
        .union(Self::SETUID)
        .union(Self::SETPCAP)
        .union(Self::NET_BIND_SERVICE)
        .union(Self::NET_RAW)
        .union(Self::SYS_CHROOT)
        .union(Self::SYS_ADMIN)
        .union(Self::MKNOD)
        .union(Self::AUDIT_WRITE)
        .union(Self::SETFCAP);
}

bitflags! {
    /// `SECBIT_*`. The bit above each one locks it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SecureBits: u8 {
        const NOROOT = 1;
        const NO_SETUID_FIXUP = 4;
        const KEEP_CAPS = 16;
        const NO_CAP_AMBIENT_RAISE = 64;
        const LOCKS = 0xaa;
    }
}
