//! What the processor says of itself. Under a hypervisor each `cpuid` is an exit, so the one answer
//! that every `execve` needs is kept.

use alloc::string::String;
use alloc::vec::Vec;
use core::arch::x86_64::{__cpuid, __cpuid_count};

use platform::Once;
use zerocopy::IntoBytes;

const EXTENDED: u32 = 0x8000_0000;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;

/// The features that an application can use: a leaf, a register, and Linux's name for each of its
/// bits from the lowest up, with `-` for one that is left out.
const FEATURES: [(u32, usize, &str); 6] = [
    (
        1,
        EDX,
        "fpu - - - tsc - - - cx8 - - - - - - cmov - - - clflush - - - mmx fxsr sse sse2",
    ),
    (
        EXTENDED + 1,
        EDX,
        "- - - - - - - - - - - syscall - - - - - - - - nx - mmxext - - - - rdtscp - lm",
    ),
    (
        1,
        ECX,
        "pni pclmulqdq - - - - - - - ssse3 - - fma cx16 - - - - - sse4_1 sse4_2 - movbe popcnt - \
        aes xsave - avx f16c rdrand hypervisor",
    ),
    (
        EXTENDED + 1,
        ECX,
        "lahf_lm - - - - abm sse4a - 3dnowprefetch",
    ),
    (
        7,
        EBX,
        "- - - bmi1 - avx2 - - bmi2 erms - - - - - - avx512f avx512dq rdseed adx - avx512ifma - \
        clflushopt clwb - - - avx512cd sha_ni avx512bw avx512vl",
    ),
    (
        7,
        ECX,
        "- avx512vbmi - - - - avx512_vbmi2 - gfni vaes vpclmulqdq avx512_vnni avx512_bitalg - \
        avx512_vpopcntdq",
    ),
];

/// The processor, in the terms of `/proc/cpuinfo`.
pub(crate) struct Model {
    pub vendor: String,
    pub family: u32,
    pub model: u32,
    pub stepping: u32,
    pub name: String,
    pub flags: String,
}

/// The value of `AT_HWCAP`.
pub(crate) fn hardware_capabilities() -> u32 {
    static CAPABILITIES: Once<u32> = Once::new();
    *CAPABILITIES.get_or_init(|| __cpuid(1).edx)
}

pub(crate) fn model() -> Model {
    let [_, first, last, middle] = leaf(0);
    let signature = leaf(1)[0];
    let family = signature >> 8 & 0xf;
    let flags = FEATURES.iter().flat_map(|&(number, register, names)| {
        let bits = leaf(number)[register];
        let present = names
            .split(' ')
            .zip(0..)
            .filter(move |&(name, bit)| name != "-" && bits >> bit & 1 != 0);
        present.map(|(name, _)| name)
    });
    Model {
        vendor: text([first, middle, last].as_bytes()),
        family: family
            + if family == 0xf {
                signature >> 20 & 0xff
            } else {
                0
            },
        model: (signature >> 4 & 0xf) | (signature >> 12 & 0xf0),
        stepping: signature & 0xf,
        name: text([2, 3, 4].map(|part| leaf(EXTENDED + part)).as_bytes()),
        flags: Vec::from_iter(flags).join(" "),
    }
}

/// A leaf's four registers, or zeros if the processor lacks it.
fn leaf(number: u32) -> [u32; 4] {
    if number > __cpuid(number & EXTENDED).eax {
        return [0; 4];
    }
    let answer = __cpuid_count(number, 0);
    [answer.eax, answer.ebx, answer.ecx, answer.edx]
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes)
        .trim_matches([' ', '\0'])
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_model_is_what_linux_says() {
        let linux = std::fs::read_to_string("/proc/cpuinfo").unwrap();
        let field = |name: &str| {
            let mut fields = linux.lines().filter_map(|line| line.split_once(':'));
            fields
                .find(|field| field.0.trim() == name)
                .unwrap()
                .1
                .trim()
        };
        let ours = model();
        assert_eq!(ours.vendor, field("vendor_id"));
        assert_eq!(ours.name, field("model name"));
        assert_eq!(ours.family.to_string(), field("cpu family"));
        assert_eq!(ours.model.to_string(), field("model"));
        // Linux hides some features that the processor claims, so only this direction holds.
        let named = |flag: &&str| {
            FEATURES
                .iter()
                .any(|row| row.2.split(' ').any(|name| name == *flag))
        };
        for flag in field("flags").split(' ').filter(named) {
            assert!(
                ours.flags.split(' ').any(|name| name == flag),
                "{flag} is missing"
            );
        }
    }
}
