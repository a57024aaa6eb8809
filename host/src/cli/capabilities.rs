//! `--cap-add` and `--cap-drop`, as Docker has them.

use paracell::Capabilities;

/// A name in either case, with or without `CAP_`, or `ALL`.
pub fn parse(text: &str) -> Result<Capabilities, &'static str> {
    match text.trim().to_ascii_uppercase().trim_start_matches("CAP_") {
        "ALL" => Ok(Capabilities::all()),
        name => Capabilities::from_name(name).ok_or("expected a name such as SYS_PTRACE, or ALL"),
    }
}

/// `ALL` comes first, so that single names make exceptions to it.
pub fn apply(
    usual: Capabilities,
    added: &[Capabilities],
    dropped: &[Capabilities],
) -> Capabilities {
    let singles = |list: &[Capabilities]| {
        Capabilities::from_iter(list.iter().copied().filter(|it| !it.is_all()))
    };
    match [added, dropped].map(|list| list.contains(&Capabilities::all())) {
        [true, _] => Capabilities::all() - singles(dropped),
        [false, true] => singles(added),
        [false, false] => (usual - singles(dropped)) | singles(added),
    }
}
