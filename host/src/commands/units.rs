//! Sizes, durations and counts, as people type them.

use std::time::Duration;

use crate::Config;

/// Splits `1.5 GiB` into a number and a lower-case unit.
fn split(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let unit = text.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
    let number = text[..text.len() - unit.len()].parse().ok()?;
    Some((number, unit.trim_start().to_ascii_lowercase()))
}

/// Bytes. Every unit is a power of 1024, as for `docker run`.
pub fn size(text: &str) -> Result<u64, String> {
    let parsed = split(text).and_then(|(number, unit)| {
        let shift = match unit.as_str() {
            "" | "b" => 0,
            "k" | "kb" | "ki" | "kib" => 10,
            "m" | "mb" | "mi" | "mib" => 20,
            "g" | "gb" | "gi" | "gib" => 30,
            "t" | "tb" | "ti" | "tib" => 40,
            _ => return None,
        };
        Some((number * (1u64 << shift) as f64) as u64)
    });
    parsed.ok_or_else(|| "expected a size, such as 512m, 1G or 1.5GiB".into())
}

/// Seconds, or a sum of terms with units, such as `1m30s`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = match split(text) {
        Some((number, unit)) if unit.is_empty() => Some(number),
        _ => sum_of_terms(text.trim()),
    };
    let seconds = seconds.ok_or("expected a duration, such as 30, 30s, 2m or 500ms")?;
    Duration::try_from_secs_f64(seconds).or(Err("it is too long".into()))
}

fn sum_of_terms(mut text: &str) -> Option<f64> {
    let mut sum = 0.0;
    loop {
        let unit = text.find(char::is_alphabetic)?;
        let rest = text[unit..].trim_start_matches(char::is_alphabetic);
        let (number, unit) = split(&text[..text.len() - rest.len()])?;
        sum += number
            * match unit.as_str() {
                "ms" => 0.001,
                "s" | "sec" => 1.0,
                "m" | "min" => 60.0,
                "h" => 3600.0,
                "d" => 86400.0,
                _ => return None,
            };
        if rest.is_empty() {
            return Some(sum);
        }
        text = rest;
    }
}

/// CPUs, or a fraction of one.
pub fn cpus(text: &str) -> Result<f64, String> {
    match split(text) {
        Some((number, unit)) if unit.is_empty() => Ok(number),
        _ => Err("expected a number of CPUs, such as 2 or 0.5".into()),
    }
}

/// A number of tasks, where 0 and -1 mean as many as possible.
pub fn pids(text: &str) -> Result<u32, String> {
    match text.trim() {
        "0" | "-1" => Ok(Config::MAX_PIDS),
        text => (text.parse()).or(Err(format!("expected 1 to {}", Config::MAX_PIDS))),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn sizes() {
        for text in ["512m", "512M", "512MB", "512 MiB", "0.5g", "524288k"] {
            assert_eq!(size(text), Ok(512 << 20), "{text}");
        }
        assert_eq!(size("1.5GiB"), Ok(3 << 29));
        assert_eq!(size("4096"), Ok(4096));
        for text in ["", "m", "-1g", "1x", "1..5g", "1e3", "1g1", "inf", "1,5g"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations() {
        for text in ["90", "90s", "1.5m", "1m30s", "1m 30s", "90000ms", "0.025h"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "s", "-1", "1x", "1m30", "1ss", "nan", &"9".repeat(30)] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn counts() {
        assert_eq!(
            [cpus("2"), cpus(".5"), cpus("1.5")],
            [Ok(2.0), Ok(0.5), Ok(1.5)]
        );
        assert!(cpus("-1").is_err() && cpus("two").is_err());
        assert_eq!([pids("7"), pids("-1")], [Ok(7), Ok(Config::MAX_PIDS)]);
        assert!(pids("-2").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whole_numbers_are_exact(number in 0u64..1 << 20) {
            prop_assert_eq!(size(&format!("{number}MiB")), Ok(number << 20));
            let expected = Duration::from_secs(number * 61);
            prop_assert_eq!(duration(&format!("{number}m{number}s")), Ok(expected));
        }

        #[test]
        fn only_what_starts_with_a_number_is_accepted(text in "[0-9. msgµé-]{0,8}") {
            let numeric = text.trim().starts_with(|it: char| it.is_ascii_digit() || it == '.');
            let accepted = [size(&text).is_ok(), duration(&text).is_ok(), cpus(&text).is_ok()];
            prop_assert!(numeric || accepted == [false; 3]);
        }
    }
}
