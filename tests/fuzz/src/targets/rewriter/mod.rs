//! The site rewriter. Each site of some code is patched, and the result then [runs](machine) beside the
//! original, from every instruction near a patch. Bytes that aren't code get only the checks of form.

mod machine;

use std::collections::BTreeSet;

use iced_x86::Code;
use rewriter::{AREA_LEN, Edit, Patches, Site};

use self::machine::{Machine, decode};
use crate::{Input, Jail, Target, reach};

pub const TARGET: Target = Target {
    name: "rewriter",
    rounds: 300,
    goals: "before over gated redirected NoSafeShape NoRoom",
    body,
};

const PAGE: i64 = 4096;
const SYSCALL: [u8; 2] = [0x0f, 0x05];
const NUMBERS: [u8; 3] = [39, 60, 0];
/// How instructions start, of those that compilers put around a site. The rest is any bytes.
const LEADS: [&[u8]; 24] = [
    &[0x48, 0x3d, 0x00, 0xf0, 0xff, 0xff],
    &[0x85, 0xc0],
    &[0xc3],
    &[0x90],
    &[0xcc],
    &[0x0f, 0x1f, 0x44, 0, 0],
    &[0x5b],
    &[0x4c, 0x89],
    &[0x48, 0x8d, 0x35],
    &[0x81, 0x3d],
    &[0x48, 0xc7],
    &[0x41, 0xb8],
    &[0x48, 0xb9],
    &[0xf0, 0x0f, 0xb1],
    &[0x64, 0x8b],
    &[0xff],
    &[0xf7],
    &[0xe8],
    &[0x0f],
    &[0x66],
    &[0x66, 0x0f],
    &[0xc5],
    &[0x48],
    &[],
];

/// One valid instruction, or a whole site.
fn piece(input: &mut Input) -> Vec<u8> {
    let load = [0xb8, input.pick(&NUMBERS), 0, 0, 0];
    let near = i32::from(input.any::<i8>() >> 2).to_le_bytes();
    match input.below(16) {
        0 | 1 => [&load[..], &SYSCALL].concat(),
        2 | 3 => SYSCALL.into(),
        4 => load.into(),
        5 => vec![input.pick(&[0x74, 0x7f, 0xeb, 0xe2]), near[0]],
        6 => [input.pick(&[&[0xe9][..], &[0x0f, 0x85]]), &near].concat(),
        7 => vec![input.pick(&[0x90, 0xcc]); input.below(16)],
        _ => {
            // Operands that look like a site are what could mislead the planner.
            let mut bytes = [
                input.pick(&LEADS),
                &input.bytes(4),
                &load,
                &SYSCALL,
                &[0; 8],
            ]
            .concat();
            let instruction = decode(&bytes, 0);
            bytes.truncate(if instruction.is_invalid() {
                0
            } else {
                instruction.len()
            });
            bytes
        }
    }
}

/// Each part of an edit lies in one page and in its own place, and shares no byte with another.
fn check_form(edit: &Edit, site: &Site, area: i64, written: &mut BTreeSet<i64>) {
    let page = site.syscall & -PAGE;
    let text = site.base.max(page)..(site.base + site.text.len() as i64).min(page + PAGE);
    for (at, bytes, bounds) in [
        (edit.at, &edit.bytes, text),
        (
            edit.trampoline_at,
            &edit.trampoline,
            area..area + AREA_LEN as i64,
        ),
    ] {
        let end = at + bytes.len() as i64;
        assert!(
            bounds.start <= at && end <= bounds.end && at & -PAGE == (end - 1) & -PAGE,
            "{edit:x?}"
        );
        assert!(
            (at..end).all(|byte| written.insert(byte)),
            "{edit:x?} overlaps"
        );
    }
    assert_eq!(
        decode(&edit.bytes, edit.at).near_branch_target() as i64,
        edit.trampoline_at
    );
}

fn body(_: &Jail, input: &mut Input) {
    let base = input.pick(&[PAGE, 2 * PAGE, 1 << 24, 1 << 31]) - input.below(256) as i64;
    let area = -(AREA_LEN as i64) - PAGE * input.mostly(0u16, 8) as i64;
    let (branches, is_code, is_backwards): (u16, _, _) =
        (input.any(), !input.one_in(8), input.one_in(2));
    let mut text = vec![0xcc; input.pick(&[100, 0])];
    text.extend(input.list(48, piece).concat());
    if !is_code {
        input.damage(&mut text, 1);
    }
    let original = Machine::new(text, base);
    // The kernel knows a site only by where its trap has left rip.
    let mut sites: Vec<_> = match is_code {
        true => {
            let all = original.starts.iter().map(|&at| original.fetch(at));
            all.filter(|it| it.code() == Code::Syscall)
                .map(|it| it.next_ip() as i64 - 2)
                .collect()
        }
        false => (base..)
            .zip(original.text.windows(2))
            .filter(|it| it.1 == SYSCALL)
            .map(|it| it.0)
            .collect(),
    };
    if is_backwards {
        sites.reverse();
    }

    let (mut patched, mut patches) = (original.clone(), Patches::new(area));
    let (mut written, mut entries) = (BTreeSet::new(), BTreeSet::new());
    for syscall in sites {
        let (text, number) = (&original.text[..], input.pick(&NUMBERS).into());
        let site = Site {
            text,
            base,
            syscall,
            number,
        };
        match patches.add(site) {
            Ok(edit) => {
                check_form(&edit, &site, area, &mut written);
                patched.apply(&edit);
                entries.extend(original.starts.range(edit.at - 16..syscall + 24));
                reach(if edit.at < syscall { "before" } else { "over" });
            }
            Err(refusal) => reach(format_args!("{refusal:?}")),
        }
    }
    for start in entries.into_iter().filter(|_| is_code) {
        let [expected, found] =
            [&original, &patched].map(|it| it.run(&original, &patches, start, branches));
        assert!(
            expected == found,
            "from {start:#x} in {:02x?} at {base:#x}: {expected:x?}, but {found:x?}",
            original.text
        );
    }
}
