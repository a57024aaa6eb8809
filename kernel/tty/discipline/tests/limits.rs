//! What Linux's background work keeps the comparison with it from reaching: full buffers.

use std::convert::Infallible;

use linux_abi::terminal::{InputModes, Key, LocalModes, OutputModes};
use paracell_discipline::{BACKLOG_LIMIT, Discipline, INPUT_LIMIT};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Reads until nothing is left, in pieces of at most `piece` bytes.
fn read_input(discipline: &mut Discipline, piece: usize) -> Vec<u8> {
    let mut all = Vec::new();
    while discipline.has_input() {
        let Ok(_) = discipline.read_input(|bytes| {
            all.extend(bytes.iter().take(piece));
            Ok::<_, Infallible>(bytes.len().min(piece))
        });
    }
    all
}

fn read_output(discipline: &mut Discipline) -> Vec<u8> {
    let mut all = Vec::new();
    while discipline.output_len() > 0 {
        let Ok(_) = discipline.read_output(|bytes| {
            all.extend(bytes);
            Ok::<_, Infallible>(bytes.len())
        });
    }
    all
}

#[test]
fn lines_that_do_not_fit_wait_and_none_is_lost() {
    let mut discipline = Discipline::default();
    let text = b"0123456789\n".repeat(BACKLOG_LIMIT / 11);
    discipline.type_in(&text);
    assert_eq!(discipline.input_len(), INPUT_LIMIT / 11 * 11);
    assert_eq!(read_input(&mut discipline, 7), text);
}

#[test]
fn the_flow_keys_overtake_what_waits() {
    let mut discipline = Discipline::default();
    discipline.type_in(&[b'\n'; INPUT_LIMIT + 1]);
    read_output(&mut discipline);
    discipline.type_in(b"\x13");
    assert_eq!(discipline.output_room(), 0);
    discipline.type_in(b"\x11");
    assert_ne!(discipline.output_room(), 0);
    assert_eq!(read_input(&mut discipline, 1), [b'\n'; INPUT_LIMIT + 1]);
    assert_ne!(discipline.output_room(), 0);
}

#[test]
fn stopped_echoes_keep_only_the_latest() {
    let mut discipline = Discipline::default();
    discipline.type_in(b"\x13");
    discipline.type_in(&[b'a'; 5000]);
    discipline.type_in(b"z\x11");
    let echoes = read_output(&mut discipline);
    assert_eq!((echoes.len(), echoes.last()), (4096, Some(&b'z')));
}

proptest! {
    #![proptest_config(Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    /// Each round changes the modes, and then repeats a few bytes until they overflow.
    #[test]
    fn floods_stay_within_the_limits(
        rounds in prop::collection::vec(
            (any::<[u32; 3]>(), prop::collection::vec(any::<u8>(), 1..4), 0..6000usize, 0..4),
            1..12,
        ),
    ) {
        let mut discipline = Discipline::default();
        for ([input, output, local], bytes, len, drain) in rounds {
            let mut termios = *discipline.termios();
            termios.input = InputModes(input);
            termios.output = OutputModes(output);
            termios.local = LocalModes(local);
            termios.keys[Key::EndOfLine as usize] = u8::MAX;
            discipline.set_termios(termios);
            let flood: Vec<_> = bytes.into_iter().cycle().take(len).collect();
            discipline.type_in(&flood[..len.min(discipline.input_room())]);
            discipline.type_in(&b"\xff\x7f\x17\x12"[..discipline.input_room().min(4)]);
            discipline.write_output(&flood[..len.min(discipline.output_room())]);
            prop_assert!(discipline.input_len() <= INPUT_LIMIT);
            match drain {
                0 => _ = read_input(&mut discipline, 100),
                1 => prop_assert!(read_output(&mut discipline).len() <= 4 * BACKLOG_LIMIT),
                _ => {}
            }
        }
    }
}
