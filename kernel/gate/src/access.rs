//! Accesses that may fault, for the kernel's use of an application's pointers.
//!
//! They all lie in one stretch of code that keeps nothing on the stack. When the interrupt gate
//! finds a fault there, it makes the routine return the host's signal and the address.

use core::arch::global_asm;

/// The body of a routine that copies rdx bytes from rsi to rdi, and leaves rax alone. It uses no
/// vector register but xmm0-3. The two ranges may overlap only if there are at most 64 bytes.
///
/// On AMD's CPUs, `rep movsb` is over ten times slower if the target is 1 to 31 bytes further into its page than
/// the source, as a large `malloc` is beside a file's page. So such a copy takes the loop.
#[macro_export]
macro_rules! copy_routine {
    () => {
        "cmp rdx, 16; ja 24f
        cmp edx, 8; jae 23f
        cmp edx, 4; jae 22f
        test edx, edx; jz 21f
        movzx ecx, byte ptr [rsi]; movzx r8d, byte ptr [rsi + rdx - 1]
        mov r9d, edx; shr r9d, 1; movzx esi, byte ptr [rsi + r9]
        mov [rdi], cl; mov [rdi + r9], sil; mov [rdi + rdx - 1], r8b
        21: ret
        22: mov ecx, [rsi]; mov esi, [rsi + rdx - 4]
        mov [rdi], ecx; mov [rdi + rdx - 4], esi; ret
        23: mov rcx, [rsi]; mov rsi, [rsi + rdx - 8]
        mov [rdi], rcx; mov [rdi + rdx - 8], rsi; ret
        24: cmp rdx, 32; ja 25f
        movups xmm0, [rsi]; movups xmm1, [rsi + rdx - 16]
        movups [rdi], xmm0; movups [rdi + rdx - 16], xmm1; ret
        25: cmp rdx, 64; jbe 27f
        cmp rdx, 1024; jae 28f
        26: movups xmm0, [rsi]; movups xmm1, [rsi + 16]
        movups [rdi], xmm0; movups [rdi + 16], xmm1
        add rsi, 32; add rdi, 32; sub rdx, 32
        cmp rdx, 64; ja 26b
        27: movups xmm0, [rsi]; movups xmm1, [rsi + 16]
        movups xmm2, [rsi + rdx - 32]; movups xmm3, [rsi + rdx - 16]
        movups [rdi], xmm0; movups [rdi + 16], xmm1
        movups [rdi + rdx - 32], xmm2; movups [rdi + rdx - 16], xmm3; ret
        28: lea ecx, [rdi - 1]; sub ecx, esi; and ecx, 4095; cmp ecx, 31; jb 26b
        mov rcx, rdx; rep movsb; ret"
    };
}

global_asm!(
    ".text",
    ".irp name, copy, string, load, exchange, keys, failed",
    r".globl paracell_access_\name",
    r".hidden paracell_access_\name",
    ".endr",
    ".p2align 6",
    "paracell_access_copy:",
    "xor eax, eax",
    copy_routine!(),
    // Copies 16 bytes at a time, until they hold a NUL or fewer are left, and then single bytes.
    ".p2align 4",
    "paracell_access_string:",
    "xor eax, eax",
    "mov r8, rdx",
    "xor edx, edx",
    "pxor xmm1, xmm1",
    "2: lea rcx, [rdx + 16]",
    "cmp rcx, r8",
    "ja 4f",
    "movups xmm0, [rsi + rdx]",
    "movups [rdi + rdx], xmm0",
    "pcmpeqb xmm0, xmm1",
    "pmovmskb r9d, xmm0",
    "test r9d, r9d",
    "jnz 3f",
    "mov rdx, rcx",
    "jmp 2b",
    "3: tzcnt r9d, r9d",
    "add rdx, r9",
    "ret",
    "4: cmp rdx, r8",
    "je 5f",
    "movzx ecx, byte ptr [rsi + rdx]",
    "mov [rdi + rdx], cl",
    "test ecx, ecx",
    "jz 5f",
    "inc rdx",
    "jmp 4b",
    "5: ret",
    "paracell_access_load:",
    "mov edx, [rdi]",
    "xor eax, eax",
    "ret",
    "paracell_access_keys:",
    "mov eax, edi",
    "xor ecx, ecx",
    "xor edx, edx",
    "wrpkru",
    "xor eax, eax",
    "ret",
    "paracell_access_exchange:",
    "mov eax, esi",
    "lock cmpxchg [rdi], edx",
    "mov edx, eax",
    "xor eax, eax",
    "paracell_access_failed:",
    "ret",
);

/// A routine's two results.
#[repr(C)]
struct Outcome {
    signal: usize,
    value: usize,
}

unsafe extern "C" {
    fn paracell_access_copy(to: *mut u8, from: *const u8, len: usize) -> Outcome;
    fn paracell_access_string(to: *mut u8, from: *const u8, len: usize) -> Outcome;
    fn paracell_access_load(word: *const u32) -> Outcome;
    fn paracell_access_exchange(word: *mut u32, old: u32, new: u32) -> Outcome;
    fn paracell_access_keys(value: u32) -> Outcome;
    fn paracell_access_failed();
}

/// Why an access failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The page at this address isn't mapped for the access.
    Unmapped(usize),
    /// It is mapped, but the host has nothing behind it.
    Unbacked,
}

impl Outcome {
    #[inline(always)]
    fn result(self) -> Result<usize, Fault> {
        match self.signal as u32 {
            0 => Ok(self.value),
            linux_abi::general::SIGBUS => Err(Fault::Unbacked),
            _ => Err(Fault::Unmapped(self.value)),
        }
    }
}

/// Where to go on after a fault at `ip`, if that is in one of these routines.
pub(crate) fn recovery(ip: usize) -> Option<usize> {
    let failed = paracell_access_failed as *const () as usize;
    (paracell_access_copy as *const () as usize..failed)
        .contains(&ip)
        .then_some(failed)
}

/// Copies `len` bytes. After a fault, any part of them may have been copied.
///
/// # Safety
/// Each range is either an application's or valid for the access.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) -> Result<(), Fault> {
    // SAFETY: the caller's promise.
    unsafe { paracell_access_copy(to, from, len) }
        .result()
        .map(drop)
}

/// Copies a string of at most `len` bytes, and returns its length. It may copy bytes after the
/// NUL, but none beyond `len`.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
pub unsafe fn copy_string(to: *mut u8, from: *const u8, len: usize) -> Result<usize, Fault> {
    // SAFETY: the caller's promise.
    unsafe { paracell_access_string(to, from, len) }.result()
}

/// Reads a word atomically.
///
/// # Safety
/// The word is an application's.
#[inline]
pub unsafe fn load(word: *const u32) -> Result<u32, Fault> {
    // SAFETY: the caller's promise.
    unsafe { paracell_access_load(word) }
        .result()
        .map(|value| value as u32)
}

/// Atomically replaces `old` with `new`, and returns what was there.
///
/// # Safety
/// The word is an application's, and is aligned.
#[inline]
pub unsafe fn compare_exchange(word: *mut u32, old: u32, new: u32) -> Result<u32, Fault> {
    // SAFETY: the caller's promise.
    unsafe { paracell_access_exchange(word, old, new) }
        .result()
        .map(|value| value as u32)
}

/// Sets PKRU, and returns whether the CPU let it.
///
/// # Safety
/// The caller needs no page that the value shuts.
pub unsafe fn set_keys(value: u32) -> bool {
    // SAFETY: the caller's promise.
    unsafe { paracell_access_keys(value) }.result().is_ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn copies_every_length_exactly() {
        let from: Vec<u8> = (0..1200).map(|index| (index % 251 + 1) as u8).collect();
        for len in 0..1100 {
            let mut to = vec![0; 1200];
            // SAFETY: both ranges are inside their vectors.
            unsafe { super::copy(to[3..].as_mut_ptr(), from[1..].as_ptr(), len) }.unwrap();
            assert_eq!(to[3..3 + len], from[1..=len]);
            assert!(to[..3].iter().chain(&to[3 + len..]).all(|&byte| byte == 0));
        }
    }

    #[test]
    fn a_string_ends_at_its_nul_or_the_limit() {
        for (len, limit) in (0..50).flat_map(|len| (0..50).map(move |limit| (len, limit))) {
            let (mut from, mut to) = ([b'a'; 64], [1; 64]);
            from[len] = 0;
            // SAFETY: the limit is inside both arrays.
            let copied = unsafe { super::copy_string(to.as_mut_ptr(), from.as_ptr(), limit) };
            assert_eq!(copied, Ok(len.min(limit)));
            assert_eq!(to[..len.min(limit)], from[..len.min(limit)]);
            assert!(to[limit..].iter().all(|&byte| byte == 1));
        }
    }
}
