//! The CPU that a snapshot was made on. Programs choose their code by its features once, as they start.

use std::arch::is_x86_feature_detected;
use std::arch::x86_64::__cpuid_count;

use serde::{Deserialize, Serialize};

use crate::error::printable;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpu {
    features: Vec<String>,
    /// Where `xsave` puts the first part of AVX-512's state, or 0. Makers differ, and tasks' registers are saved so.
    wide_state: u32,
}

macro_rules! present {
    ($($name:tt)*) => {
        [$(($name, is_x86_feature_detected!($name))),*].into_iter().filter(|it| it.1).map(|it| it.0.into())
    };
}

impl Cpu {
    pub fn current() -> Self {
        let features = present!(
            "sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "lzcnt" "bmi1" "bmi2" "adx" "movbe" "cmpxchg16b"
            "aes" "pclmulqdq" "sha" "sha512" "rdrand" "rdseed" "rtm" "xsaveopt" "xsavec" "avx" "avx2" "fma"
            "f16c" "avxvnni" "avxifma" "gfni" "vaes" "vpclmulqdq" "avx512f" "avx512cd" "avx512bw" "avx512dq"
            "avx512vl" "avx512ifma" "avx512vbmi" "avx512vbmi2" "avx512vnni" "avx512bitalg" "avx512vpopcntdq"
            "avx512bf16" "avx512fp16" "avx512vp2intersect"
        );
        let is_wide = is_x86_feature_detected!("avx512f");
        Self {
            features: features.collect(),
            wide_state: if is_wide {
                __cpuid_count(0xd, 5).ebx
            } else {
                0
            },
        }
    }

    /// Why what has run on it can't go on here.
    pub fn check(&self, here: &Self) -> Result<(), String> {
        let lacking = self
            .features
            .iter()
            .filter(|it| !here.features.contains(it));
        let lacking: Vec<_> = lacking.take(64).map(printable).collect();
        if !lacking.is_empty() {
            let names = lacking.join(", ");
            Err(format!(
                "this CPU lacks {names}, which its programs may be using (see --ignore-cpu)"
            ))
        } else if self.wide_state != 0 && self.wide_state != here.wide_state {
            Err("this CPU saves AVX-512's registers in another layout (see --ignore-cpu)".into())
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_may_have_more_but_not_less() {
        let cpu = |names: &str, wide_state| Cpu {
            features: names.split(' ').map(Into::into).collect(),
            wide_state,
        };
        assert_eq!(cpu("avx", 0).check(&cpu("avx avx512f", 832)), Ok(()));
        let error = cpu("avx avx2 sha", 0).check(&cpu("avx", 0)).unwrap_err();
        assert!(error.contains("lacks avx2, sha,"), "{error}");
        let error = cpu("avx512f", 1088)
            .check(&cpu("avx512f", 832))
            .unwrap_err();
        assert!(error.contains("another layout"), "{error}");
    }
}
