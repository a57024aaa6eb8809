//! From a file to an [`Image`]: a whole new address space, ready to run. The caller is untouched
//! until that exists, so every failure here is an ordinary error.

use alloc::sync::Arc;
use alloc::vec::Vec;

use fs::{Caller, File, Follow, IdKind, Path};
use hypercall::flaw::Flaw;
use linux_abi::Errno;
use linux_abi::auxvec::*;
use linux_abi::elf::ProgramHeader;
use linux_abi::fs::{Access, MountFlags};
use linux_abi::general::{S_ISGID, S_ISUID, S_IXGRP};
use linux_abi::mm::{PAGE_SIZE, Prot};
use mm::{AddressSpace, Limits, Sink};
use platform::{FpuState, UserContext};
use task::{Credentials, Image, Name, Program};

use super::elf::{Contents, Elf};
use super::error::{ExecError, Result};
use super::script::{HEAD_LEN, Script};
use super::strings::Strings;
use super::{load, stack};
use crate::system::{TICKS_PER_SEC, cpu};

/// How many scripts may lead to a program, each the interpreter of the one before.
const MAX_SCRIPTS: usize = 5;
/// What a signal's frame takes beside the FPU's state, rounded up.
const SIGNAL_FRAME_LEN: usize = 1024;

/// What to run, and how.
pub(super) struct Request {
    pub file: Arc<File>,
    pub strings: Strings,
    pub name: Name,
    pub limits: Limits,
    /// The path leads through a descriptor that is about to be closed, so it is of no use to an
    /// interpreter.
    pub path_is_lost: bool,
    /// The set-user-ID and set-group-ID bits count for nothing.
    pub no_new_privileges: bool,
    /// `ADDR_NO_RANDOMIZE`.
    pub is_fixed: bool,
}

impl Contents for File {
    fn len(&self) -> u64 {
        self.cache().map_or(0, |cache| cache.len())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> linux_abi::Result<usize> {
        self.cache()
            .ok_or(Errno::EACCES)?
            .read(offset, &mut Sink::kernel(buffer))
    }
}

impl Request {
    pub fn load(mut self, caller: &dyn Caller) -> Result<Image> {
        let mut buffer = [0; HEAD_LEN];
        // The name by which an interpreter is to open the present file, unless that is the first.
        let mut script_path: Option<Vec<u8>> = None;
        for _ in 0..=MAX_SCRIPTS {
            let head = read_head(&self.file, &mut buffer)?;
            let Some(script) = Script::parse(head)? else {
                let elf = Elf::parse(head, &*self.file)?;
                return self.load_elf(caller, &elf);
            };
            if self.path_is_lost {
                return Err(Errno::ENOENT.into());
            }
            let path = script_path.replace(script.interpreter.to_vec());
            let path = path.unwrap_or_else(|| self.strings.path.clone());
            let words = [Some(script.interpreter), script.argument, Some(&path)];
            self.strings = self
                .strings
                .replace_first(&Vec::from_iter(words.into_iter().flatten()))?;
            self.file = open(caller, script.interpreter)
                .map_err(|errno| ExecError::new(errno, Flaw::NoInterpreter))?;
        }
        Err(ExecError::new(Errno::ELOOP, Flaw::ScriptLoop))
    }

    fn load_elf(self, caller: &dyn Caller, elf: &Elf) -> Result<Image> {
        let linker = elf
            .interpreter
            .as_ref()
            .map(|path| open_linker(caller, path))
            .transpose()?;
        let credentials = self.credentials(caller.credentials());
        let memory = AddressSpace::new(!self.is_fixed || credentials.is_set_id())?;
        memory.set_limits(self.limits);

        let unmappable = |errno| match errno {
            Errno::ENOMEM => errno.into(),
            _ => ExecError::format(Flaw::Unmappable),
        };
        let bias = load::program(&memory, &self.file, elf).map_err(unmappable)?;
        let entry = elf.entry.wrapping_add(bias);
        let (linker_bias, start) = match &linker {
            Some((file, linker)) => {
                let bias = load::interpreter(&memory, file, linker).map_err(unmappable)?;
                (bias, linker.entry.wrapping_add(bias))
            }
            None => (0, entry),
        };
        let Credentials { user, group, .. } = credentials;
        let uid = |id| credentials.users.show(IdKind::User, id) as usize;
        let gid = |id| credentials.users.show(IdKind::Group, id) as usize;
        let may_read = |file: &File| {
            file.inode()
                .check(caller.credentials(), Access::READ)
                .is_ok()
        };
        let is_readable = may_read(&self.file) && linker.iter().all(|it| may_read(&it.0));
        let auxv = [
            (AT_SYSINFO_EHDR, load::vdso(&memory)?),
            (AT_MINSIGSTKSZ, FpuState::frame_len() + SIGNAL_FRAME_LEN),
            (AT_HWCAP, cpu::hardware_capabilities() as usize),
            (AT_PAGESZ, PAGE_SIZE),
            (AT_CLKTCK, TICKS_PER_SEC as usize),
            (AT_PHDR, elf.headers.wrapping_add(bias)),
            (AT_PHENT, size_of::<ProgramHeader>()),
            (AT_PHNUM, elf.header_count),
            (AT_BASE, linker_bias),
            (AT_FLAGS, 0),
            (AT_ENTRY, entry),
            (AT_UID, uid(user.real)),
            (AT_EUID, uid(user.effective)),
            (AT_GID, gid(group.real)),
            (AT_EGID, gid(group.effective)),
            (AT_SECURE, credentials.is_set_id().into()),
            (AT_HWCAP2, platform::HWCAP2 as usize),
        ];
        let mut prot = Prot::READ | Prot::WRITE;
        prot.set(Prot::EXEC, elf.executable_stack);
        let stack = stack::build(&memory, &self.strings, &auxv, prot, self.limits.stack);
        let stack = stack.map_err(unmappable)?;
        Ok(Image {
            memory,
            context: UserContext::new(start, stack.pointer),
            program: Program {
                file: self.file,
                args: stack.args,
                env: stack.env,
                auxv: stack.auxv,
                stack: stack.pointer,
                keeper: match is_readable {
                    true => credentials.users.clone(),
                    false => fs::Users::default(),
                },
            },
            name: self.name,
            credentials,
            is_readable,
        })
    }

    /// The credentials with which the file runs.
    fn credentials(&self, old: &Credentials) -> Credentials {
        let inode = self.file.inode();
        let ignored = self.no_new_privileges
            || self
                .file
                .location()
                .mount_flags()
                .contains(MountFlags::NOSUID);
        let has = |bits| {
            !ignored && old.users.maps(inode.uid(), inode.gid()) && inode.mode() & bits == bits
        };
        let user = has(S_ISUID).then(|| inode.uid());
        let group = has(S_ISGID | S_IXGRP).then(|| inode.gid());
        let mut new = task::credentials::after_exec(old, user, group);
        if self.no_new_privileges {
            new.permitted &= old.permitted;
            new.effective &= old.permitted;
        }
        new
    }
}

pub(super) fn open(caller: &dyn Caller, path: &[u8]) -> linux_abi::Result<Arc<File>> {
    let location = fs::resolve(caller, Path::new(path), Follow::Yes)?;
    fs::open_executable(caller, &location)
}

fn open_linker(caller: &dyn Caller, path: &[u8]) -> Result<(Arc<File>, Elf)> {
    let file = open(caller, path).map_err(|errno| ExecError::new(errno, Flaw::NoLinker))?;
    let elf = Elf::parse(read_head(&file, &mut [0; HEAD_LEN])?, &*file);
    let elf = elf.or(Err(ExecError::new(Errno::ELIBBAD, Flaw::BadLinker)))?;
    Ok((file, elf))
}

fn read_head<'a>(file: &File, buffer: &'a mut [u8; HEAD_LEN]) -> Result<&'a [u8]> {
    let len = Contents::read(file, 0, buffer)?;
    Ok(&buffer[..len])
}
