//! The parser, on a sound file and on damaged copies of it.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const LEN: usize = 0x1100;
const INTERPRETER_AT: usize = 0x200;

impl Contents for [u8] {
    fn len(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> linux_abi::Result<usize> {
        let rest = &self[offset as usize..];
        let len = rest.len().min(buffer.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }
}

fn parse(file: &[u8]) -> Result<Elf> {
    Elf::parse(file, file)
}

/// A program with text, data and an interpreter, after `edit` has had its way.
fn sample(edit: impl FnOnce(&mut Header, &mut [ProgramHeader])) -> Vec<u8> {
    let mut header = Header {
        magic: elf::MAGIC,
        class: elf::ELFCLASS64,
        data: elf::ELFDATA2LSB,
        kind: elf::ET_EXEC,
        machine: elf::EM_X86_64,
        entry: 0x40_0300,
        phoff: 64,
        phentsize: 56,
        phnum: 3,
        ..Header::default()
    };
    let row = |kind, flags, offset, vaddr, filesz, memsz| ProgramHeader {
        kind,
        flags,
        offset,
        vaddr,
        filesz,
        memsz,
        paddr: 0,
        align: 0x1000,
    };
    let mut table = [
        row(
            elf::PT_LOAD,
            elf::PF_R | elf::PF_X,
            0,
            0x40_0000,
            0x400,
            0x400,
        ),
        row(
            elf::PT_LOAD,
            elf::PF_R | elf::PF_W,
            0x1010,
            0x40_2010,
            0xf0,
            0x2000,
        ),
        row(elf::PT_INTERP, elf::PF_R, INTERPRETER_AT as u64, 0, 8, 8),
    ];
    edit(&mut header, &mut table);
    let mut file = [header.as_bytes(), table.as_bytes()].concat();
    file.resize(LEN, 0);
    file[INTERPRETER_AT..][..7].copy_from_slice(b"/lib/ld");
    file
}

#[test]
fn a_sound_file_is_understood() {
    let program = parse(&sample(|_, _| {})).unwrap();
    assert_eq!(program.span, 0x40_0000..0x40_5000);
    assert_eq!((program.entry, program.headers), (0x40_0300, 0x40_0040));
    assert_eq!(program.interpreter.as_deref(), Some(&b"/lib/ld"[..]));
    let data = Segment {
        memory: 0x40_2010..0x40_4010,
        offset: 0x1010,
        file_len: 0xf0,
        prot: Prot::READ | Prot::WRITE,
    };
    assert_eq!(program.segments[1], data);
    assert!(!program.relocatable && !program.executable_stack);
}

#[test]
fn each_fault_is_named() {
    type Edit = fn(&mut Header, &mut [ProgramHeader]);
    let faults: [(Edit, Flaw); 12] = [
        (|header, _| header.magic[1] = b'e', Flaw::UnknownFormat),
        (|header, _| header.class = 1, Flaw::WrongMachine),
        (|header, _| header.kind = 1, Flaw::NotExecutable),
        (|header, _| header.phnum = 0, Flaw::NoSegments),
        (|header, _| header.phnum = u16::MAX, Flaw::BadHeaders),
        (|header, _| header.phoff = u64::MAX, Flaw::Truncated),
        (|header, _| header.entry = 0, Flaw::BadEntry),
        (|_, table| table[0].vaddr = 0, Flaw::SegmentOutOfRange),
        (
            |_, table| table[1].memsz = u64::MAX,
            Flaw::SegmentOutOfRange,
        ),
        (|_, table| table[1].memsz = 1, Flaw::SegmentOverfull),
        (|_, table| table[1].vaddr += 1, Flaw::SegmentMisaligned),
        (|_, table| table[2].filesz = 7, Flaw::BadLinkerPath),
    ];
    for (edit, flaw) in faults {
        assert_eq!(parse(&sample(edit)), Err(ExecError::format(flaw)));
    }
}

#[test]
fn every_truncation_is_noticed() {
    let file = sample(|_, _| {});
    for len in elf::MAGIC.len()..LEN {
        assert_eq!(parse(&file[..len]), Err(TRUNCATED), "at {len} bytes");
    }
}

fn awkward_number() -> impl Strategy<Value = u64> {
    let edges = vec![0, LEN as u64, 0x40_0000, USER.end as u64, 1 << 63];
    let near_edge = (
        prop::sample::select(edges),
        -2..3_i64,
        prop::sample::select(vec![1, 0x1000]),
    );
    prop_oneof![
        4 => near_edge.prop_map(|(edge, steps, step)| edge.wrapping_add_signed(steps * step)),
        1 => any::<u64>(),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_accepted_is_safe_to_load(
        kind in elf::ET_EXEC..=elf::ET_DYN,
        damage in prop::collection::vec((2..29_usize, awkward_number()), 1..4),
    ) {
        let mut file = sample(|header, _| header.kind = kind);
        for (word, value) in damage {
            file[word * 8..][..8].copy_from_slice(value.as_bytes());
        }
        let Ok(program) = parse(&file) else { return Ok(()) };
        let span = &program.span;
        prop_assert!(span.end <= USER.end && (program.relocatable || span.start >= USER.start));
        prop_assert!(span.contains(&program.entry));
        prop_assert!(program.headers == 0 || span.contains(&program.headers));
        prop_assert!(program.align.is_power_of_two() && program.align >= PAGE_SIZE);
        for Segment { memory, offset, file_len, .. } in program.segments {
            prop_assert!(span.start <= memory.start && memory.end <= span.end);
            prop_assert!(file_len <= memory.len() && !memory.is_empty());
            if file_len > 0 {
                prop_assert!(offset as usize + file_len <= LEN);
                prop_assert_eq!(offset as usize % PAGE_SIZE, memory.start % PAGE_SIZE);
            }
        }
    }
}
