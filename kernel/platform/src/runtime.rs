//! What a freestanding image needs from a C library: an entry point and the `mem*` routines.

/// Defines the image's entry point, panic handler and `mem*` routines. `$main`, a `fn() -> !`, runs
/// on the first carrier.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        extern "C" fn paracell_start() -> ! {
            // SAFETY: the entry point calls this once, on the boot stack.
            unsafe { $crate::image::start() };
            $main()
        }

        #[panic_handler]
        fn paracell_panic(info: &::core::panic::PanicInfo<'_>) -> ! {
            $crate::image::panic(info)
        }

        ::core::arch::global_asm!(
            ".pushsection .text._start, \"ax\"",
            ".globl _start",
            "_start:",
            "movabs rsp, {stack}",
            "call {start}",
            ".org {handler}, 0xcc",
            "jmp {interrupt}",
            ".org {restorer}, 0xcc",
            "mov eax, 15",
            "syscall",
            ".org {kvm}, 0xcc",
            "call {enter_kvm}",
            "jmp _start",
            ".org {resume_offset}, 0xcc",
            "movabs rax, {checkpoint}",
            "mov rsp, [rax]",
            "jmp {resume}",
            // The precompiled `alloc` names these, though nothing unwinds.
            ".globl _Unwind_Resume, rust_eh_personality",
            "_Unwind_Resume:",
            "rust_eh_personality:",
            "ud2",
            ".popsection",
            stack = const $crate::image::BOOT_STACK,
            start = sym paracell_start,
            handler = const $crate::image::HANDLER_OFFSET,
            restorer = const $crate::image::RESTORER_OFFSET,
            kvm = const $crate::image::ENTRY_OFFSET,
            resume_offset = const $crate::image::RESUME_OFFSET,
            checkpoint = const $crate::image::FIRST_CHECKPOINT,
            resume = sym $crate::image::resume,
            enter_kvm = sym $crate::image::enter_kvm,
            interrupt = sym $crate::image::interrupt::<$crate::image::Process>,
        );

        ::core::arch::global_asm!(
            ".pushsection .text.mem, \"ax\"",
            ".globl memcpy, memmove, memset, memcmp, bcmp, strlen",
            ".p2align 6",
            "memcpy: mov rax, rdi",
            $crate::image::copy_routine!(),
            ".p2align 4",
            "memmove: cmp rdx, 64; jbe memcpy",
            "mov rax, rdi; sub rax, rsi; cmp rax, rdx; jb 3f",
            "neg rax; cmp rax, rdx; jae memcpy",
            // Downwards, with the last 16 bytes read before any are overwritten.
            "mov rax, rdi; sub rdx, 16; movups xmm1, [rsi + rdx]; xor ecx, ecx",
            "2: movups xmm0, [rsi + rcx]; movups [rdi + rcx], xmm0",
            "add rcx, 16; cmp rcx, rdx; jb 2b",
            "movups [rdi + rdx], xmm1; ret",
            // Upwards, likewise.
            "3: mov rax, rdi; movups xmm1, [rsi]; sub rdx, 16",
            "4: movups xmm0, [rsi + rdx]; movups [rdi + rdx], xmm0; sub rdx, 16; ja 4b",
            "movups [rdi], xmm1; ret",
            ".p2align 4",
            "memset: mov rax, rdi; cmp rdx, 16; jb 3f; cmp rdx, 1024; jae 5f",
            "movzx esi, sil; imul esi, esi, 0x01010101; movd xmm0, esi; pshufd xmm0, xmm0, 0",
            "sub rdx, 16",
            "2: movups [rdi + rdx], xmm0; sub rdx, 16; ja 2b",
            "movups [rdi], xmm0; ret",
            "3: sub rdx, 1; jb 4f; mov [rdi + rdx], sil; jmp 3b",
            "4: ret",
            "5: xchg rax, rsi; mov rcx, rdx; rep stosb; mov rax, rsi; ret",
            ".p2align 4",
            "memcmp: bcmp: xor ecx, ecx",
            "2: lea r8, [rcx + 8]; cmp r8, rdx; ja 3f",
            "mov rax, [rdi + rcx]; cmp rax, [rsi + rcx]; jne 3f; mov rcx, r8; jmp 2b",
            "3: xor eax, eax; cmp rcx, rdx; je 4f",
            "movzx eax, byte ptr [rdi + rcx]; movzx r8d, byte ptr [rsi + rcx]",
            "inc rcx; sub eax, r8d; jz 3b",
            "4: ret",
            "strlen: mov rax, -1",
            "2: inc rax; cmp byte ptr [rdi + rax], 0; jne 2b; ret",
            ".popsection",
        );
    };
}
