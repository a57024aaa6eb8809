// The loader, on ELF files that are made here: sound ones of each kind, and damaged ones.

#include "exec.h"

// The code of those files. It exits with the sum of data[1], data[2] and a byte of the next page,
// which are 7, 0 and 0 if the segment is loaded rightly.
__asm__(".pushsection .rodata\n"
        "code_start:\n"
        "    lea code_start - 0x200 + 0x1400(%rip), %rsi\n"
        "    movzbl 1(%rsi), %edi\n"
        "    add 2(%rsi), %dil\n"
        "    add 0x1000(%rsi), %dil\n"
        "    movb $1, 0x1000(%rsi)\n"
        "    mov $60, %eax\n"
        "    syscall\n"
        "code_end:\n"
        ".popsection");
extern const char code_start[], code_end[];

struct file {
    Elf64_Ehdr header;
    Elf64_Phdr text, data, extra;
    char interpreter[0x200 - sizeof(Elf64_Ehdr) - 3 * sizeof(Elf64_Phdr)];
    char code[0x200];
    char bytes[8];
};

static struct file sample(int type) {
    Elf64_Addr base = type == ET_EXEC ? 0x400000 : 0;
    struct file file = {
        .header = {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                   .e_type = type, .e_machine = EM_X86_64, .e_version = EV_CURRENT,
                   .e_entry = base + 0x200, .e_phoff = offsetof(struct file, text),
                   .e_phentsize = sizeof(Elf64_Phdr), .e_phnum = 3},
        .text = {PT_LOAD, PF_R | PF_X, 0, base, 0, 0x400, 0x400, PAGE},
        .data = {PT_LOAD, PF_R | PF_W, 0x400, base + 0x1400, 0, 2, 0x2000, PAGE},
        .bytes = {0, 7, 100},
    };
    memcpy(file.code, code_start, code_end - code_start);
    return file;
}

static void link_dynamically(struct file *file, const char *linker) {
    strcpy(file->interpreter, linker);
    file->extra = (Elf64_Phdr){.p_type = PT_INTERP, .p_filesz = strlen(linker) + 1,
                               .p_offset = offsetof(struct file, interpreter)};
}

static int run_part(const struct file *file, size_t len) {
    write_program("program", file, len);
    return execve("program", LIST("program"), NULL);
}

static int run(const struct file *file) { return run_part(file, sizeof *file); }

TEST(data_is_loaded_and_the_rest_is_zero) {
    struct file fixed = sample(ET_EXEC), relocatable = sample(ET_DYN);
    EXITS(CHILD(run(&fixed)), 7);
    EXITS(CHILD(run(&relocatable)), 7);
    relocatable.text.p_align = 2 * MIB;
    EXITS(CHILD(run(&relocatable)), 7);
}

TEST(segments_keep_their_protection) {
    struct file file = sample(ET_EXEC);
    file.text.p_flags = PF_R;
    file.extra = (Elf64_Phdr){.p_type = PT_GNU_STACK, .p_flags = PF_R | PF_W};
    DIES(SIGSEGV, run(&file));
}

TEST(the_dynamic_linker_runs_first) {
    struct file file = sample(ET_DYN), linker = sample(ET_DYN);
    link_dynamically(&file, "linker");
    FAILS(run(&file), ENOENT);
    linker.bytes[1] = 9;
    write_program("linker", &linker, sizeof linker);
    EXITS(CHILD(run(&file)), 9);
    linker.header.e_machine = EM_AARCH64;
    write_program("linker", &linker, sizeof linker);
    FAILS(run(&file), ELIBBAD);
    file.extra.p_filesz--;
    FAILS(run(&file), ENOEXEC);
}

#define REFUSED(change)                                                                            \
    ({                                                                                             \
        struct file file = sample(ET_EXEC);                                                        \
        change;                                                                                    \
        FAILS(run(&file), ENOEXEC);                                                                \
    })

TEST(bad_headers_are_refused) {
    REFUSED(file.header.e_ident[3] = 'G');
    REFUSED(file.header.e_type = ET_REL);
    REFUSED(file.header.e_machine = EM_NONE);
    REFUSED(file.header.e_phentsize = 32);
    REFUSED(file.header.e_phnum = 0);
    REFUSED(file.header.e_phnum = 0xffff);
    REFUSED(file.header.e_phoff = 1L << 40);
    struct file file = sample(ET_EXEC);
    FAILS(run_part(&file, 20), ENOEXEC);
    FAILS(run_part(&file, 100), ENOEXEC);
}

// Linux finds these too late to return an error.
CELL_TEST(bad_segments_are_refused, "") {
    REFUSED(file.data.p_offset += PAGE);
    REFUSED(file.data.p_vaddr++);
    REFUSED(file.data.p_memsz = 1);
    REFUSED(file.data.p_memsz = -1);
    REFUSED(file.data.p_vaddr = 0x7e0200000400);
    REFUSED(file.header.e_entry = 0x7e0200010000);
}

CELL_TEST(damage_never_harms_the_kernel, "") {
    static const uint64_t values[] = {0, 1, PAGE, 0x400400, 1L << 32, 1L << 46, 0x7dfffffff000,
                                      0x7dff00000400, 1UL << 63, -PAGE, -1};
    uint64_t seed = 1;
    int ran = 0, refused = 0;
    for (int round = 0; round < 150; round++) {
        struct file file = sample(round % 2 ? ET_EXEC : ET_DYN);
        size_t word = 3 + next_random(&seed) % 19;
        memcpy((char *)&file + 8 * word, &values[next_random(&seed) % COUNT(values)], 8);
        int status;
        OK(waitpid(CHILD(run(&file); _exit(errno == ENOEXEC || errno == ENOMEM ? 200 : 201)), &status, 0));
        CHECK(status != 201 << 8);
        ran += status == 7 << 8;
        refused += status == 200 << 8;
    }
    CHECK(ran > 10 && refused > 10);
}
