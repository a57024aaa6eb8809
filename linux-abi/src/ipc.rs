//! System V shared memory, semaphores and message queues, and POSIX message queues.

use bitflags::bitflags;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const IPC_PRIVATE: i32 = 0;

pub const IPC_RMID: u32 = 0;
pub const IPC_SET: u32 = 1;
pub const IPC_STAT: u32 = 2;
pub const IPC_INFO: u32 = 3;

pub const SHM_LOCK: u32 = 11;
pub const SHM_UNLOCK: u32 = 12;
pub const SHM_STAT: u32 = 13;
pub const SHM_INFO: u32 = 14;
pub const SHM_STAT_ANY: u32 = 15;
/// Bits of a segment's mode.
pub const SHM_DEST: u32 = 0o1000;
pub const SHM_LOCKED: u32 = 0o2000;

pub const GETPID: u32 = 11;
pub const GETVAL: u32 = 12;
pub const GETALL: u32 = 13;
pub const GETNCNT: u32 = 14;
pub const GETZCNT: u32 = 15;
pub const SETVAL: u32 = 16;
pub const SETALL: u32 = 17;
pub const SEM_STAT: u32 = 18;
pub const SEM_INFO: u32 = 19;
pub const SEM_STAT_ANY: u32 = 20;

pub const MSG_STAT: u32 = 11;
pub const MSG_INFO: u32 = 12;
pub const MSG_STAT_ANY: u32 = 13;

pub const MQ_PRIO_MAX: u32 = 32768;
pub const MQUEUE_MAGIC: u32 = 0x1980_0202;

bitflags! {
    /// The flags of `shmget`, `semget` and `msgget`. A mode lies below them.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct GetFlags: u32 {
        const CREAT = 0o1000;
        const EXCL = 0o2000;
        const HUGETLB = 0o4000;
    }

    /// The flags of `shmat`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct AttachFlags: u32 {
        const RDONLY = 0o10000;
        const RND = 0o20000;
        const REMAP = 0o40000;
        const EXEC = 0o100000;
    }

    /// The flags of `msgsnd` and `msgrcv`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct MessageFlags: u32 {
        const NOWAIT = 0o4000;
        const NOERROR = 0o10000;
        const EXCEPT = 0o20000;
        const COPY = 0o40000;
    }
}

macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(C)]
        pub struct $name {
            $(pub $field: $type,)*
        }
    )*};
}

structs! {
    /// `struct ipc64_perm`.
    IpcPerm {
        key: i32, uid: u32, gid: u32, cuid: u32, cgid: u32, mode: u32, seq: u16, unused: [u16; 11],
    }
    /// `struct shmid64_ds`.
    ShmStatus {
        perm: IpcPerm, segsz: u64, atime: u64, dtime: u64, ctime: u64, cpid: u32, lpid: u32,
        nattch: u64, unused: [u64; 2],
    }
    /// `struct shminfo64`.
    ShmLimits { max: u64, min: u64, mni: u64, seg: u64, all: u64, unused: [u64; 4], }
    /// `struct shm_info`.
    ShmUsage { used_ids: u64, tot: u64, rss: u64, swap: [u64; 3], }
    /// `struct semid64_ds`.
    SemStatus {
        perm: IpcPerm, otime: u64, after_otime: u64, ctime: u64, after_ctime: u64, nsems: u64,
        unused: [u64; 2],
    }
    /// `struct seminfo`.
    SemLimits {
        map: u32, mni: u32, mns: u32, mnu: u32, msl: u32, opm: u32, ume: u32, usz: u32, vmx: u32,
        aem: u32,
    }
    /// `struct sembuf`.
    SemOp { num: u16, op: i16, flags: u16, }
    /// `struct msqid64_ds`.
    MsgStatus {
        perm: IpcPerm, stime: u64, rtime: u64, ctime: u64, cbytes: u64, qnum: u64, qbytes: u64,
        lspid: u32, lrpid: u32, unused: [u64; 2],
    }
    /// `struct mq_attr`.
    MqAttr { flags: usize, maxmsg: usize, msgsize: usize, curmsgs: usize, unused: [u64; 4], }
    /// `struct msginfo`.
    MsgLimits { pool: u32, map: u32, max: u32, mnb: u32, mni: u32, ssz: u32, tql: u32, seg: u32, }
}

impl SemOp {
    pub const NOWAIT: u16 = 0o4000;
    pub const UNDO: u16 = 0x1000;
}
