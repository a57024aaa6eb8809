//! What a suite is expected to do. `SUITE.pass` names the tests that pass. Each line of `SUITE.fail` has
//! the starts of some others' names, a colon, and the reason why they don't.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::case::Verdict;
use crate::shell;

pub struct Expected {
    list: PathBuf,
    passing: BTreeSet<String>,
    excused: Vec<String>,
}

impl Expected {
    pub fn load(suite: &str) -> Result<Self> {
        let path = |kind| shell::workspace().join(format!("tests/conformance/{suite}.{kind}"));
        let read = |kind| {
            fs::read_to_string(path(kind))
                .with_context(|| format!("cannot read {}", path(kind).display()))
        };
        let reasons = read("fail")?;
        let families = reasons
            .lines()
            .filter_map(|line| Some(line.split_once(':')?.0));
        Ok(Self {
            list: path("pass"),
            passing: read("pass")?.split_whitespace().map(String::from).collect(),
            excused: families
                .flat_map(str::split_whitespace)
                .map(String::from)
                .collect(),
        })
    }

    pub fn passes(&self, name: &str) -> bool {
        self.passing.contains(name)
    }

    pub fn allows(&self, name: &str, verdict: Verdict) -> bool {
        match verdict {
            Verdict::Passed => true,
            Verdict::Crashed => false,
            _ => self.excuses(name),
        }
    }

    /// Whether a reason is listed for which it doesn't pass.
    pub fn excuses(&self, name: &str) -> bool {
        !self.passes(name) && self.excused.iter().any(|start| name.starts_with(start))
    }

    /// What to say of a result, unless it is the expected one.
    pub fn news(&self, name: &str, verdict: Verdict) -> Option<String> {
        match (verdict, self.passes(name)) {
            (Verdict::Passed, passed) => (!passed).then(|| "passed, which is new".into()),
            (_, true) => Some(format!("{verdict}: A REGRESSION")),
            _ => (!self.allows(name, verdict)).then(|| format!("{verdict}, for no listed reason")),
        }
    }

    pub fn update(&mut self, results: &BTreeMap<&str, Verdict>) -> Result<()> {
        self.passing
            .retain(|name| !results.contains_key(name.as_str()));
        let passed = results.iter().filter(|it| *it.1 == Verdict::Passed);
        self.passing.extend(passed.map(|it| it.0.to_string()));
        let lines = self.passing.iter().flat_map(|name| [name, "\n"]);
        Ok(fs::write(&self.list, String::from_iter(lines))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_excuses_neither_a_regression_nor_a_crash() {
        let expected = Expected {
            list: PathBuf::new(),
            passing: ["bpf1".into()].into(),
            excused: vec!["bpf".into()],
        };
        assert!(
            expected.allows("bpf2", Verdict::Skipped) && expected.allows("open1", Verdict::Passed)
        );
        for (name, verdict) in [
            ("bpf1", Verdict::Skipped),
            ("bpf2", Verdict::Crashed),
            ("open1", Verdict::Failed),
        ] {
            assert!(!expected.allows(name, verdict) && expected.news(name, verdict).is_some());
        }
    }
}
