//! What a run did and found, from the manager's log and crashes and from the cells' own log.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

fn text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// The word after the last `label`.
fn last<'a>(log: &'a str, label: &str) -> Option<&'a str> {
    log.rsplit_once(label)?.1.split_whitespace().next()
}

/// Prints it, and fails if anything was found.
pub fn report(work: &Path) -> Result<()> {
    let (manager, cells) = (
        text(&work.join("manager.log"))?,
        text(&work.join("cells.log"))?,
    );
    for (what, label) in [
        ("executions", "exec total="),
        ("programs in the corpus", "corpus="),
        ("descriptions enabled", "syscalls                : "),
    ] {
        let figure = last(&manager, label).context("nothing was executed: see manager.log")?;
        println!("{what}: {figure}");
    }
    let mut found = Vec::new();
    for crash in fs::read_dir(work.join("crashes"))? {
        let crash = crash?.path();
        let title = text(&crash.join("description"))?;
        found.push(format!("{}\n    {}", title.trim(), crash.display()));
    }
    // A cell's last audit comes after the manager has stopped listening.
    for cell in cells.split("audit before").skip(1) {
        let (before, after) = cell.split_once("audit after").unwrap_or((cell, ""));
        let figures = ["used_bytes", "heap_bytes", "objects"].map(|label| {
            let first = |log: &str| {
                log.split_once(label)?
                    .1
                    .split_whitespace()
                    .next()?
                    .parse()
                    .ok()
            };
            let [before, after]: [u64; 2] = first(before).zip(first(after))?.into();
            Some(format!("{label} from {before} to {after}"))
        });
        match (
            cell.find("panic"),
            figures.into_iter().collect::<Option<Vec<_>>>(),
        ) {
            (Some(at), _) => found.push(cell[at..].lines().take(40).collect::<Vec<_>>().join("\n")),
            (None, None) => found.push("a cell ended without its audit: see cells.log".into()),
            (None, Some(figures)) => println!("a cell's audits: {}", figures.join(", ")),
        }
    }
    found.iter().for_each(|it| println!("found: {it}"));
    ensure!(found.is_empty(), "the run found {} faults", found.len());
    Ok(())
}
