//! One file, read three ways: by the kernel's `execve`, by the monitor as a PROGRAM, and by the
//! monitor as a kernel's image.

use std::os::unix::ffi::OsStrExt;

use hypercall::layout::{FRAME_SIZE, IMAGE, USER};
use linux_abi::elf::*;
use paracell::seams::{Contents, Image, inspect};
use rustix::fs::{SeekFrom, seek};
use syscall::seam::{Plan, Program, parse};
use zerocopy::IntoBytes;

use crate::observe::{assert_printable, file_of};
use crate::{Input, Jail, Target, reach};

pub const TARGET: Target = Target {
    name: "elf",
    rounds: 3000,
    goals: "static dynamic script refused image relocated",
    body,
};

const LEN: usize = 0x1200;
/// Where the file has the name of its linker, its dynamic section and its relocations.
const LINKER: u64 = 0x300;
const DYNAMIC: u64 = 0x340;
const RELOCATIONS: u64 = 0x400;
const PT_DYNAMIC: u32 = 2;
const EDGES: [usize; 9] = [
    0,
    8,
    FRAME_SIZE,
    LEN,
    USER.start,
    IMAGE.end - IMAGE.start,
    USER.end,
    1 << 63,
    usize::MAX,
];

fn number(sound: u64, input: &mut Input) -> u64 {
    if input.one_in(32) {
        input.near(&EDGES)
    } else {
        sound
    }
}

fn program(input: &mut Input) -> Vec<u8> {
    let (kind, base) = input.pick(&[(ET_DYN, 0), (ET_EXEC, 0x40_0000)]);
    let rows = [
        (PT_LOAD, PF_R | PF_X, 0, 0x500, 0x500),
        (PT_LOAD, PF_R | PF_W, 0x1010, 0x100, 0x2000),
        (PT_DYNAMIC, PF_R, DYNAMIC, 48, 48),
        (PT_INTERP, PF_R, LINKER, 8, 8),
        (PT_GNU_STACK, PF_X, 0, 0, 0),
    ];
    let mut table = rows[..1 + input.below(rows.len())].to_vec();
    table.extend(input.list(1, |input| input.pick(&rows)));
    let table = Vec::from_iter(
        table
            .into_iter()
            .map(|(kind, flags, offset, filesz, memsz)| ProgramHeader {
                kind: input.mostly(kind, 64),
                flags: input.mostly(flags, 16),
                offset: number(offset, input),
                vaddr: number(base + offset, input),
                paddr: 0,
                filesz: number(filesz, input),
                memsz: number(memsz, input),
                align: number(0x1000, input),
            }),
    );
    let header = Header {
        magic: MAGIC,
        class: ELFCLASS64,
        data: ELFDATA2LSB,
        kind,
        machine: EM_X86_64,
        entry: number(base + 0x200, input),
        phoff: number(64, input),
        phentsize: size_of::<ProgramHeader>() as u16,
        phnum: input.mostly(table.len() as u16, 32),
        ..Header::default()
    };
    let mut file = [header.as_bytes(), table.as_bytes()].concat();
    file.resize(LEN, 0);
    // `DT_RELA` and `DT_RELASZ`, and then two of `R_X86_64_RELATIVE`.
    let dynamic = [7, RELOCATIONS, 8, 48, 0, 0].map(|it| number(it, input));
    let relocations = [0x1018, 8, 0x200, 0x4f8, 8, 0].map(|it| number(it, input));
    for (at, bytes) in [
        (LINKER, &b"/lib/ld\0"[..]),
        (DYNAMIC, dynamic.as_bytes()),
        (RELOCATIONS, relocations.as_bytes()),
    ] {
        file[at as usize..][..bytes.len()].copy_from_slice(bytes);
    }
    file
}

fn script(input: &mut Input) -> Vec<u8> {
    let piece = |input: &mut Input| match input.below(8) {
        0..=5 => input
            .pick(&["/bin/sh", " ", "\t", "-e", "\n", "\0", "\r"])
            .into(),
        6 => vec![b'x'; 240 + input.below(16)],
        _ => input.bytes(8),
    };
    [b"#!".to_vec(), input.list(6, piece).concat()].concat()
}

/// All that the kernel's loader takes for granted.
fn check_plan(plan: &Plan, file: &[u8]) {
    let span = &plan.span;
    assert!(span.end <= USER.end && (plan.relocatable || span.start >= USER.start));
    assert!((span.start | span.end).is_multiple_of(FRAME_SIZE));
    assert!(span.contains(&plan.entry) && (plan.headers == 0 || span.contains(&plan.headers)));
    assert!(plan.align.is_power_of_two() && (FRAME_SIZE..=1 << 30).contains(&plan.align));
    assert!(!plan.segments.is_empty());
    for (memory, offset, len) in &plan.segments {
        assert!(span.start <= memory.start && memory.end <= span.end);
        assert!(*len <= memory.len() && !memory.is_empty());
        if *len > 0 {
            assert!(*offset as usize + len <= file.len());
            assert_eq!(*offset as usize % FRAME_SIZE, memory.start % FRAME_SIZE);
        }
    }
    assert!(
        plan.interpreter
            .iter()
            .all(|it| it.len() < 4096 && !it.contains(&0))
    );
}

/// An image stays within its place in guest memory, and no page of it has two sets of rights.
fn check_image(image: &Image, file: &[u8]) {
    let mut end = 0;
    for constant in image.constants() {
        assert!(end <= constant.pages.start && constant.pages.end <= IMAGE.len());
        end = constant.pages.end;
    }
    assert!(image.entry < IMAGE.len());
    let memory = file_of(&[]);
    image.write(&memory).unwrap();
    assert!(memory.metadata().unwrap().len() <= IMAGE.end as u64);
    assert!(
        seek(&memory, SeekFrom::Data(0))
            .ok()
            .is_none_or(|it| it >= IMAGE.start as u64)
    );
    let rows = file[64..]
        .chunks(size_of::<ProgramHeader>())
        .take(file[56].into());
    let is_dynamic = rows
        .into_iter()
        .any(|it| it.starts_with(PT_DYNAMIC.as_bytes()));
    reach(if is_dynamic { "relocated" } else { "image" });
}

fn body(_: &Jail, input: &mut Input) {
    let mut file = if input.one_in(8) {
        script(input)
    } else {
        program(input)
    };
    input.damage(&mut file, 4);

    let (kernels, monitors) = (parse(&file), inspect(&file_of(&file), file.len() as u64));
    let (needed, goal) = match &kernels {
        Ok(Program::Elf(plan)) => {
            check_plan(plan, &file);
            let linker = plan.interpreter.as_deref();
            (
                linker,
                if linker.is_some() {
                    "dynamic"
                } else {
                    "static"
                },
            )
        }
        Ok(Program::Script(interpreter, argument)) => {
            assert!(
                !interpreter.is_empty() && interpreter.iter().all(|it| !b" \t\n\0".contains(it))
            );
            assert!(
                argument
                    .iter()
                    .all(|it| !it.contains(&b'\n') && !it.contains(&0))
            );
            (Some(*interpreter), "script")
        }
        Err(error) => {
            assert!(error.flaw.is_some(), "{error:?} says nothing of the file");
            (None, "refused")
        }
    };
    reach(goal);
    // The monitor shares the file that it takes for the interpreter, and the kernel must run that one.
    match monitors {
        Err(why) => assert_printable(why),
        Ok(_) if kernels.is_err() => {}
        Ok(Contents::Static) => assert_eq!(needed, None),
        Ok(Contents::Dynamic(path) | Contents::Script(path)) => {
            assert_eq!(needed, Some(path.as_os_str().as_bytes()))
        }
    }
    match Image::new(&file) {
        Ok(image) => check_image(&image, &file),
        Err(why) => assert_printable(why),
    }
}
