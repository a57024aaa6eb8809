//! The bare loader: the program that a cell's first carrier executes, so that it inherits nothing
//! of the monitor's memory.
//!
//! It is a few instructions that run a list of host calls, and the list is written here. It needs
//! no stack, and unmaps the one it was given. Meanwhile the monitor fills guest memory; the loader
//! waits for [`READY`], and then enters the kernel as [`hypercall::process`] describes.

use std::arch::global_asm;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use hypercall::layout::{
    BOOT_INFO, DIRECT_MAP, FRAME_SIZE, GATE_AREAS, IMAGE, MAILBOX_MAP, MEMORY_SIZE, SNAPSHOT_MAP,
};
use hypercall::process::{
    EXCEPTION_SIGNALS, FIRST_DYNAMIC_FD, HANDLER_OFFSET, KEY, KICK_SIGNAL, MEMORY_FD,
    RESTORER_OFFSET, RESUME_OFFSET, SNAPSHOT_FD,
};
use libc::*;

use super::filter;
use crate::image::{Constant, Image};
use crate::snapshot::Snapshot;

/// The guest-physical word that the monitor sets to 1 when the kernel may start.
pub const READY: usize = BOOT_INFO + FRAME_SIZE - 8;
/// Where a failing loader leaves the number of its step, from 1. Its exit status is the errno.
pub const FAILED_STEP: usize = READY - 8;
/// What `ulimit -v` prevents, in the monitor as in the loader.
pub const MAP_MEMORY: &str = "map guest memory, which takes 1 TiB of addresses";

/// The descriptor of the image's [`Home`](crate::image::Home), which the loader closes.
pub const IMAGE_FD: u32 = FIRST_DYNAMIC_FD;

/// That of the mailbox's file, which it closes too.
pub const MAILBOX_FD: u32 = SNAPSHOT_FD + 1;

/// What a cell maps besides its memory and its kernel.
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    pub snapshot: Option<&'a Snapshot>,
    pub mailbox: Option<BorrowedFd<'a>>,
}

/// Where the loader lives.
const HOME: Range<usize> = 0x40_0000..0x41_0000;
/// The end of the addresses at which the host puts things unasked.
const HOST_TOP: usize = 0x7fff_ffff_f000;
/// The ELF header and two program headers.
const HEADERS: usize = 64 + 2 * 56;
const SA_RESTORER: c_int = 0x0400_0000;

// The steps follow the code. Each is nine words: its own number, the call, six arguments and the
// expected result. After the last come a zero and the kernel's entry point.
global_asm!(
    ".pushsection .rodata",
    ".balign 8",
    ".globl paracell_loader_start, paracell_loader_end",
    "paracell_loader_start:",
    "    lea rbx, [rip + 5f]",
    "2:  mov rax, [rbx + 8]",
    "    mov rdi, [rbx + 16]",
    "    mov rsi, [rbx + 24]",
    "    mov rdx, [rbx + 32]",
    "    mov r10, [rbx + 40]",
    "    mov r8, [rbx + 48]",
    "    mov r9, [rbx + 56]",
    "    syscall",
    "    cmp rax, [rbx + 64]",
    "    jne 4f",
    "    add rbx, 72",
    "    cmp qword ptr [rbx], 0",
    "    jne 2b",
    "    movabs rdi, {ready}",
    "    xor esp, esp",
    "    xor esi, esi", // FUTEX_WAIT
    "    xor edx, edx",
    "    xor r10d, r10d",
    "3:  mov eax, {futex}",
    "    syscall",
    "    cmp dword ptr [rdi], 0",
    "    je 3b",
    "    jmp qword ptr [rbx + 8]",
    "4:  mov ebp, eax",
    "    mov eax, {pwrite}",
    "    mov edi, {memory}",
    "    mov rsi, rbx",
    "    mov edx, 8",
    "    mov r10d, {failed_step}",
    "    syscall",
    "    mov edi, ebp",
    "    neg edi",
    "    mov eax, {exit}",
    "    syscall",
    ".balign 8",
    "5:",
    "paracell_loader_end:",
    ".popsection",
    ready = const DIRECT_MAP + READY,
    failed_step = const FAILED_STEP,
    memory = const MEMORY_FD,
    futex = const SYS_futex,
    pwrite = const SYS_pwrite64,
    exit = const SYS_exit,
);

fn code() -> &'static [u8] {
    unsafe extern "C" {
        static paracell_loader_start: u8;
        static paracell_loader_end: u8;
    }
    let (start, end) = (
        &raw const paracell_loader_start,
        &raw const paracell_loader_end,
    );
    // SAFETY: the symbols enclose the constant bytes above.
    unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) }
}

/// A loader for one cell.
#[derive(Default)]
pub struct Loader {
    /// What the steps' arguments point to.
    data: Vec<u8>,
    steps: Vec<u8>,
    purposes: Vec<&'static str>,
}

impl Loader {
    /// Plans the way from `execve` to `image`.
    pub fn new(image: &Image, extras: Extras, keys: bool) -> Self {
        let mut loader = Self::default();
        for range in [0..HOME.start, HOME.end..HOST_TOP] {
            let args = [range.start, range.len()];
            loader.step("empty the first space", SYS_munmap, &args, 0);
        }
        loader.map_memory(image, keys);
        loader.map_extras(extras, keys);
        let is_copy = extras.snapshot.is_some();
        for others in [[IMAGE_FD; 2], [SNAPSHOT_FD + u32::from(is_copy), u32::MAX]] {
            loader.step(
                "close descriptors",
                SYS_close_range,
                &others.map(|it| it as usize),
                0,
            );
        }
        let entry = DIRECT_MAP + IMAGE.start + image.entry;
        loader.install_handlers(entry);
        loader.install_filter();
        let offset = if is_copy { RESUME_OFFSET } else { 0 };
        loader.steps.extend(words(&[0, entry + offset]));
        loader
    }

    /// What the step with this number was for.
    pub fn purpose(&self, step: u64) -> Option<&'static str> {
        self.purposes.get(step.checked_sub(1)? as usize).copied()
    }

    fn map_memory(&mut self, image: &Image, keys: bool) {
        let (data, shared) = (PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED);
        let (prot, flags, fd) = (data as usize, shared as usize, MEMORY_FD as usize);
        let args = [DIRECT_MAP, MEMORY_SIZE, prot, flags, fd];
        self.step(MAP_MEMORY, SYS_mmap, &args, DIRECT_MAP);
        // A core dump would bind all of it.
        let args = [DIRECT_MAP, MEMORY_SIZE, MADV_DONTDUMP as usize];
        self.step("keep guest memory out of dumps", SYS_madvise, &args, 0);
        if keys {
            self.step("allocate a key", SYS_pkey_alloc, &[], KEY as usize);
            for range in [0..GATE_AREAS.start, GATE_AREAS.end..MEMORY_SIZE] {
                let args = [DIRECT_MAP + range.start, range.len(), prot, KEY as usize];
                self.step("give the kernel its key", SYS_pkey_mprotect, &args, 0);
            }
        }
        for Constant {
            pages,
            prot,
            offset,
        } in image.constants()
        {
            let (start, prot) = (DIRECT_MAP + IMAGE.start + pages.start, prot as usize);
            if let Some(offset) = offset {
                let args = [start, pages.len(), prot, flags, IMAGE_FD as usize, offset];
                self.step("map the kernel's image", SYS_mmap, &args, start);
            }
            let call = if keys {
                SYS_pkey_mprotect
            } else {
                SYS_mprotect
            };
            let args = [start, pages.len(), prot, KEY as usize];
            self.step("protect the kernel's image", call, &args, 0);
        }
    }

    fn map_extras(&mut self, extras: Extras, keys: bool) {
        let mut map = |purpose, start, prot: c_int, fd: u32, part: Range<u64>| {
            let (len, flags) = (
                (part.end - part.start) as usize,
                (MAP_SHARED | MAP_FIXED) as usize,
            );
            let args = [
                start,
                len,
                prot as usize,
                flags,
                fd as usize,
                part.start as usize,
            ];
            self.step(purpose, SYS_mmap, &args, start);
            if keys {
                let args = [start, len, prot as usize, KEY as usize];
                self.step(purpose, SYS_pkey_mprotect, &args, 0);
            }
        };
        if let Some(shared) = extras
            .snapshot
            .map(Snapshot::shared)
            .filter(|it| !it.is_empty())
        {
            map(
                "map the snapshot",
                SNAPSHOT_MAP.start,
                PROT_READ,
                SNAPSHOT_FD,
                shared,
            );
        }
        if extras.mailbox.is_some() {
            let (prot, all) = (PROT_READ | PROT_WRITE, 0..hypercall::call::FILE_LEN as u64);
            map("map the mailbox", MAILBOX_MAP.start, prot, MAILBOX_FD, all);
        }
    }

    fn install_handlers(&mut self, entry: usize) {
        let flags = SA_SIGINFO | SA_ONSTACK | SA_RESTORER;
        for (signals, flags) in [
            (&EXCEPTION_SIGNALS[..], flags | SA_NODEFER),
            (&[KICK_SIGNAL], flags),
        ] {
            let (handler, restorer) = (entry + HANDLER_OFFSET, entry + RESTORER_OFFSET);
            let action = self.constant(&[handler, flags as usize, restorer, 0]);
            for &signal in signals {
                let args = [signal as usize, action, 0, 8];
                self.step("install a handler", SYS_rt_sigaction, &args, 0);
            }
        }
        let args = [SIG_SETMASK as usize, self.constant(&[0]), 0, 8];
        self.step("unblock signals", SYS_rt_sigprocmask, &args, 0);
    }

    fn install_filter(&mut self) {
        let pack = |op: &sock_filter| {
            let [jt, jf] = [op.jt, op.jf].map(usize::from);
            usize::from(op.code) | jt << 16 | jf << 24 | (op.k as usize) << 32
        };
        let program: Vec<usize> = filter::allow_list().iter().map(pack).collect();
        let instructions = self.constant(&program);
        let header = self.constant(&[program.len(), instructions]);
        let args = [SECCOMP_SET_MODE_FILTER as usize, 0, header];
        self.step("install the seccomp filter", SYS_seccomp, &args, 0);
    }

    fn step(&mut self, purpose: &'static str, call: c_long, args: &[usize], result: usize) {
        self.purposes.push(purpose);
        let mut step = [self.purposes.len(), call as usize, 0, 0, 0, 0, 0, 0, result];
        step[2..][..args.len()].copy_from_slice(args);
        self.steps.extend(words(&step));
    }

    /// Stores words, and returns their address.
    fn constant(&mut self, values: &[usize]) -> usize {
        let address = HOME.start + HEADERS + self.data.len();
        self.data.extend(words(values));
        address
    }

    /// The executable.
    pub fn elf(&self) -> Vec<u8> {
        let entry = HEADERS + self.data.len();
        let len = entry + code().len() + self.steps.len();
        assert!(len <= HOME.len());
        let pair = |low: u32, high: u32| low as usize | (high as usize) << 32;
        let mut elf = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
        elf.extend([ET_EXEC, EM_X86_64, 1, 0].map(u16::to_le_bytes).concat());
        elf.extend(words(&[HOME.start + entry, 64, 0]));
        elf.extend([0, 0, 64, 56, 2, 0, 0, 0].map(u16::to_le_bytes).concat());
        let text = pair(PT_LOAD, PF_R | PF_X);
        elf.extend(words(&[text, 0, HOME.start, 0, len, len, FRAME_SIZE]));
        elf.extend(words(&[pair(PT_GNU_STACK, PF_R | PF_W), 0, 0, 0, 0, 0, 0]));
        [&elf, &self.data, code(), &self.steps].concat()
    }
}

fn words(values: &[usize]) -> impl Iterator<Item = u8> {
    values.iter().flat_map(|value| value.to_le_bytes())
}
