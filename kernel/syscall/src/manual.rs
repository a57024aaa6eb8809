//! Makes the second part of `docs/compatibility.md` from the table, and checks that the page is current.

use std::fmt::Write;
use std::{env, fs};

use linux_abi::Syscall;

use crate::table::{self, FAMILIES, Row, Support};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/compatibility.md");
const HEADING: &str = "\n## Syscalls\n";
const COMMAND: &str = "UPDATE_DOCS=1 cargo test -p paracell-syscall manual";

fn page() -> String {
    let rows = || FAMILIES.iter().flat_map(|family| family.1);
    let count = |support| rows().filter(|row| row.support == support).count();
    let (full, partial) = (count(Support::Full), count(Support::Partial));
    let missing = Syscall::ALL
        .iter()
        .filter(|call| table::row(call.0 as usize).is_none());
    let missing = Vec::from_iter(missing.map(|call| call.1));

    let mut page = format!(
        "{HEADING}\n\
        The guest kernel implements these calls itself; none passes through to the host. Of Linux's\n\
        {} x86-64 calls, {full} are supported, {partial} are partly supported, {} are refused and {} are\n\
        missing. Calls with the same caveat share a row.\n\n\
        This part of the page is made from the syscall table, by `{COMMAND}`.\n",
        Syscall::ALL.len(),
        rows().count() - full - partial,
        missing.len(),
    );
    for (title, rows) in FAMILIES {
        write_family(title, rows, &mut page);
    }
    let missing = wrapped(&list(missing));
    write!(
        page,
        "\n### Missing\n\nThese fail with `ENOSYS`, as does any unknown number.\n\n{missing}"
    )
    .unwrap();
    page
}

fn write_family(title: &str, rows: &[Row], page: &mut String) {
    let mut groups: Vec<(Support, &str, Vec<&str>)> = Vec::new();
    for row in rows {
        let name = Syscall::from_number(row.call as usize).unwrap().1;
        match groups
            .iter_mut()
            .find(|group| (group.0, group.1) == (row.support, row.caveat))
        {
            Some(group) => group.2.push(name),
            None => groups.push((row.support, row.caveat, vec![name])),
        }
    }
    groups.sort_by_key(|group| {
        (
            matches!(group.0, Support::Refused(_)),
            group.0 == Support::Partial,
            !group.1.is_empty(),
        )
    });
    write!(
        page,
        "\n### {title}\n\n| calls | support | caveat |\n|---|---|---|\n"
    )
    .unwrap();
    for (support, caveat, names) in groups {
        let support = match support {
            Support::Full => "full".into(),
            Support::Partial => "partial".into(),
            Support::Refused(errno) => format!("refused: `{errno:?}`"),
        };
        writeln!(
            page,
            "| {} | {support} | {} |",
            list(names),
            caveat.replace('|', "\\|")
        )
        .unwrap();
    }
}

fn list(mut names: Vec<&str>) -> String {
    names.sort_unstable();
    format!("`{}`", names.join("`, `"))
}

fn wrapped(text: &str) -> String {
    let mut lines = vec![String::new()];
    for word in text.split(' ') {
        match lines.last_mut().unwrap() {
            line if line.is_empty() => line.push_str(word),
            line if line.len() + word.len() < 100 => write!(line, " {word}").unwrap(),
            _ => lines.push(word.into()),
        }
    }
    lines.join("\n") + "\n"
}

#[test]
fn the_page_is_current() {
    let stored = fs::read_to_string(PAGE).unwrap();
    let page = stored.split_once(HEADING).unwrap().0.to_owned() + &page();
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    let current = fs::read_to_string(PAGE).is_ok_and(|stored| stored == page);
    assert!(
        current,
        "docs/compatibility.md is out of date: run `{COMMAND}`"
    );
}
