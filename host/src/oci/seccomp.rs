//! Compiles a bundle's seccomp profile into classic BPF, which the guest kernel then runs. A cell has
//! only x86-64's syscalls, so the profile's other architectures and their names are left out.

use std::collections::{BTreeMap, HashMap};

use linux_abi::Syscall;
use linux_abi::ptrace::*;
use oci_spec::runtime::{
    LinuxSeccomp, LinuxSeccompAction as Action, LinuxSeccompArg, LinuxSeccompFilterFlag as Flag,
    LinuxSeccompOperator as Operator,
};

use super::{Log, bad};
use crate::error::Result;

/// As on Linux.
const MOST_INSTRUCTIONS: usize = 4096;
/// Where the arguments are in `seccomp_data`, and how many.
const ARGUMENTS: (u32, usize) = (16, 6);

/// A result, if all of some conditions hold.
type Rule<'a> = (&'a [LinuxSeccompArg], u32);

fn jump(test: u32, operand: u32, if_true: u8, if_false: u8) -> u64 {
    step(BPF_JMP | test, operand) | u64::from(if_true) << 16 | u64::from(if_false) << 24
}

fn step(code: u32, operand: u32) -> u64 {
    u64::from(code) | u64::from(operand) << 32
}

fn result(action: Action, errno: Option<u32>) -> Option<u32> {
    let detail = errno.unwrap_or(libc::EPERM as u32) & 0xffff;
    Some(match action {
        Action::ScmpActAllow | Action::ScmpActLog => SECCOMP_RET_ALLOW,
        Action::ScmpActErrno => SECCOMP_RET_ERRNO | detail,
        Action::ScmpActKill | Action::ScmpActKillThread => SECCOMP_RET_KILL_THREAD,
        Action::ScmpActKillProcess => SECCOMP_RET_KILL_PROCESS,
        Action::ScmpActTrace => SECCOMP_RET_TRACE | detail,
        Action::ScmpActTrap => SECCOMP_RET_TRAP,
        Action::ScmpActNotify => return None,
    })
}

pub fn compile(profile: &LinuxSeccomp) -> Result<Vec<u64>> {
    let no_agent = |field: String| bad(field, "a cell can't notify an agent");
    let default = result(profile.default_action(), profile.default_errno_ret());
    let default = default.ok_or_else(|| no_agent("linux.seccomp.defaultAction".into()))?;
    let numbers: HashMap<_, _> = Syscall::ALL.iter().map(|it| (it.1, it.0 as u32)).collect();
    let mut rules = BTreeMap::<u32, Vec<Rule>>::new();
    for (index, entry) in profile.syscalls().iter().flatten().enumerate() {
        let field = |name| format!("linux.seccomp.syscalls[{index}].{name}");
        let result =
            result(entry.action(), entry.errno_ret()).ok_or_else(|| no_agent(field("action")))?;
        let args = entry.args().as_deref().unwrap_or_default();
        if args.iter().any(|it| it.index() >= ARGUMENTS.1) {
            return Err(bad(field("args"), "an index must be below 6"));
        }
        // As for runc, conditions are alternatives if two are on one argument.
        let indexes = args.iter().fold(0u8, |bits, it| bits | 1 << it.index());
        let new = match indexes.count_ones() as usize == args.len() {
            true => vec![(args, result)],
            false => args.chunks(1).map(|it| (it, result)).collect(),
        };
        for &number in entry
            .names()
            .iter()
            .filter_map(|it| numbers.get(&**it))
            .filter(|_| result != default)
        {
            let own = rules.entry(number).or_default();
            own.extend(new.iter().take(MOST_INSTRUCTIONS.saturating_sub(own.len())));
        }
    }

    // A call that is newer than the profile is missing, and not forbidden, so that programs fall back.
    let is_denied = default & SECCOMP_RET_ACTION_FULL == SECCOMP_RET_ERRNO;
    let beyond = if is_denied {
        SECCOMP_RET_ERRNO | libc::ENOSYS as u32
    } else {
        default
    };
    let newest = rules.last_key_value().map_or(0, |it| *it.0);
    let mut spans: Vec<(u32, Vec<u64>)> = Vec::new();
    for number in 0..=newest {
        let body = body(rules.get(&number).map_or(&[], |it| it), default);
        match spans.last_mut().filter(|it| it.1 == body) {
            Some(span) => span.0 = number,
            None => spans.push((number, body)),
        }
    }
    spans.push((u32::MAX, vec![step(BPF_RET, beyond)]));
    let program = [vec![step(BPF_LD | BPF_ABS, 0)], search(&spans)].concat();
    match program.len() <= MOST_INSTRUCTIONS {
        true => Ok(program),
        false => Err(bad(
            "linux.seccomp",
            format_args!("it takes more than {MOST_INSTRUCTIONS} instructions"),
        )),
    }
}

/// Tells of what [`compile`] leaves out that would have made a difference.
pub fn warn(profile: &LinuxSeccomp, log: &Log) {
    let actions = profile.syscalls().iter().flatten().map(|it| it.action());
    if actions
        .chain([profile.default_action()])
        .any(|it| it == Action::ScmpActLog)
        || profile
            .flags()
            .iter()
            .flatten()
            .any(|it| *it == Flag::SeccompFilterFlagLog)
    {
        log.warn("linux.seccomp", "a cell logs no syscall");
    }
    if profile.listener_path().is_some() {
        log.warn("linux.seccomp.listenerPath", "it is ignored");
    }
}

/// Finds the span that has the number, each being known by its last, and runs its body.
fn search(spans: &[(u32, Vec<u64>)]) -> Vec<u64> {
    let (low, high) = spans.split_at(spans.len() / 2);
    let Some((last, _)) = low.last() else {
        return high[0].1.clone();
    };
    let low = search(low);
    [
        vec![
            jump(BPF_JGT, *last, 0, 1),
            step(BPF_JMP | BPF_JA, low.len() as u32),
        ],
        low,
        search(high),
    ]
    .concat()
}

/// What decides for one syscall. A rule with no condition overrides the others, as in libseccomp.
fn body(rules: &[Rule], default: u32) -> Vec<u64> {
    if let Some(rule) = rules.iter().find(|it| it.0.is_empty()) {
        return vec![step(BPF_RET, rule.1)];
    }
    let code = rules.iter().flat_map(|&(conditions, result)| {
        let add = |rest: Vec<u64>, condition| [test(condition, rest.len() as u8), rest].concat();
        conditions.iter().fold(vec![step(BPF_RET, result)], add)
    });
    code.chain([step(BPF_RET, default)]).collect()
}

/// Goes on if a condition holds, and else skips `rest` instructions more.
fn test(condition: &LinuxSeccompArg, rest: u8) -> Vec<u64> {
    let (mask, value) = match condition.op() {
        Operator::ScmpCmpMaskedEq => (
            condition.value(),
            condition.value_two().unwrap_or(0) & condition.value(),
        ),
        _ => (u64::MAX, condition.value()),
    };
    // Whether it holds for an argument that is below the value, equal to it, and above it.
    let [below, equal, above] = match condition.op() {
        Operator::ScmpCmpEq | Operator::ScmpCmpMaskedEq => [false, true, false],
        Operator::ScmpCmpNe => [true, false, true],
        Operator::ScmpCmpLt => [true, false, false],
        Operator::ScmpCmpLe => [true, true, false],
        Operator::ScmpCmpGe => [false, true, true],
        Operator::ScmpCmpGt => [false, false, true],
    }
    .map(|holds| if holds { 0 } else { rest });
    let load = |half: u32| {
        let at = ARGUMENTS.0 + 8 * condition.index() as u32 + 4 * half;
        [
            step(BPF_LD | BPF_ABS, at),
            step(BPF_ALU | BPF_AND, (mask >> (32 * half)) as u32),
        ]
    };
    let (high, low) = ((value >> 32) as u32, value as u32);
    let upper = [
        jump(BPF_JGT, high, 5 + above, 0),
        jump(BPF_JEQ, high, 0, 4 + below),
    ];
    let lower = [
        jump(BPF_JGT, low, 1 + above, 0),
        jump(BPF_JEQ, low, equal, below),
    ];
    [load(1), upper, load(0), lower].concat()
}
