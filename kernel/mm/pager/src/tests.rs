//! Seeded property tests, against simple models and against what the host really holds.

use std::alloc::{GlobalAlloc, Layout};
use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn mask() -> impl Strategy<Value = Mask> {
    let span = (0..BLOCK_FRAMES, prop_oneof![0..4usize, 0..200usize]);
    let spans = prop::collection::vec(
        span.prop_map(|(start, len)| Mask::span(start..start + len)),
        0..5,
    );
    let union = spans.prop_map(|spans| spans.into_iter().fold(Mask::EMPTY, |all, span| all | span));
    prop_oneof![9 => union, 1 => Just(Mask::FULL)]
}

fn word(set: &FrameSet, index: usize) -> &'static mut u64 {
    assert!(set.frames().has(index));
    // SAFETY: the set owns the frame, and the test uses the word at once.
    unsafe { &mut *set.pointer(index).cast() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn masks_agree_with_their_members(mask in mask(), order in 0..9usize) {
        let members: Vec<_> = (0..BLOCK_FRAMES).filter(|&index| mask.has(index)).collect();
        prop_assert_eq!(mask.count(), members.len());
        prop_assert_eq!(&mask.runs().flatten().collect::<Vec<_>>(), &members);
        for run in mask.runs() {
            prop_assert!(run.clone().all(|index| mask.run_around(index) == run));
        }
        let is_run = |start: &usize| (*start..start + (1 << order)).all(|index| mask.has(index));
        prop_assert_eq!(mask.aligned_run(order), (0..BLOCK_FRAMES).step_by(1 << order).find(is_run));
    }

    #[test]
    fn frame_sets_keep_their_contents(steps in prop::collection::vec((0..9, any::<prop::sample::Index>(), mask()), 1..40)) {
        let mut sets = vec![(FrameSet::warm_at(0).unwrap(), BTreeMap::new())];
        for (stamp, (action, which, frames)) in (1..).zip(steps) {
            let (set, model) = which.get_mut(&mut sets);
            match action {
                0 | 1 => {
                    for index in set.claim(frames, Mask::EMPTY, Charge::Within).unwrap().runs().flatten() {
                        prop_assert_eq!(std::mem::replace(word(set, index), stamp), 0);
                        model.insert(index, stamp);
                    }
                }
                2 => {
                    for index in set.claim_open(frames).runs().flatten().step_by(7) {
                        prop_assert_eq!(std::mem::replace(word(set, index), stamp), 0);
                        model.insert(index, stamp);
                    }
                    set.reconcile();
                }
                3 => {
                    set.release(frames);
                    model.retain(|&index, _| !frames.has(index));
                }
                4 => {
                    let mut copy = (set.share(frames), model.clone());
                    copy.1.retain(|&index, _| frames.has(index));
                    sets.push(copy);
                }
                5 => {
                    let written = set.claim_open(frames).runs().flatten().step_by(5).count();
                    let open = set.open_frames();
                    for (turn, index) in open.runs().flatten().step_by(5).enumerate() {
                        *word(set, index) = if turn % 2 == 0 { stamp } else { 0 };
                        model.extend((turn % 2 == 0).then_some((index, stamp)));
                    }
                    prop_assert_eq!(set.survey(), written / 2);
                    prop_assert_eq!((open - set.open_frames()).count(), written.div_ceil(2));
                    set.reconcile();
                }
                6 => trim_table(),
                7 => expire(),
                _ => drain(),
            }
            for (set, model) in &sets {
                prop_assert!(set.frames().runs().flatten().eq(model.keys().copied()));
                let shared = set.shared();
                for (&index, &stamp) in model {
                    let owners = sets.iter().filter(|(_, model)| model.contains_key(&index)).count();
                    prop_assert_eq!((*word(set, index), shared.has(index)), (stamp, owners > 1));
                }
            }
        }
        sets[0].0.release(Mask::FULL);
        drain();
        let start = sets[0].0.physical(0);
        let held = bound_bytes(start..sets[0].0.physical(BLOCK_FRAMES));
        let owned = sets.iter().fold(Mask::EMPTY, |all, (set, _)| all | *set.frames());
        prop_assert_eq!(held, owned.count() * 4096);
    }

    #[test]
    fn heap_objects_are_aligned_and_apart(
        steps in prop::collection::vec((prop_oneof![9 => 1..1500usize, 5 => 1..40_000usize, 1 => 1..3_000_000usize], 0..9u32, any::<Option<prop::sample::Index>>()), 1..150),
    ) {
        let mut live: Vec<(*mut u8, Layout, u8)> = Vec::new();
        let free = |(object, layout, stamp): (*mut u8, Layout, u8)| {
            // SAFETY: the object is live, and came with this layout.
            unsafe {
                assert!(std::slice::from_raw_parts(object, layout.size()) == vec![stamp; layout.size()]);
                Heap.dealloc(object, layout);
            }
        };
        for (stamp, (size, align, victim)) in (1..).zip(steps) {
            let layout = Layout::from_size_align(size, 1 << align).unwrap();
            // SAFETY: the size isn't 0.
            let object = unsafe { Heap.alloc(layout) };
            prop_assert!(!object.is_null() && object.addr().is_multiple_of(layout.align()));
            // SAFETY: the object is ours.
            unsafe { object.write_bytes(stamp, size) };
            live.push((object, layout, stamp));
            victim.inspect(|victim| free(live.swap_remove(victim.index(live.len()))));
        }
        live.into_iter().for_each(free);
    }
}

#[test]
fn a_request_past_the_limit_is_refused() {
    assert!(Run::new(usage().limit as usize / 4096 + 1).is_none());
}

fn bound_bytes(range: core::ops::Range<usize>) -> usize {
    let mut bytes = 0;
    platform::memory::survey(range, |run| bytes += run.len());
    bytes
}

#[test]
fn the_entries_of_freed_blocks_are_unbound() {
    const COUNT: usize = 2000;
    let table = || bound_bytes(hypercall::layout::BLOCK_TABLE);
    let sets: Vec<_> = (0..COUNT).map(|_| FrameSet::new().unwrap()).collect();
    let whole = COUNT * size_of::<block::Block>();
    // The other tests trim too, but only what is free.
    assert!(table() >= whole / 4);
    drop(sets);
    trim_table();
    assert!(table() < whole / 8, "{} bytes", table());
}
