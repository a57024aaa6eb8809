//! A short run of each target, on inputs from a fixed seed. Those that reach a new goal are kept and
//! mutated. Each target has a process of its own, since it has to enter a jail.

use std::collections::BTreeSet;
use std::env;
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use paracell_fuzz::{Jail, TARGETS, Target, take_reached};

/// The variable that makes this program run one target.
const CHOSEN: &str = "PARACELL_FUZZ_TARGET";
/// Its status if it can't have a jail.
const NO_JAIL: u8 = 77;

/// Marsaglia's xorshift, with a multiplier.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 ^= self.0 >> 12;
        self.0 ^= self.0 << 25;
        self.0 ^= self.0 >> 27;
        (self.0.wrapping_mul(0x2545_f491_4f6c_dd1d) >> 32) as usize % limit
    }

    /// A zero is the sound choice, so inputs have them in various shares.
    fn input(&mut self) -> Vec<u8> {
        let (len, zeros) = (32 << self.below(6), self.below(4));
        let byte = |_| (self.below(6) >= zeros) as u8 * self.below(256) as u8;
        (0..len).map(byte).collect()
    }

    fn mutate(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        for _ in 0..=self.below(8) {
            let at = self.below(bytes.len());
            bytes[at] = self.below(256) as u8;
        }
        bytes
    }
}

/// Shows the input of a run that panics.
struct Running<'a>(&'a [u8]);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the input was b\"{}\"", self.0.escape_ascii());
        }
    }
}

fn explore(target: &Target) -> ExitCode {
    let Ok(jail) = Jail::enter(&[]).inspect_err(|error| eprint!("{error}")) else {
        return NO_JAIL.into();
    };
    let (mut random, mut kept, mut reached) = (Random(1), Vec::<Vec<u8>>::new(), BTreeSet::new());
    for round in 0..target.rounds {
        let bytes = match round % 2 == 0 || kept.is_empty() {
            true => random.input(),
            false => {
                let old = kept[random.below(kept.len())].clone();
                random.mutate(old)
            }
        };
        target.run(&jail, Running(&bytes).0);
        let known = reached.len();
        reached.extend(take_reached());
        kept.extend((reached.len() > known).then_some(bytes));
    }
    let goals = target.goals.split_whitespace();
    let missed = Vec::from_iter(goals.filter(|goal| !reached.contains(*goal)));
    assert!(missed.is_empty(), "no input reached {missed:?}");
    ExitCode::SUCCESS
}

fn trial(name: &str) -> Result<Completion, Failed> {
    let output = Command::new(env::current_exe()?)
        .env(CHOSEN, name)
        .output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let may_skip = env::var_os("PARACELL_TEST_NO_SKIP").is_none();
    match output.status.code() {
        Some(0) => Ok(Completion::Completed),
        Some(code) if code == i32::from(NO_JAIL) && may_skip => Ok(Completion::ignored_with(
            format!("it can't have mount and network namespaces: {errors}"),
        )),
        _ => Err(format!("{}\n{errors}", output.status).into()),
    }
}

fn main() -> ExitCode {
    if let Ok(name) = env::var(CHOSEN) {
        return explore(Target::named(&name));
    }
    let trials = (TARGETS.iter()).map(|it| Trial::ignorable_test(it.name, || trial(it.name)));
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
