//! Chosen and generated code: what gets which shape, and what must be refused.

use paracell_rewriter::{Patches, Refusal, Site};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::audit::Text;

const GETPID: u64 = 39;
const LOAD: &[u8] = &[0xb8, 39, 0, 0, 0];
const SYSCALL: &[u8] = &[0x0f, 0x05];
const CHECK: &[u8] = &[0x48, 0x3d, 0x00, 0xf0, 0xff, 0xff];
const CALL: &[u8] = &[0xe8, 0, 0, 0, 1];
const RET: &[u8] = &[0xc3];
/// Where the pieces start.
const START: i64 = 0x1100;

/// Patches the first site of some code that lies among `int3`s. Returns where the patch starts.
fn plan(start: i64, pieces: &[&[u8]], number: u64) -> Result<i64, Refusal> {
    let code = [&[0xcc; 256], &pieces.concat()[..], &[0xcc; 256]].concat();
    let mut text = Text::new(&code, start - 256);
    let (site, _) = text.sites()[0];
    text.patch(site, number).map(|edit| edit.at - start)
}

#[test]
fn the_load_of_the_number_is_preferred() {
    assert_eq!(plan(START, &[LOAD, SYSCALL, CHECK], GETPID), Ok(0));
}

#[test]
fn a_load_that_the_call_did_not_use_is_left_alone() {
    assert_eq!(plan(START, &[LOAD, SYSCALL, CHECK], 0), Ok(5));
    assert_eq!(
        plan(START, &[LOAD, SYSCALL, CALL], 0),
        Err(Refusal::NoSafeShape)
    );
}

#[test]
fn the_end_of_a_longer_instruction_is_not_taken_for_a_load() {
    let load_r8d: &[u8] = &[0x41, 0xb8, 39, 0, 0, 0];
    let load_rcx: &[u8] = &[0x48, 0xb9, 0, 0, 0, 0xb8, 39, 0, 0, 0];
    for decoy in [load_r8d, load_rcx] {
        assert_eq!(
            plan(START, &[decoy, SYSCALL, CALL], GETPID),
            Err(Refusal::NoSafeShape)
        );
    }
}

#[test]
fn without_a_load_only_a_long_run_counts_as_code() {
    let store: &[u8] = &[0x4c, 0x89, 0x5c, 0x24, 0x08];
    let run = store.repeat(4);
    assert_eq!(plan(START, &[&run, SYSCALL, CALL], 0), Ok(15));
    for data in [store, &[&[0; 16], store].concat()] {
        assert_eq!(
            plan(START, &[data, SYSCALL, CALL], 0),
            Err(Refusal::NoSafeShape)
        );
    }
}

#[test]
fn a_branch_target_is_not_covered() {
    let skip: &[u8] = &[0x74, 2];
    assert_eq!(
        plan(START, &[skip, SYSCALL, CHECK], 0),
        Err(Refusal::NoSafeShape)
    );
}

#[test]
fn only_padding_is_borrowed_after_a_return() {
    assert_eq!(plan(START, &[SYSCALL, RET], 0), Ok(0));
    assert_eq!(plan(START, &[SYSCALL, &[0xf7, 0xd8], RET], 0), Ok(0));
    assert_eq!(
        plan(START, &[SYSCALL, RET, CHECK], 0),
        Err(Refusal::NoSafeShape)
    );
}

#[test]
fn what_follows_an_exit_may_be_data() {
    assert_eq!(
        plan(START, &[SYSCALL, &[0; 8]], 60),
        Err(Refusal::NoSafeShape)
    );
}

#[test]
fn a_patch_stays_in_one_page() {
    for site in 0x2000 - 9..0x2000 + 9 {
        let refused = plan(site - 5, &[LOAD, SYSCALL, CHECK], GETPID).is_err();
        assert_eq!(refused, site == 0x2000 - 1, "{site:#x}");
    }
}

#[test]
fn a_site_is_patched_once_and_a_full_area_is_refused() {
    let code = [LOAD, SYSCALL, RET].concat().repeat(3000);
    let mut text = Text::new(&code, 0);
    let results: Vec<_> = text
        .sites()
        .iter()
        .map(|&(site, _)| text.patch(site, GETPID))
        .collect();
    assert!(results[100..2000].iter().all(Result::is_ok));
    assert_eq!(results.last(), Some(&Err(Refusal::NoRoom)));
    assert_eq!(text.patch(805, GETPID), Err(Refusal::AlreadyPatched));
    assert_eq!(text.patch(806, GETPID), Err(Refusal::NotASyscall));
}

/// One instruction, or a whole site, with random operands that may look like other instructions.
fn piece() -> impl Strategy<Value = Vec<u8>> {
    const FORMS: &[(&[u8], usize)] = &[
        (SYSCALL, 0),
        (SYSCALL, 0),
        (LOAD, 0),
        (CHECK, 0),
        (CALL, 0),
        (RET, 0),
        (&[0xb8, 39, 0, 0, 0, 0x0f, 0x05], 0),
        (&[0x90], 0),
        (&[0x5b], 0),
        (&[0x31, 0xc0], 0),
        (&[0x4c, 0x89, 0xc0], 0),
        (&[0x74, 0], 0),
        (&[0xeb, 0], 0),
        (&[0xf7, 0xf1], 0),
        (&[0x6a], 1),
        (&[0x41, 0xb8], 4),
        (&[0x48, 0xb9], 8),
        (&[0x48, 0x8d, 0x35, 0x10, 0x20, 0x30, 0], 0),
        (&[0x81, 0x3d, 0xf0, 0xff, 0xff, 0xff], 4),
    ];
    let byte = prop_oneof![
        any::<u8>(),
        prop::sample::select(&[0xb8, 39, 0, 0x48, 0x0f, 0x05][..])
    ];
    (prop::sample::select(FORMS), prop::array::uniform8(byte))
        .prop_map(|((head, len), operand)| [head, &operand[..len]].concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn every_patch_of_generated_code_passes_the_audit(
        pieces in prop::collection::vec(piece(), 400),
        base in 0..1i64 << 24,
    ) {
        let mut text = Text::new(&pieces.concat(), base);
        let patched = text.sites().into_iter().filter(|&(site, _)| text.patch(site, GETPID).is_ok());
        prop_assert!(patched.count() > 0);
    }

    #[test]
    fn no_bytes_cause_a_panic(
        mut text in prop::collection::vec(any::<u8>(), 2..300),
        base in -1i64 << 40..1 << 40,
        area in -1i64 << 21..0,
    ) {
        let mut patches = Patches::new((base & -4096) + area * 4096);
        for index in (0..text.len() - 1).rev() {
            text[index..index + 2].copy_from_slice(SYSCALL);
            let syscall = base + index as i64;
            if let Ok(edit) = patches.add(Site { text: &text, base, syscall, number: 0 }) {
                prop_assert_eq!(patches.to_original(edit.trampoline_at), Some(edit.at));
            }
            text[index..index + 2].copy_from_slice(&base.to_le_bytes()[..2]);
        }
    }
}
