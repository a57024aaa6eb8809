//! A seccomp profile, and what it means. The monitor compiles it, the kernel's own interpreter runs
//! the result, and the two must agree.

use linux_abi::ptrace::*;
use linux_abi::task::{AUDIT_ARCH_X86_64, BpfInstruction, SeccompData};
use serde_json::{Value, json};
use task::SeccompProgram;

use crate::{Input, reach};

const SYSCALLS: [(&str, u32); 5] = [
    ("read", 0),
    ("write", 1),
    ("close", 3),
    ("kill", 62),
    ("prctl", 157),
];
const ACTIONS: [(&str, u32); 5] = [
    ("ALLOW", SECCOMP_RET_ALLOW),
    ("ERRNO", SECCOMP_RET_ERRNO | libc::EPERM as u32),
    ("KILL", SECCOMP_RET_KILL_THREAD),
    ("KILL_PROCESS", SECCOMP_RET_KILL_PROCESS),
    ("TRAP", SECCOMP_RET_TRAP),
];
const VALUES: [usize; 5] = [0, 1, u32::MAX as usize, 1 << 32, usize::MAX];

type Action = (&'static str, u32);

struct Condition {
    index: usize,
    operator: &'static str,
    values: [u64; 2],
}

struct Rule {
    syscalls: Vec<(&'static str, u32)>,
    action: Action,
    conditions: Vec<Condition>,
}

pub struct Profile {
    default: Action,
    rules: Vec<Rule>,
    /// The arguments with which it is tried.
    calls: Vec<[u64; 6]>,
}

impl Condition {
    fn holds(&self, args: &[u64; 6]) -> bool {
        let (arg, [value, second]) = (args[self.index], self.values);
        match self.operator {
            "EQ" => arg == value,
            "NE" => arg != value,
            "LT" => arg < value,
            "LE" => arg <= value,
            "GE" => arg >= value,
            "GT" => arg > value,
            _ => arg & value == second & value,
        }
    }
}

impl Rule {
    /// As for runc, conditions are alternatives if two are on one argument.
    fn applies(&self, args: &[u64; 6]) -> bool {
        let mut all = self.conditions.iter();
        match (0..6).any(|index| all.clone().filter(|it| it.index == index).count() > 1) {
            true => all.any(|it| it.holds(args)),
            false => all.all(|it| it.holds(args)),
        }
    }
}

/// The kernel takes whatever the monitor has compiled.
pub fn load(filter: &[u64]) -> Option<SeccompProgram> {
    let instructions = Vec::from_iter(filter.iter().copied().map(BpfInstruction::from_bits));
    (!filter.is_empty()).then(|| SeccompProgram::new(&instructions).unwrap())
}

impl Profile {
    pub fn new(input: &mut Input) -> Self {
        let condition = |input: &mut Input| Condition {
            index: input.below(6),
            operator: input.word("EQ NE LT LE GE GT MASKED_EQ"),
            values: [(); 2].map(|()| input.near(&VALUES)),
        };
        let rule = |input: &mut Input| Rule {
            syscalls: input.list(3, |input| input.pick(&SYSCALLS)),
            action: input.pick(&ACTIONS),
            conditions: input.list(6, condition),
        };
        Self {
            default: input.pick(&ACTIONS),
            calls: input.list(4, |input| [(); 6].map(|()| input.near(&VALUES))),
            rules: input.list(6, rule),
        }
    }

    pub fn document(&self) -> Value {
        let action = |it: Action| format!("SCMP_ACT_{}", it.0);
        let condition = |it: &Condition| {
            let (operator, [value, second]) = (format!("SCMP_CMP_{}", it.operator), it.values);
            json!({"index": it.index, "op": operator, "value": value, "valueTwo": second})
        };
        let rules = self.rules.iter().map(|rule| {
            let names = Vec::from_iter(rule.syscalls.iter().map(|it| it.0).chain(["unknown"]));
            let args = Vec::from_iter(rule.conditions.iter().map(condition));
            json!({"names": names, "action": action(rule.action), "args": args})
        });
        json!({"defaultAction": action(self.default), "syscalls": Vec::from_iter(rules)})
    }

    fn verdict(&self, number: u32, args: &[u64; 6]) -> u32 {
        let rules = self.rules.iter().filter(|it| it.action != self.default);
        let numbers = rules.clone().flat_map(|it| &it.syscalls).map(|it| it.1);
        if number > numbers.max().unwrap_or(0) && self.default.0 == "ERRNO" {
            return SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
        }
        let own = rules.filter(|rule| rule.syscalls.iter().any(|it| it.1 == number));
        let conditional = own.clone().filter(|it| it.applies(args));
        let conditional = conditional.inspect(|_| reach("condition"));
        let mut decisive = own.filter(|it| it.conditions.is_empty()).chain(conditional);
        decisive.next().map_or(self.default, |it| it.action).1
    }

    pub fn check(&self, filter: &[u64]) {
        let program = load(filter).expect("there is no filter");
        let numbers = SYSCALLS
            .map(|it| it.1)
            .into_iter()
            .chain([2, 158, u32::MAX]);
        for number in numbers {
            for &args in &self.calls {
                let (arch, ip) = (AUDIT_ARCH_X86_64, 0);
                let data = SeccompData {
                    number,
                    arch,
                    ip,
                    args,
                };
                assert_eq!(
                    program.run(&data),
                    self.verdict(number, &args),
                    "{number} {args:x?}"
                );
                reach("filter");
            }
        }
    }
}
