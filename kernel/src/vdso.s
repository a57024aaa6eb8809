# The vDSO's ELF file, linked at 0. To the kernel it is data. No function here touches the stack,
# which lets one unwind entry cover them all.

    .pushsection .rodata.vdso, "a"
    .balign {page}
    .globl paracell_vdso
    .hidden paracell_vdso
paracell_vdso:
.Lvdso:
    .set .Lclock, .Lvdso - {page}

# The file's header.
    .ascii "\177ELF"
    .byte 2, 1, 1                               # 64 bits, little-endian, version 1
    .zero 9
    .short 3, 62                                # ET_DYN, EM_X86_64
    .long 1
    .quad 0, .Lsegments - .Lvdso, 0             # the entry, program headers, section headers
    .long 0
    .short 64, 56, 3, 64, 0, 0                  # the sizes and counts of headers

    .macro vdso_segment type, flags, start, end, align
    .long \type, \flags
    .quad \start - .Lvdso, \start - .Lvdso, \start - .Lvdso, \end - \start, \end - \start, \align
    .endm
.Lsegments:
    vdso_segment 1, 5, .Lvdso, .Lend, {page}                # PT_LOAD, read and execute
    vdso_segment 2, 4, .Ldynamic, .Lsymbols, 8              # PT_DYNAMIC
    vdso_segment 0x6474e550, 4, .Lunwind, .Lframes, 4       # PT_GNU_EH_FRAME

.Ldynamic:
    .quad 14, .Llibrary - .Lstrings             # DT_SONAME
    .quad 4, .Lhash - .Lvdso                    # DT_HASH
    .quad 5, .Lstrings - .Lvdso                 # DT_STRTAB
    .quad 10, .Lstrings_end - .Lstrings         # DT_STRSZ
    .quad 6, .Lsymbols - .Lvdso                 # DT_SYMTAB
    .quad 11, 24                                # DT_SYMENT
    .quad 0x6ffffff0, .Lsymbol_versions - .Lvdso    # DT_VERSYM
    .quad 0x6ffffffc, .Lversions - .Lvdso       # DT_VERDEF
    .quad 0x6ffffffd, 2                         # DT_VERDEFNUM
    .quad 0, 0

.Lsymbols:
    .zero 24
    .irp name, clock_gettime, gettimeofday, time, clock_getres, getcpu
    .long .Lname_\name - .Lstrings
    .byte 0x12, 0                               # a global function
    .short 1                                    # any section but "undefined"
    .quad .L\name - .Lvdso, 0
    .endr

.Lhash:
    .long 1, 6                                  # one bucket, six symbols
    .long 1
    .long 0, 2, 3, 4, 5, 0                      # its chain

.Lsymbol_versions:
    .short 0, 2, 2, 2, 2, 2

.Lversions:
    .short 1, 1, 1, 1                           # the file itself, as version 1
    .long {library_hash}, 20, 28, .Llibrary - .Lstrings, 0
    .short 1, 0, 2, 1                           # version 2, which is the last
    .long {version_hash}, 20, 0, .Lversion - .Lstrings, 0

.Lstrings:
    .byte 0
.Llibrary:
    .asciz "linux-vdso.so.1"
.Lversion:
    .asciz "LINUX_2.6"
    .irp name, clock_gettime, gettimeofday, time, clock_getres, getcpu
.Lname_\name:
    .asciz "__vdso_\name"
    .endr
.Lstrings_end:

    .balign 8
.Lunwind:
    .byte 1, 0x1b, 0x03, 0x3b                   # version 1, and the encodings of what follows
    .long .Lframes - .
    .long 1, .Lcode - .Lunwind, .Lframe - .Lunwind
    .long 0
.Lframes:
    .long 20, 0                                 # the common entry
    .byte 1
    .asciz "zR"
    .byte 1, 0x78, 16, 1, 0x1b
    .byte 0x0c, 7, 8, 0x90, 1, 0, 0             # the return address is at the top of the stack
.Lframe:
    .long 20
    .long . - .Lframes
    .long .Lcode - .
    .long .Lend - .Lcode
    .zero 8
    .long 0

# Gives monotonic nanoseconds in rax, and what makes them real time in r9. Changes rcx, rdx and r8.
    .macro vdso_now unusable
    jmp 2f
1:  pause
2:  mov .Lclock + {sequence}(%rip), %r8
    mov .Lclock + {scale}(%rip), %rcx
    test %rcx, %rcx
    jz \unusable
    lfence
    rdtsc
    shl $32, %rdx
    or %rdx, %rax
    xor %edx, %edx
    sub .Lclock + {base_tsc}(%rip), %rax
    cmovb %rdx, %rax
    mul %rcx
    shrd $32, %rdx, %rax
    add .Lclock + {base_nanos}(%rip), %rax
    mov .Lclock + {realtime_offset}(%rip), %r9
    test $1, %r8b
    jnz 1b
    cmp .Lclock + {sequence}(%rip), %r8
    jne 1b
    .endm

# Splits the nanoseconds in rax into seconds in rdx and the rest in rcx. 10^9 is 2^9 * 5^9, and the
# multiplier is 2^75 / 5^9, rounded up.
    .macro vdso_split
    mov %rax, %rcx
    shr $9, %rax
    movabs $0x44b82fa09b5a53, %rdx
    mul %rdx
    shr $11, %rdx
    imul $1000000000, %rdx, %rax
    sub %rax, %rcx
    .endm

    .macro vdso_syscall number
    mov $\number, %eax
    syscall
    ret
    .endm

    .balign 16
.Lcode:
.Lclock_gettime:
    cmp $31, %edi
    ja .Lask_clock_gettime
    mov ${known_clocks}, %eax
    bt %edi, %eax
    jnc .Lask_clock_gettime
    vdso_now .Lask_clock_gettime
    add %rax, %r9
    mov ${real_clocks}, %ecx
    bt %edi, %ecx
    cmovc %r9, %rax
    vdso_split
    mov %rdx, (%rsi)
    mov %rcx, 8(%rsi)
    xor %eax, %eax
    ret
.Lask_clock_gettime:
    vdso_syscall {clock_gettime}

    .balign 16
.Lgettimeofday:
    test %rdi, %rdi
    jz .Lask_gettimeofday
    test %rsi, %rsi
    jnz .Lask_gettimeofday
    vdso_now .Lask_gettimeofday
    add %r9, %rax
    vdso_split
    imul $0x10624dd3, %rcx, %rcx                # 2^38 / 1000, rounded up
    shr $38, %rcx
    mov %rdx, (%rdi)
    mov %rcx, 8(%rdi)
    xor %eax, %eax
    ret
.Lask_gettimeofday:
    vdso_syscall {gettimeofday}

    .balign 16
.Ltime:
    vdso_now .Lask_time
    add %r9, %rax
    vdso_split
    mov %rdx, %rax
    test %rdi, %rdi
    jz 3f
    mov %rax, (%rdi)
3:  ret
.Lask_time:
    vdso_syscall {time}

    .balign 16
.Lclock_getres:
    vdso_syscall {clock_getres}

    .balign 16
.Lgetcpu:
    vdso_syscall {getcpu}

.Lend:
    .org .Lvdso + {page}, 0xcc
    .popsection
