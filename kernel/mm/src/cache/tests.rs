//! A page cache behaves as a vector of bytes does.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn position() -> impl Strategy<Value = usize> {
    let near = |base: usize| (0..40_000usize).prop_map(move |offset| base + offset);
    prop_oneof![
        near(0),
        near((2 << 20) - 20_000),
        (0..1200usize).prop_map(|page| page * PAGE_SIZE)
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn it_matches_a_vector(steps in prop::collection::vec((0..6, position(), position()), 1..16)) {
        let (cache, mut model) = (PageCache::new(), Vec::new());
        for (stamp, (action, at, len)) in (1..).zip(steps) {
            let (bytes, range) = (vec![stamp; len + 1], at as u64..(at + len) as u64);
            match action {
                0 | 1 => {
                    prop_assert_eq!(cache.write(at as u64, &mut Source::kernel(&bytes)), Ok(bytes.len()));
                    model.resize(model.len().max(at + bytes.len()), 0);
                    model[at..=at + len].copy_from_slice(&bytes);
                }
                2 => {
                    prop_assert_eq!(cache.append(&mut Source::kernel(&bytes)), Ok((model.len() as u64, bytes.len())));
                    model.extend_from_slice(&bytes);
                }
                3 => {
                    cache.set_len(at as u64).unwrap();
                    model.resize(at, 0);
                }
                4 => {
                    cache.punch(range).unwrap();
                    let end = model.len();
                    model[at.min(end)..(at + len).min(end)].fill(0);
                }
                _ => cache.allocate(range).unwrap(),
            }
            let mut read = vec![0xff; model.len() + 1];
            prop_assert_eq!(cache.read(0, &mut Sink::kernel(&mut read)), Ok(model.len()));
            prop_assert!(read[..model.len()] == model);

            let hole = cache.next_hole(0) as usize;
            let data = cache.next_data(hole as u64).map_or(model.len(), |data| data as usize);
            prop_assert!(model[hole..data] == vec![0; data - hole]);
        }
        cache.set_len(0).unwrap();
        prop_assert_eq!(cache.resident_bytes(), 0);
    }
}
